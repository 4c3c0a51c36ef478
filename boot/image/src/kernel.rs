//! The installed kernels, wherever Debian or a distribution with RPM keeps their files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use motte_initramfs::compression;
use motte_initramfs::modules::{DEPENDENCIES, Dependencies};
use motte_stub::pe::Headers;

use crate::{read, read_text};

const FOLDER: &str = "/lib/modules";

#[derive(Clone, PartialEq, Eq)]
pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
}

impl Kernel {
    /// Newest first.
    pub fn installed() -> Vec<Self> {
        let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let releases = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut kernels: Vec<_> = releases.map(|release| Self { release }).collect();
        kernels.retain(|kernel| kernel.image_path().is_some());
        kernels.sort_by_cached_key(|kernel| (numbers(&kernel.release), kernel.release.clone()));
        kernels.reverse();
        kernels
    }

    pub fn folder(&self) -> PathBuf {
        Path::new(FOLDER).join(&self.release)
    }

    /// Without them, the system that this kernel boots would lack most devices.
    pub fn has_drivers(&self) -> bool {
        self.folder().join("kernel").exists()
    }

    pub fn has_module(&self) -> bool {
        self.module_path().is_some()
    }

    /// The distribution's own.
    pub fn initramfs(&self) -> Option<PathBuf> {
        let release = &self.release;
        first_present([
            format!("/boot/initrd.img-{release}").into(),
            format!("/boot/initramfs-{release}.img").into(),
            format!("/boot/initrd-{release}").into(),
        ])
    }

    pub(crate) fn image(&self) -> Result<Vec<u8>> {
        let path = self.image_path().context("the kernel is gone")?;
        let image = read(&path)?;
        ensure!(
            Headers::parse(&image).is_some(),
            "{} is no EFI program",
            path.display()
        );
        Ok(image)
    }

    /// Motte's.
    pub(crate) fn module(&self) -> Result<Vec<u8>> {
        compression::plain(read(&self.module_path().context("the module is gone")?)?)
    }

    fn image_path(&self) -> Option<PathBuf> {
        first_present([
            format!("/boot/vmlinuz-{}", self.release).into(),
            self.folder().join("vmlinuz"),
        ])
    }

    fn module_path(&self) -> Option<PathBuf> {
        let index = read_text(&self.folder().join(DEPENDENCIES)).ok()?;
        first_present([self
            .folder()
            .join(Dependencies::parse(&index).files("motte").first()?)])
    }
}

fn first_present(paths: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    paths.into_iter().find(|path| path.exists())
}

fn numbers(release: &str) -> Vec<u64> {
    let runs = release.split(|c: char| !c.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn releases_are_ordered_by_their_numbers() {
        let releases = [
            "6.1.0-9-amd64",
            "6.1.0-40-amd64",
            "6.12.9+deb13-amd64",
            "6.12.100+deb13-amd64",
            "7.0.1-200.fc44.x86_64",
        ];
        assert!(releases.is_sorted_by_key(|release| super::numbers(release)));
    }
}
