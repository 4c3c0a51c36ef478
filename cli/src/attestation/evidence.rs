//! `motte evidence`: has the TPM quote the launch, once for all of this boot's quotes.

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::{CERTIFICATE_INDEX, MAX_EVIDENCE_SIZE, Protection};
use motte_quoting::Monitor;
use motte_verifier::Evidence;
use motte_verifier::certificate::Certificate;
use motte_verifier::evidence::Parts;

use super::{files, tpm};

const SECURITYFS: &str = "/sys/kernel/security";

pub fn run() -> Result<ExitCode> {
    publish(&Monitor::open()?).map(|()| ExitCode::SUCCESS)
}

pub fn publish(monitor: &Monitor) -> Result<()> {
    let launch = monitor.launch_record()?;
    if !launch.layout.has(Protection::Tpm) {
        return Ok(monitor.publish(&Parts::default().to_evidence(&launch))?);
    }
    let [public, attest, signature] = tpm::quote()?;
    let mut certificate = tpm::nv_read(CERTIFICATE_INDEX)?;
    // Whatever else is stored there must not cost the machine its quotes.
    if Certificate::parse(&certificate).is_err() {
        certificate.clear();
    }
    let bytes = Parts {
        tpm_public: &public,
        tpm_attest: &attest,
        tpm_signature: &signature,
        event_log: &event_log()?,
        certificate: &certificate,
    }
    .to_portable_evidence(&launch)?;

    let evidence = Evidence::parse(&bytes)?;
    ensure!(
        evidence
            .tpm
            .as_ref()
            .is_some_and(|tpm| tpm.pcr_digest == evidence.pcr_digest()),
        "the PCRs hold more than the firmware's event log and the launch, so no verifier would \
         accept them; reboot, and launch before other software extends them"
    );
    Ok(monitor.publish(&bytes)?)
}

pub fn event_log() -> Result<Vec<u8>> {
    let folder = format!("{SECURITYFS}/tpm0");
    match std::fs::metadata(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(error).with_context(|| {
            format!("there is no event log in {folder}; mount securityfs on {SECURITYFS}")
        }),
        _ => files::read(
            format!("{folder}/binary_bios_measurements").as_ref(),
            MAX_EVIDENCE_SIZE,
        ),
    }
}
