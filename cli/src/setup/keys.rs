//! Keeps a change to the boot entry from costing the sealed data unnoticed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::PublicKey;

use super::settings::Settings;
use super::{grub, image};
use crate::attestation::pem;
use crate::output;

pub const OWNER: &str = "/etc/motte/owner.pub";
/// motte-launched.service copies GRUB's configuration here after the first launch. So it tells
/// that there may be sealed data, and without an owner it is part of the way back to it.
const LAUNCHED: &str = "/var/lib/motte/launched/grub.cfg";
const FORMER: &str = "/var/lib/motte/former";

/// The settings that decide which keys a launch gets.
pub struct Identity {
    pub owner: Option<PublicKey>,
    pub development: bool,
}

pub fn owner() -> Result<Option<PublicKey>> {
    let path = Path::new(OWNER);
    path.exists()
        .then(|| pem::read_public_key(path))
        .transpose()
}

/// That of the present boot entry. The files in /etc may have been edited since it was made.
pub fn present_identity() -> Option<Identity> {
    let sources = image::installed_sources()?;
    let owner = sources.lines().find_map(|line| line.strip_prefix("owner "));
    Some(Identity {
        owner: owner.and_then(|digits| hex::decode(digits).ok()?.try_into().ok()),
        development: sources.contains(" --development"),
    })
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

pub fn may_have_sealed_data(settings: &Settings) -> bool {
    !settings.disposable_keys && Path::new(LAUNCHED).exists()
}

/// Whether GRUB's configuration is no longer the one that an ownerless launch has its keys from.
pub fn have_drifted() -> bool {
    let differs = || Some(fs::read(LAUNCHED).ok()? != grub::read_configuration().ok()?);
    are_at_risk().unwrap_or(false) && differs().unwrap_or(false)
}

pub const DRIFT: &str = "GRUB's configuration has changed and there is no owner, so data sealed before stays shut; \
    copy /var/lib/motte/launched/grub.cfg to /boot/grub, or accept that with `motte setup --new-keys`";

/// Whether any change to the boot would cost sealed data.
fn are_at_risk() -> Result<bool> {
    let has_data = Settings::load()?.is_some_and(|settings| may_have_sealed_data(&settings));
    Ok(has_data && present_identity().is_some_and(|identity| identity.owner.is_none()))
}

/// How the operator answers the package manager's hooks.
pub fn may_change() -> bool {
    std::env::var_os("MOTTE_NEW_KEYS").is_some_and(|word| word == "yes")
}

/// For the package manager, before it changes a kernel or the boot loader.
pub fn allow_upgrade() -> Result<()> {
    ensure!(
        may_change() || !are_at_risk()?,
        "this would change the boot, and Motte has no owner to approve that, so data that enclaves \
         have sealed would stay shut after the next reboot.\n\
         Export that data, then repeat the command with MOTTE_NEW_KEYS=yes in its environment.\n\
         `motte setup --owner FILE` lets keys outlive upgrades; `motte setup --disposable-keys` stops this question."
    );
    Ok(())
}

/// Keeps the files that the present keys depend on.
pub fn retire() -> Result<()> {
    if !Path::new(LAUNCHED).exists() {
        return Ok(());
    }
    let mut folders = (1..).map(|number| format!("{FORMER}/{number}"));
    let folder = folders
        .find(|folder| !Path::new(folder).exists())
        .unwrap_or_default();
    fs::create_dir_all(&folder)?;
    let (kernel, initramfs) = (image::path(image::KERNEL), image::path(image::INITRAMFS));
    for path in [&kernel, &initramfs, Path::new(OWNER), Path::new(LAUNCHED)] {
        if let Some(name) = path.file_name().filter(|_| path.exists()) {
            fs::copy(path, Path::new(&folder).join(name))
                .with_context(|| format!("cannot keep {} in {folder}", path.display()))?;
        }
    }
    output::print(format!(
        "Data sealed so far opens only under the same owner, or without one under the files now kept in {folder}.\n"
    ))
}

/// Nothing is sealed under the new keys until they have been launched.
pub fn start_afresh() -> Result<()> {
    if Path::new(LAUNCHED).exists() {
        fs::remove_file(LAUNCHED).context(LAUNCHED)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_owner_carries_keys_to_another_boot() {
        let identity = |owner: Option<u8>, development| Identity {
            owner: owner.map(|byte| [byte; 64]),
            development,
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
