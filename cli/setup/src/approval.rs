//! Gets the owner's approval for the next boot: makes it if the key is here, or else asks for it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use motte_abi::attestation::{LaunchRecord, NO_OWNER, Protection};
use motte_approval::{policy_digest, slots};
use motte_common::weakness;
use motte_common::{files, pem};
use motte_quoting::{Monitor, Quoter};
use motte_tpm_client::{Tpm, pcrs};
use motte_uki::Image;
use motte_verifier::evidence::Parts;
use motte_verifier::policy::{EnclaveRules, describe};
use motte_verifier::{Evidence, Policy};

use super::prediction::predict;
use super::settings::Settings;

const REQUEST: &str = "/var/lib/motte/next-boot.toml";

pub enum Outcome {
    Approved,
    /// What the operator must do.
    Pending(String),
}

/// Nobody watches an `unattended` run, so it vouches for no boot that the owner has not approved.
pub fn obtain(settings: &Settings, image: &Image, unattended: bool) -> Result<Outcome> {
    let running = Monitor::open().and_then(|monitor| monitor.evidence()).ok();
    let running = running.as_deref().map(Evidence::parse).transpose()?;
    let tpm = Tpm::open()?;
    let (policy, digest) = next_boot(&tpm, settings, image)?;
    fs::create_dir_all(Path::new(REQUEST).with_file_name(""))?;
    // Its comments repeat the event log, which only root may read.
    files::write_private(REQUEST.as_ref(), policy.as_bytes())?;
    if slots::contains(&tpm, &digest)? {
        return Ok(Outcome::Approved);
    }
    let Some(key) = settings.owner_key.as_ref().filter(|path| path.exists()) else {
        return Ok(Outcome::Pending(format!(
            "The owner must approve the next boot, or its launch will be refused. Sealed data is safe meanwhile.\n  \
             where the key is:  motte approve sign --policy {REQUEST} --key KEY --output approval --image IMAGE --reference LAST\n  \
             then here:         motte approve install approval\n\
             One approval serves all like servers. `motte approve sign --help` tells how to check that file, \
             which root here could have changed."
        )));
    };
    if unattended && running.is_none() {
        return Ok(Outcome::Pending(
            "The monitor is not running, so the next boot is not approved unasked. Run `motte setup`.".into(),
        ));
    }
    let approval = motte_approval::sign(
        &Policy::parse(policy.as_bytes())?,
        &pem::read_signing_key(key)?,
    )?;
    slots::free_one(&tpm, running.as_ref().map(policy_digest).as_ref())?;
    slots::store(&tpm, &approval).map(|_| Outcome::Approved)
}

/// A policy that describes the next boot, and the digest by which its approval goes.
fn next_boot(tpm: &Tpm, settings: &Settings, image: &Image) -> Result<(String, [u8; 32])> {
    let weaknesses = weakness::expected(settings.encryption);
    let mut launch = LaunchRecord::new(image.monitor, image.settings(weaknesses), NO_OWNER);
    let certain = match settings.development {
        true => &[Protection::Tpm, Protection::MeasuredBoot][..],
        false => &Protection::ESSENTIAL,
    };
    launch.layout.protections = certain.iter().fold(0, |set, one| set | one.bit());

    let signed = tpm.quote()?;
    let log = pcrs::event_log().unwrap_or_default();
    let log = predict(&image.boot, &log)?;
    let bytes = Parts {
        tpm_public: &signed.public,
        tpm_attest: &signed.attest,
        tpm_signature: &signed.signature,
        certificate: &[],
    }
    .to_evidence(&launch, &log);
    let mut next = Evidence::parse(&bytes)?;
    next.log = log;
    let any_enclave = EnclaveRules {
        any: true,
        ..EnclaveRules::default()
    };
    Ok((describe(&next, &any_enclave), policy_digest(&next)))
}
