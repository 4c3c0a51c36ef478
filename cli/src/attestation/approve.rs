//! `motte approve`: the owner lets a boot chain, a monitor and its settings have the root keys.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use motte_abi::attestation::{APPROVAL_INDICES, ApprovalHeader, SettingsEvent, Signature};
use motte_abi::launch::Config;
use motte_abi::sgx::Measurement;
use motte_tpm::policy::{approval_message, label, pcr_policy};
use motte_verifier::Policy;
use motte_verifier::crypto::{SigningKey, fingerprint};
use motte_verifier::reader::Reader;
use zerocopy::IntoBytes;

use super::{files, tpm};
use crate::output;

/// An NV index holds 2048 bytes on most TPMs.
const MAX_VERSION: u32 = 31;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign an approval, wherever the owner's key is kept. It can never be withdrawn
    Sign {
        /// Names one boot chain, one monitor and its settings; see `motte policy --help`
        #[arg(long, value_name = "FILE")]
        policy: PathBuf,
        /// The owner's private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Store an approval in this machine's TPM, where the next launch looks for it
    Install { approval: PathBuf },
    /// List the stored approvals
    List,
    /// Make room. This revokes nothing: whoever has the approval can install it again
    Remove {
        #[arg(value_parser = clap::value_parser!(u32).range(..APPROVAL_INDICES.len() as i64))]
        slot: u32,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Sign {
                policy,
                key,
                output,
            } => {
                let approval = sign(
                    &files::read_policy(&policy)?,
                    &files::read_signing_key(&key)?,
                )?;
                files::write(&output, &approval)?;
                output::print(summary(&approval)? + "\n")?;
            }
            Self::Install { approval } => install(&approval)?,
            Self::List => {
                for (slot, content) in stored()?
                    .iter()
                    .enumerate()
                    .filter(|(_, content)| !content.is_empty())
                {
                    let summary = summary(content).unwrap_or_else(|error| error.to_string());
                    output::print(format!("slot {slot}: {summary}\n"))?;
                }
            }
            Self::Remove { slot } => tpm::nv_write(APPROVAL_INDICES.start + slot, &[])?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn sign(policy: &Policy, owner: &SigningKey) -> Result<Vec<u8>> {
    let ([boot], [monitor]) = (policy.boots(), &policy.monitor().images[..]) else {
        bail!(
            "an approval is for one [[boot]] and one of [monitor]'s images; remove the others from the policy"
        );
    };
    let (launch, versions) = (policy.launch(), policy.monitor().least_version);
    ensure!(
        launch.owners.contains(&Some(fingerprint(&owner.public()))),
        "the policy's `owners` does not name this key; write it with `motte policy --owner`"
    );
    ensure!(
        (1..=MAX_VERSION).contains(&versions),
        "[monitor]'s least_version must be that monitor's security version, from 1 to {MAX_VERSION}"
    );
    let flags = Config::flags(launch.development, launch.encryption);
    let settings = SettingsEvent::new(versions, flags, launch.mode_set(), owner.public());
    let header = ApprovalHeader {
        tag: ApprovalHeader::TAG,
        policy: pcr_policy(&boot.pcr_values(), monitor, &settings),
        versions,
    };
    let messages =
        (1..=versions).map(|version| approval_message(&header.policy, &label(version, &settings)));
    let signatures = messages.flat_map(|message| owner.sign(&message));
    Ok(header
        .as_bytes()
        .iter()
        .copied()
        .chain(signatures)
        .collect())
}

/// Checks an approval's form, and names it.
fn summary(approval: &[u8]) -> Result<String> {
    let mut reader = Reader::new("the approval", approval, files::SMALL)?;
    reader.tag(ApprovalHeader::TAG)?;
    let (policy, versions): ([u8; 32], _) = (reader.value()?, reader.u32()?);
    ensure!(
        (1..=MAX_VERSION).contains(&versions),
        "the approval is for security version {versions}"
    );
    reader.bytes(versions as usize * size_of::<Signature>())?;
    reader.end()?;
    Ok(format!(
        "approval {}, security version {versions}",
        hex::encode(policy)
    ))
}

fn stored() -> Result<Vec<Vec<u8>>> {
    APPROVAL_INDICES.map(tpm::nv_read).collect()
}

fn install(path: &Path) -> Result<()> {
    let approval = files::read(path, files::SMALL)?;
    let name = summary(&approval).with_context(|| path.display().to_string())?;
    output::print(format!("slot {}: {name}\n", store(&approval)?))
}

fn is_for(approval: &[u8], policy: &Measurement) -> bool {
    approval.starts_with(&[&ApprovalHeader::TAG[..], policy].concat())
}

pub fn is_stored(policy: &Measurement) -> Result<bool> {
    Ok(stored()?.iter().any(|approval| is_for(approval, policy)))
}

/// Frees a slot if none is free, but not that of the approval for `keep`.
pub fn make_room(keep: Option<&Measurement>) -> Result<()> {
    let stored = stored()?;
    let is_spare = |approval: &Vec<u8>| keep.is_none_or(|policy| !is_for(approval, policy));
    match stored.iter().position(is_spare) {
        Some(slot) if !stored.iter().any(Vec::is_empty) => {
            tpm::nv_write(APPROVAL_INDICES.start + slot as u32, &[])
        }
        _ => Ok(()),
    }
}

/// Returns the slot.
pub fn store(approval: &[u8]) -> Result<usize> {
    let stored = stored()?;
    // A launch tries only the first approval with its header, so a second one replaces it.
    let same = stored
        .iter()
        .position(|content| content.starts_with(&approval[..size_of::<ApprovalHeader>()]));
    let slot = same.or(stored.iter().position(Vec::is_empty));
    let slot = slot.context(
        "every slot holds an approval; see `motte approve list` and `motte approve remove`",
    )?;
    if stored[slot] != approval {
        tpm::nv_write(APPROVAL_INDICES.start + slot as u32, approval)?;
    }
    Ok(slot)
}
