//! Page tables of any format with 512 entries a table: the host's, a guest's and nested ones.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::PAGE_SIZE;
use motte_abi::sgx::Rights;
use motte_abi::x86::{FRAME_MASK, Frame};

pub const PAGE: u64 = PAGE_SIZE as u64;

pub const PRESENT: u64 = 1 << 0;
pub const WRITABLE: u64 = 1 << 1;
pub const USER: u64 = 1 << 2;
/// PWT and PCD, which select an uncached type in Linux's PAT as in the default one.
pub const UNCACHED: u64 = 0b11 << 3;
pub const ACCESSED: u64 = 1 << 5;
pub const DIRTY: u64 = 1 << 6;
/// The same bit in every format.
pub const LARGE: u64 = 1 << 7;
pub const GLOBAL: u64 = 1 << 8;
pub const NO_EXECUTE: u64 = 1 << 63;

/// Allows everything below it, in every format.
pub const TABLE: u64 = PRESENT | WRITABLE | USER;

/// The bits of a user page in the ordinary format, where whatever is mapped is readable.
pub fn user_page(rights: Rights) -> u64 {
    let write = if rights.contains(Rights::WRITE) {
        WRITABLE
    } else {
        0
    };
    let execute = if rights.contains(Rights::EXECUTE) {
        0
    } else {
        NO_EXECUTE
    };
    PRESENT | USER | ACCESSED | DIRTY | write | execute
}

/// The bytes that one entry covers. Level 1 holds the 4 KiB pages.
pub const fn span(level: u32) -> u64 {
    1 << (3 + 9 * level)
}

pub const fn index(address: u64, level: u32) -> usize {
    (address / span(level) % 512) as usize
}

/// The highest level, up to `top`, at which one entry can cover the start of a range.
/// `addresses` is the OR of the addresses that must be aligned.
pub fn widest(addresses: u64, size: u64, top: u32) -> u32 {
    (2..=top)
        .rev()
        .find(|&level| addresses.is_multiple_of(span(level)) && size >= span(level))
        .unwrap_or(1)
}

pub fn fill(frame: &Frame, value: u64) {
    for word in frame {
        word.store(value, Relaxed);
    }
}

/// Consecutive frames, and the address that page tables use for the first.
#[derive(Clone, Copy)]
pub struct Frames {
    pub base: u64,
    pub frames: &'static [Frame],
}

impl Frames {
    pub fn get(self, address: u64) -> Option<&'static Frame> {
        self.frames
            .get((address.wrapping_sub(self.base) / PAGE) as usize)
    }

    pub fn part(self, first: usize, count: usize) -> Self {
        Self {
            base: self.base + first as u64 * PAGE,
            frames: &self.frames[first..][..count],
        }
    }

    /// The table that `entry` points to, if it is one of these frames.
    fn below(self, entry: u64) -> Option<&'static Frame> {
        self.get(entry & FRAME_MASK)
            .filter(|_| entry & PRESENT != 0 && entry & LARGE == 0)
    }
}

/// A page table whose tables all lie in `frames`.
#[derive(Clone, Copy)]
pub struct Tree {
    pub frames: Frames,
    pub root: u64,
    pub levels: u32,
}

impl Tree {
    pub fn find(self, address: u64, level: u32) -> Option<&'static AtomicU64> {
        let mut table = self.frames.get(self.root)?;
        for upper in (level + 1..=self.levels).rev() {
            table = self
                .frames
                .below(table[index(address, upper)].load(Relaxed))?;
        }
        Some(&table[index(address, level)])
    }
}

/// Builds a [`Tree`] out of a fixed supply of frames. Its methods return `None` when the
/// supply runs out, or when the address is already covered from above.
pub struct Builder {
    pub tree: Tree,
    pub used: usize,
    /// The bits of an entry of this level that leads to a table.
    pub link: fn(u32) -> u64,
}

impl Builder {
    pub fn new(frames: Frames, levels: u32) -> Option<Self> {
        fill(frames.frames.first()?, 0);
        Some(Self {
            tree: Tree {
                frames,
                root: frames.base,
                levels,
            },
            used: 1,
            link: |_| TABLE,
        })
    }

    /// Points `entry`, of `level`, at a frame that the caller must fill.
    fn add_table(&mut self, entry: &AtomicU64, level: u32) -> Option<&'static Frame> {
        let frames = self.tree.frames;
        let table = frames.frames.get(self.used)?;
        let address = frames.base + self.used as u64 * PAGE;
        entry.store(address | (self.link)(level), Relaxed);
        self.used += 1;
        Some(table)
    }

    /// The entry for the small page at `address`. A large page there is split up first.
    pub fn split(&mut self, address: u64) -> Option<&'static AtomicU64> {
        for level in [3, 2] {
            let entry = self.entry(address, level)?;
            let large = entry.load(Relaxed);
            if large & LARGE != 0 {
                let first = if level == 2 { large & !LARGE } else { large };
                for (part, index) in self.add_table(entry, level)?.iter().zip(0..) {
                    part.store(first + index * span(level - 1), Relaxed);
                }
            }
        }
        self.entry(address, 1)
    }

    pub fn entry(&mut self, address: u64, level: u32) -> Option<&'static AtomicU64> {
        let frames = self.tree.frames;
        let mut table = frames.get(self.tree.root)?;
        for upper in (level + 1..=self.tree.levels).rev() {
            let entry = &table[index(address, upper)];
            if entry.load(Relaxed) == 0 {
                fill(self.add_table(entry, upper)?, 0);
            }
            table = frames.below(entry.load(Relaxed))?;
        }
        Some(&table[index(address, level)])
    }

    pub fn map_page(&mut self, address: u64, frame: u64, level: u32, bits: u64) -> Option<()> {
        let large = if level > 1 { LARGE } else { 0 };
        self.entry(address, level)
            .map(|entry| entry.store(frame | bits | large, Relaxed))
    }

    /// Maps a range with the largest pages that fit, up to those of level `top`.
    pub fn map(&mut self, address: u64, frame: u64, size: u64, top: u32, bits: u64) -> Option<()> {
        let mut done = 0;
        while done < size {
            let level = widest((address + done) | (frame + done), size - done, top);
            self.map_page(address + done, frame + done, level, bits)?;
            done += span(level);
        }
        Some(())
    }

    /// Makes a range show what `source` maps at `from`, by copying its highest entries
    /// through `adjust`. The tables below them are shared.
    pub fn graft(
        &mut self,
        address: u64,
        source: Tree,
        from: u64,
        size: u64,
        adjust: impl Fn(u64) -> u64,
    ) -> Option<()> {
        let mut done = 0;
        while done < size {
            let level = widest((address + done) | (from + done), size - done, source.levels);
            let entry = source
                .find(from + done, level)
                .map_or(0, |entry| entry.load(Relaxed));
            if entry & PRESENT != 0 {
                self.entry(address + done, level)?
                    .store(adjust(entry), Relaxed);
            }
            done += span(level);
        }
        Some(())
    }
}
