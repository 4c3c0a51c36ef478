//! The options that decide what goes into the image. `motte setup` and `motte image build` share them.

use std::path::{self, PathBuf};

use anyhow::Result;
use motte_abi::attestation::PublicKey;
use motte_abi::launch::Encryption;
use motte_abi::settings::Mode;
use motte_abi::weakness::Weaknesses;
use motte_common::size::Size;
use motte_common::{encryption, mode, pem};

use crate::settings::{self, Settings};

/// clap's names for the fields below.
pub const NAMES: [&str; 11] = [
    "epc",
    "modes",
    "encryption",
    "kernel",
    "kernel_options",
    "owner",
    "disposable_keys",
    "development",
    "allow_weakness",
    "secure_boot_key",
    "secure_boot_certificate",
];

#[derive(clap::Args, Default, PartialEq)]
pub struct ImageOptions {
    /// Enclave memory, which Linux gives up
    #[arg(long, value_name = "SIZE")]
    pub epc: Option<Size>,
    /// The isolation modes that enclaves may use [default: gu,hu,p]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = mode::parser())]
    modes: Vec<Mode>,
    /// Encrypt the monitor's memory and the EPC [default: auto]
    #[arg(long, value_parser = encryption::parser())]
    encryption: Option<Encryption>,
    /// The kernel to boot, as `uname -r` names it [default: newest]
    #[arg(long, value_name = "RELEASE")]
    kernel: Option<String>,
    /// Options for the kernel itself, such as console=ttyS0. They are measured
    #[arg(long, value_name = "TEXT")]
    kernel_options: Option<String>,
    /// The public key whose holder approves upgrades, so that sealed data outlives them
    #[arg(long, value_name = "FILE")]
    pub owner: Option<PathBuf>,
    /// Instead of an owner: nothing sealed here needs to outlive a change to the boot
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub disposable_keys: Option<bool>,
    /// Launch even without a TPM, a measured boot or an IOMMU; not for secrets
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    development: Option<bool>,
    /// Launch though the machine has these weaknesses: any of reset,suspend,cpu, or none
    #[arg(long, value_name = "LIST", value_parser = settings::weaknesses)]
    allow_weakness: Vec<Weaknesses>,
    /// Sign the image and its module for Secure Boot with this RSA key
    #[arg(long, value_name = "FILE", requires = "secure_boot_certificate")]
    secure_boot_key: Option<PathBuf>,
    /// That key's certificate, which the firmware or shim must trust
    #[arg(long, value_name = "FILE", requires = "secure_boot_key")]
    secure_boot_certificate: Option<PathBuf>,
}

impl ImageOptions {
    /// What is not given stays as in `saved`.
    pub fn apply(&self, saved: Settings) -> Result<Settings> {
        let allowed = self.allow_weakness.iter().flat_map(|set| set.iter());
        Ok(Settings {
            epc: self.epc.unwrap_or(saved.epc),
            modes: match self.modes.is_empty() {
                true => saved.modes,
                false => mode::set(&self.modes),
            },
            encryption: self.encryption.unwrap_or(saved.encryption),
            kernel: self.kernel.clone().unwrap_or(saved.kernel),
            kernel_options: match &self.kernel_options {
                Some(text) => {
                    Some(Vec::from_iter(motte_common::command_line::words(text)).join(" "))
                }
                None => saved.kernel_options,
            },
            development: self.development.unwrap_or(saved.development),
            allowed_weaknesses: match self.allow_weakness.is_empty() {
                true => saved.allowed_weaknesses,
                false => allowed.collect(),
            },
            // Whoever names an owner wants the keys to last, whatever was said before.
            disposable_keys: (self.disposable_keys)
                .unwrap_or(saved.disposable_keys && self.owner.is_none()),
            owner_key: saved.owner_key.filter(|_| self.owner.is_none()),
            secure_boot_key: absolute(&self.secure_boot_key)?.or(saved.secure_boot_key),
            secure_boot_certificate: absolute(&self.secure_boot_certificate)?
                .or(saved.secure_boot_certificate),
            // Any of these options asks for an image that is built here.
            image: saved.image.filter(|_| *self == Self::default()),
            ..saved
        })
    }

    pub fn named_owner(&self) -> Result<Option<PublicKey>> {
        self.owner.as_deref().map(pem::read_public_key).transpose()
    }
}

pub fn absolute(path: &Option<PathBuf>) -> Result<Option<PathBuf>> {
    Ok(path.as_ref().map(path::absolute).transpose()?)
}
