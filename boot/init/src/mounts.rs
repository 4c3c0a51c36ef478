//! The kernel's own file systems.

use std::fs;

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags, UnmountFlags};

/// A type and a folder.
pub type Mount = (&'static str, &'static str);

pub const DEV: Mount = ("devtmpfs", "/dev");
pub const PROC: Mount = ("proc", "/proc");
pub const SYS: Mount = ("sysfs", "/sys");
pub const VARIABLES: Mount = ("efivarfs", motte_common::efi::FOLDER);
pub const FOR_LAUNCH: [Mount; 4] = [DEV, PROC, SYS, ("securityfs", "/sys/kernel/security")];

pub fn mount(mounts: &[Mount]) -> Result<()> {
    for &(kind, folder) in mounts {
        // Enclaves' code is mapped from a file in /dev.
        let flags = match kind == DEV.0 {
            true => MountFlags::NOSUID,
            false => MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        };
        fs::create_dir_all(folder)
            .and_then(|()| Ok(mount::mount(kind, folder, kind, flags, None)?))
            .with_context(|| format!("cannot mount {folder}"))?;
    }
    Ok(())
}

pub fn unmount_all() -> Result<()> {
    for (_, folder) in [DEV, PROC, SYS] {
        mount::unmount(folder, UnmountFlags::DETACH)
            .with_context(|| format!("cannot unmount {folder}"))?;
    }
    Ok(())
}
