//! Runs the kernel in a P-enclave.

mod image;
mod load;
mod vcpus;

use std::convert::Infallible;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result};
use motte_common::control::Control;

use crate::Options;
use crate::process::Process;
pub use image::Image;
pub use load::{Enclave, debug_sigstruct, open_device};

fn epc_size() -> Result<u64> {
    let epc = Control::open()?.running_status()?.epc;
    Ok(epc.size)
}

/// Runs the program in a debug enclave, over the kernel in this file. The process ends with the program.
pub fn run(options: &Options, kernel: &Path) -> Result<Infallible> {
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
        eprintln!("motte: this is a debug enclave, which protects nothing");
    }
    vcpus::run(process, enclave, manifest.vcpus as usize)
}
