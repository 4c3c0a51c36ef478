//! From facts to findings. Where a launch would be refused, the words are the launch's own.

use motte_abi::launch::{REGION_ALIGN, Refusal, monitor_size};

use super::facts::{Facts, Monitor, Virtualization};
use crate::control::{NO_MODULE, refusal_text};
use crate::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Fine,
    /// Only a development launch is possible.
    Warning,
    /// No launch is possible.
    Problem,
}

pub struct Finding {
    pub grade: Grade,
    /// "what is so", or "the cause; the fix".
    pub text: String,
}

const NEEDED_FLAGS: [(&str, &str, Refusal); 5] = [
    ("xsave", "XSAVE", Refusal::NoXsave),
    ("rdrand", "RDRAND", Refusal::NoRdrand),
    ("fsgsbase", "FSGSBASE", Refusal::NoFsgsbase),
    ("pdpe1gb", "1 GiB pages", Refusal::NoGigabytePages),
    ("nx", "no-execute pages", Refusal::NoExecuteDisable),
];

const KVM_LOADED: &str = "KVM is loaded, and only one hypervisor can use the CPU; \
    stop its guests, then run `modprobe -r kvm_amd kvm_intel`";
const DEVELOPMENT_LAUNCH: &str = "this is a development launch, which is not for secrets; \
    `motte status` lists the protections that it lacks";
const NO_TPM: &str = "there is no TPM 2.0, so only a development launch is possible; \
    enable the TPM (fTPM or PTT) in the firmware's settings";
const NO_IOMMU: &str = "there is no IOMMU, so only a development launch is possible; \
    enable AMD-Vi or VT-d in the firmware's settings";
const IOMMU_TAKEN: &str = "Linux drives the IOMMU, so only a development launch is possible; \
    boot with amd_iommu=off intel_iommu=off intremap=off";

pub fn diagnose(facts: &Facts) -> Vec<Finding> {
    let mut findings = Findings::default();
    // A running monitor hides virtualization from Linux, and has passed these checks itself.
    if !matches!(facts.monitor, Monitor::Running { .. }) {
        findings.virtualization(facts);
        findings.processors(facts);
        findings.memory(facts);
    }
    findings.platform(facts);
    findings.monitor(facts);
    findings.0
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, grade: Grade, text: impl ToString) {
        self.0.push(Finding {
            grade,
            text: text.to_string(),
        });
    }

    fn require(&mut self, holds: bool, fine: impl ToString, problem: impl ToString) {
        if holds {
            self.add(Grade::Fine, fine);
        } else {
            self.add(Grade::Problem, problem);
        }
    }

    fn virtualization(&mut self, facts: &Facts) {
        let (flag, nested_flag) = match facts.virtualization {
            Some(Virtualization::Svm) => ("svm", "npt"),
            Some(Virtualization::Vmx) => ("vmx", "ept"),
            None => return self.add(Grade::Problem, Refusal::NoVirtualization),
        };
        // Linux drops the flag of a CPU whose firmware forbids virtualization, and with it all
        // that it knows about nested paging.
        if facts.locked_off_in_msr || !facts.has_flag(flag) {
            return self.add(Grade::Problem, Refusal::VirtualizationLocked);
        }
        self.add(Grade::Fine, format!("the CPU has {}", flag.to_uppercase()));
        let nested_paging = format!("the CPU has nested paging ({})", nested_flag.to_uppercase());
        self.require(
            facts.has_flag(nested_flag),
            nested_paging,
            Refusal::NoNestedPaging,
        );
        self.require(!facts.kvm_loaded, "KVM is not loaded", KVM_LOADED);
    }

    fn processors(&mut self, facts: &Facts) {
        for (flag, name, refusal) in NEEDED_FLAGS {
            self.require(facts.has_flag(flag), format!("the CPU has {name}"), refusal);
        }
        // Linux shows this flag only if the firmware has enabled SGX.
        if facts.has_flag("sgx") {
            self.add(Grade::Problem, Refusal::SgxEnabled);
        }
        self.require(
            facts.online_cpus == facts.present_cpus,
            "every CPU is online",
            Refusal::CpuOffline,
        );
    }

    fn memory(&mut self, facts: &Facts) {
        match facts.region {
            Some(region) if (region.start | region.size).is_multiple_of(REGION_ALIGN) => self
                .require(
                    region.size > monitor_size(facts.present_cpus, region.size),
                    format!("{} is reserved at {:#x}", Size(region.size), region.start),
                    Refusal::RegionTooSmall,
                ),
            _ => self.add(Grade::Problem, Refusal::RegionNotReserved),
        }
    }

    fn platform(&mut self, facts: &Facts) {
        match facts.has_tpm2 {
            true => self.add(Grade::Fine, "there is a TPM 2.0"),
            false => self.add(Grade::Warning, NO_TPM),
        }
        match (facts.has_iommu, facts.linux_drives_iommu) {
            (_, true) => self.add(Grade::Warning, IOMMU_TAKEN),
            (false, _) => self.add(Grade::Warning, NO_IOMMU),
            (true, false) => self.add(Grade::Fine, "there is an IOMMU, and Linux leaves it alone"),
        }
    }

    fn monitor(&mut self, facts: &Facts) {
        match &facts.monitor {
            Monitor::NoModule => self.add(Grade::Problem, NO_MODULE),
            Monitor::Unreachable(error) => self.add(Grade::Problem, error),
            Monitor::Stopped { refusal: 0 } | Monitor::Running { development: false } => {
                self.add(Grade::Fine, "the kernel module is loaded");
            }
            Monitor::Stopped { refusal } => {
                self.add(
                    Grade::Problem,
                    format!("the last launch was refused: {}", refusal_text(*refusal)),
                );
            }
            Monitor::Running { development: true } => self.add(Grade::Warning, DEVELOPMENT_LAUNCH),
        }
    }
}

#[cfg(test)]
mod tests {
    use motte_abi::launch::Range;

    use super::Virtualization::{Svm, Vmx};
    use super::*;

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
            monitor: Monitor::Stopped { refusal: 0 },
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
            linux_drives_iommu: false,
        }
    }

    /// What the doctor objects to on a good server after `change`.
    fn objections(
        virtualization: Virtualization,
        change: impl Fn(&mut Facts),
    ) -> Vec<(Grade, String)> {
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
        for (virtualization, flag, refusal) in [
            (Svm, "svm", Refusal::VirtualizationLocked),
            (Svm, "npt", Refusal::NoNestedPaging),
            (Vmx, "vmx", Refusal::VirtualizationLocked),
            (Vmx, "ept", Refusal::NoNestedPaging),
            (Svm, "xsave", Refusal::NoXsave),
            (Vmx, "rdrand", Refusal::NoRdrand),
            (Svm, "fsgsbase", Refusal::NoFsgsbase),
            (Vmx, "pdpe1gb", Refusal::NoGigabytePages),
            (Svm, "nx", Refusal::NoExecuteDisable),
        ] {
            expect(
                virtualization,
                |facts| facts.cpu_flags.retain(|other| other != flag),
                Grade::Problem,
                refusal,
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
            Refusal::NoVirtualization,
        );
        expect(
            Svm,
            |facts| facts.locked_off_in_msr = true,
            Problem,
            Refusal::VirtualizationLocked,
        );
        expect(Vmx, |facts| facts.kvm_loaded = true, Problem, KVM_LOADED);
        expect(
            Vmx,
            |facts| facts.cpu_flags.push("sgx".into()),
            Problem,
            Refusal::SgxEnabled,
        );
        expect(
            Svm,
            |facts| facts.online_cpus = 4,
            Problem,
            Refusal::CpuOffline,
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
        for (region, refusal) in [
            (None, Refusal::RegionNotReserved),
            (Some((1 << 20, 1 << 30)), Refusal::RegionNotReserved),
            (Some((4 << 30, 8 << 20)), Refusal::RegionTooSmall),
        ] {
            let region = region.map(|(start, size)| Range { start, size });
            expect(Svm, |facts| facts.region = region, Grade::Problem, refusal);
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
            |facts| facts.linux_drives_iommu = true,
            Grade::Warning,
            IOMMU_TAKEN,
        );
    }

    #[test]
    fn the_last_refusal_is_reported() {
        let refusal = Refusal::EntryFailed;
        let refused = |facts: &mut Facts| {
            facts.monitor = Monitor::Stopped {
                refusal: refusal as u32,
            }
        };
        expect(
            Vmx,
            refused,
            Grade::Problem,
            format!("the last launch was refused: {refusal}"),
        );
    }

    #[test]
    fn a_running_monitor_is_not_blamed_for_hiding_virtualization() {
        let running = |facts: &mut Facts| {
            facts.monitor = Monitor::Running { development: true };
            facts.virtualization = None;
        };
        expect(Svm, running, Grade::Warning, DEVELOPMENT_LAUNCH);
    }
}
