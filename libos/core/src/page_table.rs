//! The page table of a process.
//!
//! Each entry holds a reference to its frame. An operation that takes something away has flushed every
//! TLB by the time it returns, and allocates nothing between freeing a frame and that flush. No operation
//! calls other code, so nothing changes the tree during a walk.
//!
//! The kernel never follows a process's pointer through the MMU. It walks the table and copies through
//! the frame, so a copy cannot fault, and cannot be led into the kernel's own memory.

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use motte_x86::pte::{ACCESSED, DIRTY, NO_EXECUTE, PRESENT, USER, WRITABLE, index, span};

use crate::back_end::{self, Mmu};
use crate::{Frame, OutOfMemory, PAGE, PAGE_SIZE, Rights, Volatile, VolatileMut, pool};

/// The end of a process's addresses. The gap above it keeps SYSRET's target canonical.
pub const USER_END: u64 = 0x7fff_0000_0000;

/// The bits of an entry that give a frame's offset in the enclave.
const OFFSET: u64 = span(4) - PAGE;
/// The entry holds a frame that the process may not touch. The offset is inverted, so that a CPU with
/// L1TF finds nothing there.
const INACCESSIBLE: u64 = 1 << 9;
const TABLE: u64 = PRESENT | WRITABLE | USER | ACCESSED;
const LEVELS: u32 = 4;

pub(crate) type Table = [AtomicU64; 512];

/// # Safety
/// `entry` leads to a table, which is not freed while the result is used.
#[inline(always)]
pub(crate) unsafe fn table<'a>(entry: u64) -> &'a Table {
    // SAFETY: the caller's promise.
    unsafe { &*back_end::pointer(entry & OFFSET).cast() }
}

/// The entry for `address` in the lowest table under `root`, with new tables where they are missing.
///
/// # Safety
/// As for [`table`].
#[inline]
pub(crate) unsafe fn make_entry<'a>(root: u64, address: u64) -> Result<&'a AtomicU64, OutOfMemory> {
    let mut link = root;
    for level in (2..=LEVELS).rev() {
        // SAFETY: the caller's promise, and above the lowest level each entry leads to a table.
        let entry = &unsafe { table(link) }[index(address, level)];
        link = entry.load(Relaxed);
        if link == 0 {
            link = back_end::physical(Frame::zeroed()?.into_offset()) | TABLE;
            entry.store(link, Release);
        }
    }
    // SAFETY: as above.
    Ok(&unsafe { table(link) }[index(address, 1)])
}

#[inline]
fn encode(offset: u64, rights: Rights) -> u64 {
    if rights.is_empty() {
        return !offset & OFFSET
            | motte_x86::FRAME_MASK & !OFFSET & back_end::highest_address()
            | INACCESSIBLE;
    }
    let writable = WRITABLE * u64::from(rights.contains(Rights::WRITE));
    let no_execute = NO_EXECUTE * u64::from(!rights.contains(Rights::EXECUTE));
    back_end::physical(offset) | PRESENT | USER | ACCESSED | DIRTY | writable | no_execute
}

#[inline]
fn frame_offset(entry: u64) -> u64 {
    (if entry & PRESENT != 0 { entry } else { !entry }) & OFFSET
}

#[inline]
fn rights(entry: u64) -> Rights {
    let mut rights = Rights::empty();
    rights.set(Rights::READ, entry & PRESENT != 0);
    rights.set(Rights::WRITE, entry & WRITABLE != 0);
    rights.set(Rights::EXECUTE, entry & (PRESENT | NO_EXECUTE) == PRESENT);
    rights
}

/// What one entry maps.
pub struct Mapped {
    pub frame: Frame,
    pub rights: Rights,
}

pub struct PageTable {
    /// The top table of four levels.
    root: Frame,
    pages: Cell<usize>,
    pub(crate) mmu: Mmu,
}

impl PageTable {
    pub fn new() -> Result<Self, OutOfMemory> {
        let root = Frame::zeroed()?;
        Ok(Self {
            mmu: Mmu::new(&root)?,
            root,
            pages: Cell::new(0),
        })
    }

    /// How many are mapped.
    pub fn pages(&self) -> usize {
        self.pages.get()
    }

    /// The entry for a page, or 0.
    #[inline(always)]
    fn entry(&self, address: u64) -> u64 {
        let mut entry = self.root.offset();
        if address >= USER_END {
            return 0;
        }
        for level in (1..=LEVELS).rev() {
            // SAFETY: above the lowest level, each entry leads to a table.
            entry = unsafe { table(entry) }[index(address, level)].load(Relaxed);
            if entry == 0 {
                break;
            }
        }
        entry
    }

    #[inline]
    pub fn lookup(&self, address: u64) -> Option<Mapped> {
        let entry = self.entry(address);
        (entry != 0).then(|| Mapped {
            // SAFETY: the entry has a reference.
            frame: unsafe { Frame::share(frame_offset(entry)) },
            rights: rights(entry),
        })
    }

    #[inline]
    pub fn is_mapped(&self, address: u64) -> bool {
        self.entry(address) != 0
    }

    /// The rest of the page at `address`, if its entry has the bit `needed`. It is valid until the table changes.
    #[inline(always)]
    fn rest_of_page(&self, address: u64, needed: u64) -> Option<VolatileMut<'_>> {
        let (entry, within) = (self.entry(address), address % PAGE);
        let start = back_end::pointer(entry & OFFSET | within);
        // SAFETY: the entry has a reference to the frame, and the callers only copy.
        (entry & needed != 0)
            .then(|| unsafe { VolatileMut::new(start, PAGE_SIZE - within as usize) })
    }

    /// Copies up to the end of one page. `None` if the process could not read there.
    #[inline]
    pub fn read(&self, address: u64, to: VolatileMut) -> Option<usize> {
        Some(to.copy_from(self.rest_of_page(address, PRESENT)?.read_only()))
    }

    /// Copies up to the end of one page. `None` if the process could not write there.
    #[inline]
    pub fn write(&self, address: u64, from: Volatile) -> Option<usize> {
        Some(self.rest_of_page(address, WRITABLE)?.copy_from(from))
    }

    /// Replaces whatever was mapped there.
    #[inline]
    pub fn map(&self, address: u64, frame: &Frame, new: Rights) -> Result<(), OutOfMemory> {
        assert!(address < USER_END && address.is_multiple_of(PAGE));
        // SAFETY: the root lives as long as `self`.
        let entry = unsafe { make_entry(self.root.offset(), address) }?;
        let old = entry.load(Relaxed);
        entry.store(encode(frame.clone().into_offset(), new), Release);
        if old == 0 {
            self.pages.update(|count| count + 1);
        } else {
            if frame_offset(old) != frame.offset() || !new.contains(rights(old)) {
                self.mmu.flush(address..address + PAGE);
            }
            // SAFETY: that was the old entry's reference.
            unsafe { pool::release(frame_offset(old)) };
        }
        self.mmu.mapped(address);
        Ok(())
    }

    /// Calls `visit` with each entry in `range` that holds a frame, and with its address, until that
    /// returns false. With `prunes` it frees the tables that lie wholly in the range.
    ///
    /// # Safety
    /// `link` leads to a table of `level` that covers `range`. `visit` frees no table of it, and if the
    /// walk prunes, it empties each entry.
    unsafe fn walk(
        link: u64,
        level: u32,
        range: Range<u64>,
        prunes: bool,
        visit: &mut impl FnMut(u64, &AtomicU64) -> bool,
    ) -> bool {
        let base = range.start - range.start % span(level + 1);
        // SAFETY: the caller's promise.
        let entries =
            &unsafe { table(link) }[index(range.start, level)..=index(range.end - 1, level)];
        let first = index(range.start, level) as u64;
        let mut position = 0;
        while let Some(skipped) = entries[position..]
            .iter()
            .position(|entry| entry.load(Relaxed) != 0)
        {
            let entry = &entries[position + skipped];
            let start = base + (first + (position + skipped) as u64) * span(level);
            position += skipped + 1;
            if level == 1 {
                if !visit(start, entry) {
                    return false;
                }
                continue;
            }
            let part = start.max(range.start)..(start + span(level)).min(range.end);
            let (link, is_whole) = (entry.load(Relaxed), part.end - part.start == span(level));
            // SAFETY: the entry leads to a table that covers that part.
            if !unsafe { Self::walk(link, level - 1, part, prunes, visit) } {
                return false;
            }
            if prunes && is_whole {
                entry.store(0, Relaxed);
                // SAFETY: that was the entry's reference.
                unsafe { pool::release(link & OFFSET) };
            }
        }
        true
    }

    /// `visit` must not unmap from this table, but may empty the entry that it is given.
    #[inline]
    fn for_each(
        &self,
        range: &Range<u64>,
        prunes: bool,
        mut visit: impl FnMut(u64, &AtomicU64) -> bool,
    ) -> bool {
        assert!(
            range.end <= span(LEVELS + 1) / 2 && (range.start | range.end).is_multiple_of(PAGE)
        );
        // SAFETY: the root covers the lower half, and this file's callers keep the rule above.
        range.is_empty()
            || unsafe {
                Self::walk(
                    self.root.offset(),
                    LEVELS,
                    range.clone(),
                    prunes,
                    &mut visit,
                )
            }
    }

    /// The first mapped page in `range`.
    pub fn first_mapped(&self, range: Range<u64>) -> Option<u64> {
        let mut found = None;
        self.for_each(&range, false, |address, _| found.replace(address).is_some());
        found
    }

    fn clear(&self, range: &Range<u64>) {
        let mut removed = 0;
        self.for_each(range, true, |_, entry| {
            // SAFETY: that is the entry's reference.
            unsafe { pool::release(frame_offset(entry.load(Relaxed))) };
            entry.store(0, Relaxed);
            removed += 1;
            true
        });
        self.pages.update(|count| count - removed);
    }

    pub fn unmap(&self, range: Range<u64>) {
        let before = self.pages.get();
        self.clear(&range);
        // A larger range may have lost a table, which the MMU caches too.
        if self.pages.get() != before || range.end - range.start >= span(2) {
            self.mmu.flush(range);
        }
    }

    /// Gives the mapped pages of `range` new rights. With `is_private`, a frame that something else
    /// refers to does not become writable, so that a write to it can be copied first.
    pub fn protect(&self, range: Range<u64>, new: Rights, is_private: bool) {
        let mut has_restricted = false;
        self.for_each(&range, false, |address, entry| {
            let (old, mut new) = (entry.load(Relaxed), new);
            let offset = frame_offset(old);
            // SAFETY: the entry has a reference.
            if is_private && old & WRITABLE == 0 && unsafe { pool::references(offset) }.get() > 1 {
                new.remove(Rights::WRITE);
            }
            has_restricted |= !new.contains(rights(old));
            entry.store(encode(offset, new), Relaxed);
            self.mmu.mapped(address);
            true
        });
        if has_restricted {
            self.mmu.flush(range);
        }
    }

    /// Returns once each vCPU that runs on this table has been through a full memory barrier.
    pub fn serialize(&self) {
        self.mmu.flush(0..PAGE);
    }

    /// Maps the pages of `ranges` in `child` too, which has none there. Where a range comes with true,
    /// both lose the right to write.
    pub fn fork(&self, child: &mut Self, ranges: &[(Range<u64>, bool)]) -> Result<(), OutOfMemory> {
        let (mut lowest_table, mut has_restricted): (Option<(u64, *const AtomicU64)>, _) =
            (None, false);
        let is_complete = ranges.iter().all(|(range, is_private)| {
            let kept = if *is_private { !WRITABLE } else { u64::MAX };
            self.for_each(range, false, |address, entry| {
                let start = address - address % span(2);
                let first = match lowest_table {
                    Some((covers, first)) if covers == start => first,
                    // SAFETY: the child's root lives as long as the child.
                    _ => match unsafe { make_entry(child.root.offset(), start) } {
                        Ok(first) => lowest_table.insert((start, first)).1,
                        Err(OutOfMemory) => return false,
                    },
                };
                let old = entry.load(Relaxed);
                has_restricted |= old & !kept != 0;
                entry.store(old & kept, Relaxed);
                // SAFETY: `first` starts a table of the child, and the new entry gets a reference of its own.
                unsafe {
                    let copy = &*first.add(index(address, 1));
                    assert!(copy.load(Relaxed) == 0);
                    Frame::share(frame_offset(old)).into_offset();
                    copy.store(old & kept, Relaxed);
                }
                *child.pages.get_mut() += 1;
                true
            })
        });
        if has_restricted {
            self.mmu.flush(0..USER_END);
        }
        is_complete.then_some(()).ok_or(OutOfMemory)
    }
}

impl Drop for PageTable {
    /// No process runs on it, and dropping `mmu` unloads it.
    fn drop(&mut self) {
        self.clear(&(0..span(LEVELS + 1) / 2));
    }
}
