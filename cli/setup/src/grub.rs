//! The entry that the first release put in GRUB's menu. Its /etc/grub.d/11_motte, which dpkg keeps as
//! a configuration file, prints the entry for as long as [`DEFAULTS`] asks for it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use motte_common::{command_line, tools};

use super::changes::{self, Change};

pub const FOLDER: &str = "/boot/grub";
pub const ENVIRONMENT: &str = "/boot/grub/grubenv";
pub const CONFIGURATION: &str = "/boot/grub/grub.cfg";
const DEFAULTS: &str = "/etc/default/grub.d/zz-motte.cfg";
/// It has the entry's kernel and the two files below.
pub const ENTRY_FOLDER: &str = "/boot/motte";
pub const INITRAMFS: &str = "/boot/motte/initrd.img";
/// Lists what the entry was made from.
pub const SOURCES: &str = "/boot/motte/sources";
/// Marks a boot through the entry.
pub const INIT_OPTION: &str = "rdinit=/motte/init";

pub fn sources() -> Option<String> {
    fs::read_to_string(SOURCES).ok()
}

pub fn has_entry() -> bool {
    [ENTRY_FOLDER, DEFAULTS]
        .iter()
        .any(|path| Path::new(path).exists())
}

pub fn is_booted() -> bool {
    let line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    command_line::words(&line).any(|word| word == INIT_OPTION)
}

pub fn read_configuration() -> Result<Vec<u8>> {
    fs::read(CONFIGURATION).with_context(|| format!("cannot read {CONFIGURATION}"))
}

/// Leaves the entry in the menu, and the choice of the default to the operator's settings.
pub fn stop_being_default() -> Result<()> {
    let text = fs::read_to_string(DEFAULTS).ok();
    set_defaults(text.map(|text| text.replace("GRUB_DEFAULT=motte\n", "")))
}

pub fn remove_entry() -> Result<()> {
    // After `restore`, the menu has the entry though nothing asks for it.
    let change = Change::to(DEFAULTS, None)?;
    changes::apply(change.as_slice(), update)?;
    if fs::exists(ENTRY_FOLDER)? {
        fs::remove_dir_all(ENTRY_FOLDER).context(ENTRY_FOLDER)?;
    }
    Ok(())
}

fn set_defaults(text: Option<String>) -> Result<()> {
    let change = Change::to(DEFAULTS, text.map(Into::into))?;
    change.map_or(Ok(()), |change| changes::apply(&[change], update))
}

fn update() -> Result<()> {
    tools::run(&mut tools::command("update-grub")).map(drop)
}
