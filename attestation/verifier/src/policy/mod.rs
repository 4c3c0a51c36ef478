//! What a relying party accepts. A key that is left out takes its strictest useful value,
//! a key that is unknown is an error, and an empty list of what to accept accepts nothing.

mod values;
mod write;

use alloc::collections::BTreeSet;
use alloc::{format, vec, vec::Vec};

use motte_abi::attestation::{BOOT_PCRS, Protection};
use motte_abi::launch::Encryption;
use motte_abi::settings::{HostMemory, Mode};
use motte_abi::sgx::Measurement;
use motte_abi::weakness::{Weakness, Weaknesses};
use serde::Deserialize;
use toml_parser::lexer::TokenKind;

use crate::boot::{BootChain, FIRMWARE_PCRS};
use crate::error::{Error, Result, ensure};
use crate::pcr::Pcr;
use values::{boots, some_words, word, words};
pub use write::{describe, describe_all, describe_boot, weaknesses_line};

pub const MAX_SIZE: usize = 16 << 20;
const VERSION: i64 = 1;
/// Of each kind. A rejection compares a quote with all of them, to name the closest.
const MAX_TABLES: usize = 1024;
/// Of brackets and braces. The parser's own limit would overflow an enclave's stack.
const MAX_DEPTH: usize = 6;

/// Only [`Policy::parse`] makes one, so its rules are known to fit together.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct Policy {
    #[serde(rename = "version")]
    _version: i64,
    pub(crate) enclave: EnclaveRules,
    pub(crate) monitor: MonitorRules,
    #[serde(default)]
    pub(crate) launch: LaunchRules,
    #[serde(default)]
    pub(crate) machines: MachineRules,
    #[serde(default, rename = "boot", deserialize_with = "boots")]
    pub(crate) boots: Option<Vec<BootTable>>,
    /// If there are any, each of `boots` is accepted on each of them.
    #[serde(default, deserialize_with = "boots")]
    pub(crate) firmware: Option<Vec<BootTable>>,
}

/// A `[[boot]]` or a `[[firmware]]`.
#[derive(Clone, Debug)]
pub(crate) struct BootTable {
    pub chain: BootChain,
    /// Those of `chain`, so that finding a quote's table takes no hashing.
    pub values: [Measurement; BOOT_PCRS.len()],
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EnclaveRules {
    /// The caller checks the enclave's identity itself.
    pub any: bool,
    #[serde(deserialize_with = "some_words")]
    pub mr_enclave: Option<Vec<Measurement>>,
    #[serde(deserialize_with = "some_words")]
    pub mr_signer: Option<Vec<Measurement>>,
    pub product: Option<u16>,
    pub least_version: u16,
    pub debug: bool,
    #[serde(deserialize_with = "words")]
    pub modes: Vec<Mode>,
    #[serde(deserialize_with = "words")]
    pub host_memory: Vec<HostMemory>,
    pub resident: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MonitorRules {
    #[serde(deserialize_with = "words")]
    pub images: Vec<Measurement>,
    pub least_version: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LaunchRules {
    pub development: bool,
    #[serde(deserialize_with = "words")]
    pub protections: Vec<Protection>,
    /// At most these.
    #[serde(deserialize_with = "words")]
    pub weaknesses: Vec<Weakness>,
    /// Exactly these.
    #[serde(deserialize_with = "words")]
    pub modes: Vec<Mode>,
    /// Exactly this setting. What came of it is among the protections.
    #[serde(deserialize_with = "word")]
    pub encryption: Encryption,
    /// Fingerprints, or `None` for a launch without an owner.
    #[serde(deserialize_with = "words")]
    pub owners: Vec<Option<Measurement>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MachineRules {
    #[serde(deserialize_with = "some_words")]
    pub keys: Option<BTreeSet<Measurement>>,
    #[serde(deserialize_with = "some_words")]
    pub authorities: Option<BTreeSet<Measurement>>,
    /// These are rejected, whatever the other two say.
    #[serde(deserialize_with = "words")]
    pub revoked: BTreeSet<Measurement>,
}

impl Default for EnclaveRules {
    fn default() -> Self {
        Self {
            any: false,
            mr_enclave: None,
            mr_signer: None,
            product: None,
            least_version: 0,
            debug: false,
            modes: Mode::ALL.into(),
            host_memory: HostMemory::ALL.into(),
            resident: false,
        }
    }
}

impl Default for LaunchRules {
    fn default() -> Self {
        Self {
            development: false,
            protections: Protection::ESSENTIAL.into(),
            weaknesses: Vec::new(),
            modes: Mode::ALL.into(),
            encryption: Encryption::Auto,
            owners: vec![None],
        }
    }
}

impl LaunchRules {
    pub fn weakness_set(&self) -> Weaknesses {
        self.weaknesses.iter().copied().collect()
    }

    pub fn mode_set(&self) -> u32 {
        self.modes.iter().fold(0, |set, mode| set | mode.bit())
    }
}

impl Policy {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<i64>,
        }

        ensure!(
            bytes.len() <= MAX_SIZE,
            "the policy is larger than the limit of {MAX_SIZE} bytes"
        );
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let at = |offset: usize, cause: &str| {
            let before = &text.as_bytes()[..offset.min(text.len())];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            Error(format!("line {line} of the policy: {cause}"))
        };
        if let Some(offset) = first_excess_bracket(&text) {
            return Err(at(
                offset,
                &format!("more than {MAX_DEPTH} levels of brackets are open"),
            ));
        }
        let explain = |error: toml::de::Error| {
            at(
                error.span().map_or(0, |span| span.start),
                error.message().trim_end(),
            )
        };
        let Versioned { version } = toml::from_str(&text).map_err(explain)?;
        let version = version.ok_or(Error(format!(
            "the policy must start with `version = {VERSION}`"
        )))?;
        ensure!(
            version == VERSION,
            "the policy has version {version}, and this release reads version {VERSION}"
        );
        let policy = toml::Deserializer::parse(&text)
            .and_then(Self::deserialize)
            .map_err(explain)?;
        policy.check().map(|()| policy)
    }

    pub fn enclave(&self) -> &EnclaveRules {
        &self.enclave
    }

    pub fn monitor(&self) -> &MonitorRules {
        &self.monitor
    }

    pub fn launch(&self) -> &LaunchRules {
        &self.launch
    }

    /// Each whole boot chain that the policy accepts.
    pub fn boots(&self) -> impl Iterator<Item = BootChain> {
        self.boots.iter().flatten().flat_map(|boot| {
            let firmware = self
                .firmware
                .as_deref()
                .unwrap_or(core::slice::from_ref(boot));
            firmware
                .iter()
                .map(|firmware| boot.chain.on_firmware(&firmware.chain))
        })
    }

    /// Refuses a policy that leaves open more than it says.
    fn check(&self) -> Result<()> {
        let Self {
            enclave,
            launch,
            machines,
            ..
        } = self;
        let identities = [&enclave.mr_enclave, &enclave.mr_signer];
        ensure!(
            match enclave.any {
                true => identities.iter().all(|list| list.is_none()),
                false => identities
                    .into_iter()
                    .flatten()
                    .any(|list| !list.is_empty()),
            },
            "[enclave] needs mr_enclave or mr_signer with an entry, or else `any = true` and neither"
        );
        ensure!(
            !self.monitor.images.is_empty(),
            "[monitor] needs at least one of `images`"
        );
        for protection in Protection::ESSENTIAL {
            ensure!(
                launch.development || launch.protections.contains(&protection),
                "[launch] may leave \"{protection}\" out of `protections` only with `development = true`"
            );
        }
        let needs = |protection| launch.protections.contains(&protection);
        ensure!(
            !needs(Protection::Tpm)
                || machines
                    .keys
                    .iter()
                    .chain(&machines.authorities)
                    .any(|set| !set.is_empty()),
            "[machines] needs `keys` or `authorities`, or anyone could play the TPM"
        );
        ensure!(
            needs(Protection::Tpm) || launch.protections.is_empty(),
            "[launch] needs \"tpm\" in `protections`, or nothing vouches for the others"
        );
        self.check_tables(needs(Protection::MeasuredBoot))
    }

    fn check_tables(&self, needs_boot: bool) -> Result<()> {
        let boots = self.boots.as_deref().unwrap_or_default();
        ensure!(
            !boots.is_empty() || !needs_boot && self.firmware.is_none(),
            "the policy needs at least one [[boot]]"
        );
        ensure!(
            boots.len() <= MAX_TABLES,
            "the policy has more than {MAX_TABLES} of [[boot]]"
        );
        let Some(firmware) = &self.firmware else {
            return Ok(());
        };
        ensure!(
            (1..=MAX_TABLES).contains(&firmware.len()),
            "the policy must have from 1 to {MAX_TABLES} of [[firmware]], or leave that key out"
        );
        let are_unused = |pcrs: &[Pcr]| pcrs.iter().all(|pcr| *pcr == Pcr::default());
        ensure!(
            firmware
                .iter()
                .all(|table| are_unused(&table.chain.pcrs[FIRMWARE_PCRS..])),
            "[[firmware]] takes only pcr0, pcr2 and pcr7; move the others to [[boot]]"
        );
        ensure!(
            boots.iter().all(
                |BootTable { chain, .. }| are_unused(&chain.pcrs[..FIRMWARE_PCRS])
                    && chain.pcr7.is_none()
            ),
            "a policy with [[firmware]] has pcr0, pcr2 and pcr7 there, and not in [[boot]]"
        );
        Ok(())
    }
}

fn first_excess_bracket(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    let token = toml_parser::Source::new(text).lex().find(|token| {
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1)
            }
            _ => {}
        }
        depth > MAX_DEPTH
    });
    token.map(|token| token.span().start())
}
