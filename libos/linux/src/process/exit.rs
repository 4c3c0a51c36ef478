//! The end of threads and processes, and what a parent is told.

use alloc::rc::Rc;

use linux_raw_sys::general::{
    CLD_CONTINUED, CLD_EXITED, CLD_KILLED, CLD_STOPPED, SA_NOCLDSTOP, SA_NOCLDWAIT,
};

use super::{FIRST_PID, Group, INIT_PID, PROCESSES, Process, State, Thread, find};
use crate::futex;
use crate::signal::{Signal, SignalInfo};

/// What `wait` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(u8),
    Killed(Signal),
    Stopped(Signal),
    Continued,
}

impl Status {
    pub fn encode(self) -> u32 {
        match self {
            Self::Exited(code) => u32::from(code) << 8,
            Self::Killed(signal) => signal.number() as u32,
            Self::Stopped(signal) => (signal.number() as u32) << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }

    /// `si_code` and `si_status`.
    pub fn code_and_value(self) -> (u32, i32) {
        match self {
            Self::Exited(code) => (CLD_EXITED, code.into()),
            Self::Killed(signal) => (CLD_KILLED, signal.number()),
            Self::Stopped(signal) => (CLD_STOPPED, signal.number()),
            Self::Continued => (CLD_CONTINUED, Signal::CONT.number()),
        }
    }
}

/// For a thread that has an exit status, on its own vCPU.
#[cold]
pub fn exit_thread(thread: &Rc<Thread>) {
    let (process, Some(status)) = (&thread.process, thread.exit_status.get()) else {
        return;
    };
    // A stale wake-up can bring a thread here again.
    if !process
        .threads
        .borrow()
        .get(&thread.tid.get())
        .is_some_and(|listed| Rc::ptr_eq(listed, thread))
    {
        return;
    }
    thread.end_call();
    if let Some(memory) = process.memory() {
        futex::release_all(thread, &memory);
    }
    thread.unregister();
    process
        .usage
        .cpu_time
        .update(|time| time + thread.task.cpu_time());
    if process.threads.borrow().is_empty() {
        process.finish(if let State::Exiting(status) = process.state.get() {
            status
        } else {
            status
        });
    } else {
        process.retarget_signals();
    }
    process.queue.wake(libos_task::Events::all());
}

impl Process {
    /// Tells all its threads to end.
    pub fn exit(&self, status: Status) {
        if self.is_alive() && self.pid != INIT_PID {
            self.state.set(State::Exiting(status));
            self.threads().for_each(|thread| thread.end(status));
        }
    }

    /// Its last thread has ended.
    fn finish(self: &Rc<Self>, status: Status) {
        if self.pid == FIRST_PID {
            crate::start::end(status);
        }
        self.peak_pages();
        self.state.set(State::Zombie(status));
        self.timers.clear();
        self.semaphore_adjustments.apply(self.pid);
        drop((
            self.memory.take(),
            self.descriptors.take(),
            self.executable.take(),
        ));
        self.leave_directories();
        if let Some(terminal) = self.terminal().filter(|_| self.leads_session()) {
            terminal.lose_session();
        }
        self.give_away_children();
        if let Some(parent) = self.parent() {
            self.report_inputs.exit(&parent.report_inputs);
            hang_up_if_orphaned(&self.group(), &parent.group());
        }
        self.report(status);
    }

    /// A directory in `/proc` keeps its process, so ended ones could form a chain of any length.
    fn leave_directories(&self) {
        let shares_them = |other: Rc<Self>| {
            !other.is_zombie() && Rc::ptr_eq(&other.directories, &self.directories)
        };
        if Rc::strong_count(&self.directories) == 1 || !super::all().any(shares_them) {
            self.directories.root.replace(crate::fs::root());
            self.directories.current.replace(crate::fs::root());
        }
    }

    fn give_away_children(&self) {
        let mut ancestors = core::iter::successors(self.parent(), |process| process.parent());
        let Some(reaper) = ancestors.find(|process| {
            process.pid == INIT_PID || (process.is_subreaper.get() && process.is_alive())
        }) else {
            return;
        };
        self.reports.take();
        for child in self.children.take().into_iter().filter_map(find) {
            reaper.children.borrow_mut().insert(child.pid);
            child.parent_pid.set(reaper.pid);
            child.exit_signal.set(Some(Signal::CHLD));
            if let Some(signal) = child.parent_death_signal.get() {
                let _ = child.send(SignalInfo::from_kernel(signal));
            }
            hang_up_if_orphaned(&child.group(), &self.group());
            if let State::Zombie(status) = child.state.get() {
                child.report(status);
            }
        }
    }

    /// Tells the parent.
    pub fn report(&self, status: Status) {
        let Some(parent) = self.parent() else { return };
        let action = parent.action(Signal::CHLD);
        let has = |flag: u32| action.flags & u64::from(flag) != 0;
        let signal = match self.is_zombie() {
            true => self.exit_signal.get(),
            false => Some(Signal::CHLD).filter(|_| !has(SA_NOCLDSTOP)),
        };
        parent.reports.borrow_mut().insert(self.pid, status);
        if let Some(signal) =
            signal.filter(|&signal| signal != Signal::CHLD || !action.is_ignored())
        {
            let _ = parent.send(SignalInfo::from_child(signal, self, status));
        }
        if self.is_zombie()
            && signal == Some(Signal::CHLD)
            && (action.is_ignored() || has(SA_NOCLDWAIT))
        {
            self.reap();
        }
        parent.children_queue.wake(libos_task::Events::all());
    }

    /// Forgets a zombie.
    pub fn reap(&self) {
        if let Some(parent) = self.parent() {
            parent.children.borrow_mut().remove(&self.pid);
            parent.reports.borrow_mut().remove(&self.pid);
        }
        self.group().remove(self.pid);
        PROCESSES.borrow_mut().remove(&self.pid);
    }
}

/// For a group that has lost a tie to `other`. Nobody could continue its stopped processes.
fn hang_up_if_orphaned(group: &Group, other: &Group) {
    let was_tie = group.id != other.id && group.session.id == other.session.id;
    if was_tie && group.is_orphaned() && group.members().any(|process| process.is_stopped()) {
        group.send(Signal::HUP);
        group.send(Signal::CONT);
    }
}
