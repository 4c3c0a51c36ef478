//! Advisory locks: those of `fcntl` on ranges, and those of `flock`, which do not see each other.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;

use libos_core::kernel_local;
use libos_task::{Errno, Events, Result, Task, WaitQueue, ensure};

use crate::Inode;

/// On one file.
const MAX_LOCKS: usize = 2048;
/// As far as Linux follows a chain of waiting processes.
const MAX_CHAIN: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
    Unlocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    /// The address of an open file, or of a table of descriptors.
    pub owner: usize,
    /// For F_GETLK to show.
    pub pid: i32,
    pub is_flock: bool,
    pub mode: Mode,
    pub start: u64,
    /// After the last byte.
    pub end: u64,
}

impl Lock {
    fn conflicts_with(&self, other: &Self) -> bool {
        self.owner != other.owner
            && self.is_flock == other.is_flock
            && self.start < other.end
            && other.start < self.end
            && (self.mode == Mode::Exclusive || other.mode == Mode::Exclusive)
    }
}

#[derive(Default)]
pub(crate) struct Locks {
    held: RefCell<Vec<Lock>>,
    queue: WaitQueue,
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.held.borrow().is_empty()
    }
}

kernel_local! {
    /// For each owner that waits, the owner that it waits for, and its task.
    static WAITING: RefCell<BTreeMap<usize, (usize, Rc<Task>)>> = RefCell::new(BTreeMap::new());
}

/// For a call that has stopped waiting.
pub fn stop_waiting(owner: usize) {
    WAITING.borrow_mut().remove(&owner);
}

impl Inode {
    pub fn conflicting_lock(&self, wanted: &Lock) -> Option<Lock> {
        let held = self.extras.get()?.locks.held.borrow();
        held.iter()
            .find(|lock| wanted.mode != Mode::Unlocked && lock.conflicts_with(wanted))
            .copied()
    }

    /// Takes, changes or releases a lock. A conflict is EAGAIN.
    pub fn lock(&self, mut wanted: Lock) -> Result {
        ensure(self.conflicting_lock(&wanted).is_none(), Errno::EAGAIN)?;
        let (locks, mut rests) = (&self.extras().locks, Vec::new());
        let mut held = locks.held.borrow_mut();
        ensure(
            held.len() < MAX_LOCKS || wanted.mode == Mode::Unlocked,
            Errno::ENOLCK,
        )?;
        libos_memory::frames::reserve(if held.len() + 3 > held.capacity() {
            2 * size_of_val(&held[..])
        } else {
            0
        })?;
        let asked = wanted;
        held.retain(|old| {
            let is_touched = (old.owner, old.is_flock) == (asked.owner, asked.is_flock)
                && old.start <= asked.end
                && asked.start <= old.end;
            if is_touched && old.mode == asked.mode {
                (wanted.start, wanted.end) = (wanted.start.min(old.start), wanted.end.max(old.end));
            } else if is_touched {
                let parts = [
                    Lock {
                        end: asked.start,
                        ..*old
                    },
                    Lock {
                        start: asked.end,
                        ..*old
                    },
                ];
                rests.extend(parts.into_iter().filter(|part| part.start < part.end));
            }
            !is_touched
        });
        held.extend(
            rests
                .into_iter()
                .chain((wanted.mode != Mode::Unlocked).then_some(wanted)),
        );
        locks.queue.wake(Events::all());
        Ok(())
    }

    /// Has `task` woken when `wanted` may be free. With `detects_deadlock`, it is EDEADLK if it never would be.
    pub fn wait_for_lock(&self, wanted: &Lock, task: &Rc<Task>, detects_deadlock: bool) -> Result {
        if let Some(holder) = self.conflicting_lock(wanted).filter(|_| detects_deadlock) {
            let mut waiting = WAITING.borrow_mut();
            let waits_for = |owner: &usize| {
                waiting
                    .get(owner)
                    .filter(|(_, task)| task.is_blocked())
                    .map(|(holder, _)| *holder)
            };
            let is_cycle = core::iter::successors(Some(holder.owner), waits_for)
                .take(MAX_CHAIN)
                .any(|owner| owner == wanted.owner);
            ensure(!is_cycle, Errno::EDEADLK)?;
            waiting.insert(wanted.owner, (holder.owner, task.clone()));
        }
        self.extras().locks.queue.add(task, Events::all());
        Ok(())
    }

    #[inline]
    pub fn unlock_all(&self, owner: usize) {
        if let Some(extras) = self.extras.get() {
            extras
                .locks
                .held
                .borrow_mut()
                .retain(|lock| lock.owner != owner);
            extras.locks.queue.wake(Events::all());
        }
    }
}
