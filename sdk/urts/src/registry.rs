//! From an enclave's id to the enclave, without a lock.
//!
//! A user first counts itself in, and then compares the id. Whoever retires an id does so in the
//! other order, so either the user sees that the id is gone, or it is counted.

use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicIsize, AtomicPtr, AtomicU64, AtomicUsize};

use crate::enclave::Enclave;

/// An id is a slot's generation times this, plus its index, so a stale id never matches.
pub const SLOTS: usize = 4096;
/// Intel's ids start here too, and programs take 0 for "no enclave".
const FIRST_SLOT: usize = 2;
/// In a count of users: the id is retired, and the last user frees the enclave. It is the sign.
const RETIRED: isize = isize::MIN;

#[repr(C, align(64))]
struct Slot {
    /// For a moment, this includes those that came with a wrong id.
    users: AtomicIsize,
    /// 0 unless the slot accepts new users.
    id: AtomicU64,
    /// Null while the slot is free.
    enclave: AtomicPtr<Enclave>,
    generation: AtomicU64,
}

static TABLE: [Slot; SLOTS] = [const {
    Slot {
        id: AtomicU64::new(0),
        users: AtomicIsize::new(0),
        enclave: AtomicPtr::new(ptr::null_mut()),
        generation: AtomicU64::new(0),
    }
}; SLOTS];
/// No slot from here on has ever been used.
static END: AtomicUsize = AtomicUsize::new(FIRST_SLOT);

/// One of a slot's users.
struct User(&'static Slot);

/// Keeps an enclave alive.
pub struct Handle {
    user: User,
    enclave: NonNull<Enclave>,
}

// SAFETY: it stands for a shared reference to an enclave, which threads share.
unsafe impl Send for Handle {}

/// Returns the enclave's id, or nothing if the table is full.
pub fn insert(enclave: Enclave) -> Option<u64> {
    let enclave = Box::into_raw(Box::new(enclave));
    for (index, slot) in TABLE.iter().enumerate().skip(FIRST_SLOT) {
        let taken = (slot.enclave).compare_exchange(ptr::null_mut(), enclave, AcqRel, Relaxed);
        if taken.is_ok() {
            END.fetch_max(index + 1, Relaxed);
            let id = slot.generation.fetch_add(1, Relaxed) * SLOTS as u64 + index as u64;
            slot.id.store(id, Release);
            return Some(id);
        }
    }
    // SAFETY: no slot has taken the box.
    drop(unsafe { Box::from_raw(enclave) });
    None
}

#[inline(always)]
pub fn get(id: u64) -> Option<Handle> {
    let user = TABLE[id as usize % SLOTS].join();
    (user.0.id.load(SeqCst) == id).then_some(())?;
    // The id 0 matches slot 0, which never has an enclave.
    let enclave = NonNull::new(user.0.enclave.load(Relaxed))?;
    Some(Handle { user, enclave })
}

/// Every enclave that has not been destroyed.
pub fn all() -> impl Iterator<Item = Handle> {
    let slots = &TABLE[FIRST_SLOT..END.load(Relaxed)];
    slots.iter().filter_map(|slot| get(slot.id.load(Relaxed)))
}

impl Slot {
    #[inline(always)]
    fn join(&'static self) -> User {
        self.users.fetch_add(1, SeqCst);
        User(self)
    }

    #[cold]
    #[inline(never)]
    fn free_if_unused(&self) {
        if (self.users.compare_exchange(RETIRED, 0, Acquire, Relaxed)).is_ok() {
            // SAFETY: the id is retired, and its last user has gone.
            drop(unsafe { Box::from_raw(self.enclave.load(Relaxed)) });
            self.enclave.store(ptr::null_mut(), Release);
        }
    }
}

impl Drop for User {
    #[inline(always)]
    fn drop(&mut self) {
        let users = self.0.users.fetch_add(-1, Release).wrapping_add(-1);
        if users < 0 {
            self.0.free_if_unused();
        }
    }
}

impl Handle {
    /// Retires the id. The enclave goes with its last handle.
    pub fn close(&self) {
        self.user.0.id.store(0, SeqCst);
        self.user.0.users.fetch_or(RETIRED, SeqCst);
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self {
            user: self.user.0.join(),
            enclave: self.enclave,
        }
    }
}

impl Deref for Handle {
    type Target = Enclave;

    fn deref(&self) -> &Enclave {
        // SAFETY: the slot keeps its enclave while it has users.
        unsafe { self.enclave.as_ref() }
    }
}
