//! Linux's rules: real-time tasks by priority, and below them the others by weighted fair queueing.
//!
//! A task's *virtual time* is its CPU time divided by its weight, and the one with the least runs next.
//! Real-time tasks must leave the others a twentieth of the time, or one that spins could never be stopped.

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
/// How long real-time tasks may keep the others waiting, and how long those then go first.
const REALTIME_BUDGET: u64 = 950 * MILLISECOND;
const THROTTLED_TIME: u64 = 50 * MILLISECOND;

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
    realtime: BinaryHeap<Entry>,
    ready: BinaryHeap<Entry>,
    /// What real-time tasks have used of their budget.
    spent: u64,
    /// What is left of the others' turn.
    throttled_for: u64,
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

impl Fair {
    fn is_throttled(&self) -> bool {
        self.throttled_for > 0 && !self.ready.is_empty()
    }

    /// That of the first real-time task, or 0.
    fn highest_priority(&self) -> u8 {
        self.realtime.peek().map_or(0, |first| !first.key.0)
    }
}

impl Policy for Fair {
    fn enqueue(&mut self, task: Rc<Task>, reason: Reason) {
        self.arrivals += 1;
        let priority = task.priority.get().realtime;
        let (queue, key) = if priority > 0 {
            // One that has been displaced keeps its place.
            let keeps_place = reason == Reason::Preempted
                && (self.highest_priority() > priority || self.is_throttled());
            let place = if keeps_place {
                -self.arrivals
            } else {
                self.arrivals
            };
            (&mut self.realtime, (!priority, 0, place))
        } else {
            let least = match reason {
                Reason::Yielded => self.ready.peek().map_or(0, |first| first.key.1),
                _ => self.floor.saturating_sub(SLEEPER_CREDIT),
            };
            task.virtual_time.update(|time| time.max(least));
            (
                &mut self.ready,
                (!0, task.virtual_time.get(), self.arrivals),
            )
        };
        queue.push(Entry { key, task });
    }

    fn dequeue(&mut self, _vcpu: usize) -> Option<Rc<Task>> {
        let queue = if self.realtime.is_empty() || self.is_throttled() {
            &mut self.ready
        } else {
            self.throttled_for = 0;
            &mut self.realtime
        };
        let first = queue.pop()?;
        self.floor = self.floor.max(first.key.1);
        Some(first.task)
    }

    fn remove(&mut self, task: &Rc<Task>) {
        for queue in [&mut self.realtime, &mut self.ready] {
            queue.retain(|entry| !Rc::ptr_eq(&entry.task, task));
        }
    }

    fn make_room(&mut self, tasks: usize) {
        for queue in [&mut self.realtime, &mut self.ready] {
            queue.reserve_exact(tasks - queue.len());
        }
    }

    fn charge(&mut self, task: &Task, time: u64) {
        if task.priority.get().realtime == 0 {
            task.virtual_time
                .update(|virtual_time| virtual_time.saturating_add(weighted(task, time)));
            if self.ready.is_empty() {
                self.floor = self.floor.max(task.virtual_time.get());
            }
            self.throttled_for = self.throttled_for.saturating_sub(time);
            let earned = time.saturating_mul(REALTIME_BUDGET / THROTTLED_TIME);
            self.spent = self.spent.saturating_sub(earned);
        } else if !self.ready.is_empty() {
            // A task is not charged while no other is ready, so most of a long time has kept nobody waiting.
            self.spent += time.min(REALTIME_SLICE);
            if self.spent >= REALTIME_BUDGET {
                (self.spent, self.throttled_for) = (0, THROTTLED_TIME);
            }
        }
    }

    fn should_preempt(&self, running: &Task, time: u64) -> bool {
        let (priority, highest) = (running.priority.get(), self.highest_priority());
        if priority.realtime > 0 {
            let has_had_turn = priority.class == Class::RoundRobin && time >= REALTIME_SLICE;
            return self.is_throttled()
                || highest > priority.realtime
                || (highest == priority.realtime && has_had_turn);
        }
        let is_behind =
            |first: &Entry| first.key.1.saturating_add(GRANULARITY) < running.virtual_time.get();
        (highest > 0 && self.throttled_for == 0) || self.ready.peek().is_some_and(is_behind)
    }
}
