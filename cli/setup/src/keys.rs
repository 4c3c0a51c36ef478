//! Keeps a change to the boot entry from costing the sealed data unnoticed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use motte_abi::attestation::PublicKey;
use motte_abi::ioctl::ENCLAVE_DEVICE;
use motte_approval::slots;
use motte_common::control::Control;
use motte_common::output;
use motte_common::{files, pem};
use motte_tpm_client::{Tpm, pcrs};
use motte_verifier::boot::kernel_digest;
use motte_verifier::crypto::sha256;

use super::esp::Esp;
use super::former::{Boot, FormerBoot};
use super::settings::Settings;
use super::{grub, installed, ownerless};

pub const OWNER: &str = "/etc/motte/owner.pub";
/// An entry of the first release leaves no [`record`]. This copy of GRUB's configuration, from its
/// first launch, tells instead that there may be sealed data.
pub const LAUNCHED: &str = "/var/lib/motte/launched/grub.cfg";

/// The settings that decide which keys a launch gets, and whether they matter.
pub struct Identity {
    pub owner: Option<PublicKey>,
    pub development: bool,
    pub is_disposable: bool,
    /// Or else it is the first release's entry.
    pub is_image: bool,
}

impl Identity {
    /// That of the present boot entry. The files in /etc may have been edited since it was made.
    pub fn of_entry() -> Option<Self> {
        let image = installed::sources().map(|sources| Self::parse(&sources));
        image.or_else(Self::of_grub_entry)
    }

    pub fn of_grub_entry() -> Option<Self> {
        let mut identity = Self::parse(&grub::sources()?);
        // Only the settings tell, and once there is an image they are that image's.
        let saved = Settings::load()
            .ok()
            .flatten()
            .filter(|_| installed::sources().is_none());
        identity.is_disposable |= saved.is_some_and(|settings| settings.disposable_keys);
        Some(identity)
    }

    /// That of the present entry, or else of the one that `--undo` removed.
    pub fn last() -> Option<Self> {
        let removed = || FormerBoot::newest_first().find_map(|boot| boot.sources());
        Self::of_entry().or_else(|| Some(Self::parse(&removed()?)))
    }

    pub fn parse(sources: &str) -> Self {
        let owner = installed::field(sources, "owner");
        Self {
            owner: owner.and_then(|digits| hex::decode(digits).ok()?.try_into().ok()),
            development: sources.contains(" --development"),
            is_disposable: sources.contains(" --disposable-keys"),
            is_image: installed::field(sources, "image").is_some(),
        }
    }

    pub fn may_have_sealed_data(&self) -> bool {
        // An image has the keys of an entry that it has replaced, and not of one that stays.
        let inherits = !self.is_image || !ownerless::is_set_up();
        !self.is_disposable && (inherits && Path::new(LAUNCHED).exists() || record().exists())
    }
}

/// Where `motte keys` notes the keys of the last launch.
pub fn record() -> PathBuf {
    Path::new(motte_keys::STATE_FOLDER).join(motte_keys::RECORD_FILE)
}

pub fn owner() -> Result<Option<PublicKey>> {
    let path = Path::new(OWNER);
    path.exists()
        .then(|| pem::read_public_key(path))
        .transpose()
}

/// Why the next launch would have other keys than the last.
pub fn cause_of_change(old: &Identity, new: &Identity, boot_changes: bool) -> Option<&'static str> {
    if old.owner != new.owner {
        Some("the owner changes")
    } else if old.development != new.development {
        Some("development launches have keys of their own")
    } else {
        (boot_changes && new.owner.is_none())
            .then_some("the boot changes, and there is no owner to approve that")
    }
}

/// For a launch through the first release's entry that has offered enclaves.
pub fn note_launch() -> Result<()> {
    let path = Path::new(LAUNCHED);
    if path.exists() || Identity::of_grub_entry().is_none_or(|entry| entry.is_disposable) {
        return Ok(());
    }
    fs::create_dir_all(path.with_file_name(""))?;
    files::write_private(path, &grub::read_configuration()?)
}

/// Whether this boot has offered enclaves, through the first release's entry, and has measured these bytes.
pub fn launched_with(file: &[u8]) -> bool {
    grub::is_booted() && has_measured_and_launched(&sha256(&[file]))
}

fn has_measured_and_launched(digest: &[u8]) -> bool {
    let is_in = |log: Vec<u8>| log.windows(digest.len()).any(|bytes| bytes == digest);
    Path::new(ENCLAVE_DEVICE).exists() && pcrs::event_log().is_ok_and(is_in)
}

/// Keeps the boot that runs, while its files are still there: the next may never be approved.
pub fn keep_running_boot() -> Result<()> {
    let entry =
        Identity::of_entry().filter(|entry| entry.owner.is_some() && entry.may_have_sealed_data());
    let is_running = |path: &str| fs::read(path).is_ok_and(|bytes| launched_with(&bytes));
    match entry.map(|entry| entry.is_image) {
        Some(true) if FormerBoot::find(Boot::Image).is_none() && is_image_running() => {
            FormerBoot::keep(Boot::Image)?.supersede_others()
        }
        Some(false) if is_running(grub::CONFIGURATION) && is_running(grub::INITRAMFS) => {
            FormerBoot::keep(Boot::Grub(&grub::read_configuration()?))?.supersede_others()
        }
        _ => Ok(()),
    }
}

/// Goes by the files on the ESP, since those would be copied.
fn is_image_running() -> bool {
    let is_measured = |path: PathBuf| {
        let digest = fs::read(path)
            .ok()
            .and_then(|file| kernel_digest(&file).ok());
        digest.is_some_and(|digest| has_measured_and_launched(&digest))
    };
    installed::is_booted()
        && Esp::find().is_ok_and(|esp| {
            let shim = Some(esp.path(installed::SHIM)).filter(|path| path.exists());
            is_measured(esp.path(installed::IMAGE)) && shim.is_none_or(is_measured)
        })
}

/// An entry of the first release has no record to show that the TPM is another. But if it has
/// launched under an owner, the TPM held an approval, and clearing a TPM removes those.
pub fn tpm_has_changed(old: &Identity) -> bool {
    old.owner.is_some()
        && old.may_have_sealed_data()
        && !record().exists()
        && Tpm::open()
            .and_then(|tpm| slots::read(&tpm))
            .is_ok_and(|slots| slots.iter().all(Vec::is_empty))
}

/// Keeps the boot of each entry under which data may be sealed.
pub fn keep_boots() -> Result<()> {
    keep_grub_boot()?;
    if Identity::of_entry().is_some_and(|entry| entry.is_image && entry.may_have_sealed_data()) {
        FormerBoot::keep(Boot::Image)?;
    }
    Ok(())
}

fn keep_grub_boot() -> Result<()> {
    if ownerless::is_set_up() {
        ownerless::keep()?;
    } else if Identity::of_grub_entry().is_some_and(|entry| entry.may_have_sealed_data()) {
        FormerBoot::keep(Boot::Grub(&grub::read_configuration()?))?;
    }
    Ok(())
}

/// Has the running launch offer its enclaves, if it withholds them.
pub fn accept_present() -> Result<()> {
    let status = Control::open().and_then(|control| control.running_status());
    if status.is_ok_and(|status| status.withholds_enclaves != 0) {
        motte_keys::Options::NEW_KEYS.run()?;
        output::print("Enclaves are offered, under this launch's keys.\n")?;
    }
    Ok(())
}

/// Makes the next launch the first, whose keys `motte keys` accepts.
pub fn start_afresh() -> Result<()> {
    if !ownerless::is_set_up() {
        remove(LAUNCHED.as_ref())?;
    }
    remove(&record())
}

pub fn remove(path: &Path) -> Result<()> {
    match path.exists() {
        true => fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display())),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_owner_carries_keys_to_another_boot() {
        let identity = |owner: Option<u8>, development| Identity {
            owner: owner.map(|byte| [byte; 64]),
            development,
            is_disposable: false,
            is_image: true,
        };
        for (old, new, development, boot_changes, changes) in [
            (None, None, false, false, false),
            (None, None, false, true, true),
            (Some(1), Some(1), false, true, false),
            (Some(1), Some(1), true, true, true),
            (Some(1), Some(2), false, true, true),
            (None, Some(1), false, true, true),
            (Some(1), None, false, true, true),
        ] {
            let cause = cause_of_change(
                &identity(old, false),
                &identity(new, development),
                boot_changes,
            );
            assert_eq!(cause.is_some(), changes);
        }
    }
}
