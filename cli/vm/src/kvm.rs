//! `--accel kvm`: the server runs on this machine's own CPU, and KVM's nested virtualization lends
//! it SVM or VMX for the monitor.

use std::arch::x86_64::__cpuid_count;
use std::fs::{self, File};
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use motte_common::installation::Installation;
use rustix::fs::{Access, access};

use super::machine::Vendor;

const DEVICE: &str = "/dev/kvm";
const MODULES: [(Vendor, &str); 2] = [(Vendor::Amd, "kvm_amd"), (Vendor::Intel, "kvm_intel")];
/// Linux would go on using these after the launch, when its hypercalls and MSRs reach the monitor
/// instead of KVM. It keeps kvmclock, which needs neither, and tells it the TSC's frequency.
const PARAVIRTUAL_FEATURES: [&str; 10] = [
    "asyncpf",
    "asyncpf-int",
    "msi-ext-dest-id",
    "poll-control",
    "pv-eoi",
    "pv-ipi",
    "pv-sched-yield",
    "pv-tlb-flush",
    "pv-unhalt",
    "steal-time",
];
/// In ECX of CPUID's leaf 7.
const LA57: u32 = 1 << 16;

/// Returns the CPU's maker if this user can run a server under KVM. Does not open the device.
pub fn probe() -> Result<Vendor> {
    let vendor = nesting_vendor(|module| {
        fs::read_to_string(format!("/sys/module/{module}/parameters/nested")).ok()
    })?;
    access(DEVICE, Access::READ_OK | Access::WRITE_OK).with_context(|| {
        format!("cannot use {DEVICE}, which is usually for the members of the group kvm")
    })?;
    Ok(vendor)
}

/// `nested` reads that parameter of a module, if the module is loaded.
fn nesting_vendor(nested: impl Fn(&str) -> Option<String>) -> Result<Vendor> {
    for (vendor, module) in MODULES {
        if let Some(setting) = nested(module) {
            ensure!(
                matches!(setting.trim(), "1" | "Y"),
                "KVM's nested virtualization is off; run `modprobe -r {module}`, then `modprobe {module} nested=1`"
            );
            return Ok(vendor);
        }
    }
    bail!(
        "KVM is not loaded; enable SVM or VT-x in the firmware's settings and run \
         `modprobe kvm_amd` or `modprobe kvm_intel`, or use --accel nested-kvm"
    )
}

pub fn has_five_level_paging() -> bool {
    __cpuid_count(7, 0).ecx & LA57 != 0
}

/// What QEMU's `-cpu` says after the model.
pub fn cpu_features(vendor: Vendor) -> String {
    let virtualization = match vendor {
        Vendor::Amd => "svm=on",
        Vendor::Intel => "vmx=on,sgx=off,sgxlc=off",
    };
    let hidden = PARAVIRTUAL_FEATURES.map(|feature| format!(",kvm-{feature}=off"));
    format!("{virtualization}{}", hidden.concat())
}

/// Names `--accel kvm` if it would work, once for each build in a checkout.
pub fn suggest(installation: &Installation) {
    if probe().is_err() {
        return;
    }
    let stamp = installation.kvm_suggestion_stamp().map(File::create_new);
    if !matches!(stamp, Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists) {
        eprintln!(
            "motte vm: this machine has nested virtualization, so --accel kvm would be much faster"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_module_spells_its_setting_in_its_own_way() {
        let with = |loaded: &str, setting: &str| {
            nesting_vendor(|module| (module == loaded).then(|| setting.into()))
                .map_err(|error| error.to_string())
        };
        assert!(with("kvm_amd", "1\n") == Ok(Vendor::Amd));
        assert!(with("kvm_intel", "Y\n") == Ok(Vendor::Intel));
        assert!(with("kvm_amd", "0\n").is_err_and(|why| why.contains("kvm_amd nested=1")));
        assert!(with("kvm_intel", "N\n").is_err_and(|why| why.contains("kvm_intel nested=1")));
        assert!(with("other", "1\n").is_err_and(|why| why.contains("not loaded")));
    }
}
