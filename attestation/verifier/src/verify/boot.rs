//! Compares a quote's boot chain with those of a policy.
//!
//! The PCRs' values decide. Digests that both sides have, and the quote's labels for them, only
//! choose the step at which a difference is reported.

use alloc::collections::BTreeMap;
use alloc::{format, string::String, vec, vec::Vec};
use core::ops::Range;

use motte_abi::attestation::{BOOT_PCRS, Protection};
use motte_abi::sgx::Measurement;

use crate::boot::{BootChain, FIRMWARE_PCRS, PROGRAM_PCR};
use crate::event_log::{Event, EventLog};
use crate::firmware::{SECURE_BOOT_PCR, insecure_state};
use crate::pcr::Pcr;
use crate::policy::BootTable;
use crate::{Check, Evidence, Policy, Step};

/// Reports against the chain that comes closest.
pub fn check(evidence: &Evidence, policy: &Policy) -> Vec<Check> {
    let protections = &policy.launch.protections;
    let is_relied_on = protections.contains(&Protection::MeasuredBoot);
    let Some(boots) = &policy.boots else {
        return Vec::new();
    };
    let actual = BootChain::of(&evidence.log).pcr_values();
    let check_pcr7 = |chain: &BootChain| firmware(evidence, chain.pcr7.as_ref(), is_relied_on);
    // Chosen apart from the rest, so that the work is the sum of the two lists and not their product.
    let separate_firmware = policy.firmware.as_ref().and_then(|tables| {
        let closest = closest(tables, &actual, 0..FIRMWARE_PCRS);
        closest.min_by_key(|chain| !check_pcr7(chain).passed)
    });
    let first = separate_firmware.map_or(0, |_| FIRMWARE_PCRS);
    let candidates = closest(boots, &actual, first..BOOT_PCRS.len()).map(|boot| {
        let chain = boot.on_firmware(separate_firmware.unwrap_or(boot));
        let mut checks = compare(&evidence.log, &chain);
        checks.push(check_pcr7(&chain));
        checks
    });
    let failures = |checks: &Vec<Check>| checks.iter().filter(|check| !check.passed).count();
    let none = || vec![Check::new(Step::Boot, false, "none", "a boot chain")];
    candidates.min_by_key(failures).unwrap_or_else(none)
}

/// The tables in which the fewest PCRs of `part` have other values than `actual`.
fn closest<'a>(
    tables: &'a [BootTable],
    actual: &'a [Measurement],
    part: Range<usize>,
) -> impl Iterator<Item = &'a BootChain> {
    let differences = move |table: &BootTable| {
        part.clone()
            .filter(|&index| table.values[index] != actual[index])
            .count()
    };
    let fewest = tables.iter().map(&differences).min();
    let closest = tables
        .iter()
        .filter(move |table| Some(differences(table)) == fewest);
    closest.map(|table| &table.chain)
}

/// One check for each part of the boot chain: its first difference, or else its last event.
fn compare(log: &EventLog, chain: &BootChain) -> Vec<Check> {
    let mut parts = BTreeMap::<Step, Check>::new();
    let mut note = |step: Step, expected: String, actual: String| {
        if parts.get(&step).is_none_or(|earlier| earlier.passed) {
            parts.insert(step, Check::new(step, expected == actual, expected, actual));
        }
    };
    for (pcr, expected) in BOOT_PCRS.into_iter().zip(&chain.pcrs) {
        let (expected, actual) = expected.align(&log.pcr(pcr));
        let steps: Vec<_> = log.of(pcr).map(Event::step).collect();
        let (folded, steps) = steps.split_at(steps.len() - actual.digests.len());
        if [expected.start, actual.start] != [[0; 32]; 2] {
            let show = |start: Measurement| match steps.is_empty() {
                true => format!("{} (the value of PCR {pcr})", hex::encode(start)),
                false => format!("{} (an earlier value of PCR {pcr})", hex::encode(start)),
            };
            let step = step_of_value(pcr, folded);
            note(step, show(expected.start), show(actual.start));
        }
        for index in 0..expected.digests.len().max(actual.digests.len()) {
            let show = |side: &Pcr| {
                let digest = side.digests.get(index);
                let digest = digest.map_or("nothing".into(), hex::encode);
                match actual.is_complete() {
                    true => format!("{digest} (PCR {pcr}, event {})", index + 1),
                    false => format!("{digest} (PCR {pcr})"),
                }
            };
            let step = steps.get(index).copied();
            let step = step.unwrap_or(Step::of_unlabelled(pcr));
            note(step, show(&expected), show(&actual));
        }
    }
    parts.into_values().collect()
}

/// The step that stands for all that went into a value, of which `folded` is known.
fn step_of_value(pcr: u32, folded: &[Step]) -> Step {
    if pcr == PROGRAM_PCR {
        Step::Kernel
    } else if folded.contains(&Step::CommandLine) || folded.contains(&Step::Initramfs) {
        Step::Boot
    } else {
        Step::of_unlabelled(pcr)
    }
}

/// Measurements are worth nothing if the firmware let a debugger or a device change what it started.
fn firmware(evidence: &Evidence, named: Option<&Pcr>, is_relied_on: bool) -> Check {
    const SECURE: &str = "neither debug mode nor disabled DMA protection in PCR 7";
    let check = |passed, expected: &str, actual: &str| {
        Check::new(Step::FirmwareSecurity, passed, expected, actual)
    };
    let actual = evidence.log.pcr(SECURE_BOOT_PCR);
    let is_quoted = evidence.quotes_secure_boot_pcr();
    let state = insecure_state(&actual.digests).or_else(|| insecure_state(&named?.digests));
    let show = |pcr: &Pcr| format!("{} (the value of PCR 7)", hex::encode(pcr.value()));
    match (named, state) {
        (Some(named), _) if !is_quoted => check(false, &show(named), "PCR 7 is not quoted"),
        (Some(named), _) if named.value() != actual.value() => {
            check(false, &show(named), &show(&actual))
        }
        (_, Some(state)) => check(!is_relied_on, SECURE, &format!("\"{state}\"")),
        (Some(named), None) => check(true, &show(named), &show(&actual)),
        // Only the first monitors have such evidence, and the policy has named one.
        (None, None) if !is_quoted => check(true, "any", "PCR 7 is not quoted (not checked)"),
        (None, None) if actual.is_complete() => check(true, SECURE, SECURE),
        (None, None) => check(
            !is_relied_on,
            "the digests of PCR 7, or `pcr7` in the policy",
            &show(&actual),
        ),
    }
}
