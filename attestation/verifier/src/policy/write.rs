//! Writes a policy, with the comments that someone needs to edit it.

use alloc::collections::BTreeSet;
use alloc::{format, string::String, string::ToString, vec::Vec};
use core::fmt::Display;

use motte_abi::attestation::{BOOT_PCRS, Protection};
use motte_abi::launch::Encryption;
use motte_abi::settings::Mode;
use motte_abi::weakness::Weaknesses;

use super::{EnclaveRules, VERSION};
use crate::boot::FIRMWARE_PCRS;
use crate::crypto::fingerprint;
use crate::error::{Error, Result, ensure};
use crate::event_log::EventLog;
use crate::firmware::{SECURE_BOOT_PCR, insecure_state};
use crate::{Evidence, summary};

/// For each PCR. It keeps a policy below its limit of size, however long the log is.
const MAX_DIGESTS: usize = 512;

/// A policy that accepts `enclave` on the machine and the boot that `evidence` describes.
/// Its comments repeat any descriptions that the evidence's log has.
pub fn describe(evidence: &Evidence, enclave: &EnclaveRules) -> String {
    write(evidence, core::slice::from_ref(evidence), enclave)
}

/// One policy for all these machines, which asks of each only what all of them have.
pub fn describe_all(machines: &[Evidence], enclave: &EnclaveRules) -> Result<String> {
    let first = machines
        .first()
        .ok_or(Error("a policy needs a machine".into()))?;
    let exact = |Evidence { launch, tpm, .. }: &Evidence| {
        (
            launch.settings.modes,
            Encryption::from_flags(launch.settings.flags),
            tpm.is_some(),
        )
    };
    for (number, other) in (1..).zip(machines) {
        ensure!(
            exact(other) == exact(first),
            "the launches of quotes 1 and {number} differ in their modes, their setting of encryption \
             or their use of a TPM, and a policy accepts only one choice of those"
        );
    }
    Ok(write(first, machines, enclave))
}

/// `first` has the settings that are the same in `all`.
fn write(first: &Evidence, all: &[Evidence], enclave: &EnclaveRules) -> String {
    let launches = || all.iter().map(|evidence| &evidence.launch);
    let enclave = enclave_table(enclave);
    let images = list(distinct(
        launches().map(|launch| hex::encode(launch.monitor)),
    ));
    let versions = launches().map(|launch| launch.settings.security_version);
    let least_version = versions.fold(u32::MAX, u32::min);
    let development = launches().any(|launch| launch.settings.is_development());
    let is_common = |&&protection: &&Protection| all.iter().all(|one| proves(one, protection));
    let protections = list(Protection::ALL.iter().filter(is_common));
    let all_protections = list(Protection::ALL);
    // Without an empty list, the line that a verdict offers can simply be added.
    let weaknesses = match launches()
        .flat_map(|launch| launch.weaknesses().iter())
        .collect()
    {
        Weaknesses::NONE => String::new(),
        found => format!(
            "# The ways in which an accepted machine may let its root user reach secrets.\n{}\n",
            weaknesses_line(found)
        ),
    };
    let settings = &first.launch.settings;
    let modes = list(
        Mode::ALL
            .iter()
            .filter(|mode| settings.modes & mode.bit() != 0),
    );
    let encryption = Encryption::from_flags(settings.flags).unwrap_or(Encryption::Auto);
    let owners = list(distinct(launches().map(|launch| {
        let owner = launch.settings.owner();
        owner.map_or("none".into(), |key| hex::encode(fingerprint(key)))
    })));
    let machine_and_boot = match first.tpm {
        Some(_) => machines_table(all) + &boot_tables(all),
        None => String::new(),
    };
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
{weaknesses}# Exactly the modes that the launch allows.
modes = {modes}
# Exactly the launch's setting: auto, require or off. `protections` can demand its result.
encryption = \"{encryption}\"
# Whoever holds the owner's key can unseal. Each is \"none\" or a key's fingerprint.
owners = {owners}
{machine_and_boot}"
    )
}

/// Without a TPM, nothing vouches for the others. Insecure firmware voids its own measurements.
fn proves(Evidence { launch, log, .. }: &Evidence, protection: Protection) -> bool {
    let is_void = protection == Protection::MeasuredBoot
        && launch.settings.is_development()
        && insecure_state(&log.pcr(SECURE_BOOT_PCR).digests).is_some();
    launch.layout.has(protection) && launch.layout.has(Protection::Tpm) && !is_void
}

pub fn weaknesses_line(weaknesses: Weaknesses) -> String {
    format!("weaknesses = {}", list(weaknesses.iter()))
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
        false => {
            let mut text =
                "# To accept later builds by the same signer, remove the whole line of mr_enclave."
                    .to_string();
            for (key, digests) in [
                ("mr_enclave", &rules.mr_enclave),
                ("mr_signer", &rules.mr_signer),
            ] {
                if let Some(digests) = digests {
                    text += &format!("\n{key} = {}", list(digests.iter().map(hex::encode)));
                }
            }
            text
        }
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

fn machines_table(all: &[Evidence]) -> String {
    let tpms = all.iter().filter_map(|evidence| evidence.tpm.as_ref());
    let keys = distinct(tpms.map(|tpm| hex::encode(tpm.machine())));
    let keys = match keys.len() {
        1 => list(keys),
        _ => format!("[\n    \"{}\",\n]", keys.join("\",\n    \"")),
    };
    format!(
        "
[machines]
# A machine is accepted by its TPM's quoting key, or by the authority that enrolled it.
keys = {keys}
authorities = []
# To reject a machine whatever those two say, add: revoked = [\"ITS KEY\"]
"
    )
}

fn boot_tables(all: &[Evidence]) -> String {
    const INTRODUCTION: &str = "\n# Each PCR's value, or the digests that lead to it.";
    let firmware_pcrs = &BOOT_PCRS[..FIRMWARE_PCRS];
    let entries = |evidence: &Evidence, pcrs: &[u32]| pcr_entries(&evidence.log, pcrs);
    if let [only] = all {
        let entries = entries(only, &BOOT_PCRS) + &pcr7_entry(only);
        return format!(
            "{INTRODUCTION} Repeat the table for each accepted boot chain.\n[[boot]]\n{entries}"
        );
    }
    let firmware = all.iter().map(|one| {
        format!(
            "\n[[firmware]]\n{}{}",
            entries(one, firmware_pcrs),
            pcr7_entry(one)
        )
    });
    let boots = all.iter().map(|one| describe_boot(&one.log));
    let tables = distinct(firmware.chain(boots)).concat();
    format!("{INTRODUCTION} Each boot below is accepted on each firmware.{tables}")
}

/// The `[[boot]]` of a policy that lists the firmware apart.
pub fn describe_boot(log: &EventLog) -> String {
    format!(
        "\n[[boot]]\n{}",
        pcr_entries(log, &BOOT_PCRS[FIRMWARE_PCRS..])
    )
}

fn pcr_entries(log: &EventLog, pcrs: &[u32]) -> String {
    pcrs.iter().map(|&pcr| pcr_entry(log, pcr)).collect()
}

/// Empty if a verifier can look through the digests in this machine's quotes instead.
fn pcr7_entry(evidence: &Evidence) -> String {
    let log = &evidence.log;
    let secure_boot = log.pcr(SECURE_BOOT_PCR);
    let is_carried = secure_boot.is_complete()
        && summary::carried(log, SECURE_BOOT_PCR) == secure_boot.digests.len();
    if is_carried || !evidence.quotes_secure_boot_pcr() {
        return String::new();
    }
    "# This machine's quotes lack the digests of PCR 7, so nothing but its value can be checked.\n"
        .to_string()
        + &pcr_entry(log, SECURE_BOOT_PCR)
}

fn pcr_entry(log: &EventLog, index: u32) -> String {
    let pcr = log.pcr(index).keep_last(MAX_DIGESTS);
    let events = log
        .of(index)
        .skip(log.of(index).count() - pcr.digests.len());
    let lines = events.map(|event| {
        let digest = hex::encode(event.digest);
        format!("\n    \"{digest}\", # {}", event.description())
    });
    let lines: String = lines.collect();
    let digests = format!("[{lines}{}]", if lines.is_empty() { "" } else { "\n" });
    let start = hex::encode(pcr.start);
    match pcr.start[31] {
        0 if pcr.is_complete() => format!("pcr{index} = {digests}\n"),
        locality if pcr.is_complete() && index == 0 => {
            format!("startup_locality = {locality}\npcr0 = {digests}\n")
        }
        _ if lines.is_empty() => format!("pcr{index} = \"{start}\"\n"),
        _ => format!("pcr{index} = {{ start = \"{start}\", digests = {digests} }}\n"),
    }
}

/// In the order in which they first appear.
fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}

fn list(words: impl IntoIterator<Item = impl Display>) -> String {
    let words: Vec<_> = words
        .into_iter()
        .map(|word| format!("\"{word}\""))
        .collect();
    format!("[{}]", words.join(", "))
}
