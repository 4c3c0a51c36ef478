//! From facts to findings. Where a launch would be refused, the words are the launch's own.

use motte_abi::launch::{MAX_CPUS, REGION_ALIGN, Refusal, least_monitor_size};

use super::facts::{Facts, Monitor, Virtualization};
use crate::control::{NO_MODULE, refusal_text};
use crate::setup::keys::DRIFT;
use crate::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Fine,
    /// Worth knowing, but no obstacle.
    Note,
    /// Only a development launch is possible.
    Warning,
    /// No launch is possible.
    Problem,
}

pub struct Finding {
    pub grade: Grade,
    /// Installing the packages, `motte setup` and a reboot deal with it.
    pub is_for_setup: bool,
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
const OLD_KERNEL: &str = "the kernel is older than Linux 6.1; install a newer one";
const WIDE_APIC_IDS: &str = "some APIC IDs are above 255, and without interrupt remapping Linux cannot start those CPUs; \
    turn SMT or cores off in the firmware's settings";
const DEV_NOEXEC: &str =
    "/dev is mounted noexec, so no enclave's code can be mapped; run `mount -o remount,exec /dev`";
const NO_ENCRYPTION: &str = "memory is not encrypted, so whoever can take the modules out can read it; \
    enable SME or TME in the firmware's settings, if the CPU has it";
const NO_UEFI: &str = "the machine did not boot through UEFI, so only a development launch is possible; \
    turn legacy boot (CSM) off in the firmware's settings";
const UNMEASURED_GRUB: &str = "GRUB does not measure what it boots, so only a development launch is possible; \
    install grub-efi-amd64-signed and shim-signed, run grub-install, and reboot";
const NO_HEADERS: &str = "the kernel's headers are missing, so DKMS cannot build the module; install linux-headers-amd64";
const SECURE_BOOT: &str = "Secure Boot is on, so Linux loads only signed modules; \
    enrol DKMS's key with `mokutil --import /var/lib/dkms/mok.pub`, and confirm it at the next boot";
const OLDEST_KERNEL: (u32, u32) = (6, 1);
const LEAST_ADDRESS_BITS: u32 = 40;
const LARGEST_APIC_ID: u32 = 255;

pub fn diagnose(facts: &Facts) -> Vec<Finding> {
    let mut findings = Findings::default();
    // A running monitor hides virtualization from Linux, and has passed these checks itself.
    if !matches!(facts.monitor, Monitor::Running { .. }) {
        findings.virtualization(facts);
        findings.processors(facts);
        findings.for_setup(|findings| findings.memory(facts));
        findings.kernel(facts);
    }
    findings.platform(facts);
    findings.boot(facts);
    findings.for_setup(|findings| findings.monitor(facts));
    findings.0
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, grade: Grade, text: impl ToString) {
        self.0.push(Finding {
            grade,
            is_for_setup: false,
            text: text.to_string(),
        });
    }

    /// Marks what `check` finds as something that the setup deals with.
    fn for_setup(&mut self, check: impl FnOnce(&mut Self)) {
        let first = self.0.len();
        check(self);
        self.0[first..]
            .iter_mut()
            .for_each(|finding| finding.is_for_setup = true);
    }

    fn add_if(&mut self, holds: bool, grade: Grade, text: impl ToString) {
        if holds {
            self.add(grade, text);
        }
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
        self.for_setup(|this| this.require(!facts.kvm_loaded, "KVM is not loaded", KVM_LOADED));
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
        let bits = facts.physical_address_bits;
        self.require(
            bits >= LEAST_ADDRESS_BITS,
            format!("the CPU has {bits} bits of physical address"),
            Refusal::AddressSpace,
        );
        self.add_if(
            facts.present_cpus > MAX_CPUS,
            Grade::Problem,
            Refusal::MachineTooLarge,
        );
        self.add_if(
            facts.largest_apic_id > LARGEST_APIC_ID,
            Grade::Problem,
            WIDE_APIC_IDS,
        );
    }

    fn kernel(&mut self, facts: &Facts) {
        let (major, minor) = facts.kernel;
        self.require(
            facts.kernel >= OLDEST_KERNEL,
            format!("the kernel is Linux {major}.{minor}"),
            OLD_KERNEL,
        );
        self.add_if(
            facts.has_flag("fred"),
            Grade::Problem,
            Refusal::KernelFeature,
        );
        let flushes_by_broadcast = facts.has_flag("invlpgb") && facts.kernel >= (6, 15);
        self.add_if(flushes_by_broadcast, Grade::Problem, Refusal::KernelFeature);
        let needs_module = matches!(facts.monitor, Monitor::NoModule);
        self.add_if(
            needs_module && !facts.boot.has_headers,
            Grade::Note,
            NO_HEADERS,
        );
        self.add_if(facts.boot.is_secure, Grade::Note, SECURE_BOOT);
    }

    fn boot(&mut self, facts: &Facts) {
        let boot = &facts.boot;
        match (boot.is_uefi, boot.grub_measures) {
            (false, _) => self.add(Grade::Warning, NO_UEFI),
            (true, Some(false)) => self.add(Grade::Warning, UNMEASURED_GRUB),
            (true, Some(true)) => self.add(
                Grade::Fine,
                "the machine boots through UEFI, and GRUB measures",
            ),
            (true, None) => self.add(Grade::Fine, "the machine boots through UEFI"),
        }
        if let Some(failure) = &boot.launch_failure {
            self.for_setup(|this| {
                this.add(
                    Grade::Problem,
                    format!("the launch at boot failed: {failure}"),
                )
            });
        } else if !matches!(facts.monitor, Monitor::Running { .. }) && boot.launch_pcr_is_used {
            self.for_setup(|this| this.add(Grade::Warning, Refusal::PcrUsed));
        }
        self.add_if(boot.keys_have_drifted, Grade::Note, DRIFT);
    }

    fn memory(&mut self, facts: &Facts) {
        match facts.region {
            Some(region) if (region.start | region.size).is_multiple_of(REGION_ALIGN) => self
                .require(
                    region.size
                        > least_monitor_size(
                            facts.present_cpus,
                            facts.physical_address_bits,
                            region.size,
                        ),
                    format!("{} is reserved at {:#x}", Size(region.size), region.start),
                    Refusal::RegionTooSmall,
                ),
            _ => self.add(Grade::Problem, Refusal::RegionNotReserved),
        }
    }

    fn platform(&mut self, facts: &Facts) {
        match facts.has_tpm2 {
            true if facts.boot.lacks_sha256_bank => self.add(Grade::Problem, Refusal::TpmNoSha256),
            true => self.add(Grade::Fine, "there is a TPM 2.0"),
            false => self.add(Grade::Warning, NO_TPM),
        }
        match (facts.has_iommu, facts.linux_drives_iommu) {
            (_, true) => self.for_setup(|this| this.add(Grade::Warning, IOMMU_TAKEN)),
            (false, _) => self.add(Grade::Warning, NO_IOMMU),
            (true, false) => self.add(Grade::Fine, "there is an IOMMU, and Linux leaves it alone"),
        }
        match facts.encrypts_memory {
            true => self.add(Grade::Fine, "the CPU can encrypt memory"),
            false => self.add(Grade::Note, NO_ENCRYPTION),
        }
        let flaws = facts.flaws.join(", ");
        self.add_if(
            !flaws.is_empty(),
            Grade::Note,
            format!("Linux could read enclaves through flaws of this CPU ({flaws}); keep secrets on a newer one"),
        );
        self.add_if(facts.dev_is_noexec, Grade::Problem, DEV_NOEXEC);
    }

    fn monitor(&mut self, facts: &Facts) {
        match &facts.monitor {
            Monitor::NoModule => self.add(Grade::Problem, NO_MODULE),
            Monitor::Unreachable(error) => self.add(Grade::Problem, error),
            Monitor::Stopped { refusal: 0 } | Monitor::Running { development: false } => {
                self.add(Grade::Fine, "the kernel module is loaded");
            }
            // The boot's own account has said the same.
            Monitor::Stopped { refusal }
                if facts
                    .boot
                    .launch_failure
                    .as_ref()
                    .is_some_and(|text| text.contains(&refusal_text(*refusal))) => {}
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
    use crate::doctor::boot::Boot;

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
            largest_apic_id: 255,
            physical_address_bits: 46,
            kernel: (6, 12),
            flaws: Vec::new(),
            encrypts_memory: true,
            dev_is_noexec: false,
            boot: Boot {
                is_uefi: true,
                grub_measures: Some(true),
                has_headers: true,
                ..Boot::default()
            },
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
    fn the_boot_and_the_kernel_are_judged() {
        use Grade::{Note, Problem, Warning};
        expect(Svm, |facts| facts.kernel = (5, 15), Problem, OLD_KERNEL);
        expect(
            Svm,
            |facts| facts.largest_apic_id = 256,
            Problem,
            WIDE_APIC_IDS,
        );
        expect(
            Svm,
            |facts| facts.physical_address_bits = 39,
            Problem,
            Refusal::AddressSpace,
        );
        expect(
            Vmx,
            |facts| facts.cpu_flags.push("fred".into()),
            Problem,
            Refusal::KernelFeature,
        );
        expect(Svm, |facts| facts.dev_is_noexec = true, Problem, DEV_NOEXEC);
        expect(
            Svm,
            |facts| facts.boot.lacks_sha256_bank = true,
            Problem,
            Refusal::TpmNoSha256,
        );
        expect(Svm, |facts| facts.boot.is_uefi = false, Warning, NO_UEFI);
        expect(
            Svm,
            |facts| facts.boot.grub_measures = Some(false),
            Warning,
            UNMEASURED_GRUB,
        );
        expect(
            Svm,
            |facts| facts.boot.launch_pcr_is_used = true,
            Warning,
            Refusal::PcrUsed,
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
        (
            facts.kvm_loaded,
            facts.linux_drives_iommu,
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
        let text = format!("launch refused: {}", Refusal::NotApproved);
        let refused = |facts: &mut Facts| {
            facts.monitor = Monitor::Stopped {
                refusal: Refusal::NotApproved as u32,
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
