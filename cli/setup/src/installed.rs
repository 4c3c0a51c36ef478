//! The image on the ESP, with all that its boot needs beside it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use motte_common::{efi, files, region};
use motte_initramfs::layout::esp::{COMMAND_LINE, PARTITION};
use motte_stub::FAILURE_VARIABLE;
use motte_uki::{Image, Kernel};

use crate::esp::{Esp, Partition};
use crate::image::{Candidate, owner_of};
use crate::settings::Settings;
use crate::{BOOT_FAILURE, entry, initramfs, keys};

pub const IMAGE: &str = "motte.efi";
pub const SHIM: &str = "shimx64.efi";
/// shim stops the machine if a key awaits enrollment and this program is not beside it.
const MOK_MANAGER: &str = "mmx64.efi";
/// Says what the image is, where any user can read it. The first release's entry has such a file too.
pub const SOURCES: &str = "/var/lib/motte/image";

const NOT_STARTED: &str = "the firmware did not start it; unless you chose another entry, \
    check that Secure Boot trusts its signature, and that the firmware honours BootNext";

pub fn sources() -> Option<String> {
    fs::read_to_string(SOURCES).ok()
}

pub fn field<'a>(sources: &'a str, name: &str) -> Option<&'a str> {
    sources
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
}

pub fn kernel(sources: &str) -> Option<Kernel> {
    field(sources, "kernel").map(|release| Kernel {
        release: release.into(),
    })
}

/// Whether this boot went through an image of Motte's.
pub fn is_booted() -> bool {
    region::of_stub().is_some()
}

/// The hooks read shim again unattended, and may approve what they find. Returns the path without links.
fn roots_own(path: &Path) -> Result<PathBuf> {
    let unreadable = || format!("cannot read {}", path.display());
    let target = path.canonicalize().with_context(unreadable)?;
    for part in path.ancestors().chain(target.ancestors()) {
        let status = part.metadata().with_context(unreadable)?;
        ensure!(
            status.uid() == 0 && status.mode() & 0o022 == 0,
            "others than root can change {}; move shim to a folder that only root can change",
            part.display()
        );
    }
    Ok(target)
}

/// For a run that names no image. It must be the one that was installed.
pub fn ready_made() -> Result<Candidate> {
    let candidate = Candidate::ready_made(&Esp::find()?.path(IMAGE))?;
    let (digest, sources) = (hex::encode(candidate.image.boot.program), sources());
    ensure!(
        sources.as_deref().and_then(|text| field(text, "image")) == Some(&digest),
        "the image on the ESP is not the one that was installed; run `motte setup --image FILE`"
    );
    Ok(candidate)
}

/// What a run of `motte setup` wants on the ESP.
pub struct Wanted {
    pub candidate: Candidate,
    pub esp: Esp,
    partition: Partition,
    others: Vec<(String, Vec<u8>)>,
    image_is_there: bool,
}

impl Wanted {
    pub fn new(mut candidate: Candidate, settings: &Settings, command_line: &str) -> Result<Self> {
        let shim = settings.shim.as_deref().map(roots_own).transpose()?;
        candidate.image = candidate.image.through(shim.as_deref())?;
        let esp = Esp::find()?;
        let partition = esp.partition()?;
        let kernel = Kernel {
            release: candidate.image.release.clone(),
        };
        let mut others = vec![
            initramfs::copy(&kernel, &esp, settings)?,
            (COMMAND_LINE.into(), command_line.into()),
            (PARTITION.into(), partition.uuid.clone().into()),
        ];
        if let Some(shim) = &shim {
            others.push((SHIM.into(), files::read(shim, files::LARGE)?));
            let managers = [&format!("{MOK_MANAGER}.signed"), MOK_MANAGER]
                .map(|name| shim.with_file_name(name));
            let manager = managers.iter().find(|path| path.exists());
            if let Some(path) = manager {
                others.push((
                    MOK_MANAGER.into(),
                    files::read(&roots_own(path)?, files::LARGE)?,
                ));
            }
        }
        Ok(Self {
            image_is_there: fs::read(esp.path(IMAGE)).is_ok_and(|file| candidate.is_same_as(&file)),
            candidate,
            esp,
            partition,
            others,
        })
    }

    fn sources(&self) -> String {
        let Image {
            release,
            boot,
            launch,
            ..
        } = &self.candidate.image;
        format!(
            "version 1\nkernel {release}\nlaunch {}\nowner {}\nimage {}\nshim {}\n",
            Settings::new(Default::default())
                .with_launch(launch)
                .launch_options(),
            owner_of(&self.candidate.image).map_or("none".into(), hex::encode),
            hex::encode(boot.program),
            boot.shim.map_or("none".into(), hex::encode),
        )
    }

    /// Whether the next boot would measure something else than so far.
    pub fn changes_boot(&self) -> bool {
        sources() != Some(self.sources())
    }

    pub fn changed_files(&self) -> Vec<&str> {
        let others = self
            .others
            .iter()
            .filter(|(name, content)| !self.esp.has(name, content));
        let image = (!self.image_is_there || self.changes_boot()).then_some(IMAGE);
        image
            .into_iter()
            .chain(others.map(|(name, _)| &**name))
            .collect()
    }

    pub fn install(&self) -> Result<()> {
        let mut all = self.others.clone();
        // Last, so that a power cut leaves no image without its initramfs.
        if !self.image_is_there {
            all.push((IMAGE.into(), self.candidate.signed()?));
        }
        self.esp.store(&all)?;
        if self.changes_boot() {
            fs::create_dir_all(Path::new(SOURCES).with_file_name(""))?;
            files::write(SOURCES.as_ref(), self.sources().as_bytes())?;
        }
        Ok(())
    }

    /// Follows [`Wanted::install`].
    pub fn activate(&self, insists: bool) -> Result<()> {
        entry::arm(
            &self.partition,
            self.candidate.image.boot.shim.is_some(),
            insists,
        )?;
        let names = self.others.iter().map(|(name, _)| &**name);
        self.esp
            .remove_all_but(&Vec::from_iter(names.chain([IMAGE])))
    }
}

/// Has the next boot go through the installed image, if that can bring the system up.
pub fn arm(insists: bool) -> Result<()> {
    let sources = sources().context("no image is installed")?;
    if let Some(kernel) = kernel(&sources).filter(|kernel| !kernel.has_drivers()) {
        entry::disarm()?;
        anyhow::bail!(
            "the image's kernel, {}, is no longer installed, so the next boot is without Motte; run `motte setup`",
            kernel.release
        );
    }
    let through_shim = field(&sources, "shim") != Some("none");
    entry::arm(&Esp::find()?.partition()?, through_shim, insists)
}

/// Once the system is up, through the image or not.
pub fn after_boot() -> Result<()> {
    if sources().is_none() {
        return Ok(());
    }
    // No failure of one step may keep another from its turn.
    let steps = [
        arm(false),
        take_failure(),
        refresh_initramfs(),
        keys::keep_running_boot(),
    ];
    steps.into_iter().collect()
}

fn take_failure() -> Result<()> {
    if !is_booted() && !fs::exists(BOOT_FAILURE)? {
        fs::create_dir_all(Path::new(BOOT_FAILURE).with_file_name(""))?;
        fs::write(
            BOOT_FAILURE,
            efi::read(FAILURE_VARIABLE).unwrap_or(NOT_STARTED.into()),
        )?;
    }
    efi::remove(FAILURE_VARIABLE)
}

/// It is not measured, so it can follow the distribution's without an approval.
pub fn refresh_initramfs() -> Result<()> {
    let kernel = sources().as_deref().and_then(kernel);
    let (Some(kernel), Some(settings)) = (
        kernel.filter(|kernel| kernel.initramfs().is_some()),
        Settings::load()?,
    ) else {
        return Ok(());
    };
    let esp = Esp::find()?;
    esp.store(&[initramfs::copy(&kernel, &esp, &settings)?])
}

pub fn remove() -> Result<()> {
    if sources().is_none() {
        return Ok(());
    }
    entry::remove()?;
    efi::remove(FAILURE_VARIABLE)?;
    let folder = Esp::find()?.folder();
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(fs::remove_file(SOURCES)?)
}
