//! The primary VM's nested table: every physical address but the reserved region.
//!
//! A touch of the region faults, is counted, and is then let through to a scratch page, so
//! that the monitor needs no instruction emulator. Like SGX's abort page, it reads as ones.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::{Range, Refusal};
use motte_abi::sgx::Rights;
use motte_abi::x86::{Access, Frame};

use crate::arena::Arena;
use crate::backend::{NestedFormat, Vendor};
use crate::paging::{Builder, TABLE, Tree, fill, span, widest};

pub(crate) struct PrimaryMemory {
    pub tree: Tree,
    region: Range,
    /// Entries for 2 MiB that all show the page of ones, and all the junk page.
    to_ones: u64,
    to_junk: u64,
    junk: &'static Frame,
}

/// The parts of the region that one CPU has pointed at a scratch page.
#[derive(Default)]
pub(crate) struct Decoys {
    /// More than any one instruction needs at once.
    entries: [Option<&'static AtomicU64>; 8],
    count: usize,
}

impl Decoys {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

fn map_identity(
    builder: &mut Builder,
    vendor: &dyn Vendor,
    mut address: u64,
    end: u64,
) -> Option<()> {
    while address < end {
        let (level, bits) = (1..=widest(address, end - address, 3))
            .rev()
            .find_map(|level| {
                Some((
                    level,
                    vendor.primary_page(Range {
                        start: address,
                        size: span(level),
                    })?,
                ))
            })?;
        builder.map_page(address, address, level, bits)?;
        address += span(level);
    }
    Some(())
}

impl PrimaryMemory {
    pub fn new(
        arena: &mut Arena,
        vendor: &dyn Vendor,
        format: &NestedFormat,
        region: Range,
        address_bits: u32,
    ) -> Result<Self, Refusal> {
        let tree = arena.tree(format.levels, |builder| {
            map_identity(builder, vendor, 0, region.start)?;
            map_identity(
                builder,
                vendor,
                region.end(),
                span(format.levels + 1).min(1 << address_bits),
            )?;
            (region.start..region.end())
                .step_by(span(2) as usize)
                .try_for_each(|part| builder.entry(part, 2).map(drop))
        })?;
        let (ones, junk) = (arena.frames(1, u64::MAX)?, arena.frames(1, u64::MAX)?);
        let to_ones = arena
            .frames(1, ones.base | (format.page)(Rights::READ | Rights::EXECUTE))?
            .base
            | TABLE;
        let to_junk = arena
            .frames(1, junk.base | (format.page)(Rights::all()))?
            .base
            | TABLE;
        Ok(Self {
            tree,
            region,
            to_ones,
            to_junk,
            junk: &junk.frames[0],
        })
    }

    /// Lets an access that faulted go on, unless it is not to the region. The caller flushes
    /// its TLB; other CPUs need not, since the most that they can keep is a scratch page.
    pub fn divert(&self, decoys: &mut Decoys, address: u64, access: Access) -> Option<()> {
        let entry = self
            .tree
            .find(address, 2)
            .filter(|_| self.region.contains(address))?;
        if decoys.count == decoys.entries.len() {
            self.withdraw(decoys);
        }
        if access == Access::Write {
            entry.store(self.to_junk, Relaxed);
        } else {
            // Fails if another CPU has diverted it, which serves as well.
            let _ = entry.compare_exchange(0, self.to_ones, Relaxed, Relaxed);
        }
        decoys.entries[decoys.count] = Some(entry);
        decoys.count += 1;
        Some(())
    }

    /// Makes the next touch fault, and count, again. The caller flushes its TLB.
    pub fn withdraw(&self, decoys: &mut Decoys) {
        for entry in core::mem::take(decoys).entries.into_iter().flatten() {
            if entry.swap(0, Relaxed) == self.to_junk {
                fill(self.junk, u64::MAX);
            }
        }
    }
}
