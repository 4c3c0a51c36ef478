//! What the scheduler knows of a thread.

use alloc::rc::{Rc, Weak};
use core::any::Any;
use core::cell::Cell;

use crate::timers::{Expire, Timer};
use crate::{clock, scheduler};

/// Linux's scheduling policies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    #[default]
    Normal,
    Batch,
    Idle,
    Fifo,
    RoundRobin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priority {
    pub class: Class,
    /// From 1 to 99 for `Fifo` and `RoundRobin`, and otherwise 0.
    pub realtime: u8,
    pub nice: i8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Blocked,
    Ready,
    /// On this vCPU.
    Running(u8),
}

pub struct Task {
    /// The thread, for the layer that has threads.
    pub owner: Weak<dyn Any>,
    pub priority: Cell<Priority>,
    /// Makes the thread take the slow way back to its program, which looks at signals and the scheduler.
    pub needs_attention: Cell<bool>,
    pub(crate) state: Cell<State>,
    /// Rises with each wake-up, which makes the task's entries in all wait queues stale.
    pub(crate) generation: Cell<u64>,
    /// It was woken while it still ran.
    pub(crate) was_woken: Cell<bool>,
    pub(crate) cpu_time: Cell<u64>,
    /// When it was last charged, if it runs.
    pub(crate) charged_at: Cell<u64>,
    /// For the policy's own use.
    pub(crate) virtual_time: Cell<u64>,
    timeout: Timer,
}

impl Task {
    /// It is blocked until it is first woken.
    pub fn new(owner: Weak<dyn Any>, priority: Priority) -> Rc<Self> {
        Rc::new(Self {
            owner,
            priority: Cell::new(priority),
            needs_attention: Cell::new(true),
            state: Cell::new(State::Blocked),
            generation: Cell::new(0),
            was_woken: Cell::new(false),
            cpu_time: Cell::new(0),
            charged_at: Cell::new(0),
            virtual_time: Cell::new(0),
            timeout: Timer::new(),
        })
    }

    /// For a new task. It has not slept, so it gets no credit with which to displace `creator`.
    pub fn start_after(self: &Rc<Self>, creator: &Self) {
        scheduler::charge(creator);
        self.virtual_time.set(creator.virtual_time.get());
        self.wake();
    }

    /// A wake-up may come without a cause, so the task checks again what it waits for.
    #[inline]
    pub fn wake(self: &Rc<Self>) {
        self.generation.update(|generation| generation + 1);
        match self.state.get() {
            State::Blocked => scheduler::make_ready(self),
            State::Running(_) => self.was_woken.set(true),
            State::Ready => {}
        }
    }

    /// For a call that has joined wait queues, and has then ended without a wake-up.
    #[inline]
    pub fn leave_queues(&self) {
        self.generation.update(|generation| generation + 1);
    }

    /// Has the task look at its signals soon, even if it is running its program on another vCPU.
    pub fn interrupt(self: &Rc<Self>) {
        self.needs_attention.set(true);
        match self.state.get() {
            State::Running(vcpu) => scheduler::interrupt(vcpu.into()),
            _ => self.wake(),
        }
    }

    /// Wakes the task at this monotonic time, instead of any earlier such time.
    pub fn wake_at(self: &Rc<Self>, deadline: u64) {
        if deadline != clock::NEVER && self.timeout.deadline() != Some(deadline) {
            self.timeout.arm(deadline, Rc::downgrade(self) as _);
        }
    }

    #[inline]
    pub fn cancel_timeout(&self) {
        self.timeout.disarm();
    }

    pub fn set_priority(self: &Rc<Self>, priority: Priority) {
        self.priority.set(priority);
        scheduler::reorder(self);
    }

    pub fn is_blocked(&self) -> bool {
        self.state.get() == State::Blocked
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state.get(), State::Running(_))
    }

    /// In nanoseconds. It includes the time for which the host has kept the vCPU from running.
    pub fn cpu_time(&self) -> u64 {
        let uncharged = self
            .is_running()
            .then(|| clock::monotonic() - self.charged_at.get());
        self.cpu_time.get() + uncharged.unwrap_or(0)
    }
}

impl Expire for Task {
    fn expire(self: Rc<Self>, _now: u64) {
        self.timeout.disarm();
        self.wake();
    }
}
