//! Sending a signal, and what that does at once.

use libos_task::Result;
use libos_vfs::Credentials;
use linux_raw_sys::general::{CAP_KILL, RLIMIT_SIGPENDING};

use super::{Action, Pending, Signal, SignalInfo, SignalSet};
use crate::process::{Process, State, Status, Thread};

impl Thread {
    /// Whether it would take the signal now.
    fn wants(&self, signal: Signal) -> bool {
        !self.is_ending() && !(self.blocked_signals() - self.signals.awaited.get()).contains(signal)
    }

    pub fn send(&self, info: SignalInfo) -> Result {
        if self.process.enqueue(&self.signals.pending, self, info)? && self.wants(info.signal) {
            self.task.interrupt();
        }
        Ok(())
    }

    /// For a fault, which the program can neither block nor ignore.
    pub fn force(&self, info: SignalInfo) {
        if self.blocked_signals().contains(info.signal)
            || self.process.action(info.signal).is_ignored()
        {
            self.process.set_action(info.signal, Action::default());
            self.block_signals(self.blocked_signals() - info.signal.into());
        }
        let _ = self.send(info);
    }
}

impl Process {
    pub fn may_be_signalled_by(&self, sender: &Credentials) -> bool {
        let target = self.credentials.borrow().user;
        sender.is_capable(CAP_KILL)
            || [sender.user.real, sender.user.effective]
                .iter()
                .any(|id| [target.real, target.saved].contains(id))
    }

    /// Returns whether the signal is now pending. `target` decides whether it is blocked.
    fn enqueue(&self, pending: &Pending, target: &Thread, info: SignalInfo) -> Result<bool> {
        match info.signal {
            _ if !self.is_alive() => return Ok(false),
            Signal::KILL => {
                self.exit(Status::Killed(Signal::KILL));
                return Ok(false);
            }
            Signal::CONT => self.resume(),
            signal if SignalSet::STOPPING.contains(signal) => {
                self.discard_pending(Signal::CONT.into())
            }
            _ => {}
        }
        // The action may change before a blocked signal is taken.
        let is_blocked =
            (target.blocked_signals() | target.signals.awaited.get()).contains(info.signal);
        if !is_blocked && self.action(info.signal).discards(info.signal) {
            return Ok(false);
        }
        pending.add(info, self.limit(RLIMIT_SIGPENDING).soft)?;
        if is_blocked {
            self.signals.wake_signalfds();
        }
        Ok(true)
    }

    pub fn send(&self, info: SignalInfo) -> Result {
        let Some(leader) = self.leader() else {
            return Ok(());
        };
        if self.enqueue(&self.signals.pending, &leader, info)? {
            self.interrupt_for(info.signal);
        }
        Ok(())
    }

    fn interrupt_for(&self, signal: Signal) {
        let threads = self.threads.borrow();
        let mut candidates = threads.get(&self.pid).into_iter().chain(threads.values());
        if let Some(thread) = candidates.find(|thread| thread.wants(signal)) {
            thread.task.interrupt();
        }
    }

    /// The thread that was to take the pending signals has blocked them, or ended.
    pub fn retarget_signals(&self) {
        if !self.signals.pending.set().is_empty() {
            self.signals
                .pending
                .set()
                .iter()
                .for_each(|signal| self.interrupt_for(signal));
        }
    }

    pub(super) fn stop(&self, signal: Signal) {
        self.state.set(State::Stopped);
        self.threads()
            .filter(|thread| thread.task.is_running())
            .for_each(|thread| thread.task.interrupt());
        self.report(Status::Stopped(signal));
        if self.pid == crate::process::FIRST_PID
            && signal != Signal::STOP
            && !crate::start::is_application()
        {
            libos_host::stop(signal.number() as u8);
        }
    }

    fn resume(&self) {
        self.discard_pending(SignalSet::STOPPING);
        if self.is_stopped() {
            self.state.set(State::Running);
            self.threads().for_each(|thread| thread.task.interrupt());
            self.report(Status::Continued);
        }
    }
}
