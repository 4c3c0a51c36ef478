//! Linux's rules: real-time tasks by priority, and below them the others by weighted fair queueing.
//!
//! A task's *virtual time* is its CPU time divided by its weight, and the one with the least runs next.

use alloc::collections::BinaryHeap;
use alloc::rc::Rc;
use core::cmp::Ordering;

use super::{Policy, Reason};
use crate::clock::MILLISECOND;
use crate::{Class, Task};

/// How far a task may get ahead of a ready one.
const GRANULARITY: u64 = 2 * MILLISECOND;
/// How far behind the others a task that has slept may start.
const SLEEPER_CREDIT: u64 = 3 * MILLISECOND;
const REALTIME_SLICE: u64 = 100 * MILLISECOND;

struct Entry {
    /// The least runs first: by inverted real-time priority, by virtual time, and by arrival.
    key: (u8, u64, i64),
    task: Rc<Task>,
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Entry {}

#[derive(Default)]
pub struct Fair {
    ready: BinaryHeap<Entry>,
    /// The virtual time of the last task that was dequeued. It never falls.
    floor: u64,
    arrivals: i64,
}

/// Each step of `nice` is worth a quarter, as on Linux.
fn weighted(task: &Task, time: u64) -> u64 {
    let priority = task.priority.get();
    let nice = if priority.class == Class::Idle {
        26
    } else {
        priority.nice
    };
    (0..nice.unsigned_abs()).fold(time, |time, _| match nice > 0 {
        true => time.saturating_add(time / 4),
        false => time - time / 5,
    })
}

impl Policy for Fair {
    fn enqueue(&mut self, task: Rc<Task>, reason: Reason) {
        self.arrivals += 1;
        let priority = task.priority.get();
        let key = if priority.realtime > 0 {
            // One that a higher priority has displaced keeps its place.
            let keeps_place = reason == Reason::Preempted
                && self
                    .ready
                    .peek()
                    .is_some_and(|first| first.key.0 < !priority.realtime);
            (
                !priority.realtime,
                0,
                if keeps_place {
                    -self.arrivals
                } else {
                    self.arrivals
                },
            )
        } else {
            let least = match reason {
                Reason::Yielded => self.ready.peek().map_or(0, |first| first.key.1),
                _ => self.floor.saturating_sub(SLEEPER_CREDIT),
            };
            task.virtual_time.update(|time| time.max(least));
            (!0, task.virtual_time.get(), self.arrivals)
        };
        self.ready.push(Entry { key, task });
    }

    fn dequeue(&mut self, _vcpu: usize) -> Option<Rc<Task>> {
        let first = self.ready.pop()?;
        self.floor = self.floor.max(first.key.1);
        Some(first.task)
    }

    fn remove(&mut self, task: &Rc<Task>) {
        self.ready.retain(|entry| !Rc::ptr_eq(&entry.task, task));
    }

    fn make_room(&mut self, tasks: usize) {
        self.ready.reserve_exact(tasks - self.ready.len());
    }

    fn charge(&mut self, task: &Task, time: u64) {
        if task.priority.get().realtime == 0 {
            task.virtual_time
                .update(|virtual_time| virtual_time.saturating_add(weighted(task, time)));
            if self.ready.is_empty() {
                self.floor = self.floor.max(task.virtual_time.get());
            }
        }
    }

    fn should_preempt(&self, running: &Task, time: u64) -> bool {
        let Some(first) = self.ready.peek() else {
            return false;
        };
        let priority = running.priority.get();
        match (!first.key.0).cmp(&priority.realtime) {
            Ordering::Equal if priority.realtime == 0 => {
                first.key.1.saturating_add(GRANULARITY) < running.virtual_time.get()
            }
            Ordering::Equal => priority.class == Class::RoundRobin && time >= REALTIME_SLICE,
            ordering => ordering.is_gt(),
        }
    }
}
