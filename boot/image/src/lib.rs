//! Motte's unified kernel image: one EFI program with a stub, a kernel, its command line and an
//! initramfs. The initramfs has microcode, the module, the monitor, the launch's settings, an `/init`
//! and drivers for disks. All of that comes from packages and options, and none from the machine, so
//! the same [`Recipe`] gives the same bytes anywhere. [`Image`] reads such a file back.

#![forbid(unsafe_code)]

mod drivers;
mod inspect;
mod kernel;
mod microcode;
pub mod options;
mod pe;
mod signing;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use motte_common::installation::Installation;
use motte_initramfs::Archive;
use motte_initramfs::layout::{Launch, image};
use motte_stub::section;
use zerocopy::IntoBytes;

pub use inspect::{Image, is_signed, security_version};
pub use kernel::Kernel;
pub use signing::Signer;

/// shim starts no program without this. Raise the generation to let SBAT revoke the images so far.
const SBAT: &str = concat!(
    "sbat,1,SBAT Version,sbat,1,https://github.com/rhboot/shim/blob/main/SBAT.md\n",
    "motte,1,The Motte project,motte,",
    env!("CARGO_PKG_VERSION"),
    ",-\n"
);

pub struct Recipe<'a> {
    pub kernel: &'a Kernel,
    pub launch: Launch,
    /// The operator's, which follow Motte's own.
    pub kernel_options: &'a str,
    pub signer: Option<&'a Signer>,
}

impl Recipe<'_> {
    /// Only the module is signed. [`Signer::sign_image`] then changes no measurement.
    pub fn build(&self, installation: &Installation) -> Result<Vec<u8>> {
        let command_line = options::command_line(self.kernel_options)?;
        let reservation = options::reservation(self.launch.epc, &command_line)?;
        let sections = [
            (section::SBAT, SBAT.as_bytes()),
            (section::RELEASE, self.kernel.release.as_bytes()),
            (section::COMMAND_LINE, command_line.as_bytes()),
            (section::RESERVATION, reservation.as_bytes()),
            (section::INITRAMFS, &self.initramfs(installation)?),
            (section::KERNEL, &self.kernel.image()?),
        ];
        pe::write(&read(&installation.stub())?, &sections)
    }

    fn initramfs(&self, installation: &Installation) -> Result<Vec<u8>> {
        let mut module = signing::without_signature(self.kernel.module()?)?;
        if let Some(signer) = self.signer {
            module = signer.sign_module(&module, self.kernel)?;
        }
        let mut archive = Archive::default();
        archive.copy("init", &installation.init())?;
        archive.copy(image::MONITOR, &installation.monitor())?;
        archive.add(image::LAUNCH, self.launch.as_bytes());
        drivers::add(&mut archive, &self.kernel.folder(), module)?;
        Ok([
            microcode::archives(microcode::FOLDER.as_ref())?,
            archive.to_bytes()?,
        ]
        .concat())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8(read(path)?)?)
}
