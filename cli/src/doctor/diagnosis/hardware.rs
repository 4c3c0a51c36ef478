//! Findings about the CPU, the devices and the firmware's settings.

use motte_abi::launch::{MAX_CPUS, Refusal};

use crate::doctor::facts::{Facts, Virtualization};
use crate::doctor::findings::{Findings, Grade};

const NEEDED_FLAGS: [(&str, &str, Refusal); 5] = [
    ("xsave", "XSAVE", Refusal::NoXsave),
    ("rdrand", "RDRAND", Refusal::NoRdrand),
    ("fsgsbase", "FSGSBASE", Refusal::NoFsgsbase),
    ("pdpe1gb", "1 GiB pages", Refusal::NoGigabytePages),
    ("nx", "no-execute pages", Refusal::NoExecuteDisable),
];
const LEAST_ADDRESS_BITS: u32 = 40;
const LARGEST_APIC_ID: u32 = 255;

pub const KVM_LOADED: &str = "KVM is loaded, and only one hypervisor can use the CPU; \
    stop its guests, then run `modprobe -r kvm_amd kvm_intel`";
pub const NO_TPM: &str = "there is no TPM 2.0, so only a development launch is possible; \
    enable the TPM (fTPM or PTT) in the firmware's settings";
pub const NO_IOMMU: &str = "there is no IOMMU, so only a development launch is possible; \
    enable AMD-Vi or VT-d in the firmware's settings";
pub const IOMMU_TAKEN: &str = "Linux drives the IOMMU, so only a development launch is possible; \
    boot with amd_iommu=off intel_iommu=off intremap=off";
pub const WIDE_APIC_IDS: &str = "some APIC IDs are above 255, and without interrupt remapping Linux cannot start those CPUs; \
    turn SMT or cores off in the firmware's settings";
const NO_ENCRYPTION: &str = "memory is not encrypted, so whoever can take the modules out can read it; \
    enable SME or TME in the firmware's settings, if the CPU has it";
pub const CAN_SUSPEND: &str = "the firmware offers suspend to RAM, so a launch lacks the protection no-suspend, \
    and --encryption require is refused; disable ACPI S3 in the firmware's settings";

impl Findings {
    pub fn virtualization(&mut self, facts: &Facts) {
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

    pub fn processors(&mut self, facts: &Facts) {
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

    pub fn platform(&mut self, facts: &Facts) {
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
        self.add_if(facts.can_suspend, Grade::Note, CAN_SUSPEND);
        let flaws = facts.flaws.join(", ");
        self.add_if(
            !flaws.is_empty(),
            Grade::Note,
            format!("Linux could read enclaves through flaws of this CPU ({flaws}); keep secrets on a newer one"),
        );
    }
}
