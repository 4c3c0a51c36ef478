//! Equal slices in turn, whatever the priorities.

use alloc::collections::VecDeque;
use alloc::rc::Rc;

use super::{Policy, Reason};
use crate::Task;
use crate::clock::MILLISECOND;

const SLICE: u64 = 3 * MILLISECOND;

#[derive(Default)]
pub struct RoundRobin(VecDeque<Rc<Task>>);

impl Policy for RoundRobin {
    fn enqueue(&mut self, task: Rc<Task>, _reason: Reason) {
        self.0.push_back(task);
    }

    fn dequeue(&mut self, _vcpu: usize) -> Option<Rc<Task>> {
        self.0.pop_front()
    }

    fn remove(&mut self, task: &Rc<Task>) {
        self.0.retain(|other| !Rc::ptr_eq(other, task));
    }

    fn make_room(&mut self, tasks: usize) {
        self.0.reserve_exact(tasks - self.0.len());
    }

    fn should_preempt(&self, _running: &Task, time: u64) -> bool {
        time >= SLICE && !self.0.is_empty()
    }
}
