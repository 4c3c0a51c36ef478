//! Keeps the pins up to date while the program runs as a child.
//!
//! The kernel gives the host's signals to the first process, and ends the enclave with it. So this one
//! passes them on, and stops and ends as its child does, after it has pinned the last state.

use std::convert::Infallible;
use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use motte_key_protocol::Answer;
use motte_key_protocol::pins::{MAX_OUTAGE, Stage};
use rustix::process::{Pid, WaitOptions, getpgid, getpgrp, waitpid};

use crate::key_service::{Client, unexpected};
use crate::pins::{INTERVAL, Instance};
use crate::program::Program;
use crate::{FAILURE, device, fail, say};

const ATTEMPTS_AT_THE_END: usize = 5;
/// The kernel sends these to the first process's whole group, as a terminal would.
const GROUP_SIGNALS: [c_int; 5] = [
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTSTP,
    libc::SIGCONT,
    libc::SIGWINCH,
];

struct Keeper {
    instance: Instance,
    client: Client,
}

impl Keeper {
    /// A refusal ends the enclave.
    fn update(&mut self, stage: Stage) -> Result<()> {
        let volumes = device::volumes()?;
        match self.instance.update(&self.client, stage, &volumes)? {
            Answer::Updated => Ok(()),
            other => fail(unexpected(other).context("the volumes are no longer pinned")),
        }
    }

    /// An update that changes no pin still renews the lease, and finds out about another instance.
    fn keep_until(&mut self, ended: &Receiver<()>, watchdog: Sender<Result<Instant>>) {
        while ended.recv_timeout(INTERVAL).is_err() {
            let outcome = self.update(Stage::Running);
            let _ = watchdog.send(outcome.map(|()| self.instance.sent_at));
        }
    }

    fn finish(&mut self) -> Result<()> {
        rustix::fs::sync();
        (1..ATTEMPTS_AT_THE_END).fold(self.update(Stage::Ended), |outcome, _| {
            outcome.or_else(|_| {
                thread::sleep(INTERVAL);
                self.update(Stage::Ended)
            })
        })
    }
}

/// Ends the enclave before its lease does. It has its own thread, since the host can draw a request out.
fn watch(mut renewed_at: Instant, updates: Receiver<Result<Instant>>) {
    let mut cause = None;
    loop {
        match updates.recv_timeout(MAX_OUTAGE.saturating_sub(renewed_at.elapsed())) {
            Ok(Ok(sent_at)) => (renewed_at, cause) = (sent_at, None),
            Ok(Err(error)) => cause = Some(error),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let cause = cause.unwrap_or_else(|| anyhow!("the key service does not answer"));
                fail(cause.context(format!(
                    "the volumes have not been pinned for {MAX_OUTAGE:?}"
                )))
            }
        }
    }
}

/// In this thread, and in those that it starts.
fn block_signals() -> libc::sigset_t {
    // SAFETY: zeros are a valid set.
    unsafe {
        let mut all = zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, null_mut());
        all
    }
}

/// Stops or ends this process, as the signal does by default.
fn take_default_action(signal: c_int) {
    // SAFETY: zeros are a valid set, and the agent has no handler that it relies on.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
    }
}

/// The next signal, and whether it is the host's. One from a process was meant for its own group.
fn next_signal(all: &libc::sigset_t) -> (c_int, bool) {
    // SAFETY: zeros are a valid `siginfo_t`.
    unsafe {
        let mut info = zeroed();
        let signal = libc::sigwaitinfo(all, &mut info);
        (signal, info.si_code == libc::SI_KERNEL)
    }
}

fn forward(signal: c_int, child: Pid) -> Result<()> {
    let target = match GROUP_SIGNALS.contains(&signal) {
        true if getpgid(Some(child))? == getpgrp() => return Ok(()),
        true => -getpgid(Some(child))?.as_raw_pid(),
        false => child.as_raw_pid(),
    };
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(target, signal) };
    Ok(())
}

enum End {
    Exited(i32),
    Signal(c_int),
}

/// The kernel passes on a signal that is not among `named` only as a request to end.
fn wait_for(child: Pid, all: &libc::sigset_t, named: &[u8]) -> Result<End> {
    loop {
        match next_signal(all) {
            (signal @ (libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM), true)
                if !named.contains(&(signal as u8)) =>
            {
                return Ok(End::Signal(signal));
            }
            (signal, true) => forward(signal, child)?,
            _ => {}
        }
        let change = waitpid(Some(child), WaitOptions::NOHANG | WaitOptions::UNTRACED)?;
        match change.map(|(_, status)| (status, status.stopping_signal())) {
            Some((status, None)) => {
                let exited = End::Exited(status.exit_status().unwrap_or(FAILURE));
                return Ok(status.terminating_signal().map_or(exited, End::Signal));
            }
            // The runner does not stop for this one either.
            None | Some((_, Some(libc::SIGSTOP))) => {}
            Some((_, Some(signal))) => take_default_action(signal),
        }
    }
}

pub fn run(
    mut program: Program,
    instance: Instance,
    client: Client,
    named_signals: &[u8],
) -> Result<Infallible> {
    let (mut keeper, all) = (Keeper { instance, client }, block_signals());
    let child = match program.spawn() {
        Ok(child) => child,
        Err(error) => {
            let _ = keeper.update(Stage::Ended);
            program.exit_for(error)
        }
    };
    let ((end, ended), (watchdog, updates)) = (mpsc::channel(), mpsc::channel());
    let renewed_at = keeper.instance.sent_at;
    thread::spawn(move || watch(renewed_at, updates));
    let keeper = thread::spawn(move || {
        keeper.keep_until(&ended, watchdog);
        keeper.finish()
    });
    let status = wait_for(child, &all, named_signals)?;
    // What the other processes wrote from now on would not be pinned.
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    end.send(())?;
    let is_pinned = (keeper.join().expect("a panic ends the process"))
        .map_err(|error| say(error.context("cannot pin the volumes' last state")))
        .is_ok();
    match status {
        End::Exited(0) if !is_pinned => {}
        End::Exited(status) => std::process::exit(status),
        End::Signal(signal) => take_default_action(signal),
    }
    std::process::exit(FAILURE)
}
