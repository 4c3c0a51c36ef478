//! A boot entry with neither an owner nor disposable keys, as the first release made by default.
//! Its keys belong to one boot, so upgrades leave the entry alone and keep a copy of that boot. Its
//! module offers enclaves under any keys, so each boot is compared here with the last.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use motte_abi::ioctl::ENCLAVE_DEVICE;
use motte_common::control::Control;
use motte_common::files;
use motte_common::output;

use super::former::{Boot, FormerBoot};
use super::keys::{self, Identity, LAUNCHED};
use super::{grub, installed};

/// Where that release's initramfs, and [`check_boot`], leave the reason why there are no enclaves.
pub const LAUNCH_FAILURE: &str = "/run/motte/launch-failure";

/// What that release's keys depend on.
const PCRS: [(u32, &str); 6] = [
    (0, "the firmware"),
    (2, "the firmware's drivers"),
    (4, "shim, GRUB or the kernel"),
    (8, "GRUB's commands"),
    (9, "GRUB's files or the initramfs"),
    (12, "the kernel's command line"),
];
/// Their values, one a line, in the copy of the boot.
const PCR_FILE: &str = "pcrs";

pub const DRIFT: &str = "GRUB's configuration has changed and there is no owner, so Motte's entry in that menu gives no enclaves; \
    go back with the newest /var/lib/motte/former/*/restore, or run `motte setup --owner FILE --new-keys`";
const WAY_ON: &str = "To have keys that outlive upgrades, export the sealed data and run \
    `motte setup --owner FILE --new-keys`.";

pub fn is_set_up() -> bool {
    Identity::of_grub_entry().is_some_and(|entry| entry.owner.is_none() && !entry.is_disposable)
}

/// Whether GRUB's configuration differs from the one that the keys come from.
pub fn has_drifted() -> bool {
    let differs = || Some(fs::read(LAUNCHED).ok()? != grub::read_configuration().ok()?);
    differs().unwrap_or(false) && is_set_up()
}

/// Keeps the boot, if it has ever launched.
pub fn keep() -> Result<Option<FormerBoot>> {
    let Ok(mut launched) = fs::read(LAUNCHED) else {
        return Ok(None);
    };
    // The first release let the menu change unnoticed. Data may then be sealed under both.
    let present = grub::read_configuration()?;
    if present != launched && FormerBoot::find(Boot::Grub(&launched)).is_none() {
        if keys::launched_with(&present) {
            FormerBoot::keep(Boot::Grub(&launched))?;
            files::write_private(LAUNCHED.as_ref(), &present)?;
            launched = present;
        } else {
            FormerBoot::keep(Boot::Grub(&present))?;
        }
    }
    let boot = FormerBoot::keep(Boot::Grub(&launched))?;
    if keys::launched_with(&launched) {
        record_pcrs(&boot)?;
    }
    Ok(Some(boot))
}

pub fn after_upgrade() -> Result<()> {
    let boot = keep()?;
    let has_image = installed::sources().is_some();
    let Some(boot) = boot.filter(|_| has_drifted()) else {
        return match has_image {
            true => Ok(()),
            false => output::print(format!(
                "Motte has no owner, so its boot entry keeps the kernel and the monitor that it has. {WAY_ON}\n"
            )),
        };
    };
    // The entry would give an old kernel and no enclaves.
    grub::stop_being_default()?;
    let restore = boot.restore_script();
    output::print(match has_image {
        true => format!(
            "GRUB's menu has changed, so Motte's former entry opens its sealed data only after {}.\n",
            restore.display()
        ),
        false => format!(
            "GRUB's menu has changed and Motte has no owner, so the next boot is without enclaves. \
             To have them and their sealed data, run {} before you reboot. {WAY_ON}\n",
            restore.display()
        ),
    })
}

/// Takes the entry out of the menu. Its copy stays.
pub fn drop_entry() -> Result<()> {
    keep()?;
    grub::remove_entry()?;
    keys::remove(LAUNCHED.as_ref())
}

/// Stops the monitor unless this boot is known to have the keys of the last.
pub fn check_boot() -> Result<()> {
    let Err(error) = compare_boot() else {
        return keep()?.as_ref().map_or(Ok(()), record_pcrs);
    };
    Control::open()
        .and_then(|control| control.unload())
        .or_else(|_| fs::remove_file(ENCLAVE_DEVICE))?;
    let reason = format!("there are no enclaves: {error:#}");
    fs::create_dir_all(Path::new(LAUNCH_FAILURE).with_file_name(""))?;
    fs::write(LAUNCH_FAILURE, &reason)?;
    bail!(reason)
}

fn compare_boot() -> Result<()> {
    keys::note_launch()?;
    let former = FormerBoot::find(Boot::Grub(&fs::read(LAUNCHED).context(LAUNCHED)?));
    let recorded = former.as_ref().map(|boot| boot.path(PCR_FILE));
    let changed = match recorded.filter(|path| path.exists()) {
        Some(path) => changed_pcrs(&fs::read_to_string(path)?, &pcr_values()),
        None => Vec::from_iter(has_drifted().then_some("GRUB's configuration")),
    };
    let way_back = former.map_or(format!("copy {LAUNCHED} to {}", grub::FOLDER), |boot| {
        format!("run {}", boot.restore_script().display())
    });
    ensure!(
        changed.is_empty(),
        "their keys would differ from the last launch's. What changed: {}; {way_back} and reboot, \
         or give up the sealed data with `motte setup --owner FILE --new-keys`",
        changed.join(", and ")
    );
    Ok(())
}

fn record_pcrs(boot: &FormerBoot) -> Result<()> {
    let path = boot.path(PCR_FILE);
    match path.exists() {
        true => Ok(()),
        false => files::write(&path, pcr_values().as_bytes()),
    }
}

/// Without a TPM each value is empty.
fn pcr_values() -> String {
    let line = |(pcr, _)| {
        let value = fs::read_to_string(format!("/sys/class/tpm/tpm0/pcr-sha256/{pcr}"));
        format!("{pcr} {}\n", value.unwrap_or_default().trim())
    };
    PCRS.map(line).concat()
}

fn changed_pcrs(recorded: &str, present: &str) -> Vec<&'static str> {
    let lines = PCRS.iter().zip(present.lines());
    let changed = lines.filter(|(_, line)| recorded.lines().all(|old| old != *line));
    changed.map(|((_, name), _)| *name).collect()
}
