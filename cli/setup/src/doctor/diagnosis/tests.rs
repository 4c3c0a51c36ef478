//! Each flaw of an otherwise good server gives one finding, with a fix.

use motte_abi::launch::{LaunchError, Range};
use motte_common::control::NO_MODULE;
use motte_common::weakness::Survey;
use motte_keys::WITHHELD;
use motte_messages::launch_error;

use super::hardware::*;
use super::software::*;
use super::*;
use crate::doctor::boot::Boot;
use crate::doctor::facts::Virtualization::{self, Svm, Vmx};
use crate::doctor::findings::Grade;
use crate::ownerless::DRIFT;

fn server(virtualization: Virtualization) -> Facts {
    let own = if virtualization == Svm {
        ["svm", "npt"]
    } else {
        ["vmx", "ept"]
    };
    let flags = own
        .into_iter()
        .chain(["xsave", "rdrand", "fsgsbase", "pdpe1gb", "nx"]);
    Facts {
        monitor: Monitor::Stopped { launch_error: 0 },
        virtualization: Some(virtualization),
        cpu_flags: flags.map(Into::into).collect(),
        locked_off_in_msr: false,
        kvm_loaded: false,
        online_cpus: 8,
        present_cpus: 8,
        region: Some(Range {
            start: 4 << 30,
            size: 1 << 30,
        }),
        has_tpm2: true,
        has_iommu: true,
        linux_translates_dma: false,
        remaps_interrupts: true,
        largest_apic_id: 1023,
        physical_address_bits: 46,
        kernel: (6, 12),
        survey: Survey {
            sme: true,
            ..Survey::default()
        },
        unpatched_flaws: Vec::new(),
        dev_is_noexec: false,
        boot: Boot {
            is_uefi: true,
            has_headers: true,
            ..Boot::default()
        },
    }
}

/// What the doctor objects to on a good server after `change`.
fn objections(virtualization: Virtualization, change: impl Fn(&mut Facts)) -> Vec<(Grade, String)> {
    let mut facts = server(virtualization);
    change(&mut facts);
    let findings = diagnose(&facts)
        .into_iter()
        .filter(|finding| finding.grade != Grade::Fine);
    findings
        .map(|finding| (finding.grade, finding.text))
        .collect()
}

#[track_caller]
fn expect(
    virtualization: Virtualization,
    change: impl Fn(&mut Facts),
    grade: Grade,
    text: impl ToString,
) {
    let text = text.to_string();
    assert!(text.contains("; "), "no fix in: {text}");
    assert_eq!(objections(virtualization, change), [(grade, text)]);
}

#[test]
fn good_servers_pass() {
    assert_eq!(objections(Svm, |_| {}), []);
    assert_eq!(objections(Vmx, |_| {}), []);
}

#[test]
fn each_missing_flag_is_named() {
    for (virtualization, flag, error) in [
        (Svm, "svm", LaunchError::VirtualizationLocked),
        (Svm, "npt", LaunchError::NoNestedPaging),
        (Vmx, "vmx", LaunchError::VirtualizationLocked),
        (Vmx, "ept", LaunchError::NoNestedPaging),
        (Svm, "xsave", LaunchError::NoXsave),
        (Vmx, "rdrand", LaunchError::NoRdrand),
        (Svm, "fsgsbase", LaunchError::NoFsgsbase),
        (Vmx, "pdpe1gb", LaunchError::NoGigabytePages),
        (Svm, "nx", LaunchError::NoExecuteDisable),
    ] {
        expect(
            virtualization,
            |facts| facts.cpu_flags.retain(|other| other != flag),
            Grade::Problem,
            launch_error(error),
        );
    }
}

#[test]
fn each_other_obstacle_is_named() {
    use Grade::Problem;
    expect(
        Svm,
        |facts| facts.virtualization = None,
        Problem,
        launch_error(LaunchError::NoVirtualization),
    );
    expect(
        Svm,
        |facts| facts.locked_off_in_msr = true,
        Problem,
        launch_error(LaunchError::VirtualizationLocked),
    );
    expect(Vmx, |facts| facts.kvm_loaded = true, Problem, KVM_LOADED);
    expect(
        Vmx,
        |facts| facts.cpu_flags.push("sgx".into()),
        Problem,
        launch_error(LaunchError::SgxEnabled),
    );
    expect(
        Svm,
        |facts| facts.online_cpus = 4,
        Problem,
        launch_error(LaunchError::CpuOffline),
    );
    expect(
        Svm,
        |facts| facts.monitor = Monitor::NoModule,
        Problem,
        NO_MODULE,
    );
}

#[test]
fn the_region_must_exist_be_aligned_and_suffice() {
    for (region, error) in [
        (None, LaunchError::RegionNotReserved),
        (Some((1 << 20, 1 << 30)), LaunchError::RegionNotReserved),
        (Some((4 << 30, 8 << 20)), LaunchError::RegionTooSmall),
    ] {
        let region = region.map(|(start, size)| Range { start, size });
        expect(
            Svm,
            |facts| facts.region = region,
            Grade::Problem,
            launch_error(error),
        );
    }
}

#[test]
fn a_development_launch_needs_no_tpm_or_iommu() {
    expect(Svm, |facts| facts.has_tpm2 = false, Grade::Warning, NO_TPM);
    expect(
        Vmx,
        |facts| facts.has_iommu = false,
        Grade::Warning,
        NO_IOMMU,
    );
    expect(
        Vmx,
        |facts| facts.linux_translates_dma = true,
        Grade::Warning,
        IOMMU_TAKEN,
    );
}

#[test]
fn the_boot_and_the_kernel_are_judged() {
    use Grade::{Note, Problem, Warning};
    expect(
        Svm,
        |facts| facts.boot.boot_failure = Some("a cause; a fix".into()),
        Problem,
        "the boot through Motte's image failed: a cause; a fix",
    );
    expect(Svm, |facts| facts.kernel = (5, 15), Problem, OLD_KERNEL);
    expect(
        Svm,
        |facts| (facts.largest_apic_id, facts.remaps_interrupts) = (255, false),
        Problem,
        WIDE_APIC_IDS,
    );
    expect(
        Svm,
        |facts| facts.physical_address_bits = 39,
        Problem,
        launch_error(LaunchError::AddressSpace),
    );
    expect(
        Vmx,
        |facts| facts.cpu_flags.push("fred".into()),
        Problem,
        launch_error(LaunchError::KernelFeature),
    );
    expect(Svm, |facts| facts.dev_is_noexec = true, Problem, DEV_NOEXEC);
    expect(
        Svm,
        |facts| facts.boot.lacks_sha256_bank = true,
        Problem,
        launch_error(LaunchError::TpmNoSha256),
    );
    expect(Svm, |facts| facts.boot.is_uefi = false, Warning, NO_UEFI);
    expect(
        Svm,
        |facts| facts.boot.launch_pcr_is_used = true,
        Warning,
        launch_error(LaunchError::PcrUsed),
    );
    expect(
        Svm,
        |facts| facts.boot.keys_have_drifted = true,
        Note,
        DRIFT,
    );
}

#[test]
fn a_server_without_motte_needs_only_the_setup() {
    let mut facts = server(Vmx);
    facts.monitor = Monitor::NoModule;
    facts.region = None;
    facts.cpu_flags.push("fred".into());
    (
        facts.kvm_loaded,
        facts.linux_translates_dma,
        facts.boot.is_secure,
    ) = (true, true, true);
    let findings = diagnose(&facts);
    assert!(
        findings
            .iter()
            .all(|finding| finding.is_for_setup || finding.grade <= Grade::Note)
    );
    assert!(findings.iter().any(|finding| finding.text == SECURE_BOOT));
}

#[test]
fn a_refusal_at_boot_is_reported_once() {
    let text = format!("launch refused: {}", launch_error(LaunchError::NotApproved));
    let refused = |facts: &mut Facts| {
        facts.monitor = Monitor::Stopped {
            launch_error: LaunchError::NotApproved as u32,
        };
        facts.boot.launch_failure = Some(text.clone());
        facts.boot.launch_pcr_is_used = true;
    };
    expect(
        Svm,
        refused,
        Grade::Problem,
        format!("the launch at boot failed: {text}"),
    );
}

#[test]
fn the_last_refusal_is_reported() {
    let error = LaunchError::EntryFailed;
    let refused = |facts: &mut Facts| {
        facts.monitor = Monitor::Stopped {
            launch_error: error as u32,
        }
    };
    expect(
        Vmx,
        refused,
        Grade::Problem,
        format!("the last launch was refused: {}", launch_error(error)),
    );
}

#[test]
fn a_running_monitor_is_not_blamed_for_hiding_virtualization() {
    let running = |facts: &mut Facts| {
        facts.monitor = Monitor::Running {
            development: true,
            withholds_enclaves: false,
        };
        facts.virtualization = None;
    };
    expect(Svm, running, Grade::Warning, DEVELOPMENT_LAUNCH);
}

#[test]
fn each_weakness_is_named_with_its_cure() {
    let named = |change: fn(&mut Survey), start: &str, cure: &str| {
        let found = objections(Svm, |facts| change(&mut facts.survey));
        let [(Grade::Weakness, text)] = &found[..] else {
            panic!("{found:?}");
        };
        assert!(text.starts_with(start) && text.contains(cure), "{text}");
    };
    named(|survey| survey.sme = false, "reset: ", "; enable SME");
    named(
        |survey| survey.can_suspend = true,
        "suspend: ",
        "; disable ACPI S3",
    );
    named(
        |survey| survey.flaws = vec!["mds"],
        "cpu: ",
        "(mds); no firmware",
    );
    let only_clears =
        |facts: &mut Facts| (facts.survey.sme, facts.survey.can_clear) = (false, true);
    expect(Svm, only_clears, Grade::Note, NO_ENCRYPTION);
}

#[test]
fn withheld_enclaves_are_a_problem() {
    let withholding = |facts: &mut Facts| {
        facts.monitor = Monitor::Running {
            development: false,
            withholds_enclaves: true,
        }
    };
    expect(Svm, withholding, Grade::Problem, WITHHELD);
}
