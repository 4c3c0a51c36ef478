//! A terminal's session, and which of its jobs may use the terminal.

use alloc::rc::Rc;

use libos_task::{Errno, Result, ensure};

use super::Terminal;
use crate::process::{self, Group, Pid, Process, current};
use crate::signal::{Signal, SignalInfo};

impl Terminal {
    pub fn foreground(&self) -> Pid {
        self.foreground.get()
    }

    pub(super) fn signal_foreground(&self, signal: Signal) {
        Group::find(self.foreground()).inspect(|group| group.send(signal));
    }

    pub(super) fn controls(&self, process: &Process) -> bool {
        self.session
            .borrow()
            .upgrade()
            .is_some_and(|session| Rc::ptr_eq(&session, &process.session()))
    }

    pub(super) fn is_free_for(&self, process: &Process) -> bool {
        process.leads_session()
            && process.terminal().is_none()
            && self.session.borrow().strong_count() == 0
    }

    /// Makes it the controlling terminal of the process's session.
    pub fn give_to(self: &Rc<Self>, process: &Process) {
        self.detach();
        self.session.replace(Rc::downgrade(&process.session()));
        self.foreground.set(process.group().id);
        process.session().terminal.replace(Some(self.clone()));
    }

    fn detach(&self) {
        self.foreground.set(0);
        self.session
            .take()
            .upgrade()
            .inspect(|session| drop(session.terminal.take()));
    }

    /// The session's leader has ended, or has given the terminal up.
    pub fn lose_session(&self) {
        self.signal_foreground(Signal::HUP);
        self.signal_foreground(Signal::CONT);
        self.detach();
    }

    pub(super) fn hang_up_session(&self) {
        let leader = self
            .session
            .borrow()
            .upgrade()
            .and_then(|session| process::find(session.id));
        for signal in [Signal::HUP, Signal::CONT] {
            let _ = leader
                .as_ref()
                .map(|leader| leader.send(SignalInfo::from_kernel(signal)));
        }
        self.lose_session();
    }

    /// Stops a background job that wants the terminal, with SIGTTIN or SIGTTOU.
    pub(super) fn check_foreground(&self, signal: Signal) -> Result {
        let Some(thread) = current().filter(|thread| {
            self.controls(&thread.process) && thread.process.group().id != self.foreground()
        }) else {
            return Ok(());
        };
        if thread.blocked_signals().contains(signal) || thread.process.action(signal).is_ignored() {
            return ensure(signal == Signal::TTOU, Errno::EIO);
        }
        ensure(!thread.process.group().is_orphaned(), Errno::EIO)?;
        thread.process.group().send(signal);
        Err(Errno::ERESTARTSYS)
    }
}
