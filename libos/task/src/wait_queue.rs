//! Who wants to hear when something changes.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use crate::{Result, Task};

bitflags::bitflags! {
    /// The bits of `poll`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u32 {
        /// POLLIN and POLLRDNORM.
        const READABLE = 0x41;
        const PRIORITY = 0x2;
        /// POLLOUT and POLLWRNORM.
        const WRITABLE = 0x104;
        const ERROR = 0x8;
        const HANGUP = 0x10;
        const WRITE_BAND = 0x200;
        const READ_HANGUP = 0x2000;
    }
}

/// Unlike a task, it stays on a queue until it is dropped.
pub trait Observer {
    /// It is called while the object that changed may be borrowed, so it must not look at that.
    fn notify(self: Rc<Self>, events: Events);
}

struct Waiter {
    task: Rc<Task>,
    generation: u64,
    events: Events,
}

impl Waiter {
    fn is_current(&self) -> bool {
        self.generation == self.task.generation.get()
    }
}

/// Entries are not removed when they go stale, but at the next wake-up, or when the queue would grow.
#[derive(Default)]
pub struct WaitQueue {
    waiters: RefCell<Vec<Waiter>>,
    observers: RefCell<Vec<Weak<dyn Observer>>>,
}

libos_core::kernel_local! {
    static RECLAIMER: Cell<fn() -> bool> = Cell::new(|| false);
}

/// Names the function, of a layer above, that frees memory for a queue and returns whether it has.
pub fn set_reclaimer(reclaim: fn() -> bool) {
    RECLAIMER.set(reclaim);
}

/// Makes room for one entry, in constant time on average.
fn make_room<T>(entries: &mut Vec<T>, is_current: impl FnMut(&T) -> bool) -> Result {
    if entries.len() == entries.capacity() {
        entries.retain(is_current);
        while let Err(error) = libos_core::heap::reserve(2 * size_of_val(&entries[..])) {
            RECLAIMER.get()().then_some(()).ok_or(error)?;
        }
        entries.reserve_exact(entries.len().max(1));
    }
    Ok(())
}

impl WaitQueue {
    pub const fn new() -> Self {
        Self {
            waiters: RefCell::new(Vec::new()),
            observers: RefCell::new(Vec::new()),
        }
    }

    /// Wakes `task` once, for any of `events`, an error or a hang-up.
    #[inline]
    pub fn add(&self, task: &Rc<Task>, events: Events) {
        let mut waiters = self.waiters.borrow_mut();
        let events = events | Events::ERROR | Events::HANGUP;
        if let Some(last) = waiters
            .last_mut()
            .filter(|last| Rc::ptr_eq(&last.task, task))
        {
            last.events = if last.is_current() {
                last.events | events
            } else {
                events
            };
            last.generation = task.generation.get();
            return;
        }
        // Without memory, the task looks again in a moment.
        if make_room(&mut waiters, Waiter::is_current).is_err() {
            return task.wake();
        }
        waiters.push(Waiter {
            task: task.clone(),
            generation: task.generation.get(),
            events,
        });
    }

    pub fn observe(&self, observer: Weak<dyn Observer>) -> Result {
        let mut observers = self.observers.borrow_mut();
        make_room(&mut observers, |observer| observer.strong_count() > 0)?;
        observers.push(observer);
        Ok(())
    }

    pub fn observer_count(&self) -> usize {
        self.observers
            .borrow()
            .iter()
            .filter(|observer| observer.strong_count() > 0)
            .count()
    }

    #[inline]
    pub fn wake(&self, events: Events) {
        if !self.waiters.borrow().is_empty() {
            self.wake_waiters(events);
        }
        if !self.observers.borrow().is_empty() {
            self.notify_observers(events);
        }
    }

    fn wake_waiters(&self, events: Events) {
        self.waiters.borrow_mut().retain(|waiter| {
            if waiter.is_current() && waiter.events.intersects(events) {
                waiter.task.wake();
            }
            waiter.is_current()
        });
    }

    /// An observer may cause this very queue to be woken, as a signal does for a signalfd. Its observers
    /// are about to hear of that anyway.
    fn notify_observers(&self, events: Events) {
        let mut observers = self.observers.take();
        observers.retain(|observer| {
            observer
                .upgrade()
                .map(|observer| observer.notify(events))
                .is_some()
        });
        let mut added = self.observers.borrow_mut();
        observers.append(&mut added);
        *added = observers;
    }
}
