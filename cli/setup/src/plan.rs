//! Everything that one run of `motte setup` will change, worked out before it changes anything.

use std::path::Path;

use anyhow::{Result, ensure};
use motte_abi::attestation::PublicKey;
use motte_abi::launch::REGION_ALIGN;
use motte_common::size::Size;
use motte_common::{efi, pem};
use motte_uki::{Image, options};

use super::changes::{self, Change};
use super::image::Candidate;
use super::installed::Wanted;
use super::keys::{self, Identity};
use super::machine_options::MachineOptions;
use super::settings::Settings;
use super::{entry, grub, ownerless, placement};
use crate::doctor;

pub struct Plan {
    changes: Vec<Change>,
    /// A dry run shows the rest of the plan even where no image can be made yet.
    wanted: Result<Wanted>,
    launch_options: String,
    /// The image takes the place of the first release's entry, unless keys depend on that.
    replaces_grub_entry: bool,
    key_change: Option<&'static str>,
    /// Whether that change would shut data that the operator has not called disposable.
    costs_data: bool,
    warnings: Vec<String>,
    problems: Vec<String>,
}

impl Plan {
    pub fn new(
        settings: &Settings,
        owner: Option<PublicKey>,
        ready_made: Option<Candidate>,
    ) -> Result<Self> {
        let advice = doctor::advise_setup(settings.development);
        let command_line = match &ready_made {
            Some(candidate) => candidate.image.boot.command_line.clone(),
            None => options::command_line(settings.kernel_options.as_deref().unwrap_or_default())?,
        };
        let reservation =
            options::reservation(settings.epc.0.next_multiple_of(REGION_ALIGN), &command_line)?;
        let reserved = placement::check(&reservation, advice.cpus, advice.address_bits)?;
        let machine_options = MachineOptions::load()?;
        let changes = [
            settings.change()?,
            Change::to(
                keys::OWNER,
                owner.map(|key| pem::public_key_text(&key).into()),
            )?,
            machine_options.change()?,
        ];

        let wanted = (ready_made.map_or_else(|| Candidate::build(settings, owner), Ok))
            .and_then(check_firmware)
            .and_then(|candidate| Wanted::new(candidate, settings, &machine_options.line()));
        let new = Identity {
            owner,
            development: settings.development,
            is_disposable: settings.disposable_keys,
            is_image: true,
        };
        let boot_changes = wanted.as_ref().map_or(true, Wanted::changes_boot);
        let old = Identity::last();
        let key_change = old.as_ref().and_then(|old| {
            let other_tpm =
                || keys::tpm_has_changed(old).then_some("the TPM has been cleared or replaced");
            keys::cause_of_change(old, &new, boot_changes).or_else(other_tpm)
        });
        let costs_data = !new.is_disposable && old.is_some_and(|old| old.may_have_sealed_data());

        let (mut warnings, mut problems) = (
            [warnings(settings, reserved), advice.warnings].concat(),
            advice.problems,
        );
        match machine_options.compare(&command_line) {
            Ok(warning) => warnings.extend(warning),
            Err(problem) => problems.push(problem.to_string()),
        }
        Ok(Self {
            changes: changes.into_iter().flatten().collect(),
            wanted,
            launch_options: settings.launch_options(),
            replaces_grub_entry: grub::has_entry() && !ownerless::is_set_up(),
            key_change,
            costs_data,
            warnings,
            problems,
        })
    }

    pub fn describe(&self, with_warnings: bool) -> String {
        let mut text: String = self.changes.iter().map(Change::describe).collect();
        let wanted = self.wanted.as_ref().ok();
        if wanted.is_none_or(Wanted::changes_boot) {
            text += &format!(
                "boot Motte's image from the firmware's entry \"{}\"\n",
                entry::LABEL
            );
            text.extend(wanted.map(|wanted| {
                let Image { release, boot, .. } = &wanted.candidate.image;
                format!("  Linux {release}\n  {}\n", boot.command_line)
            }));
            text += &format!("  motte launch {}\n", self.launch_options);
        }
        if let Some(wanted) = wanted {
            let paths = wanted
                .changed_files()
                .into_iter()
                .map(|name| wanted.esp.path(name));
            text.extend(paths.map(|path| format!("write {}\n", path.display())));
        }
        if self.replaces_grub_entry {
            text += "take Motte's former entry out of GRUB's menu\n";
        }
        let mut warnings = Vec::from_iter(wanted.and_then(|wanted| wanted.candidate.warning()));
        if text.is_empty() {
            text += "Motte's boot entry is up to date.\n";
        } else if with_warnings {
            text += "\n";
            warnings.extend_from_slice(&self.warnings);
        }
        text.extend(
            warnings
                .iter()
                .map(|warning| format!("warning: {warning}\n")),
        );
        text
    }

    pub fn changes_keys(&self) -> bool {
        self.key_change.is_some()
    }

    pub fn obstacles(&self, allows_new_keys: bool) -> Vec<String> {
        let mut obstacles = self.problems.clone();
        obstacles.extend(self.wanted.as_ref().err().map(|error| format!("{error:#}")));
        obstacles.extend(self.key_change.filter(|_| self.costs_data && !allows_new_keys).map(|cause| {
            format!("data sealed so far would stay shut, because {cause}; export it, then run `motte setup` with --new-keys")
        }));
        obstacles
    }

    /// Returns the installed image, and whether the next boot is another than so far.
    pub fn carry_out(self, is_attended: bool) -> Result<(Image, bool)> {
        let wanted = self.wanted?;
        let changes_boot = wanted.changes_boot();
        keys::keep_running_boot()?;
        if self.key_change.is_some() || self.replaces_grub_entry {
            keys::keep_boots()?;
        }
        changes::apply(&self.changes, || wanted.install())?;
        if self.key_change.is_some() {
            keys::start_afresh()?;
        }
        wanted.activate(is_attended)?;
        if self.replaces_grub_entry {
            grub::remove_entry()?;
        }
        Ok((wanted.candidate.image, changes_boot))
    }
}

fn check_firmware(candidate: Candidate) -> Result<Candidate> {
    ensure!(
        Path::new(efi::FOLDER).exists(),
        "Motte's image needs UEFI; turn legacy boot (CSM) off in the firmware's settings"
    );
    ensure!(
        !efi::is_secure_boot_on() || candidate.will_be_signed(),
        "Secure Boot is on, and the image is not signed; give --secure-boot-key and --secure-boot-certificate, \
         and --shim if that key is a MOK"
    );
    Ok(candidate)
}

fn warnings(settings: &Settings, reserved: Size) -> Vec<String> {
    let mut warnings = vec![format!(
        "under Motte, Linux loses {reserved} of memory, KVM, VFIO, DMA translation, sleep and CPU hot-plug"
    )];
    let mut warn_if = |holds: bool, text: &str| warnings.extend(holds.then(|| text.into()));
    warn_if(
        settings.development,
        "this is a development launch, which is not for secrets",
    );
    warn_if(
        settings.disposable_keys,
        "keys are disposable, so sealed data can stay shut after any change to the boot, without a question",
    );
    warn_if(
        settings
            .owner_key
            .as_ref()
            .is_some_and(|path| path.exists()),
        "root can read the owner's key, and so unseal; for real secrets, keep it on another machine and use --owner",
    );
    warnings
}
