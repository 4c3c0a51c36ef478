//! Writes a policy, with the comments that someone needs to edit it.

use std::fmt::Display;

use motte_abi::attestation::{BOOT_PCRS, Protection};
use motte_abi::launch::Encryption;
use motte_abi::settings::Mode;

use super::{EnclaveRules, VERSION};
use crate::Evidence;
use crate::crypto::fingerprint;
use crate::event_log::EventLog;

/// A policy that accepts `enclave` on the machine and the boot that `evidence` describes.
pub fn describe(evidence: &Evidence, enclave: &EnclaveRules) -> String {
    let (settings, layout) = (&evidence.launch.settings, &evidence.launch.layout);
    let enclave = enclave_table(enclave);
    let images = list([hex::encode(evidence.launch.monitor)]);
    let least_version = settings.security_version;
    let development = settings.is_development();
    // Without a TPM, nothing vouches for the others.
    let protections = list(
        Protection::ALL
            .iter()
            .filter(|&&protection| layout.has(protection) && layout.has(Protection::Tpm)),
    );
    let all_protections = list(Protection::ALL);
    let modes = list(
        Mode::ALL
            .iter()
            .filter(|mode| settings.modes & mode.bit() != 0),
    );
    let encryption = Encryption::from_flags(settings.flags).unwrap_or(Encryption::Auto);
    let owners = list([settings
        .owner()
        .map_or("none".into(), |key| hex::encode(fingerprint(key)))]);
    let keys = list(evidence.tpm.iter().map(|tpm| hex::encode(tpm.machine())));
    let boot = evidence
        .tpm
        .as_ref()
        .map(|_| boot_table(&evidence.log))
        .unwrap_or_default();
    format!(
        "# What `motte verify` accepts. Digests are SHA-256.
version = {VERSION}

{enclave}
[monitor]
# `sha256sum monitor.bin` of each accepted build.
images = {images}
least_version = {least_version}

[launch]
# Whether to accept a development launch. It may lack protections; trust it with no secret.
development = {development}
# What the launch must have, of {all_protections}.
protections = {protections}
# Exactly the modes that the launch allows.
modes = {modes}
# Exactly the launch's setting: auto, require or off. `protections` can demand its result.
encryption = \"{encryption}\"
# Whoever holds the owner's key can unseal. Each is \"none\" or a key's fingerprint.
owners = {owners}

[machines]
# A machine is accepted by its TPM's quoting key, or by the authority that enrolled it.
keys = {keys}
authorities = []
{boot}"
    )
}

fn enclave_table(rules: &EnclaveRules) -> String {
    let EnclaveRules {
        least_version,
        debug,
        resident,
        ..
    } = rules;
    let identity = match rules.any {
        true => "# The program that verifies must check the enclave's identity itself.\nany = true"
            .into(),
        false => format!(
            "# To accept later builds by the same signer, remove mr_enclave.\nmr_enclave = {}\nmr_signer = {}",
            list(rules.mr_enclave.iter().map(hex::encode)),
            list(rules.mr_signer.iter().map(hex::encode)),
        ),
    };
    let product = rules
        .product
        .map(|product| format!("product = {product}\n"))
        .unwrap_or_default();
    let (modes, host_memory) = (list(&rules.modes), list(&rules.host_memory));
    format!(
        "[enclave]
{identity}
{product}least_version = {least_version}
# Whether to accept a debug enclave, whose memory Linux can read.
debug = {debug}
modes = {modes}
host_memory = {host_memory}
# Whether the enclave must be resident, which hides its page faults from Linux.
resident = {resident}
"
    )
}

fn boot_table(log: &EventLog) -> String {
    let mut text = "\n# What each PCR received, in order. Repeat the table for each accepted boot chain.\n[[boot]]\n".to_string();
    if log.startup_locality != 0 {
        text += &format!("startup_locality = {}\n", log.startup_locality);
    }
    for pcr in BOOT_PCRS {
        let lines = log.of(pcr).map(|event| {
            format!(
                "\n    \"{}\", # {}",
                hex::encode(event.digest),
                event.description()
            )
        });
        let lines: String = lines.collect();
        let end = if lines.is_empty() { "" } else { "\n" };
        text += &format!("pcr{pcr} = [{lines}{end}]\n");
    }
    text
}

fn list(words: impl IntoIterator<Item = impl Display>) -> String {
    let words: Vec<_> = words
        .into_iter()
        .map(|word| format!("\"{word}\""))
        .collect();
    format!("[{}]", words.join(", "))
}
