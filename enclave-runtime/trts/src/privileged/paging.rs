//! The enclave's own page tables: one tree for all threads and both rings.
//!
//! It starts as a map of the enclave and its buffer for ring 0, in large pages that are split as
//! needed. Tables are never freed and every entry changes atomically, so there is no lock to
//! deadlock a fault handler. The nested table still has the last word on each access.

use core::arch::asm;
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use motte_abi::PAGE_SIZE;
use motte_abi::call::Status;
use motte_abi::leaf::PRIVILEGED_INFO;
use motte_abi::sgx::ExInfo;
use motte_abi::x86::{FRAME_MASK, Frame, page_fault};

use super::{announce, require, status_of};
use crate::{image, leaf, services::is_within, thread::Thread};

const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
/// Ignored by the CPU. It marks a mapping of the enclave's own memory, with or without rights.
const MANAGED: u64 = 1 << 9;
const NO_EXECUTE: u64 = 1 << 63;
const RIGHTS: u64 = PRESENT | WRITABLE | USER | NO_EXECUTE;

const LARGE_SIZE: usize = 512 * PAGE_SIZE;
const ALIAS_BASE: usize = 0xffff_8000_0000_0000;
/// For more pages than this, one flush is cheaper than an INVLPG for each.
const FEW_PAGES: usize = 32;

/// The top table, or 0.
static ROOT: AtomicUsize = AtomicUsize::new(0);
/// Where its index starts in an address.
static ROOT_SHIFT: AtomicUsize = AtomicUsize::new(0);
/// From an address in the enclave to its physical address.
static TO_PHYSICAL: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn memalign(alignment: usize, size: usize) -> *mut c_void;
    fn free(block: *mut c_void);
}

fn physical(address: usize) -> u64 {
    address.wrapping_add(TO_PHYSICAL.load(Relaxed)) as u64
}

pub fn cr4() -> u64 {
    let value;
    // SAFETY: this is ring 0.
    unsafe { asm!("mov {}, cr4", out(reg) value, options(nomem, nostack)) };
    value
}

pub fn address_bits() -> u32 {
    ROOT_SHIFT.load(Relaxed) as u32 + 9
}

/// A table of empty entries, or of the pieces of a `large` page.
fn new_table(large: u64) -> Result<usize, Status> {
    // SAFETY: the alignment is a power of two.
    let table = unsafe { memalign(PAGE_SIZE, PAGE_SIZE) }.cast::<u64>();
    require(!table.is_null(), Status::OUT_OF_MEMORY)?;
    let step = if large == 0 { 0 } else { PAGE_SIZE as u64 };
    for index in 0..512 {
        // SAFETY: the block is new, and a page long.
        unsafe {
            table
                .add(index)
                .write((large & !LARGE) + index as u64 * step)
        };
    }
    Ok(table as usize)
}

/// Makes `entry`, which is empty or a large page, point to a table. Returns its new value.
#[cold]
fn deepen(entry: &AtomicU64) -> Result<u64, Status> {
    loop {
        let old = entry.load(Acquire);
        if old & (PRESENT | LARGE) == PRESENT {
            return Ok(old);
        }
        let table = new_table(old)?;
        let new = physical(table) | PRESENT | WRITABLE | USER | ACCESSED;
        if entry.compare_exchange(old, new, AcqRel, Relaxed).is_err() {
            // SAFETY: nothing points to it.
            unsafe { free(table as _) };
        }
    }
}

/// The entry that maps `1 << shift` bytes at `address`. `obstacle` meets each entry on the way
/// that is empty or a large page, and returns the table entry to go on with.
#[inline(always)]
fn walk<E>(
    root: usize,
    address: usize,
    shift: usize,
    obstacle: impl Fn(&AtomicU64) -> Result<u64, E>,
) -> Result<&'static AtomicU64, E> {
    let (mut table, mut level) = (root, ROOT_SHIFT.load(Relaxed));
    let to_physical = TO_PHYSICAL.load(Relaxed);
    loop {
        // SAFETY: tables are pages of the heap that are never freed.
        let entry =
            unsafe { &(*(table as *const Frame))[address.wrapping_shr(level as u32) % 512] };
        if level == shift {
            return Ok(entry);
        }
        let mut value = entry.load(Acquire);
        if value & (PRESENT | LARGE) != PRESENT {
            value = obstacle(entry)?;
        }
        table = ((value & FRAME_MASK) as usize).wrapping_sub(to_physical);
        level = level.wrapping_sub(9);
    }
}

/// The entry of one page, which must be mapped unless `creates`.
#[inline(always)]
fn page_entry(address: usize, creates: bool) -> Result<&'static AtomicU64, Status> {
    let is_usable = |entry: &AtomicU64| {
        require(
            creates || entry.load(Relaxed) != 0,
            Status::INVALID_PARAMETER,
        )
    };
    let entry = walk(ROOT.load(Relaxed), address, 12, |entry| {
        is_usable(entry).and_then(|()| deepen(entry))
    })?;
    is_usable(entry).map(|()| entry)
}

/// Whether the page at `address` has all of the `wanted` rights, given as an entry has them.
fn grants(address: usize, wanted: u64) -> bool {
    let root = ROOT.load(Acquire);
    root != 0 && {
        let found = walk(root, address, 12, |entry| Err(entry.load(Relaxed)));
        let value = found.map_or_else(|value| value, |entry| entry.load(Relaxed));
        let needed = wanted ^ NO_EXECUTE;
        (value ^ NO_EXECUTE) & needed == needed
    }
}

/// Whether the access that made this page fault would now succeed.
#[cold]
pub fn would_allow(fault: ExInfo) -> bool {
    let has = |bit| fault.error_code & bit != 0;
    let write = if has(page_fault::WRITE) { WRITABLE } else { 0 };
    let execute = if has(page_fault::FETCH) {
        0
    } else {
        NO_EXECUTE
    };
    !has(page_fault::SGX | page_fault::PROTECTION_KEY)
        && grants(fault.address as usize, PRESENT | write | execute)
}

fn map_initially(
    root: usize,
    start: usize,
    size: usize,
    frame: usize,
    rights: u64,
) -> Result<(), Status> {
    let mut done = 0;
    while done < size {
        let is_large = ((start + done) | (frame + done)).is_multiple_of(LARGE_SIZE)
            && size - done >= LARGE_SIZE;
        let (shift, kind) = if is_large { (21, LARGE) } else { (12, 0) };
        walk(root, start + done, shift, deepen)?
            .store((frame + done) as u64 | kind | rights | ACCESSED, Relaxed);
        done += 1 << shift;
    }
    Ok(())
}

pub fn build_root() -> Result<(), Status> {
    const LA57: u64 = 1 << 12;
    static IS_BUILDING: AtomicBool = AtomicBool::new(false);

    let build = || {
        // SAFETY: the leaf has no operands.
        let [_, frame, buffer_frame, _] =
            unsafe { leaf::enclu([PRIVILEGED_INFO as usize, 0, 0, 0]) };
        TO_PHYSICAL.store(frame.wrapping_sub(image::base()), Relaxed);
        ROOT_SHIFT.store(if cr4() & LA57 != 0 { 48 } else { 39 }, Relaxed);
        let (root, identity, data) = (new_table(0)?, leaf::identity(), PRESENT | WRITABLE);
        map_initially(
            root,
            image::base(),
            image::layout().enclave_size as usize,
            frame,
            data | MANAGED,
        )?;
        map_initially(
            root,
            identity.buffer_base,
            identity.buffer_size,
            buffer_frame,
            data | NO_EXECUTE,
        )?;
        ROOT.store(root, Release);
        Ok(())
    };
    while IS_BUILDING.swap(true, Acquire) {
        core::hint::spin_loop();
    }
    let outcome = if ROOT.load(Relaxed) == 0 {
        build()
    } else {
        Ok(())
    };
    IS_BUILDING.store(false, Release);
    outcome
}

/// Also flushes the TLB.
pub fn load_root() {
    let root = ROOT.load(Acquire);
    if root != 0 {
        // SAFETY: the tree maps the enclave where it is.
        unsafe { asm!("mov cr3, {}", in(reg) physical(root), options(nostack)) };
    }
}

/// From `MOTTE_READ` and its fellows to an entry's bits.
#[inline(always)]
fn entry_bits(rights: u32) -> Result<u64, Status> {
    require(rights < 16, Status::INVALID_PARAMETER)?;
    let rights = u64::from(rights);
    Ok(u64::from(rights & 7 != 0) | rights & WRITABLE | rights >> 1 & USER | (!rights & 4) << 61)
}

/// Whether a range is made of addresses that this library manages.
#[inline(always)]
fn is_managed(address: usize, size: usize) -> bool {
    is_within(address, size) || (address >= ALIAS_BASE && address.checked_add(size).is_some())
}

#[inline(always)]
fn invalidate(address: usize) {
    // SAFETY: it only drops a translation.
    unsafe { asm!("invlpg [{}]", in(reg) address, options(nostack)) };
}

/// The last-level tables that a thread has used lately. They stay where they are for good.
pub struct RecentTables([Cell<(usize, *const Frame)>; 8]);

impl RecentTables {
    #[inline(always)]
    fn slot(&self, address: usize) -> &Cell<(usize, *const Frame)> {
        &self.0[address / LARGE_SIZE % self.0.len()]
    }

    fn remember(&self, address: usize, entry: &AtomicU64) {
        let table = core::ptr::from_ref(entry).map_addr(|entry| entry & !(PAGE_SIZE - 1));
        self.slot(address)
            .set((address & !(LARGE_SIZE - 1), table.cast()));
    }

    /// The entry of a page that is aligned, mapped, and not the buffer's.
    #[inline(always)]
    fn entry(&self, address: usize) -> Option<&'static AtomicU64> {
        let (start, table) = self.slot(address).get();
        // SAFETY: the pointer is null, or to a table.
        let table =
            unsafe { table.as_ref() }.filter(|_| address & !(LARGE_SIZE - PAGE_SIZE) == start)?;
        let entry = &table[address / PAGE_SIZE % 512];
        (entry.load(Relaxed) & MANAGED != 0).then_some(entry)
    }
}

/// Runs `change` on the entry of each page, with its index, or fails and changes no mapping.
#[inline(always)]
fn change_pages(
    thread: &Thread,
    address: usize,
    size: usize,
    creates: bool,
    mut change: impl FnMut(usize, &AtomicU64),
) -> Result<(), Status> {
    require(
        (address | size).is_multiple_of(PAGE_SIZE) && is_managed(address, size),
        Status::INVALID_PARAMETER,
    )?;
    let count = size / PAGE_SIZE;
    let page = |index: usize| address.wrapping_add(index.wrapping_mul(PAGE_SIZE));
    if count > 1 {
        (0..count).try_for_each(|index| page_entry(page(index), creates).map(drop))?;
    }
    for index in 0..count {
        let entry = page_entry(page(index), creates)?;
        change(index, entry);
        thread.ring0.recent.remember(page(index), entry);
        if count <= FEW_PAGES {
            invalidate(page(index));
        }
    }
    announce(thread, count <= FEW_PAGES);
    Ok(())
}

#[inline(always)]
fn set_rights(entry: &AtomicU64, bits: u64) {
    // Another CPU may be setting the dirty bit.
    entry.update(Relaxed, Relaxed, |old| old & !RIGHTS | bits);
}

/// A fault handler usually changes one page, near the last that its thread changed.
#[unsafe(no_mangle)]
unsafe extern "C" fn motte_protect(address: usize, size: usize, rights: u32) -> Status {
    let thread = Thread::current();
    if size == PAGE_SIZE
        && let Some(entry) = thread.ring0.recent.entry(address)
        && let Ok(bits) = entry_bits(rights)
    {
        set_rights(entry, bits);
        invalidate(address);
        announce(thread, true);
        return Status::SUCCESS;
    }
    protect(address, size, rights)
}

#[inline(never)]
extern "C" fn protect(address: usize, size: usize, rights: u32) -> Status {
    status_of(|thread| {
        let bits = entry_bits(rights)?;
        change_pages(thread, address, size, false, |_, entry| {
            set_rights(entry, bits)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_map(address: usize, source: usize, size: usize, rights: u32) -> Status {
    status_of(|thread| {
        let bits = entry_bits(rights)? | ACCESSED | MANAGED;
        require(
            source.is_multiple_of(PAGE_SIZE) && is_within(source, size),
            Status::INVALID_PARAMETER,
        )?;
        change_pages(thread, address, size, true, |index, entry| {
            entry.store(physical(source + index * PAGE_SIZE) | bits, Relaxed);
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_unmap(address: usize, size: usize) -> Status {
    status_of(|thread| {
        change_pages(thread, address, size, false, |_, entry| {
            entry.store(0, Relaxed)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_dirty_pages(
    address: usize,
    size: usize,
    bitmap: *mut u64,
    clear: c_int,
) -> Status {
    let keep = if clear == 0 { u64::MAX } else { !DIRTY };
    status_of(|thread| {
        change_pages(thread, address, size, false, |index, entry| {
            let is_dirty = entry.fetch_and(keep, Relaxed) & DIRTY != 0;
            // SAFETY: the header asks for a bit for each page.
            if let Some(word) = (!bitmap.is_null()).then(|| unsafe { &mut *bitmap.add(index / 64) })
            {
                let earlier = if index % 64 == 0 { 0 } else { *word };
                *word = earlier | u64::from(is_dirty) << (index % 64);
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn motte_user_may(address: usize, size: usize, rights: u32) -> c_int {
    let allows = |wanted| {
        let pages = address / PAGE_SIZE..(address + size).div_ceil(PAGE_SIZE);
        size == 0
            || pages
                .into_iter()
                .all(|page| grants(page * PAGE_SIZE, wanted | PRESENT | USER))
    };
    ((size == 0 || is_managed(address, size)) && entry_bits(rights).is_ok_and(allows)).into()
}
