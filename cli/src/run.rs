//! `motte run`: an unchanged Linux program in an enclave.

use std::process::ExitCode;

use anyhow::Result;
pub use libos_runner::Options;
use libos_runner::{enclave, process};
use motte_common::installation::Installation;

/// The process ends with the program's status, or with 125 if Motte fails.
pub fn run(options: &Options) -> Result<ExitCode> {
    let Err(error) = enclave::run(options, &Installation::locate()?.libos());
    process::fail(error)
}
