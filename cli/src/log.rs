//! `motte log`: prints the monitor's log.

use std::process::ExitCode;

use crate::control::Control;
use crate::output;

pub fn run() -> anyhow::Result<ExitCode> {
    output::print(Control::open()?.log()?)?;
    Ok(ExitCode::SUCCESS)
}
