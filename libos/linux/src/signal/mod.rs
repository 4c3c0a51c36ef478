//! Signals.
//!
//! Sending one puts it among those pending, and interrupts a thread that does not block it. Whichever
//! thread next passes the slow way back to its program takes it.

mod deliver;
mod faults;
mod frame;
mod info;
mod pending;
mod send;
mod set;

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_task::WaitQueue;

pub use deliver::deliver_next;
pub use faults::{exception, page_fault};
pub use frame::{AlternateStack, return_from_handler};
pub use info::{SignalEvent, SignalInfo};
use pending::Pending;
pub use set::{Signal, SignalSet};

use crate::process::{Process, Thread};

libos_abi::plain_data! {
    /// A `sigaction`.
    #[derive(Default)]
    pub struct Action {
        pub handler: u64,
        pub flags: u64,
        pub restorer: u64,
        pub mask: SignalSet,
    }
}

impl Action {
    const IGNORE: Self = Self {
        handler: 1,
        flags: 0,
        restorer: 0,
        mask: SignalSet::NONE,
    };

    pub fn is_default(&self) -> bool {
        self.handler == 0
    }

    pub fn is_ignored(&self) -> bool {
        self.handler == Self::IGNORE.handler
    }

    /// Whether taking the signal would do nothing.
    fn discards(&self, signal: Signal) -> bool {
        self.is_ignored() || (self.is_default() && SignalSet::IGNORED_BY_DEFAULT.contains(signal))
    }
}

#[derive(Clone)]
struct Actions([Action; Signal::COUNT]);

impl Default for Actions {
    fn default() -> Self {
        Self([Action::default(); _])
    }
}

#[derive(Default)]
pub struct ProcessSignals {
    /// A child shares its parent's until either changes one.
    actions: RefCell<Rc<Actions>>,
    pub pending: Pending,
    /// The queues of the signalfds that it has looked at. Each shows the signals of whoever looks.
    signalfds: RefCell<Vec<Weak<WaitQueue>>>,
}

impl ProcessSignals {
    pub fn add_signalfd(&self, queue: &Rc<WaitQueue>) {
        let mut queues = self.signalfds.borrow_mut();
        if !queues
            .iter()
            .any(|known| known.as_ptr() == Rc::as_ptr(queue))
            && libos_memory::frames::reserve(2 * size_of_val(&queues[..])).is_ok()
        {
            queues.retain(|known| known.strong_count() > 0);
            queues.push(Rc::downgrade(queue));
        }
    }

    fn wake_signalfds(&self) {
        let queue_at = |index: usize| self.signalfds.borrow().get(index).cloned();
        (0..)
            .map_while(queue_at)
            .filter_map(|queue| queue.upgrade())
            .for_each(|queue| queue.wake(libos_task::Events::READABLE));
    }

    pub fn fork(&self) -> Self {
        Self {
            actions: self.actions.clone(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct ThreadSignals {
    blocked: Cell<SignalSet>,
    /// What `blocked` was before a call such as `sigsuspend` replaced it for its own duration.
    saved: Cell<Option<SignalSet>>,
    /// Those that it waits for in `sigtimedwait`.
    pub awaited: Cell<SignalSet>,
    pub pending: Pending,
    pub alternate_stack: Cell<AlternateStack>,
    /// The vector, error code and address of its last fault, for the handler's context.
    last_fault: Cell<[u64; 3]>,
}

impl ThreadSignals {
    pub fn inherit(&self, parent: &Self, keeps_stack: bool) {
        self.blocked.set(parent.blocked.get());
        if keeps_stack {
            self.alternate_stack.set(parent.alternate_stack.get());
        }
    }
}

impl Process {
    pub fn action(&self, signal: Signal) -> Action {
        self.signals.actions.borrow().0[signal.index()]
    }

    pub fn set_action(&self, signal: Signal, action: Action) {
        Rc::make_mut(&mut self.signals.actions.borrow_mut()).0[signal.index()] = action;
        if action.discards(signal) {
            self.discard_pending(signal.into());
        }
    }

    pub fn ignore_signals(&self, signals: SignalSet) {
        (signals - SignalSet::UNBLOCKABLE)
            .iter()
            .for_each(|signal| self.set_action(signal, Action::IGNORE));
    }

    /// For a new program. What was ignored stays so.
    pub fn reset_handlers(&self) {
        let reset = |action: Action| {
            if action.is_ignored() {
                Action::IGNORE
            } else {
                Action::default()
            }
        };
        self.signals
            .actions
            .replace_with(|actions| Rc::new(Actions(actions.0.map(reset))));
    }

    /// Otherwise a program could queue signals without limit, each from a new timer.
    pub fn discard_signal_of_timer(&self, timer: i32) {
        self.signals.pending.discard_from_timer(timer);
        self.threads
            .borrow()
            .values()
            .for_each(|thread| thread.signals.pending.discard_from_timer(timer));
    }

    fn discard_pending(&self, signals: SignalSet) {
        self.signals.pending.discard(signals);
        self.threads
            .borrow()
            .values()
            .for_each(|thread| thread.signals.pending.discard(signals));
    }
}

impl Thread {
    #[inline]
    pub fn blocked_signals(&self) -> SignalSet {
        self.signals.blocked.get()
    }

    #[inline]
    pub fn pending_signals(&self) -> SignalSet {
        self.signals.pending.set() | self.process.signals.pending.set()
    }

    /// Whether one is pending that it does not block.
    #[inline]
    pub fn has_signal(&self) -> bool {
        !(self.pending_signals() - self.blocked_signals()).is_empty()
    }

    pub fn block_signals(&self, blocked: SignalSet) {
        let newly = blocked
            - self
                .signals
                .blocked
                .replace(blocked - SignalSet::UNBLOCKABLE);
        if !(newly & self.process.signals.pending.set()).is_empty() {
            self.process.retarget_signals();
        }
        if self.has_signal() {
            self.task.needs_attention.set(true);
        }
    }

    /// Until the call ends, and the signal that ends it has been taken.
    pub fn block_signals_during_call(&self, blocked: SignalSet) {
        self.signals
            .saved
            .update(|saved| saved.or(Some(self.blocked_signals())));
        self.block_signals(blocked);
        self.task.needs_attention.set(true);
    }

    #[inline]
    pub fn restore_mask(&self) {
        if let Some(saved) = self.signals.saved.take() {
            self.block_signals(saved);
        }
    }

    /// The first pending signal among `wanted`.
    pub fn take_signal(&self, wanted: SignalSet) -> Option<SignalInfo> {
        let info = self
            .signals
            .pending
            .take(wanted)
            .or_else(|| self.process.signals.pending.take(wanted))?;
        Some(self.process.timers.note_delivery(info))
    }
}
