//! `motte approve`: the owner lets a boot chain, a monitor and its settings have the root keys.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use motte_abi::launch::IMAGE_SPAN;
use motte_approval::review::{Comments, Grade, Part, Review, Trusted};
use motte_approval::{Request, sign, slots, summary};
use motte_common::weakness::AllowWeakness;
use motte_common::{files, output, pem};
use motte_tpm_client::Tpm;
use motte_uki::Image;
use motte_verifier::crypto::sha256;
use motte_verifier::policy::{self, Policy};

const HEADING: &str = "What you trust; a policy that differs from it is refused";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what a policy approves and sign it, wherever the owner's key is kept. It can never be withdrawn
    Sign(Box<SignOptions>),
    /// Store an approval in this machine's TPM, where the next launch looks for it
    Install { approval: PathBuf },
    /// List the stored approvals
    List,
    /// Free a slot. This revokes nothing: whoever has the approval can install it again
    Remove {
        #[arg(value_parser = clap::value_parser!(u32).range(..slots::COUNT as i64))]
        slot: u32,
    },
}

#[derive(clap::Args)]
pub struct SignOptions {
    /// Names one boot chain, one monitor and its settings; see `motte policy --help`
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The owner's private key
    #[arg(long, value_name = "FILE", required_unless_present = "dry_run")]
    key: Option<PathBuf>,
    /// Where the approval goes
    #[arg(long, value_name = "FILE", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Show and check what would be approved, and sign nothing
    #[arg(long)]
    dry_run: bool,
    /// Sign although some lines are unchecked: you trust whoever wrote the policy
    #[arg(long)]
    unchecked: bool,
    #[command(flatten)]
    trusted: TrustedOptions,
}

#[derive(clap::Args)]
struct TrustedOptions {
    /// A policy that you have checked, such as the last that you signed. Only the files below may differ from it
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    reference: Option<PathBuf>,
    /// Motte's boot image, which has the kernel, its command line, the initramfs and the monitor
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kernel", "initramfs", "command_line", "monitor"], help_heading = HEADING)]
    image: Option<PathBuf>,
    /// The shim that starts that image
    #[arg(long, value_name = "FILE", requires = "image", help_heading = HEADING)]
    shim: Option<PathBuf>,
    /// The kernel's EFI image
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    kernel: Option<PathBuf>,
    /// The initramfs
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    initramfs: Option<PathBuf>,
    /// The kernel's command line, where the firmware starts the kernel itself
    #[arg(long, value_name = "TEXT", help_heading = HEADING)]
    command_line: Option<String>,
    /// The monitor's image
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    monitor: Option<PathBuf>,
    #[command(flatten, next_help_heading = HEADING)]
    allowed: AllowWeakness,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Sign(options) => options.run()?,
            Self::Install { approval } => install(&approval)?,
            Self::List => {
                for (slot, content) in slots::read(&Tpm::open()?)?
                    .iter()
                    .enumerate()
                    .filter(|(_, content)| !content.is_empty())
                {
                    let summary = summary(content).unwrap_or_else(|error| error.to_string());
                    output::print(format!("slot {slot}: {summary}\n"))?;
                }
            }
            Self::Remove { slot } => slots::clear(&Tpm::open()?, slot as usize)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl SignOptions {
    fn run(self) -> Result<()> {
        let name = || self.policy.display().to_string();
        let text = files::read(&self.policy, policy::MAX_SIZE)?;
        let policy = Policy::parse(&text).with_context(name)?;
        let request = Request::of(&policy).with_context(name)?;
        let review = Review::new(&request, &Comments::of(&text), &self.trusted.read()?);
        match self.dry_run {
            true => output::print(review.to_string())?,
            false => eprint!("{review}"),
        }
        ensure!(
            review.grade() != Grade::Differs,
            "nothing was signed: the policy differs from what you trust. Name each file that was meant \
             to change with --image, --shim, --kernel, --initramfs or --monitor, and each new weakness \
             with --allow-weakness"
        );
        let (Some(key), Some(path), false) = (&self.key, &self.output, self.dry_run) else {
            return Ok(());
        };
        ensure!(
            review.grade() == Grade::Checked || self.unchecked,
            "nothing was signed: some lines are unchecked, and an approval cannot be withdrawn. \
             Check them with --reference, or give --unchecked if you trust who wrote the policy"
        );
        let approval = sign(&policy, &pem::read_signing_key(key)?)?;
        files::write(path, &approval)?;
        output::print(summary(&approval)? + "\n")
    }
}

fn install(path: &Path) -> Result<()> {
    let approval = files::read(path, files::SMALL)?;
    let name = summary(&approval).with_context(|| path.display().to_string())?;
    let slot = slots::store(&Tpm::open()?, &approval)?;
    output::print(format!("slot {slot}: {name}\n"))
}

impl TrustedOptions {
    fn read(&self) -> Result<Trusted> {
        let name = |path: &Path| path.display().to_string();
        let read = |path: &Path| files::read(path, files::LARGE);
        let mut parts = Vec::new();
        if let Some(path) = &self.kernel {
            parts.push(Part::kernel(name(path), &read(path)?)?);
        }
        if let Some(path) = &self.initramfs {
            parts.push(Part::initramfs(name(path), &read(path)?));
        }
        parts.extend(self.command_line.as_deref().map(Part::command_line));
        let monitor = |path: &Path| {
            files::read(path, IMAGE_SPAN as usize).map(|image| (name(path), sha256(&[&image])))
        };
        let image =
            |path: &Path| Image::open(path, self.shim.as_deref()).map(|image| (name(path), image));
        let image = self.image.as_deref().map(image).transpose()?;
        let images_monitor = image
            .as_ref()
            .map(|(name, image)| (name.clone(), image.monitor));
        Ok(Trusted {
            reference: self.reference.as_deref().map(reference).transpose()?,
            monitor: self
                .monitor
                .as_deref()
                .map(monitor)
                .transpose()?
                .or(images_monitor),
            image: image.map(|(name, image)| (name, image.boot)),
            parts,
            weaknesses: self.allowed.set(),
        })
    }
}

fn reference(path: &Path) -> Result<Policy> {
    let policy = files::read_policy(path)?;
    ensure!(
        policy.boots().next().is_some(),
        "{} has no [[boot]] to compare with",
        path.display()
    );
    Ok(policy)
}
