//! Which ready task runs next, and for how long.

mod fair;
mod round_robin;

use alloc::boxed::Box;
use alloc::rc::Rc;

use libos_abi::Scheduler;

use crate::Task;

/// Why a task is ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Woken,
    Preempted,
    Yielded,
}

/// A policy only orders tasks. The scheduler keeps their states, and sees to the vCPUs.
pub trait Policy {
    fn enqueue(&mut self, task: Rc<Task>, reason: Reason);

    fn dequeue(&mut self, vcpu: usize) -> Option<Rc<Task>>;

    fn remove(&mut self, task: &Rc<Task>);

    /// For so many tasks in all, at up to 64 bytes each.
    fn make_room(&mut self, tasks: usize);

    /// The task has run for so many nanoseconds more.
    fn charge(&mut self, _task: &Task, _time: u64) {}

    /// Whether a ready task should replace one that has run for `time` since it was dequeued.
    fn should_preempt(&self, running: &Task, time: u64) -> bool;
}

pub fn new(scheduler: Scheduler) -> Box<dyn Policy> {
    match scheduler {
        Scheduler::Fair => Box::<fair::Fair>::default(),
        Scheduler::RoundRobin => Box::<round_robin::RoundRobin>::default(),
    }
}
