//! `motte vm`: boots an emulated server, launches the monitor and runs one command there.
//!
//! The initramfs launches the monitor and then starts the [`agent`], which receives the command
//! over a [`channel`]. So the command is no part of what the firmware measures.

pub mod agent;
mod channel;
mod child;
mod initramfs;
mod job;
mod libraries;
mod machine;
mod options;
mod platform;
mod progress;
mod qemu;
mod session;

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::installation::Installation;
use job::Job;
use machine::{Emulator, Machine};
pub use options::Options;
use session::{Outcome, Session};

/// Exit statuses of `motte vm` itself, as timeout(1) has them.
const TIMED_OUT: u8 = 124;
const FAILED: u8 = 125;

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        // By the time that a signal is passed on, `emulate` has stopped and removed everything.
        Ok(match emulate(&self) {
            Ok(Outcome::Exited(status)) => status.into(),
            Ok(Outcome::TimedOut) => TIMED_OUT.into(),
            Ok(Outcome::Interrupted(signal)) => {
                signal_hook::low_level::emulate_default_handler(signal)?;
                FAILED.into()
            }
            Err(error) => {
                eprintln!("motte vm: {error:#}");
                FAILED.into()
            }
        })
    }
}

fn emulate(options: &Options) -> Result<Outcome> {
    let installation = Installation::locate()?;
    let machine = Machine::new(options, &installation)?;
    let job = Job::new(&options.command, &machine, &installation)?;
    let session = Session::begin(&machine)?;
    let scratch = tempfile::Builder::new()
        .prefix("motte-vm.")
        .tempdir()
        .context("cannot create a temporary folder")?;
    let files = session::Files::create(scratch.path(), options.console.as_deref())?;
    initramfs::write(&files.initramfs, &machine, &installation)?;
    match machine.emulator {
        Emulator::Qemu => qemu::run(&machine, &files, job, session),
        Emulator::Bochs => anyhow::bail!("this build cannot drive Bochs"),
    }
}
