//! Processes and their threads.
//!
//! Process 1 has no thread. It is the parent of orphans, and of the program that the user has named, with
//! whose end the enclave ends.

mod clone;
mod descriptors;
mod exit;
mod group;
mod limits;
mod memory_pressure;
mod thread;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::{UserContext, kernel_local};
use libos_memory::AddressSpace;
use libos_task::{Errno, Priority, Result, WaitQueue, clock};
use libos_vfs::{Credentials, Inode};
use linux_raw_sys::general::CAP_SYS_PTRACE;

pub use clone::{CloneArguments, clone};
pub use descriptors::{Descriptor, Descriptors, MAX_DESCRIPTORS};
pub use exit::{Status, exit_thread};
pub use group::{Group, Session};
pub use limits::{LIMITS, Limit, Limits, UNLIMITED};
pub use memory_pressure::{OomAdjustment, out_of_memory, recently_evictable_pages};
pub use thread::{Thread, current, find_thread};

use crate::exec::Executable;
use crate::fs::attestation::ReportInputs;
use crate::ipc::semaphores::Adjustments;
use crate::signal::{ProcessSignals, Signal};
use crate::timer::ProcessTimers;

pub type Pid = i32;

pub const INIT_PID: Pid = 1;
pub const FIRST_PID: Pid = 2;
pub const MAX_PID: Pid = 1 << 22;

kernel_local! {
    /// With the zombies.
    static PROCESSES: RefCell<BTreeMap<Pid, Rc<Process>>> = RefCell::new(BTreeMap::new());
    static LAST_PID: Cell<Pid> = Cell::new(0);
}

pub fn find(pid: Pid) -> Option<Rc<Process>> {
    PROCESSES.borrow().get(&pid).cloned()
}

/// In order. Processes may come and go meanwhile.
pub fn all() -> impl Iterator<Item = Rc<Process>> {
    let after = |pid: Pid| {
        PROCESSES
            .borrow()
            .range(pid + 1..)
            .next()
            .map(|(_, process)| process.clone())
    };
    core::iter::successors(after(0), move |process| after(process.pid))
}

pub fn count() -> usize {
    PROCESSES.borrow().len()
}

pub fn last_pid() -> Pid {
    LAST_PID.get()
}

fn new_pid() -> Result<Pid> {
    let is_free =
        |&pid: &Pid| find(pid).is_none() && find_thread(pid).is_none() && !group::is_in_use(pid);
    let last = LAST_PID.get();
    (last + 1..MAX_PID)
        .chain(FIRST_PID + 1..last)
        .find(is_free)
        .inspect(|&pid| LAST_PID.set(pid))
        .ok_or(Errno::EAGAIN)
}

/// What CLONE_FS shares.
#[derive(Clone)]
pub struct Directories {
    pub root: RefCell<Rc<Inode>>,
    pub current: RefCell<Rc<Inode>>,
    pub umask: Cell<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Stopped,
    /// Its threads have been told to end.
    Exiting(Status),
    Zombie(Status),
}

#[derive(Clone, Default)]
pub struct Usage {
    /// Of the threads that have ended, in nanoseconds.
    pub cpu_time: Cell<u64>,
    pub faults: Cell<u64>,
    /// The most that it was seen to map.
    pub pages: Cell<usize>,
}

impl Usage {
    pub fn add(&self, other: &Self) {
        self.cpu_time
            .update(|time| time.saturating_add(other.cpu_time.get()));
        self.faults.update(|count| count + other.faults.get());
        self.pages.update(|pages| pages.max(other.pages.get()));
    }
}

pub struct Process {
    pub pid: Pid,
    pub parent_pid: Cell<Pid>,
    pub children: RefCell<BTreeSet<Pid>>,
    /// What `wait` has yet to report of each child.
    pub reports: RefCell<BTreeMap<Pid, Status>>,
    pub threads: RefCell<BTreeMap<Pid, Rc<Thread>>>,
    pub state: Cell<State>,
    group: RefCell<Rc<Group>>,
    /// `None` once it has ended.
    pub memory: RefCell<Option<Rc<AddressSpace>>>,
    pub descriptors: RefCell<Rc<Descriptors>>,
    pub directories: Rc<Directories>,
    /// Those that a thread has set last. They decide who may signal it.
    pub credentials: RefCell<Rc<Credentials>>,
    pub executable: RefCell<Option<Rc<Executable>>>,
    pub name: Cell<[u8; 16]>,
    pub signals: ProcessSignals,
    pub timers: ProcessTimers,
    pub semaphore_adjustments: Adjustments,
    limits: RefCell<Rc<Limits>>,
    pub usage: Usage,
    /// Of the children that it has waited for.
    pub children_usage: Usage,
    pub started_at: u64,
    pub exit_signal: Cell<Option<Signal>>,
    pub parent_death_signal: Cell<Option<Signal>>,
    pub has_executed: Cell<bool>,
    pub is_subreaper: Cell<bool>,
    pub has_no_new_privileges: Cell<bool>,
    pub is_dumpable: Cell<bool>,
    pub oom_adjustment: Cell<OomAdjustment>,
    /// MCL_FUTURE.
    pub locks_new_areas: Cell<bool>,
    pub report_inputs: ReportInputs,
    /// Woken when it executes a program, or it or one of its threads ends.
    pub queue: WaitQueue,
    /// Woken for each new report.
    pub children_queue: WaitQueue,
}

impl Process {
    fn new(
        pid: Pid,
        parent_pid: Pid,
        group: Rc<Group>,
        directories: Rc<Directories>,
        credentials: Rc<Credentials>,
        limits: Rc<Limits>,
    ) -> Self {
        Self {
            pid,
            parent_pid: Cell::new(parent_pid),
            children: RefCell::default(),
            reports: RefCell::default(),
            threads: RefCell::default(),
            state: Cell::new(State::Running),
            group: RefCell::new(group),
            memory: RefCell::new(None),
            descriptors: RefCell::default(),
            directories,
            credentials: RefCell::new(credentials),
            executable: RefCell::new(None),
            name: Cell::new(*b"init\0\0\0\0\0\0\0\0\0\0\0\0"),
            signals: ProcessSignals::default(),
            timers: ProcessTimers::default(),
            semaphore_adjustments: Adjustments::default(),
            limits: RefCell::new(limits),
            usage: Usage::default(),
            children_usage: Usage::default(),
            started_at: clock::recent(),
            exit_signal: Cell::new(Some(Signal::CHLD)),
            parent_death_signal: Cell::new(None),
            has_executed: Cell::new(false),
            is_subreaper: Cell::new(false),
            has_no_new_privileges: Cell::new(false),
            is_dumpable: Cell::new(true),
            oom_adjustment: Cell::default(),
            locks_new_areas: Cell::new(false),
            report_inputs: ReportInputs::default(),
            queue: WaitQueue::new(),
            children_queue: WaitQueue::new(),
        }
    }

    /// Makes it known to its parent, its group and everyone else.
    fn register(self) -> Rc<Self> {
        let process = Rc::new(self);
        PROCESSES.borrow_mut().insert(process.pid, process.clone());
        process.group().members.borrow_mut().insert(process.pid);
        if let Some(parent) = process.parent() {
            parent.children.borrow_mut().insert(process.pid);
        }
        process
    }

    /// Makes process 1, and a child of it that leads a job in its session. The result has no program yet.
    pub fn first(directories: Directories, credentials: Rc<Credentials>) -> Rc<Thread> {
        let (session, limits) = (Session::new(INIT_PID), Rc::new(limits::defaults()));
        let new = |pid, credentials| {
            Self::new(
                pid,
                pid - 1,
                Group::new(pid, session.clone()),
                Rc::new(directories.clone()),
                credentials,
                limits.clone(),
            )
            .register()
        };
        new(INIT_PID, Rc::default()).ignore_signals(crate::signal::SignalSet::ALL);
        LAST_PID.set(FIRST_PID);
        let first = new(FIRST_PID, credentials.clone());
        Thread::new(
            FIRST_PID,
            &first,
            UserContext::new(0, 0),
            credentials,
            Priority::default(),
        )
    }

    pub fn parent(&self) -> Option<Rc<Self>> {
        find(self.parent_pid.get())
    }

    pub fn root(&self) -> Rc<Inode> {
        self.directories.root.borrow().clone()
    }

    pub fn memory(&self) -> Option<Rc<AddressSpace>> {
        self.memory.borrow().clone()
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        matches!(self.state.get(), State::Stopped)
    }

    pub fn is_zombie(&self) -> bool {
        matches!(self.state.get(), State::Zombie(_))
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.state.get(), State::Running | State::Stopped)
    }

    /// Threads may come and go meanwhile.
    pub fn threads(&self) -> impl Iterator<Item = Rc<Thread>> {
        let after = |tid: Pid| {
            self.threads
                .borrow()
                .range(tid + 1..)
                .next()
                .map(|(_, thread)| thread.clone())
        };
        core::iter::successors(after(0), move |thread| after(thread.tid.get()))
    }

    /// Its first thread while that lives, or else any.
    pub fn leader(&self) -> Option<Rc<Thread>> {
        let threads = self.threads.borrow();
        threads
            .get(&self.pid)
            .or_else(|| threads.values().next())
            .cloned()
    }

    pub fn cpu_time(&self) -> u64 {
        self.usage.cpu_time.get()
            + self
                .threads
                .borrow()
                .values()
                .map(|thread| thread.task.cpu_time())
                .sum::<u64>()
    }

    /// Notes how much it maps now, and returns the most that it has.
    pub fn peak_pages(&self) -> usize {
        self.usage
            .pages
            .update(|peak| peak.max(self.memory().map_or(0, |memory| memory.table.pages())));
        self.usage.pages.get()
    }

    /// With that of the threads that live.
    pub fn own_usage(&self) -> Usage {
        Usage {
            cpu_time: self.cpu_time().into(),
            faults: self.usage.faults.clone(),
            pages: self.peak_pages().into(),
        }
    }

    /// Ends what CLONE_FILES has begun.
    pub fn unshare_descriptors(&self) -> Result {
        if Rc::strong_count(&self.descriptors.borrow()) > 1 {
            let copy = self.descriptors.borrow().fork()?;
            self.descriptors.replace(Rc::new(copy));
        }
        Ok(())
    }

    /// Whether someone with these credentials may look into it.
    pub fn may_be_inspected_by(&self, credentials: &Credentials) -> bool {
        let own = self.credentials.borrow();
        let is_same_user = [own.user.real, own.user.effective, own.user.saved]
            == [credentials.user.file_system; 3];
        let is_no_stronger = own.capabilities.permitted & !credentials.capabilities.permitted == 0;
        credentials.is_capable(CAP_SYS_PTRACE)
            || (is_same_user && is_no_stronger && self.is_dumpable.get())
    }
}

/// The bytes of a `comm` before its zero.
pub fn name_bytes(name: [u8; 16]) -> Vec<u8> {
    name.into_iter().take_while(|&byte| byte != 0).collect()
}

pub fn name_from(bytes: &[u8]) -> [u8; 16] {
    let mut bytes = bytes.iter().copied().take(15).take_while(|&byte| byte != 0);
    core::array::from_fn(|_| bytes.next().unwrap_or(0))
}

/// For what must not keep a process alive.
pub type WeakProcess = Weak<Process>;
