//! Getting frames when few are left.

use core::cell::{Cell, OnceCell};

use libos_core::{Frame, OutOfMemory, heap, kernel_local, pool};

use crate::object;

kernel_local! {
    static ZEROS: OnceCell<Frame> = OnceCell::new();
    static IS_EXHAUSTED: Cell<bool> = Cell::new(false);
    static ON_REFUSAL: Cell<Option<fn() -> !>> = Cell::new(None);
}

/// From now on, an allocation that would fail because of the host calls `end` instead. Otherwise the host
/// could choose which call fails, or which process is killed.
pub fn end_on_refusal(end: fn() -> !) {
    ON_REFUSAL.set(Some(end));
}

/// For an allocation that has failed. Returns whether to try it again.
#[cold]
pub fn make_room() -> bool {
    let was_refused = pool::take_refusal();
    let has_evicted = object::evict_cached_pages();
    match ON_REFUSAL.get() {
        Some(end) if was_refused && !has_evicted => end(),
        _ => has_evicted,
    }
}

/// Runs `attempt` again for as long as cached pages can be evicted to make room.
#[inline]
pub fn reclaiming<T>(
    mut attempt: impl FnMut() -> Result<T, OutOfMemory>,
) -> Result<T, OutOfMemory> {
    loop {
        match attempt() {
            Err(OutOfMemory) if make_room() => {}
            result => return result,
        }
    }
}

#[inline]
pub fn zeroed() -> Result<Frame, OutOfMemory> {
    reclaiming(Frame::zeroed)
}

/// See [`Frame::recycled`].
#[inline]
pub fn recycled() -> Result<Frame, OutOfMemory> {
    reclaiming(Frame::recycled)
}

/// For a call that needs more of the heap than its bound: for one large block, or for one more of many small ones.
#[inline]
pub fn reserve(size: usize) -> Result<(), OutOfMemory> {
    reclaiming(|| heap::reserve(size))
}

/// The one frame that stands for every page that was never written. It must not be written either.
pub(crate) fn zeros() -> Result<&'static Frame, OutOfMemory> {
    if let Some(frame) = ZEROS.get() {
        return Ok(frame);
    }
    let frame = zeroed()?;
    Ok(ZEROS.get_or_init(|| frame))
}

/// For work that cannot fail, and that must wait until a process has been killed to make room.
pub fn report_exhaustion() {
    IS_EXHAUSTED.set(true);
    libos_task::scheduler::ask_for_attention();
}

#[inline]
pub fn take_exhaustion() -> bool {
    IS_EXHAUSTED.take()
}
