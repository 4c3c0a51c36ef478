//! The EFI system partition, and Motte's folder on it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use motte_common::tools;
use motte_initramfs::layout::esp;

const MOUNT_POINTS: [&str; 3] = ["/boot/efi", "/efi", "/boot"];

pub struct Esp {
    pub mount_point: &'static Path,
}

/// What a boot entry needs to know of it.
pub struct Partition {
    pub disk: PathBuf,
    pub number: String,
    pub uuid: String,
}

impl Esp {
    pub fn find() -> Result<Self> {
        // Often only root may look inside.
        let is_esp = |path: &&Path| fs::exists(path.join("EFI")).unwrap_or(true);
        let mount_point = MOUNT_POINTS.map(Path::new).into_iter().find(is_esp);
        let mount_point = mount_point
            .context("the EFI system partition is not mounted at /boot/efi, /efi or /boot")?;
        Ok(Self { mount_point })
    }

    pub fn folder(&self) -> PathBuf {
        self.mount_point.join(esp::FOLDER)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn partition(&self) -> Result<Partition> {
        let attempt = || {
            let mut findmnt = tools::command("findmnt");
            findmnt.args([
                "--noheadings",
                "--types",
                "vfat",
                "--output",
                "SOURCE,PARTUUID",
                "--mountpoint",
            ]);
            let line = tools::run(findmnt.arg(self.mount_point)).ok()?;
            let mut fields = line.lines().last()?.split_whitespace();
            let (device, uuid) = (Path::new(fields.next()?), fields.next()?);
            let node =
                fs::canonicalize(Path::new("/sys/class/block").join(device.file_name()?)).ok()?;
            Some(Partition {
                disk: Path::new("/dev").join(node.parent()?.file_name()?),
                number: fs::read_to_string(node.join("partition"))
                    .ok()?
                    .trim()
                    .into(),
                uuid: uuid.to_lowercase(),
            })
        };
        attempt().with_context(|| {
            let folder = self.mount_point.display();
            format!(
                "{folder} must be a plain FAT partition of a disk, and not part of a software RAID"
            )
        })
    }

    pub fn has(&self, name: &str, content: &[u8]) -> bool {
        fs::read(self.path(name)).is_ok_and(|present| present == content)
    }

    /// Writes all the files before it puts any in place, so that a full partition changes nothing.
    pub fn store(&self, files: &[(String, Vec<u8>)]) -> Result<()> {
        let attempt = || -> Result<()> {
            fs::create_dir_all(self.folder())?;
            let mut written = Vec::new();
            for (name, content) in files
                .iter()
                .filter(|(name, content)| !self.has(name, content))
            {
                let mut file = tempfile::Builder::new()
                    .prefix("new")
                    .tempfile_in(self.folder())?;
                file.write_all(content)?;
                file.as_file().sync_all()?;
                written.push((name, file));
            }
            for (name, file) in written {
                file.persist(self.path(name))?;
            }
            Ok(rustix::fs::syncfs(File::open(self.folder())?)?)
        };
        attempt().with_context(|| format!("cannot write to {}", self.folder().display()))
    }

    pub fn remove_all_but(&self, names: &[&str]) -> Result<()> {
        for entry in fs::read_dir(self.folder())? {
            let entry = entry?;
            if entry.file_type()?.is_file()
                && !names
                    .iter()
                    .any(|name| entry.file_name().eq_ignore_ascii_case(name))
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
