//! How much memory the monitor needs beside the EPC. The monitor has no allocator: it takes all
//! its frames at the launch, from the start of the reserved region. The boot image's stub reserves that
//! region, so both sides size it by this model.

#![no_std]
#![forbid(unsafe_code)]

use motte_abi::PAGE_SIZE;
use motte_abi::launch::{IMAGE_SPAN, REGION_ALIGN};

/// What the monitor cannot launch without, beside an EPC of `epc` bytes, on CPUs whose physical
/// addresses have `address_bits`.
pub fn least_monitor_size(cpus: u32, address_bits: u32, epc: u64) -> u64 {
    const PAGE: u64 = PAGE_SIZE as u64;
    /// The IOMMUs' device table and page table, 2 MiB each, 2 MiB for the tables around holes,
    /// and 1 MiB for shadow interrupt tables.
    const FIXED: u64 = IMAGE_SPAN + (7 << 20);
    /// The fewest address spaces take 84 frames; stacks, control blocks and bitmaps take about 50, and
    /// shadow interrupt tables 16.
    const PER_CPU: u64 = 160 * PAGE;
    /// 16 in the EPCM, and a little in the tables that lead around the region.
    const PER_PAGE: u64 = 17;
    // A frame for each 512 GiB.
    let nested_table = PAGE << (address_bits.clamp(48, 52) - 39);
    (FIXED + nested_table + u64::from(cpus) * PER_CPU + epc / PAGE * PER_PAGE)
        .next_multiple_of(REGION_ALIGN)
}

/// What to reserve beside an EPC of `epc` bytes: just under 16 MiB and 1% of it, unless a machine
/// with 48 address bits needs more. The monitor takes the start of the region, and the EPC follows.
pub fn monitor_size(cpus: u32, epc: u64) -> u64 {
    let allowance = (16 << 20) + epc / 100 - 1;
    (allowance - allowance % REGION_ALIGN).max(least_monitor_size(cpus, 48, epc))
}

#[cfg(test)]
mod tests {
    use motte_abi::launch::MAX_CPUS;

    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_monitor_gets_under_16_mib_and_a_hundredth_of_the_epc() {
        for (cpus, least_epc) in [
            (4, 2),
            (4, 200),
            (8, 256),
            (16, 2048),
            (64, 8192),
            (256, 32768),
        ] {
            for epc in (0..20).map(|doublings| (least_epc * MIB) << doublings) {
                let size = monitor_size(cpus, epc);
                assert!(size < 16 * MIB + epc / 100, "{cpus} CPUs, {epc} bytes");
                assert!(size.is_multiple_of(REGION_ALIGN));
            }
        }
    }

    #[test]
    fn many_cpus_and_wide_addresses_get_what_they_need() {
        assert!(monitor_size(MAX_CPUS, 2 * MIB) > u64::from(MAX_CPUS) * 150 * 4096);
        assert_eq!(
            least_monitor_size(2, 52, 256 * MIB) - least_monitor_size(2, 48, 256 * MIB),
            30 * MIB
        );
    }

    #[test]
    fn what_the_first_release_reserved_is_enough() {
        for cpus in [1, 2, 3, 64, MAX_CPUS] {
            for epc in (1..26).map(|doublings| MIB << doublings) {
                let reserved = (16 + u64::from(cpus)) * MIB + epc / 4096 * 24;
                assert!(least_monitor_size(cpus, 48, epc) <= reserved);
            }
        }
    }
}
