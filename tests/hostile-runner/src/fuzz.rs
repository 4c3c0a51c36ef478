//! The fuzzers of `libos-fuzz` under the monitor: the same mock host, around a real enclave with several vCPUs.

use std::cell::Cell;
use std::ffi::c_int;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use libos_fuzz::{Campaign, MockHost, Report, Run};
use libos_runner::Buffer;
use libos_runner::enclave::{self, Enclave, Image};
use motte_abi::sgx::Attributes;
use rustix::thread::{MembarrierCommand, membarrier};

/// An emulated server is slow.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Parser)]
pub struct Arguments {
    /// The folder with libos.elf and application.elf
    kernels: PathBuf,
    #[arg(long, default_value = "1")]
    cpus: u32,
    #[command(flatten)]
    campaign: Campaign,
}

/// A program's debug trap comes to the host, which only has to resume the enclave.
extern "C" fn resume(_signal: c_int) {}

fn run_vcpu(host: &MockHost, enclave: &Enclave, index: usize) -> ! {
    let (entry, mut reply) = (enclave.entry(index), [0; 4]);
    loop {
        // SAFETY: only this thread has this index, and the enclave's host memory is the buffer.
        let request = unsafe { entry.exchange(reply) };
        reply = host.serve(index, request, |request, argument| {
            enclave.serve(request, argument)
        });
    }
}

impl Arguments {
    fn start(&self, host: Arc<MockHost>, application: &[u8], buffer: Buffer) -> Result<()> {
        let name = if application.is_empty() {
            "libos.elf"
        } else {
            "application.elf"
        };
        let kernel = std::fs::read(self.kernels.join(name)).context(name)?;
        let image = Image::with_application(&kernel, host.manifest(), application)?;
        let mut sigstruct = enclave::debug_sigstruct(&image);
        // An application's keys depend on its name.
        sigstruct.attributes.flags |= Attributes::KSS;
        motte_image::sign_with_fitted_key(&mut sigstruct);
        let enclave = Enclave::load(enclave::open_device()?, &image, &sigstruct, buffer)?;
        let enclave = &*Box::leak(Box::new(enclave));
        for index in 0..self.cpus as usize {
            let host = host.clone();
            std::thread::spawn(move || run_vcpu(&host, enclave, index));
        }
        Ok(())
    }

    fn perform(&self, run: &Run) -> Result<Report> {
        membarrier(MembarrierCommand::RegisterPrivateExpedited)?;
        let latest = Cell::new(None);
        let new_buffer = || {
            let buffer = Buffer::new()?;
            latest.set(Some(buffer));
            Ok(libos_fuzz::Buffer(buffer.words()))
        };
        run.perform(new_buffer, |host, application| {
            self.start(
                host,
                &application,
                latest.take().expect("each boot has a buffer"),
            )
        })
    }

    pub fn conduct(&self) -> Result<ExitCode> {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGTRAP, resume as *const () as usize) };
        self.campaign
            .conduct(self.cpus, PATIENCE, &|run| self.perform(run))
    }
}
