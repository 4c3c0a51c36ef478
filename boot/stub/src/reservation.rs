//! Chooses the monitor's memory. The image says only how much the enclaves get, and each machine's
//! stub works out the rest, so that no address is measured.

use motte_abi::launch::{REGION_ALIGN, Range};
use motte_footprint::{least_monitor_size, monitor_size};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_CLAIMS: usize = 16;
const LEAST_FOR_LINUX: u64 = 512 << 20;
/// Linux needs the memory below 4 GiB for old devices, and the first of that for itself.
const FLOORS: [u64; 2] = [4 << 30, 256 << 20];

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Reservation {
    pub epc: u64,
    /// What `memmap=` takes from RAM, of which the firmware knows nothing. Unused ones are empty.
    pub claims: [Range; MAX_CLAIMS],
}

#[derive(Debug, PartialEq, Eq)]
pub enum PlacementError {
    /// Linux would keep too little. The machine can spare this much.
    TooLittleRam(u64),
    TooFragmented,
}

impl Reservation {
    /// The EPC and the monitor's share.
    pub fn size(&self, cpus: u32, address_bits: u32) -> u64 {
        let least = least_monitor_size(cpus, address_bits, self.epc);
        self.epc + monitor_size(cpus, self.epc).max(least)
    }

    /// The lowest place above 4 GiB, or else below.
    pub fn place(
        &self,
        size: u64,
        free: impl Iterator<Item = Range> + Clone,
    ) -> Result<Range, PlacementError> {
        let total: u64 = free.clone().map(|range| range.size).sum();
        let spare = total.saturating_sub(LEAST_FOR_LINUX) / REGION_ALIGN * REGION_ALIGN;
        if size > spare {
            return Err(PlacementError::TooLittleRam(spare));
        }
        let lowest = |floor| {
            let starts = free.clone();
            starts
                .filter_map(|ram| self.lowest_in(ram, floor, size))
                .min()
        };
        let start = FLOORS.into_iter().find_map(lowest);
        let start = start.ok_or(PlacementError::TooFragmented)?;
        Ok(Range { start, size })
    }

    fn lowest_in(&self, ram: Range, floor: u64, size: u64) -> Option<u64> {
        let claims = || self.claims.iter().filter(|claim| claim.size != 0);
        let fits = |&start: &u64| {
            start.checked_add(size).is_some_and(|end| {
                end <= ram.end() && claims().all(|claim| claim.end() <= start || end <= claim.start)
            })
        };
        claims()
            .map(|claim| claim.end())
            .chain([0])
            .filter_map(|end| {
                end.max(ram.start)
                    .max(floor)
                    .checked_next_multiple_of(REGION_ALIGN)
            })
            .filter(fits)
            .min()
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    const TWO_SOCKETS: [Range; 3] = [
        span(0x10_5000_0000, 0x20_4f30_0000),
        span(MIB, 0x7600_0000),
        span(4 * GIB, 0x10_4f38_0000),
    ];

    const fn span(start: u64, end: u64) -> Range {
        Range {
            start,
            size: end - start,
        }
    }

    fn start(free: &[Range], size: u64, claims: &[Range]) -> Result<u64, PlacementError> {
        let mut reservation = Reservation::new_zeroed();
        reservation.claims[..claims.len()].copy_from_slice(claims);
        Ok(reservation.place(size, free.iter().copied())?.start)
    }

    #[test]
    fn takes_the_lowest_high_memory_that_fits() {
        assert_eq!(start(&TWO_SOCKETS, 256 * MIB, &[]), Ok(4 * GIB));
        assert_eq!(start(&TWO_SOCKETS, 62 * GIB, &[]), Ok(0x10_5000_0000));
        assert_eq!(
            start(&TWO_SOCKETS, 70 * GIB, &[]),
            Err(PlacementError::TooFragmented)
        );
    }

    #[test]
    fn keeps_clear_of_claims() {
        let faulty = span(4 * GIB + 9 * MIB, 4 * GIB + 9 * MIB + 4096);
        assert_eq!(start(&TWO_SOCKETS, GIB, &[faulty]), Ok(4 * GIB + 10 * MIB));
    }

    #[test]
    fn a_small_machine_gives_low_memory_and_linux_keeps_enough() {
        let small = [span(0, 2 * GIB)];
        assert_eq!(start(&small, GIB, &[]), Ok(256 * MIB));
        assert_eq!(
            start(&small, 2 * GIB, &[]),
            Err(PlacementError::TooLittleRam(1536 * MIB))
        );
    }

    #[test]
    fn any_choice_is_aligned_free_and_unclaimed() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut placed = 0;
        for _ in 0..500 {
            let size = random.u64(1..1024) * REGION_ALIGN;
            let mut range = |most| Range {
                start: random.u64(..16 * GIB),
                size: random.u64(1..most),
            };
            let (free, claims) = ([4 * GIB; 5].map(&mut range), [GIB; 4].map(&mut range));
            let Ok(start) = start(&free, size, &claims) else {
                continue;
            };
            placed += 1;
            let end = start + size;
            assert!(start.is_multiple_of(REGION_ALIGN));
            assert!(
                free.iter()
                    .any(|ram| ram.start <= start && end <= ram.end())
            );
            assert!(
                claims
                    .iter()
                    .all(|claim| claim.end() <= start || end <= claim.start)
            );
        }
        assert!(placed > 250);
    }
}
