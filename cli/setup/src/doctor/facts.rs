//! What the doctor learns about the machine. None of it needs root or an installed Motte.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use motte_abi::launch::Range;
use motte_common::control::{Control, is_development};
use motte_common::region;
use motte_common::weakness::Survey;

use super::boot::Boot;

const MSR_FEATURE_CONTROL: u64 = 0x3a;
const FEATURE_CONTROL_LOCKED: u64 = 1 << 0;
const FEATURE_CONTROL_VMX: u64 = 1 << 2;
const MSR_VM_CR: u64 = 0xc001_0114;
const VM_CR_SVMDIS: u64 = 1 << 4;
/// What the monitor counters at world switches, or microcode does. Linux says where that is missing.
const MITIGABLE_FLAWS: [&str; 5] = [
    "old_microcode",
    "reg_file_data_sampling",
    "spec_rstack_overflow",
    "srbds",
    "tsa",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Virtualization {
    Svm,
    Vmx,
}

pub enum Monitor {
    NoModule,
    /// The module is there, but we may not ask it.
    Unreachable(String),
    Stopped {
        launch_error: u32,
    },
    Running {
        development: bool,
        withholds_enclaves: bool,
    },
}

pub struct Facts {
    pub monitor: Monitor,
    pub virtualization: Option<Virtualization>,
    /// What the CPU has, or Linux has left on, by the names in /proc/cpuinfo.
    pub cpu_flags: Vec<String>,
    /// The firmware's switch, if the msr driver let us read it.
    pub locked_off_in_msr: bool,
    pub kvm_loaded: bool,
    pub online_cpus: u32,
    pub present_cpus: u32,
    pub region: Option<Range>,
    pub has_tpm2: bool,
    pub has_iommu: bool,
    pub linux_translates_dma: bool,
    pub remaps_interrupts: bool,
    pub largest_apic_id: u32,
    pub physical_address_bits: u32,
    /// The kernel's first two numbers.
    pub kernel: (u32, u32),
    pub survey: Survey,
    /// The CPU's flaws for which Linux misses microcode.
    pub unpatched_flaws: Vec<&'static str>,
    pub dev_is_noexec: bool,
    pub boot: Boot,
}

impl Facts {
    pub fn gather() -> Self {
        let cpuinfo = read("/proc/cpuinfo");
        let flags = cpuinfo.lines().find_map(|line| line.strip_prefix("flags"));
        let cpu_flags = Vec::from_iter(
            flags
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from),
        );
        let has_flag = |name| cpu_flags.iter().any(|flag| flag == name);
        // Linux hides the flag where the firmware forbids virtualization, and CPUID does not.
        let virtualization = if has_flag("svm") || cpuid(0x8000_0001).ecx & 1 << 2 != 0 {
            Some(Virtualization::Svm)
        } else {
            (has_flag("vmx") || cpuid(1).ecx & 1 << 5 != 0).then_some(Virtualization::Vmx)
        };
        let any_exists = |paths: [&str; 2]| paths.iter().any(|path| Path::new(path).exists());
        Self {
            monitor: monitor(),
            virtualization,
            cpu_flags,
            locked_off_in_msr: virtualization.and_then(locked_off).unwrap_or(false),
            kvm_loaded: any_exists([
                "/sys/module/kvm_amd/initstate",
                "/sys/module/kvm_intel/initstate",
            ]),
            online_cpus: count_cpus(&read("/sys/devices/system/cpu/online")),
            present_cpus: count_cpus(&read("/sys/devices/system/cpu/present")),
            region: region::reserved(),
            has_tpm2: read("/sys/class/tpm/tpm0/tpm_version_major").trim() == "2",
            has_iommu: any_exists([
                "/sys/firmware/acpi/tables/IVRS",
                "/sys/firmware/acpi/tables/DMAR",
            ]),
            linux_translates_dma: translates_dma(),
            remaps_interrupts: read("/proc/interrupts").contains(" IR-"),
            largest_apic_id: numbers(&cpuinfo, "apicid")
                .chain(x2apic_ids(&fs::read(MADT).unwrap_or_default()))
                .max()
                .unwrap_or(0),
            physical_address_bits: numbers(&cpuinfo, "address sizes").next().unwrap_or(0),
            kernel: version(&read("/proc/sys/kernel/osrelease")),
            survey: Survey::take(),
            unpatched_flaws: MITIGABLE_FLAWS
                .into_iter()
                .filter(|flaw| lacks_microcode(flaw))
                .collect(),
            dev_is_noexec: rustix::fs::statvfs("/dev")
                .is_ok_and(|dev| dev.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC)),
            boot: Boot::gather(),
        }
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.cpu_flags.iter().any(|flag| flag == name)
    }
}

fn monitor() -> Monitor {
    match Control::open_if_present()
        .and_then(|control| control.map(|control| control.status()).transpose())
    {
        Err(error) => Monitor::Unreachable(format!("{error:#}")),
        Ok(None) => Monitor::NoModule,
        Ok(Some(status)) if status.running == 0 => Monitor::Stopped {
            launch_error: status.launch_error,
        },
        Ok(Some(status)) => Monitor::Running {
            development: is_development(&status),
            withholds_enclaves: status.withholds_enclaves != 0,
        },
    }
}

fn locked_off(virtualization: Virtualization) -> Option<bool> {
    let device = File::open("/dev/cpu/0/msr").ok()?;
    let read_msr = |number| {
        let mut value = [0; 8];
        device.read_exact_at(&mut value, number).ok()?;
        Some(u64::from_le_bytes(value))
    };
    Some(match virtualization {
        Virtualization::Svm => read_msr(MSR_VM_CR)? & VM_CR_SVMDIS != 0,
        Virtualization::Vmx => {
            read_msr(MSR_FEATURE_CONTROL)? & (FEATURE_CONTROL_LOCKED | FEATURE_CONTROL_VMX)
                == FEATURE_CONTROL_LOCKED
        }
    })
}

fn cpuid(leaf: u32) -> CpuidResult {
    __cpuid_count(leaf, 0)
}

fn lacks_microcode(flaw: &str) -> bool {
    let state = read(&format!("/sys/devices/system/cpu/vulnerabilities/{flaw}")).to_lowercase();
    state.contains("no microcode") || flaw == "old_microcode" && state.starts_with("vulnerable")
}

/// The first number of each such line of /proc/cpuinfo.
fn numbers<'a>(cpuinfo: &'a str, name: &'a str) -> impl Iterator<Item = u32> + 'a {
    let values = cpuinfo
        .lines()
        .filter_map(move |line| line.strip_prefix(name)?.split_once(':'));
    values.filter_map(|(_, value)| value.split_whitespace().next()?.parse().ok())
}

fn version(release: &str) -> (u32, u32) {
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|digits| digits.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// A file that is missing says nothing.
pub fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

/// Counts a list such as "0-3,8".
fn count_cpus(list: &str) -> u32 {
    let count = |span: &str| {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').filter_map(count).sum()
}

/// The monitor can stand in for AMD's passthrough, but not for Intel's.
fn translates_dma() -> bool {
    let is_intel = fs::exists("/sys/firmware/acpi/tables/DMAR").unwrap_or(false);
    let groups = fs::read_dir("/sys/kernel/iommu_groups").into_iter();
    let mut kinds = groups
        .flatten()
        .flatten()
        .map(|group| fs::read_to_string(group.path().join("type")));
    kinds.any(|kind| is_intel || kind.is_ok_and(|kind| kind.trim() != "identity"))
}

/// Only root can read it. It also has the CPUs that Linux could not start.
const MADT: &str = "/sys/firmware/acpi/tables/APIC";

/// Those of the enabled CPUs. An id of all ones marks a placeholder.
fn x2apic_ids(madt: &[u8]) -> impl Iterator<Item = u32> {
    const HEADER_SIZE: usize = 44;
    const X2APIC: u8 = 9;
    let entries = std::iter::successors(madt.get(HEADER_SIZE..), |rest| {
        rest.get(usize::from(*rest.get(1).filter(|&&length| length != 0)?)..)
    });
    let ids = entries.filter_map(|entry| match *entry {
        [X2APIC, _, _, _, a, b, c, d, flags, ..] if flags & 1 != 0 => {
            Some(u32::from_le_bytes([a, b, c, d]))
        }
        _ => None,
    });
    ids.filter(|&id| id != u32::MAX)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_cpuinfo_and_releases() {
        let cpuinfo = "apicid\t\t: 2\ninitial apicid\t: 9\naddress sizes\t: 46 bits physical, 57 bits virtual\napicid\t\t: 256\n";
        assert!(super::numbers(cpuinfo, "apicid").eq([2, 256]));
        assert!(super::numbers(cpuinfo, "address sizes").eq([46]));
        assert_eq!(super::version("6.12.9+deb12-amd64\n"), (6, 12));
    }

    #[test]
    fn finds_the_enabled_x2apic_ids() {
        let mut madt = vec![0; 44];
        madt.extend([0, 8, 0, 7, 1, 0, 0, 0]);
        for (id, flags) in [(255, 1), (600, 0), (u32::MAX, 1), (261, 1)] {
            madt.extend([9 | 16 << 8, id, flags, 0].map(u32::to_le_bytes).concat());
        }
        assert!(super::x2apic_ids(&madt).eq([255, 261]));
        madt[45] = 0;
        assert_eq!(super::x2apic_ids(&madt).count(), 0);
        assert_eq!(super::x2apic_ids(&[]).count(), 0);
    }

    #[test]
    fn counts_cpu_lists() {
        for (list, count) in [("0\n", 1), ("0-3,8,10-11\n", 7), ("", 0)] {
            assert_eq!(super::count_cpus(list), count);
        }
    }
}
