//! Copies of the boots under which data was sealed. Each is a numbered folder with all that the
//! boot reads from disk, and a script `restore` that puts it back. Without an owner, or with the
//! owner's key lost, that is the only way back to the data. So a copy goes only once another boot
//! has launched with the same root key, and has been copied in turn.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use motte_common::installation::Installation;
use motte_common::{output, tools};
use motte_keys::Record;

use super::esp::Esp;
use super::{grub, installed, keys, machine_options, settings};

const FOLDER: &str = "/var/lib/motte/former";
const EFI_LOADERS: &str = "/boot/efi/EFI";

#[derive(Clone, Copy)]
pub enum Boot<'a> {
    /// That of the installed image.
    Image,
    /// That of the first release's entry, with this configuration of GRUB.
    Grub(&'a [u8]),
}

impl Boot<'_> {
    fn sources(self) -> Option<String> {
        match self {
            Self::Image => installed::sources(),
            Self::Grub(_) => grub::sources(),
        }
    }
}

pub struct FormerBoot(PathBuf);

impl FormerBoot {
    pub fn find(boot: Boot) -> Option<Self> {
        let sources = boot.sources()?;
        let has_menu = |copy: &Self| match boot {
            Boot::Image => true,
            Boot::Grub(menu) => fs::read(copy.path("grub.cfg")).is_ok_and(|kept| kept == menu),
        };
        Self::newest_first()
            .find(|copy| copy.sources().is_some_and(|kept| kept == sources) && has_menu(copy))
    }

    /// Makes a copy, unless there is one.
    pub fn keep(original: Boot) -> Result<Self> {
        if let Some(boot) = Self::find(original) {
            return Ok(boot);
        }
        let number = numbers().max().unwrap_or(0) + 1;
        let boot = Self::numbered(number);
        copy_boot(original, &boot.0)
            .with_context(|| format!("cannot keep a copy of the boot in {}", boot.0.display()))?;
        output::print(format!(
            "The boot under which data was sealed is kept; {} puts it back.\n",
            boot.restore_script().display()
        ))?;
        Ok(boot)
    }

    /// Deletes the other copies that lead to the same root key.
    pub fn supersede_others(&self) -> Result<()> {
        let Some(fingerprint) = self.fingerprint() else {
            return Ok(());
        };
        Self::newest_first()
            .filter(|boot| boot.0 != self.0 && boot.fingerprint().as_ref() == Some(&fingerprint))
            .try_for_each(|boot| Ok(fs::remove_dir_all(boot.0)?))
    }

    /// An ownerless boot does not write the record, so one in its copy is another boot's.
    fn fingerprint(&self) -> Option<String> {
        keys::Identity::parse(&self.sources()?).owner?;
        let bytes = fs::read(self.path(keys::record().to_str()?)).ok()?;
        Record::from_json(&bytes).ok()?.fingerprint
    }

    pub fn newest_first() -> impl Iterator<Item = Self> {
        let mut numbers: Vec<_> = numbers().collect();
        numbers.sort_unstable();
        numbers.into_iter().rev().map(Self::numbered)
    }

    /// What the entry was made from.
    pub fn sources(&self) -> Option<String> {
        let mut paths = [installed::SOURCES, grub::SOURCES].into_iter();
        paths.find_map(|path| fs::read_to_string(self.path(path)).ok())
    }

    pub fn restore_script(&self) -> PathBuf {
        self.path("restore")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name.trim_start_matches('/'))
    }

    fn numbered(number: u64) -> Self {
        Self(format!("{FOLDER}/{number}").into())
    }
}

fn numbers() -> impl Iterator<Item = u64> {
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        entry
            .file_name()
            .to_str()?
            .parse::<u32>()
            .ok()
            .map(Into::into)
    })
}

/// Leaves the whole copy or none.
fn copy_boot(boot: Boot, destination: &Path) -> Result<()> {
    fs::create_dir_all(FOLDER)?;
    let scratch = tempfile::tempdir_in(FOLDER)?;
    let copy = scratch.path().join("copy");
    // GRUB's configuration and an initramfs can hold secrets.
    fs::DirBuilder::new().mode(0o700).create(&copy)?;

    let mut files = match boot {
        Boot::Image => vec![
            Esp::find()?.folder(),
            installed::SOURCES.into(),
            machine_options::PATH.into(),
        ],
        Boot::Grub(configuration) => {
            fs::write(copy.join("grub.cfg"), configuration)?;
            [boot_loader(), vec![grub::ENTRY_FOLDER.into()]].concat()
        }
    };
    files.extend([settings::PATH, keys::OWNER].map(PathBuf::from));
    files.push(keys::record());
    files.retain(|path| path.exists());
    let mut cp = tools::command("cp");
    tools::run(cp.args(["-R", "--parents", "-t"]).arg(&copy).args(files))?;
    let installation = Installation::locate()?;
    fs::copy(installation.restore_boot(), copy.join("restore"))?;
    // Without the package, nothing else could run `motte keys`, or make the firmware's entry.
    fs::copy(installation.program(), copy.join("motte"))?;
    copy_modules(boot, &copy.join("modules"))?;

    rustix::fs::syncfs(fs::File::open(&copy)?)?;
    fs::rename(copy, destination)?;
    Ok(fs::File::open(FOLDER)?.sync_all()?)
}

/// GRUB's modules fit only their own GRUB, so they are kept only together with it.
fn boot_loader() -> Vec<PathBuf> {
    let entries = fs::read_dir(EFI_LOADERS).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|folder| folder.join("grubx64.efi").exists());
    paths.push(match paths.is_empty() {
        true => grub::ENVIRONMENT.into(),
        false => grub::FOLDER.into(),
    });
    paths
}

/// The entry's kernel needs its drivers, which go with its package. Hard links take no space, and
/// dpkg replaces a file rather than writing to it.
fn copy_modules(boot: Boot, folder: &Path) -> Result<()> {
    let kernel = boot.sources().as_deref().and_then(installed::kernel);
    let modules = kernel.map(|kernel| kernel.folder());
    let Some(modules) = modules.filter(|modules| modules.exists()) else {
        return Ok(());
    };
    fs::create_dir(folder)?;
    let copy = |options| tools::run(tools::command("cp").arg(options).arg(&modules).arg(folder));
    copy("-al").or_else(|_| copy("-an")).map(drop)
}
