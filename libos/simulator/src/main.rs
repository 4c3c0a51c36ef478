//! `motte run` without the monitor: the same runner and kernel, in an ordinary process. It protects
//! nothing, and is for tests.

use std::convert::Infallible;

use anyhow::{Result, ensure};
use clap::Parser;
use libos_abi::Manifest;
use libos_core::heap::CountingAllocator;
use libos_runner::application::ApplicationFile;
use libos_runner::process::{self, Process};
use libos_runner::{Options, Vcpu};

const DEFAULT_MEMORY: u64 = 4 << 30;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Run a program on the kernel of `motte run`, without an enclave
#[derive(Parser)]
#[command(name = "libos-simulator")]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

fn run(options: &Options) -> Result<Infallible> {
    ensure!(
        options.cpus.is_none_or(|cpus| cpus == 1),
        "the simulation has one vCPU; leave out --cpus"
    );
    let (process, manifest) = match &options.application {
        Some(path) => {
            let file = ApplicationFile::open(path)?;
            libos_core::simulate_application(&file.head.application.encode(), &file.head.sigstruct);
            (
                Process::for_application(options, &file)?,
                file.head.manifest,
            )
        }
        None => (
            Process::new(options)?,
            options.manifest(options.memory.unwrap_or(DEFAULT_MEMORY)),
        ),
    };
    let (manifest, vcpu) = (
        Manifest {
            vcpus: 1,
            ..manifest
        },
        Vcpu::new(0)?,
    );
    // The simulation has its own memory, and no other vCPU to interrupt.
    let host = move |words| process.serve(&vcpu, words, |_, _| Ok(()));
    libos_core::simulate(manifest, process.runner.buffer().words(), host);
    libos_runner::quotes::simulate();
    process.attach();
    libos_linux::run_vcpu()
}

fn main() {
    let Err(error) = run(&Arguments::parse().options);
    process::fail(error)
}
