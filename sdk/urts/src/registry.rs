//! From an enclave's id to the enclave, without a lock.

use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};

use crate::enclave::Enclave;

/// An id is a slot's generation times this, plus its index, so a stale id never matches.
pub const SLOTS: usize = 4096;
/// Intel's ids start here too, and programs take 0 for "no enclave".
const FIRST_SLOT: usize = 2;

// A slot's state: its generation, whether it accepts new users, and how many it has.
const GENERATION_SHIFT: u32 = 24;
const OPEN: u64 = 1 << 23;
const USERS: u64 = OPEN - 1;

#[repr(align(64))]
struct Slot {
    state: AtomicU64,
    /// Null while the slot is free.
    enclave: AtomicPtr<Enclave>,
}

static TABLE: [Slot; SLOTS] = [const {
    Slot {
        state: AtomicU64::new(0),
        enclave: AtomicPtr::new(ptr::null_mut()),
    }
}; SLOTS];
/// No slot from here on has ever been used.
static END: AtomicUsize = AtomicUsize::new(FIRST_SLOT);

/// Keeps an enclave alive.
pub struct Handle(&'static Slot);

/// Returns the enclave's id, or nothing if the table is full.
pub fn insert(enclave: Enclave) -> Option<u64> {
    let enclave = Box::into_raw(Box::new(enclave));
    for (index, slot) in TABLE.iter().enumerate().skip(FIRST_SLOT) {
        let (taken, failed) = (Ordering::AcqRel, Ordering::Relaxed);
        if slot
            .enclave
            .compare_exchange(ptr::null_mut(), enclave, taken, failed)
            .is_ok()
        {
            END.fetch_max(index + 1, Ordering::Relaxed);
            let state = slot.state.fetch_or(OPEN, Ordering::Release);
            return Some((state >> GENERATION_SHIFT) * SLOTS as u64 + index as u64);
        }
    }
    // SAFETY: no slot has taken the box.
    drop(unsafe { Box::from_raw(enclave) });
    None
}

impl Slot {
    #[inline]
    fn acquire(&'static self, generation: u64) -> Option<Handle> {
        let wanted = generation << GENERATION_SHIFT | OPEN;
        let join = |state| (state & !USERS == wanted).then_some(state + 1);
        self.state
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, join)
            .ok()?;
        Some(Handle(self))
    }

    #[cold]
    fn free(&self) {
        // SAFETY: the slot is closed, and its last user has gone.
        drop(unsafe { Box::from_raw(self.enclave.load(Ordering::Acquire)) });
        self.state
            .fetch_add(1 << GENERATION_SHIFT, Ordering::Relaxed);
        self.enclave.store(ptr::null_mut(), Ordering::Release);
    }
}

#[inline]
pub fn get(id: u64) -> Option<Handle> {
    let generation = id / SLOTS as u64;
    (generation >> (64 - GENERATION_SHIFT) == 0).then_some(())?;
    TABLE[id as usize % SLOTS].acquire(generation)
}

/// Every enclave that has not been destroyed.
pub fn all() -> impl Iterator<Item = Handle> {
    TABLE[FIRST_SLOT..END.load(Ordering::Relaxed)]
        .iter()
        .filter_map(|slot| slot.acquire(slot.state.load(Ordering::Relaxed) >> GENERATION_SHIFT))
}

impl Handle {
    /// Retires the id. The enclave goes with its last handle.
    pub fn close(&self) {
        self.0.state.fetch_and(!OPEN, Ordering::AcqRel);
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        self.0.state.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Deref for Handle {
    type Target = Enclave;

    fn deref(&self) -> &Enclave {
        // SAFETY: the slot keeps its enclave while it has users.
        unsafe { &*self.0.enclave.load(Ordering::Relaxed) }
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        if self.0.state.fetch_sub(1, Ordering::AcqRel) & (OPEN | USERS) == 1 {
            self.0.free();
        }
    }
}
