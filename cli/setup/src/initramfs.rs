//! The copy of the distribution's initramfs that the image's /init fetches from the ESP after the cap.
//! An initramfs can hold a disk's key, so the copy must be no easier to read than the original.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use motte_common::{files, tools};
use motte_initramfs::layout::esp;
use motte_initramfs::read::check_format;
use motte_uki::Kernel;

use crate::esp::Esp;
use crate::settings::Settings;

const READABLE_BY_OTHERS: u32 = 0o044;

/// Its name and content.
pub fn copy(kernel: &Kernel, esp: &Esp, settings: &Settings) -> Result<(String, Vec<u8>)> {
    let release = &kernel.release;
    let path = kernel.initramfs().filter(|_| kernel.has_drivers());
    let path =
        path.with_context(|| format!("Linux {release} is not installed here with its initramfs"))?;
    let name = path.display();
    let readers = |path: &Path| fs::metadata(path).map(|file| file.mode() & READABLE_BY_OTHERS);
    ensure!(
        readers(esp.mount_point)? & !readers(&path)? == 0,
        "{name} is private, and its copy on the ESP would not be; mount {} with umask=0077",
        esp.mount_point.display()
    );
    ensure!(
        settings.unencrypted_initramfs || !is_encrypted(&path),
        "{name} is on an encrypted disk, and its copy on the ESP would not be; \
         if it holds no key, give `motte setup` --unencrypted-initramfs"
    );
    let content = files::read(&path, files::LARGE)?;
    check_format(&content).with_context(|| format!("Motte's image could not unpack {name}"))?;
    Ok((esp::initramfs(release), content))
}

fn is_encrypted(path: &Path) -> bool {
    let mut findmnt = tools::command("findmnt");
    findmnt.args([
        "--noheadings",
        "--nofsroot",
        "--output",
        "SOURCE",
        "--target",
    ]);
    let layers = tools::run(findmnt.arg(path)).and_then(|device| {
        let mut lsblk = tools::command("lsblk");
        lsblk.args(["--noheadings", "--inverse", "--list", "--output", "TYPE"]);
        tools::run(lsblk.args(device.lines().last()))
    });
    layers.is_ok_and(|layers| layers.lines().any(|layer| layer.trim() == "crypt"))
}
