//! All the microcode that is installed, for Linux to load early: the monitor ignores later updates.

use std::fs;
use std::path::Path;

use anyhow::Result;
use motte_initramfs::{Archive, compression};

use crate::read;

pub const FOLDER: &str = "/lib/firmware";
const TARGET: &str = "kernel/x86/microcode";
/// Intel's CPUs want an update at a multiple of 16 bytes, and Linux may hand it over where it lies.
const PADDING: usize = 8;

/// They must start the initramfs.
pub fn archives(firmware: &Path) -> Result<Vec<u8>> {
    let intel = concatenate(&firmware.join("intel-ucode"), |_| true)?;
    let amd = concatenate(&firmware.join("amd-ucode"), |name| {
        name.contains(".bin") && !name.contains(".asc")
    })?;
    let mut bytes = Vec::new();
    for (vendor, updates) in [("GenuineIntel", intel), ("AuthenticAMD", amd)] {
        if !updates.is_empty() {
            let mut archive = Archive::default();
            archive.add(&format!("{TARGET}/.align"), [0; PADDING]);
            archive.add(&format!("{TARGET}/{vendor}.bin"), updates);
            bytes.extend(archive.to_bytes()?);
        }
    }
    Ok(bytes)
}

fn concatenate(folder: &Path, is_update: fn(&str) -> bool) -> Result<Vec<u8>> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_update));
    let mut paths: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    paths.sort();
    let updates = paths.iter().map(|path| compression::plain(read(path)?));
    Ok(updates.collect::<Result<Vec<_>>>()?.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn updates_are_in_order_and_intels_are_aligned() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(archives(folder.path()).unwrap(), []);
        for (name, text) in [
            ("intel-ucode/06-8f-08", "<second>"),
            ("intel-ucode/06-4f-01.initramfs", "<first>"),
            ("amd-ucode/microcode_amd_fam19h.bin", "<amd>"),
            ("amd-ucode/microcode_amd_fam19h.bin.asc", "<signature>"),
            ("amd-ucode/README", "<text>"),
        ] {
            let path = folder.path().join(name);
            fs::create_dir_all(path.with_file_name("")).unwrap();
            fs::write(path, text).unwrap();
        }
        let text = String::from_utf8(archives(folder.path()).unwrap()).unwrap();
        assert_eq!(text.find("<first><second>").unwrap() % 16, 0);
        assert!(text.contains("<amd>") && text.matches('<').count() == 3);
    }
}
