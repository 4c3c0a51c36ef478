//! `motte policy`: prints a policy for this boot, or for the next one.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use motte_abi::attestation::{LaunchRecord, Protection, SettingsEvent};
use motte_abi::launch::{Config, Encryption, IMAGE_SPAN};
use motte_abi::settings::{Mode, SignedSettings};
use motte_abi::sgx::{Attributes, Measurement};
use motte_abi::weakness::{Weakness, Weaknesses};
use motte_common::weakness::{self, AllowWeakness};
use motte_common::{files, pem};
use motte_common::{mode, output};
use motte_quoting::{Monitor, Quoter};
use motte_tpm_client::pcrs;
use motte_uki::{Image, security_version};
use motte_verifier::crypto::sha256;
use motte_verifier::event_log::EventLog;
use motte_verifier::firmware::{SECURE_BOOT_PCR, insecure_state};
use motte_verifier::policy::{EnclaveRules, describe, describe_all};
use motte_verifier::tpm::QUOTED_PCRS;
use motte_verifier::{Evidence, Quote, Step, boot};

use crate::{quote_file, signature};

const NEXT_BOOT: &str = "For the next boot, in place of this one's";

#[derive(clap::Args)]
pub struct Options {
    /// The signed enclave or built application to accept, or its SIGSTRUCT
    #[arg(long, value_name = "FILE", required_unless_present = "any_enclave")]
    enclave: Option<PathBuf>,
    /// Accept every enclave: for `motte approve`, or where a program checks the enclave itself
    #[arg(long, conflicts_with = "enclave")]
    any_enclave: bool,
    /// Also accept the enclave in debug mode, where Linux can read its memory
    #[arg(long)]
    debug: bool,
    /// Accept a development launch, if that is what runs; trust it with no secret
    #[arg(long)]
    development: bool,
    #[command(flatten)]
    allowed: AllowWeakness,
    /// Describe the machines that made these quotes, which you already trust, instead of this one; may be repeated
    #[arg(long, value_name = "FILE", num_args = 1..)]
    quote: Vec<PathBuf>,

    /// Motte's boot image, which decides all of the options below
    #[arg(long, value_name = "FILE", help_heading = NEXT_BOOT,
          conflicts_with_all = ["kernel", "initramfs", "command_line", "monitor", "modes", "encryption", "owner"])]
    image: Option<PathBuf>,
    /// The shim that starts that image, if one does
    #[arg(long, value_name = "FILE", requires = "image", help_heading = NEXT_BOOT)]
    shim: Option<PathBuf>,
    /// The kernel's EFI image
    #[arg(long, value_name = "FILE", help_heading = NEXT_BOOT)]
    kernel: Option<PathBuf>,
    /// The initramfs
    #[arg(long, value_name = "FILE", help_heading = NEXT_BOOT)]
    initramfs: Option<PathBuf>,
    /// The kernel's command line, as /proc/cmdline will show it
    #[arg(long, value_name = "TEXT", help_heading = NEXT_BOOT)]
    command_line: Option<String>,
    /// The monitor's image
    #[arg(long, value_name = "FILE", help_heading = NEXT_BOOT)]
    monitor: Option<PathBuf>,
    /// The isolation modes that the launch allows
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = mode::parser(), help_heading = NEXT_BOOT)]
    modes: Vec<Mode>,
    /// The launch's setting of memory encryption
    #[arg(long, value_parser = motte_common::encryption::parser(), help_heading = NEXT_BOOT)]
    encryption: Option<Encryption>,
    /// The owner's public key
    #[arg(long, value_name = "FILE", help_heading = NEXT_BOOT)]
    owner: Option<PathBuf>,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        let mut rules = match &self.enclave {
            Some(path) => rules_for(path)?,
            None => EnclaveRules {
                any: true,
                ..EnclaveRules::default()
            },
        };
        ensure!(
            self.debug || !rules.debug,
            "this enclave is signed for debug mode only, in which Linux can read its memory; \
             sign it for production, or give --debug"
        );
        rules.debug = self.debug;
        let image = |path: &PathBuf| Image::open(path, self.shim.as_deref());
        let image = self.image.as_ref().map(image).transpose()?;
        let policy = match self.quote.is_empty() {
            true => self.describe_this_machine(&rules, image.as_ref())?,
            false => self.describe_quotes(&rules, image.as_ref())?,
        };
        output::print(policy).map(|()| ExitCode::SUCCESS)
    }

    fn describe_this_machine(&self, rules: &EnclaveRules, image: Option<&Image>) -> Result<String> {
        let bytes = Monitor::open()?.evidence()?;
        // Only root can read it. Others get the policy that a quote would give.
        let log = pcrs::event_log().unwrap_or_default();
        let evidence = with_all_digests(Evidence::parse(&bytes)?, &log);
        Ok(describe(&self.prepare(evidence, image)?, rules))
    }

    fn describe_quotes(&self, rules: &EnclaveRules, image: Option<&Image>) -> Result<String> {
        let quotes = self.quote.iter().map(|path| quote_file::read(path));
        let quotes = quotes.collect::<Result<Vec<_>>>()?;
        let mut machines = Vec::new();
        for (path, bytes) in self.quote.iter().zip(&quotes) {
            let name = || path.display().to_string();
            let quote = Quote::parse(bytes).with_context(name)?;
            machines.push(self.prepare(quote.evidence, image).with_context(name)?);
        }
        Ok(describe_all(&machines, rules)?)
    }

    fn prepare<'a>(
        &self,
        mut evidence: Evidence<'a>,
        image: Option<&Image>,
    ) -> Result<Evidence<'a>> {
        // A policy is for others to read.
        evidence.log.drop_descriptions();
        self.predict(&mut evidence, image)?;
        self.check_launch(&evidence).map(|()| evidence)
    }

    /// Refuses to describe a launch that is weaker than the options allow.
    fn check_launch(&self, evidence: &Evidence) -> Result<()> {
        if evidence.launch.settings.is_development() {
            ensure!(
                self.development,
                "this is a development launch, which must be trusted with no secret; \
                 give --development to accept it"
            );
        } else if let Some(state) = insecure_state(&evidence.log.pcr(SECURE_BOOT_PCR).digests) {
            bail!("the firmware recorded \"{state}\" in PCR 7, so no policy accepts this boot");
        }
        let found = evidence.launch.weaknesses();
        ensure!(
            found.without(Weaknesses::ALL).is_empty(),
            "the launch has a weakness that this release cannot name; use a later release of Motte"
        );
        weakness::require_allowed(found, self.allowed.set())
    }

    fn predict(&self, evidence: &mut Evidence, image: Option<&Image>) -> Result<()> {
        let booted = evidence.launch;
        let (launch, log) = (&mut evidence.launch, &mut evidence.log);
        if let Some(image) = image {
            image.boot.replace_boot(log, boot::preamble(log));
            launch.monitor = image.monitor;
            launch.settings = image.settings(launch.settings.weaknesses);
        }
        if let Some(path) = &self.kernel {
            let digest = boot::kernel_digest(&files::read(path, files::LARGE)?);
            replace(
                log,
                Step::Kernel,
                digest.with_context(|| path.display().to_string())?,
            )?;
        }
        if let Some(path) = &self.initramfs {
            replace(
                log,
                Step::Initramfs,
                sha256(&[&files::read(path, files::LARGE)?]),
            )?;
        }
        if let Some(text) = &self.command_line {
            replace(log, Step::CommandLine, boot::command_line_digest(text))?;
        }
        if let Some(path) = &self.monitor {
            let image = files::read(path, IMAGE_SPAN as usize)?;
            launch.monitor = sha256(&[&image]);
            launch.settings.security_version =
                security_version(&image).with_context(|| path.display().to_string())?;
        }
        if !self.modes.is_empty() {
            launch.settings.modes = mode::set(&self.modes);
        }
        if let Some(encryption) = self.encryption {
            launch.settings.flags = Config::flags(launch.settings.is_development(), encryption);
        }
        if let Some(path) = &self.owner {
            launch.settings.owner = pem::read_public_key(path)?;
        }
        let next = launch.settings;
        if next != booted.settings {
            let weaknesses = self.next_weaknesses(&booted, &next);
            launch.settings = SettingsEvent::new(
                next.security_version,
                next.flags,
                next.modes,
                weaknesses,
                next.owner,
            );
        }
        Ok(())
    }

    /// They are this launch's, unless its monitor looked for none or the encryption changes.
    fn next_weaknesses(&self, booted: &LaunchRecord, next: &SettingsEvent) -> Weaknesses {
        let encryption = Encryption::from_flags(next.flags).unwrap_or(Encryption::Auto);
        let were_measured = booted.settings.tag != SettingsEvent::FIRST_TAG;
        if were_measured && next.flags == booted.settings.flags {
            return booted.weaknesses();
        }
        if self.quote.is_empty() {
            return weakness::expected(encryption);
        }
        let cpu = match were_measured {
            true => booted.weaknesses(),
            // Nothing in such a quote tells, so the caller must.
            false => self.allowed.set(),
        };
        let lost = Protection::MemoryEncryption.bit() * u32::from(encryption == Encryption::Off);
        Weaknesses::of(
            booted.layout.protections & !lost,
            cpu.contains(Weakness::Cpu),
        )
    }
}

/// Every digest lets a rejection, and the owner's review, say more exactly what differs.
fn with_all_digests<'a>(mut evidence: Evidence<'a>, log: &'a [u8]) -> Evidence<'a> {
    let values = |log: &EventLog| QUOTED_PCRS.map(|pcr| log.pcr(pcr).value());
    let log = EventLog::parse(log).ok();
    if let Some(log) = log.filter(|log| values(log) == values(&evidence.log)) {
        evidence.log = log;
    }
    evidence
}

fn replace(log: &mut EventLog, step: Step, digest: Measurement) -> Result<()> {
    ensure!(
        !log.has_boot_loader(),
        "this machine's boot loader makes measurements of its own, which cannot be predicted; \
         name Motte's boot image with --image, or take the policy from a machine that has booted the new files"
    );
    let event = log.events.iter_mut().rfind(|event| event.step() == step);
    event
        .with_context(|| format!("this boot measured no {}", step.name()))?
        .digest = digest;
    Ok(())
}

fn rules_for(path: &Path) -> Result<EnclaveRules> {
    let sigstruct = signature::read(path)?;
    let signed = SignedSettings::from_sw_defined(sigstruct.sw_defined).unwrap_or_default();
    let open = EnclaveRules::default();
    Ok(EnclaveRules {
        mr_enclave: Some(vec![sigstruct.enclave_hash]),
        mr_signer: Some(vec![sha256(&[&sigstruct.modulus])]),
        product: Some(sigstruct.isv_prod_id),
        least_version: sigstruct.isv_svn,
        // Such a signature lets the enclave start in no other way.
        debug: sigstruct.attributes.masked(sigstruct.attribute_mask).flags & Attributes::DEBUG != 0,
        modes: signed.mode.map_or(open.modes, |mode| vec![mode]),
        host_memory: signed
            .host_memory
            .map_or(open.host_memory, |memory| vec![memory]),
        resident: signed.resident,
        any: false,
    })
}
