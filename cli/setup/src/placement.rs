//! Whether the stub will find room for the EPC, by the firmware's map.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use motte_abi::launch::Range;
use motte_common::region;
use motte_common::size::Size;
use motte_stub::reservation::{PlacementError, Reservation};

const FIRMWARE_MAP: &str = "/sys/firmware/memmap";

/// Returns how much it will take.
pub fn check(reservation: &Reservation, cpus: u32, address_bits: u32) -> Result<Size> {
    let mut ram =
        read_ram(FIRMWARE_MAP.as_ref()).with_context(|| format!("cannot read {FIRMWARE_MAP}"))?;
    ram.extend(region::of_stub());
    let size = Size(reservation.size(cpus, address_bits));
    let need = format!("the enclaves and the monitor need {size}");
    match reservation.place(size.0, merged(ram).into_iter()) {
        Ok(_) => Ok(size),
        Err(PlacementError::TooLittleRam(spare)) => Err(anyhow!(
            "{need}, and this machine can spare {} at most",
            Size(spare)
        )),
        Err(PlacementError::TooFragmented) => Err(anyhow!(
            "{need} in one piece, and no piece of RAM is that large"
        )),
    }
}

fn read_ram(folder: &Path) -> Result<Vec<Range>> {
    let mut ram = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?.path();
        let field = |name| fs::read_to_string(entry.join(name));
        let address = |name| -> Result<u64> {
            let size = field(name)?.trim().parse::<Size>();
            Ok(size.map_err(anyhow::Error::msg)?.0)
        };
        if field("type")?.trim() == "System RAM" {
            let (start, last) = (address("start")?, address("end")?);
            let size = last.saturating_add(1).saturating_sub(start);
            ram.push(Range { start, size });
        }
    }
    Ok(ram)
}

fn merged(mut ram: Vec<Range>) -> Vec<Range> {
    ram.sort_by_key(|range| range.start);
    ram.dedup_by(|next, last| {
        let touches = next.start <= last.end();
        if touches {
            last.size = last.end().max(next.end()) - last.start;
        }
        touches
    });
    ram
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_boots_reservation_joins_its_neighbours() {
        let ranges = |pairs: &[(u64, u64)]| {
            Vec::from_iter(pairs.iter().map(|&(start, size)| Range { start, size }))
        };
        assert_eq!(
            merged(ranges(&[(6, 3), (0, 2), (4, 2)])),
            ranges(&[(0, 2), (4, 5)])
        );
    }
}
