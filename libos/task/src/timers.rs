//! Things to do at a monotonic time.

use alloc::collections::BTreeMap;
use alloc::rc::Weak;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;

use crate::clock::NEVER;

pub trait Expire {
    /// It may arm its timer again, but only for a time after `now`.
    fn expire(self: alloc::rc::Rc<Self>, now: u64);
}

/// A deadline, and a number that makes it unique.
type Key = (u64, u64);

kernel_local! {
    static ARMED: RefCell<BTreeMap<Key, Weak<dyn Expire>>> = RefCell::new(BTreeMap::new());
    static LAST_NUMBER: Cell<u64> = Cell::new(0);
    /// No timer expires before this.
    static EARLIEST: Cell<u64> = Cell::new(NEVER);
}

/// Dropping it disarms it.
#[derive(Default)]
pub struct Timer(Cell<Option<Key>>);

impl Timer {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub fn arm(&self, deadline: u64, target: Weak<dyn Expire>) {
        self.disarm();
        LAST_NUMBER.update(|number| number + 1);
        let key = (deadline, LAST_NUMBER.get());
        self.0.set(Some(key));
        ARMED.borrow_mut().insert(key, target);
        EARLIEST.update(|earliest| earliest.min(deadline));
    }

    #[inline]
    pub fn disarm(&self) {
        if let Some(key) = self.0.take() {
            ARMED.borrow_mut().remove(&key);
        }
    }

    /// It stays after the timer has expired.
    pub fn deadline(&self) -> Option<u64> {
        self.0.get().map(|(deadline, _)| deadline)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.disarm();
    }
}

/// When the next timer expires, or `NEVER`.
#[inline]
pub fn next_deadline() -> u64 {
    let next = ARMED
        .borrow()
        .first_key_value()
        .map_or(NEVER, |((deadline, _), _)| *deadline);
    EARLIEST.set(next);
    next
}

#[inline]
pub fn run(now: u64) {
    while EARLIEST.get() <= now && next_deadline() <= now {
        let expired = ARMED.borrow_mut().pop_first();
        if let Some(target) = expired.and_then(|(_, target)| target.upgrade()) {
            target.expire(now);
        }
    }
}
