//! UEFI variables, through efivarfs. There a file is four bytes of attributes, and then the value.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use motte_stub::VENDOR_TEXT;
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

pub const FOLDER: &str = "/sys/firmware/efi/efivars";
const SECURE_BOOT: &str = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and in reach both before and after boot services end.
const ATTRIBUTES: [u8; 4] = 7u32.to_le_bytes();

pub fn is_secure_boot_on() -> bool {
    value(&Path::new(FOLDER).join(SECURE_BOOT)).is_some_and(|value| value == [1])
}

/// One of Motte's, as in the functions below.
pub fn read(name: &str) -> Option<Vec<u8>> {
    value(&path(name))
}

/// Spares the flash a write that would change nothing.
pub fn write(name: &str, value: &[u8]) -> Result<()> {
    if read(name).is_some_and(|present| present == value) {
        return Ok(());
    }
    remove(name)?;
    File::create(path(name))
        .and_then(|mut file| file.write_all(&[&ATTRIBUTES, value].concat()))
        .with_context(|| format!("cannot write the UEFI variable {name}"))
}

pub fn remove(name: &str) -> Result<()> {
    let attempt = || -> std::io::Result<()> {
        // Linux makes the variables of vendors that it does not know immutable.
        let file = File::open(path(name))?;
        if let Ok(flags) = ioctl_getflags(&file) {
            ioctl_setflags(&file, flags - IFlags::IMMUTABLE)?;
        }
        fs::remove_file(path(name))
    };
    match attempt() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove the UEFI variable {name}")),
    }
}

fn path(name: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{name}-{VENDOR_TEXT}"))
}

fn value(path: &Path) -> Option<Vec<u8>> {
    Some(fs::read(path).ok()?.get(ATTRIBUTES.len()..)?.into())
}
