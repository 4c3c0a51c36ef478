//! `motte setup` makes the boot entry that launches the monitor, keeps it up to date, and removes
//! it. `motte doctor` says what stands in the way, and the setup asks it too.
//!
//! A run first works out a `plan` from the `settings` and the machine, and changes nothing if that
//! has an obstacle. It builds an `image`, puts that on the ESP (`installed`), and has the firmware's
//! `entry` start it. Keys depend on every byte that a boot measures, so a boot under which data was
//! sealed is copied before it is replaced (`former`). The first release booted through `grub`.

#![forbid(unsafe_code)]

mod approval;
mod changes;
pub mod doctor;
mod entry;
mod esp;
mod former;
mod grub;
mod hooks;
pub mod image;
mod initramfs;
mod installed;
mod keys;
mod machine_options;
mod options;
mod ownerless;
mod placement;
mod plan;
mod prediction;
mod settings;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::PublicKey;
use motte_common::{output, pem, weakness};

use approval::Outcome;
use changes::Change;
use hooks::Hook;
use image::Candidate;
use keys::Identity;
use machine_options::MachineOptions;
use options::{ImageOptions, absolute};
use plan::Plan;
use settings::Settings;

/// Where an ordinary boot has the reason why it did not go through the installed image.
const BOOT_FAILURE: &str = "/run/motte/boot-failure";

#[derive(clap::Args)]
#[command(
    after_help = "Options are remembered in /etc/motte/setup.conf, so a later run needs only what changes."
)]
pub struct Options {
    #[command(flatten)]
    contents: ImageOptions,
    /// The owner's private key, to approve upgrades unasked. Whoever reads it can unseal
    #[arg(long, value_name = "FILE")]
    owner_key: Option<PathBuf>,
    /// Install this image of `motte image build`, with its settings, and build none here
    #[arg(long, value_name = "FILE", conflicts_with_all = options::NAMES)]
    image: Option<PathBuf>,
    /// Start the image through this shim, such as /usr/lib/shim/shimx64.efi.signed
    #[arg(long, value_name = "FILE")]
    shim: Option<PathBuf>,
    /// Copy the initramfs to the ESP although /boot is encrypted
    #[arg(long)]
    unencrypted_initramfs: bool,
    /// Accept other keys this once, though data sealed so far will stay shut
    #[arg(long)]
    new_keys: bool,
    /// Show what would change, and change nothing; fail if a real run would
    #[arg(long)]
    dry_run: bool,
    /// Remove the boot entry and the settings
    #[arg(long, conflicts_with_all = options::NAMES, conflicts_with_all = ["owner_key", "image", "shim"])]
    undo: bool,
    /// Take the entry that release 0.1.0 made without an owner out of GRUB's menu
    #[arg(long, exclusive = true)]
    drop_grub_entry: bool,
    /// Run for the package manager, or for the service at boot
    #[arg(long, hide = true, exclusive = true)]
    hook: Option<Hook>,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        match self.run_locked() {
            // apt calls this hook through a configuration file, which an upgrade may have left as it was.
            Err(error) if self.hook == Some(Hook::BeforeUpgrade) => eprintln!("motte: {error:#}"),
            result => result?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn run_locked(&self) -> Result<()> {
        let _lock = (!self.dry_run).then(lock).transpose()?;
        match self.hook {
            Some(hook) => hook.run(|| self.make_entry()),
            None if self.undo => self.remove_entry(),
            None if self.drop_grub_entry => drop_grub_entry(),
            None => self.make_entry(),
        }
    }

    fn make_entry(&self) -> Result<()> {
        let mut settings = self.settings(Settings::load()?)?;
        let ready_made = self.ready_made(&settings)?;
        let mut owner = self.contents.named_owner()?;
        if let Some(Candidate { image, .. }) = &ready_made {
            settings = settings.with_launch(&image.launch);
            owner = image::owner_of(image);
        }
        settings.check()?;
        let owner = self.owner(&settings, owner, ready_made.is_some())?;
        require_choices(&settings, owner.is_some())?;
        let plan = Plan::new(&settings, owner, ready_made)?;
        output::print(plan.describe(self.hook.is_none()))?;
        let obstacles = plan.obstacles(self.new_keys);
        if self.dry_run {
            let lines = obstacles.iter().map(|text| format!("obstacle: {text}\n"));
            output::print(lines.collect::<String>() + DRY_RUN)?;
            ensure!(
                obstacles.is_empty(),
                "a real run would stop at the obstacles above"
            );
            return Ok(());
        }
        refuse(&obstacles)?;
        // Keys that the next launch will not have are not worth sealing under.
        let accepts_present_keys = self.new_keys && !plan.changes_keys();
        let (image, boot_changed) = plan.carry_out(self.hook.is_none())?;
        if accepts_present_keys {
            keys::accept_present()?;
        }
        if boot_changed && ownerless::is_set_up() {
            output::print(OLD_ENTRY_STAYS)?;
        }
        let outcome = owner.map(|_| approval::obtain(&settings, &image, self.hook.is_some()));
        match outcome
            .transpose()
            .context("the next boot is not approved")?
        {
            Some(Outcome::Pending(task)) => return output::print(format!("\n{task}\n")),
            Some(Outcome::Approved) => {
                output::print("The owner's approval of the next boot is in the TPM.\n")?
            }
            None => {}
        }
        if boot_changed {
            output::print("Reboot to launch the monitor, then run `motte self-test`.\n")?;
        }
        Ok(())
    }

    fn settings(&self, saved: Option<Settings>) -> Result<Settings> {
        // A ready-made image brings its own size.
        let size = self
            .contents
            .epc
            .or(self.image.as_ref().map(|_| Default::default()));
        let saved = saved.or(size.map(Settings::new)).context(image::NO_SIZE)?;
        let mut settings = self.contents.apply(saved)?;
        settings.owner_key = absolute(&self.owner_key)?.or(settings.owner_key);
        settings.disposable_keys &=
            self.owner_key.is_none() || self.contents.disposable_keys.is_some();
        settings.shim = absolute(&self.shim)?.or(settings.shim);
        settings.image = absolute(&self.image)?.or(settings.image);
        settings.unencrypted_initramfs |= self.unencrypted_initramfs;
        // The first release's entry gave its kernel all of the operator's options.
        if settings.kernel_options.is_none() && grub::has_entry() {
            let options = Vec::from_iter(MachineOptions::load()?.for_kernel()).join(" ");
            settings.kernel_options = Some(options).filter(|options| !options.is_empty());
        }
        Ok(settings)
    }

    /// Later runs keep the installed copy. The path named earlier may now be anybody's, as in /tmp.
    fn ready_made(&self, settings: &Settings) -> Result<Option<Candidate>> {
        let read = |path: &PathBuf| match self.image.is_some() {
            true => Candidate::ready_made(path),
            false => installed::ready_made(),
        };
        settings.image.as_ref().map(read).transpose()
    }

    /// `named` comes from `--owner`, or from a ready-made image, where nothing else can change it.
    fn owner(
        &self,
        settings: &Settings,
        named: Option<PublicKey>,
        is_final: bool,
    ) -> Result<Option<PublicKey>> {
        let Some(path) = settings
            .owner_key
            .as_ref()
            .filter(|_| self.owner_key.is_some())
        else {
            return match named.is_some() || is_final {
                true => Ok(named),
                false => keys::owner(),
            };
        };
        let derived = pem::read_signing_key(path)?.public();
        ensure!(
            named.map_or(!is_final, |named| named == derived),
            "--owner-key is not the key of the owner that --owner or the image names"
        );
        Ok(Some(derived))
    }

    fn remove_entry(&self) -> Result<()> {
        let changes = [settings::PATH, keys::OWNER, machine_options::PATH]
            .map(|path| Change::to(path, None).transpose());
        let changes = changes.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        let mut text: String = changes.iter().map(Change::describe).collect();
        if installed::sources().is_some() {
            text += "remove Motte's image from the ESP, and its entry from the firmware\n";
        }
        if grub::has_entry() {
            text += "take Motte's entry out of GRUB's menu\n";
        }
        if text.is_empty() {
            return output::print("Motte is not set up; there is nothing to undo.\n");
        }
        output::print(text)?;
        if self.dry_run {
            return output::print(DRY_RUN);
        }
        let is_disposable = Identity::of_entry().is_some_and(|entry| entry.is_disposable);
        let leaves_data = ownerless::is_set_up();
        keys::keep_boots()?;
        if grub::has_entry() {
            grub::remove_entry()?;
        }
        changes::apply(&changes, installed::remove)?;
        // Otherwise a later setup must notice that it gives other keys.
        if is_disposable && !leaves_data {
            keys::start_afresh()?;
        }
        output::print("The next boot is without Motte.\n")
    }
}

fn drop_grub_entry() -> Result<()> {
    ensure!(ownerless::is_set_up(), "GRUB's menu has no such entry");
    ensure!(
        installed::sources().is_some(),
        "that is Motte's only entry; run `motte setup` first, or `motte setup --undo`"
    );
    ownerless::drop_entry()?;
    output::print("The entry is out of GRUB's menu.\n")
}

/// The decisions for which no default is safe.
fn require_choices(settings: &Settings, has_owner: bool) -> Result<()> {
    let mut missing = Vec::new();
    if !has_owner && !settings.disposable_keys {
        missing.push(image::NO_CHOICE_OF_KEYS.into());
    }
    let found = weakness::expected(settings.encryption);
    let verdict = weakness::require_allowed(found, settings.allowed_weaknesses);
    missing.extend(verdict.err().map(|error| error.to_string()));
    refuse(&missing)
}

fn refuse(obstacles: &[String]) -> Result<()> {
    ensure!(
        obstacles.is_empty(),
        "nothing was changed: {}",
        obstacles.join("\nAlso, ")
    );
    Ok(())
}

const OLD_ENTRY_STAYS: &str = "Motte's former entry stays in GRUB's menu, since only its boot opens what was sealed \
    so far. To boot it, run `efibootmgr --delete-bootnext` and reboot. `motte setup --drop-grub-entry` removes it.\n";
const DRY_RUN: &str = "\nThis was a dry run; nothing was changed.\n";

/// One at a time: the package manager runs this command too.
fn lock() -> Result<File> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "run this as root, or with --dry-run"
    );
    let file = File::create("/run/motte-setup.lock").context("cannot create a lock in /run")?;
    file.lock()?;
    Ok(file)
}
