//! Checks that no system call allocates more than it has reserved. The enclave's back end says why.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::OutOfMemory;

pub const CALL_BOUND: usize = 128 << 10;

thread_local! {
    /// What the running call may still allocate, and the least that this has been.
    static ALLOWANCE: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn credit(bytes: isize) {
    ALLOWANCE
        .with(|allowance| allowance.update(|(now, least)| (now + bytes, least.min(now + bytes))));
}

/// The check works only in a program that has this as its global allocator.
pub struct CountingAllocator;

// SAFETY: it passes everything on.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        credit(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        credit(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// For work that is not the kernel's.
pub(crate) fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let allowance = ALLOWANCE.get();
    let result = work();
    ALLOWANCE.set(allowance);
    result
}

pub fn is_short() -> bool {
    false
}

pub fn reserve(size: usize) -> Result<(), OutOfMemory> {
    if size / crate::PAGE_SIZE > crate::pool::total_and_free().1 {
        return Err(OutOfMemory);
    }
    ALLOWANCE
        .with(|allowance| allowance.update(|(_, least)| ((size + CALL_BOUND) as isize, least)));
    Ok(())
}

pub fn begin_call() {
    ALLOWANCE.set((CALL_BOUND as isize, 0));
}

pub fn end_call(number: u64) {
    let (_, least) = ALLOWANCE.get();
    assert!(
        least >= 0,
        "system call {number} has allocated {} bytes more than it reserved",
        -least
    );
}
