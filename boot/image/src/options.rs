//! The image's kernel command line, and the reservation that goes with it.

use anyhow::{Result, bail, ensure};
use motte_abi::devices::KERNEL_OPTIONS;
use motte_common::{command_line, region};
use motte_stub::MAX_COMMAND_LINE;
use motte_stub::reservation::{MAX_CLAIMS, Reservation};
use zerocopy::FromZeros;

/// Linux 6.12's kvm_amd goes by what the CPU had at boot, so it would load beneath the monitor and fault.
/// The monitor delivers events through the IDT, which a kernel that uses FRED does not set up.
/// A panic must end in a reset, so that the machine falls back.
const OTHER_OPTIONS: &str = "mem_encrypt=off fred=off module_blacklist=kvm_amd,kvm_intel panic=10";

/// These would undo Motte's own.
const CONFLICTING: [&str; 9] = [
    "amd_iommu",
    "fred",
    "intel_iommu",
    "intremap",
    "iommu",
    "iommu.passthrough",
    "iommu.strict",
    "mem_encrypt",
    "nointremap",
];
/// With these Linux could read or run something that is not measured before the cap.
const UNSAFE: [&str; 14] = [
    "__",
    "dm_mod.create",
    "efivar_ssdt",
    "ekgdboc",
    "init",
    "initrd",
    "initrdmem",
    "ip",
    "kgdboc",
    "nfsroot",
    "noinitrd",
    "rdinit",
    "resume",
    "root",
];

pub fn own() -> String {
    format!("{KERNEL_OPTIONS} {OTHER_OPTIONS}")
}

pub fn conflicts(option: &str) -> bool {
    let name = command_line::name(option);
    let waits_after_panic = name == "panic" && !option.contains(|it| matches!(it, '1'..='9'));
    CONFLICTING.contains(&&*name) || waits_after_panic
}

pub fn is_unsafe(option: &str) -> bool {
    UNSAFE.contains(&&*command_line::name(option))
}

pub fn command_line(operators: &str) -> Result<String> {
    let mut line = own();
    for option in command_line::words(operators) {
        ensure!(
            option.bytes().all(|byte| (b' '..=b'~').contains(&byte))
                && option.matches('"').count() % 2 == 0,
            "the kernel option {option:?} must be printable ASCII, with its quotes closed"
        );
        ensure!(
            !conflicts(option),
            "the kernel option `{option}` conflicts with Motte's own"
        );
        ensure!(
            !is_unsafe(option),
            "the kernel option `{option}` would let something unmeasured in before the launch; \
             options for the initramfs or the system go in /etc/motte/cmdline"
        );
        line = line + " " + option;
        // Only the last list counts.
        if command_line::name(option) == "module_blacklist" {
            line.insert_str(line.trim_end_matches('"').len(), ",kvm_amd,kvm_intel");
        }
    }
    ensure!(
        line.len() < MAX_COMMAND_LINE,
        "Linux takes fewer than {MAX_COMMAND_LINE} bytes of options"
    );
    Ok(line)
}

pub fn reservation(epc: u64, command_line: &str) -> Result<Reservation> {
    let (claims, mut reservation) = (region::claims(command_line), Reservation::new_zeroed());
    let Some(used) = reservation.claims.get_mut(..claims.len()) else {
        bail!("the kernel's options may claim {MAX_CLAIMS} ranges with `memmap=` at most");
    };
    ensure!(
        claims
            .iter()
            .all(|claim| claim.start.checked_add(claim.size).is_some()),
        "a range of `memmap=` ends beyond all addresses"
    );
    used.copy_from_slice(&claims);
    Ok(Reservation { epc, ..reservation })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_options_follow_ours_however_they_are_spaced() {
        let line = command_line(" console=ttyS0\r\n\tacpi_osi=\"Windows 2020\"  ").unwrap();
        assert_eq!(line, own() + " console=ttyS0 acpi_osi=\"Windows 2020\"");
    }

    #[test]
    fn the_operators_blacklist_keeps_ours() {
        let line = command_line("module-blacklist=\"a,b\" panic=30").unwrap();
        assert!(line.ends_with(" module-blacklist=\"a,b,kvm_amd,kvm_intel\" panic=30"));
    }

    #[test]
    fn options_that_defeat_the_launch_are_refused_in_any_spelling() {
        for (options, complaint) in [
            ("quiet root=/dev/sda1", "unmeasured"),
            ("\"rdinit=/bin/sh\"", "unmeasured"),
            ("efivar-ssdt=x", "unmeasured"),
            ("-- single", "unmeasured"),
            ("amd-iommu=off", "conflicts"),
            ("panic=0", "conflicts"),
            ("a=\"b", "quotes closed"),
            ("é", "ASCII"),
            (&"a ".repeat(1024), "fewer than 2048"),
        ] {
            let error = command_line(options).unwrap_err().to_string();
            assert!(error.contains(complaint), "{options}: {error}");
        }
    }

    #[test]
    fn the_stub_learns_what_memmap_claims() {
        let claims = reservation(0, "memmap=64K$0x18690000,4G!8G")
            .unwrap()
            .claims;
        assert_eq!(
            [0, 1, 2].map(|index| claims[index].size),
            [64 << 10, 4 << 30, 0]
        );
        assert!(reservation(0, &"memmap=4K$1G ".repeat(MAX_CLAIMS + 1)).is_err());
    }
}
