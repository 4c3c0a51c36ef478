//! Runs the kernel in a P-enclave.

mod image;
mod load;
mod vcpus;

use std::convert::Infallible;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result};
use motte_abi::sgx::Attributes;
use motte_common::control::Control;

use crate::Options;
use crate::application::ApplicationFile;
use crate::process::Process;
pub use image::Image;
pub use load::{Enclave, debug_sigstruct, open_device};

const DEBUG_NOTICE: &str = "motte: this is a debug enclave, which protects nothing";

fn epc_size() -> Result<u64> {
    let epc = Control::open()?.running_status()?.epc;
    Ok(epc.size)
}

/// Runs a built application, or else a program of the host's over the kernel in this file. The process
/// ends with the program.
pub fn run(options: &Options, kernel: &Path) -> Result<Infallible> {
    match &options.application {
        Some(path) => run_application(options, path),
        None => run_program(options, kernel),
    }
}

fn run_application(options: &Options, path: &Path) -> Result<Infallible> {
    let file = ApplicationFile::open(path)?;
    let (sigstruct, vcpus) = (file.head.sigstruct, file.head.manifest.vcpus);
    let image = file
        .head
        .image()
        .with_context(|| path.display().to_string())?;
    let device = open_device()?;
    let process = Process::for_application(options, &file)?;
    let enclave = Enclave::load(device, &image, &sigstruct, process.runner.buffer())?;
    drop((image, file));
    if sigstruct.attributes.flags & Attributes::DEBUG != 0 {
        eprintln!("{DEBUG_NOTICE}");
    }
    vcpus::run(process, enclave, vcpus as usize)
}

fn run_program(options: &Options, kernel: &Path) -> Result<Infallible> {
    let process = Process::new(options)?;
    let device = open_device()?;
    let memory = options
        .memory
        .map_or_else(epc_size, Ok)
        .context("cannot find the default for --memory")?;
    let manifest = options.manifest(memory);
    let image = std::fs::read(kernel)
        .map_err(Into::into)
        .and_then(|file| Image::new(&file, &manifest))
        .with_context(|| format!("cannot load the enclave's kernel, {}", kernel.display()))?;
    let enclave = Enclave::load(
        device,
        &image,
        &debug_sigstruct(&image),
        process.runner.buffer(),
    )?;
    drop(image);
    if std::io::stderr().is_terminal() {
        eprintln!("{DEBUG_NOTICE}");
    }
    vcpus::run(process, enclave, manifest.vcpus as usize)
}
