//! Launches the monitor, and has the TPM vouch for that launch.
//!
//! An initramfs is measured, and without an owner the keys change with every byte of it. So it gets
//! the small program `motte-launcher`, which has only this crate's two commands, and not the whole of
//! `motte`, which offers the same two through this library. So does `/init` of Motte's boot image.

#![forbid(unsafe_code)]

mod cap;
pub mod evidence;
mod firmware;
mod launch;

use std::env;

use anyhow::{Context, Result};
use motte_common::control::Control;

pub use cap::cap;
pub use launch::{Options, Request};

/// Launches the monitor from an initramfs
#[derive(clap::Parser)]
#[command(name = "motte-launcher")]
pub enum Command {
    /// Start the monitor beneath the running Linux
    Launch {
        #[command(flatten)]
        options: Box<Options>,
        /// Offer enclaves at once, instead of leaving that to `motte keys`
        #[arg(long)]
        disposable_keys: bool,
    },
    /// Close the launch's PCR, where there is no launch
    Cap,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Launch {
            options,
            disposable_keys,
        } = self
        else {
            return cap();
        };
        let program = env::current_exe().context("cannot find this program's own path")?;
        options.launch(
            &program.with_file_name("monitor.bin"),
            || match disposable_keys {
                true => Control::open()?.offer_enclaves(),
                false => Ok(()),
            },
        )
    }
}
