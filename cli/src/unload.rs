//! `motte unload`: stops the monitor and gives the CPUs back to Linux.

use std::process::ExitCode;

use crate::control::Control;

pub fn run() -> anyhow::Result<ExitCode> {
    Control::open()?.unload()?;
    Ok(ExitCode::SUCCESS)
}
