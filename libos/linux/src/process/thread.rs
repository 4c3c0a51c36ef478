//! A thread.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};

use libos_core::{UserContext, kernel_local};
use libos_task::{Priority, Task, scheduler};
use libos_vfs::Credentials;

use super::{Pid, Process, Status};
use crate::call::Continuation;
use crate::signal::ThreadSignals;

kernel_local! {
    static THREADS: RefCell<BTreeMap<Pid, Weak<Thread>>> = RefCell::new(BTreeMap::new());
}

pub struct Thread {
    /// It changes if the thread executes a program, and so becomes the first.
    pub tid: Cell<Pid>,
    pub process: Rc<Process>,
    pub task: Rc<Task>,
    /// Borrowed for as long as a vCPU has the thread.
    pub context: RefCell<UserContext>,
    pub continuation: Continuation,
    /// Its call has waited, and runs again when the thread next gets a vCPU.
    pub is_due_to_resume: Cell<bool>,
    pub is_yielding: Cell<bool>,
    /// It ends with this as soon as it runs.
    pub exit_status: Cell<Option<Status>>,
    pub credentials: RefCell<Rc<Credentials>>,
    pub name: Cell<[u8; 16]>,
    pub signals: ThreadSignals,
    /// From `set_tid_address` and `set_robust_list`.
    pub tid_address: Cell<u64>,
    pub robust_list: Cell<u64>,
    pub resets_priority_on_fork: Cell<bool>,
}

pub fn find_thread(tid: Pid) -> Option<Rc<Thread>> {
    THREADS.borrow().get(&tid)?.upgrade()
}

/// The thread that this vCPU runs, for code that is called through the layers below.
pub fn current() -> Option<Rc<Thread>> {
    scheduler::current()?.owner.upgrade()?.downcast().ok()
}

impl Thread {
    /// It does not run until its task is woken.
    pub(super) fn new(
        tid: Pid,
        process: &Rc<Process>,
        context: UserContext,
        credentials: Rc<Credentials>,
        priority: Priority,
    ) -> Rc<Self> {
        let thread = Rc::new_cyclic(|this: &Weak<Self>| Self {
            tid: Cell::new(tid),
            process: process.clone(),
            task: Task::new(this.clone(), priority),
            context: RefCell::new(context),
            continuation: Continuation::default(),
            is_due_to_resume: Cell::new(false),
            is_yielding: Cell::new(false),
            exit_status: Cell::new(None),
            credentials: RefCell::new(credentials),
            name: process.name.clone(),
            signals: ThreadSignals::default(),
            tid_address: Cell::new(0),
            robust_list: Cell::new(0),
            resets_priority_on_fork: Cell::new(false),
        });
        thread.register();
        thread
    }

    fn register(self: &Rc<Self>) {
        THREADS
            .borrow_mut()
            .insert(self.tid.get(), Rc::downgrade(self));
        self.process
            .threads
            .borrow_mut()
            .insert(self.tid.get(), self.clone());
    }

    pub(super) fn unregister(&self) {
        THREADS.borrow_mut().remove(&self.tid.get());
        self.process.threads.borrow_mut().remove(&self.tid.get());
    }

    pub fn count() -> usize {
        THREADS.borrow().len()
    }

    /// For the only thread that is left.
    pub fn become_leader(self: &Rc<Self>) {
        self.unregister();
        self.tid.set(self.process.pid);
        self.register();
    }

    #[inline]
    pub fn is_ending(&self) -> bool {
        self.exit_status.get().is_some()
    }

    pub fn end(&self, status: Status) {
        self.exit_status.update(|old| old.or(Some(status)));
        self.task.interrupt();
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        let credentials = Rc::new(credentials);
        self.process.credentials.replace(credentials.clone());
        self.credentials.replace(credentials);
    }

    pub fn set_name(&self, name: [u8; 16]) {
        self.name.set(name);
        if self.tid.get() == self.process.pid {
            self.process.name.set(name);
        }
    }
}
