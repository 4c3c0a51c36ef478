//! The kernel's side of its interface to the host. Every byte that the host supplies passes through here.
//!
//! Each is copied into the enclave once, and only the copy is checked and used. Lengths are bounded, error
//! numbers come from a list, and a completion reaches only a [`Channel`] that is open, and only as far as
//! that has granted credit. The parsers run in domains, so a bug in one is an error and no panic.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod channel;
mod completions;
pub mod disk;
pub mod files;
pub mod quote;
pub mod startup;
mod submissions;

use core::cell::Cell;
use core::fmt;

use libos_abi::layout::TRANSFER;
use libos_abi::request::{ClockSample, FOREVER, Request, Words};
use libos_core::{host, kernel_local};
use libos_task::clock::{self, MICROSECOND, NEVER};
use libos_task::{Errno, Result, scheduler, timers};

pub use channel::{Channel, Endpoint};
pub use completions::{Event, next_event};

/// A program that polls without ever waiting makes an exit at most this often.
const POLL_INTERVAL: u64 = 100 * MICROSECOND;

kernel_local! {
    static LAST_POLL: Cell<u64> = Cell::new(0);
}

/// The host's error if it is among `allowed`, or else the first of those.
fn listed_error(number: u64, allowed: &[Errno]) -> Errno {
    *allowed
        .iter()
        .find(|error| u64::from(error.number()) == number)
        .unwrap_or(&allowed[0])
}

/// Makes a request whose reply is a count of at most `limit`.
fn call(request: Request, arguments: [u64; 3], limit: usize, errors: &[Errno]) -> Result<usize> {
    match host::call(request, arguments)[0] {
        count if count <= limit as u64 => Ok(count as usize),
        negated => Err(listed_error(negated.wrapping_neg(), errors)),
    }
}

#[inline]
fn resume([tsc, monotonic, realtime, scale]: Words) {
    clock::synchronize(ClockSample {
        tsc,
        monotonic,
        realtime,
        scale,
    });
    LAST_POLL.set(clock::monotonic());
    completions::dispatch();
}

fn timeout_until(deadline: u64) -> u64 {
    if deadline == NEVER {
        FOREVER
    } else {
        deadline.saturating_sub(clock::monotonic())
    }
}

/// Lets the host serve the rings, and passes its completions on. It also interrupts this vCPU at
/// `deadline`. The caller must hold no borrow that an [`Endpoint`] needs.
pub fn poll(deadline: u64) {
    submissions::mark_served();
    resume(host::call(
        Request::Poll,
        [
            timeout_until(deadline),
            u64::from(!scheduler::has_waiter()),
            0,
        ],
    ));
}

/// For a call that has found nothing and will not wait. Returns whether it should look again.
pub fn poll_if_due() -> bool {
    let is_due = channel::are_any_open() && clock::monotonic() - LAST_POLL.get() >= POLL_INTERVAL;
    if is_due {
        poll(NEVER);
    }
    is_due
}

/// Polls if the host has not seen all submissions, and returns whether it has polled.
#[inline]
pub fn flush() -> bool {
    submissions::are_pending().then(|| poll(NEVER)).is_some()
}

/// For an idle vCPU. Other vCPUs run kernel code meanwhile.
#[inline]
pub fn wait() {
    submissions::mark_served();
    resume(host::call_unlocked(
        Request::Wait,
        [timeout_until(timers::next_deadline()), 0, 0],
    ));
}

/// Like [`log`], for a line that tells what the programs do.
pub fn advise(line: fmt::Arguments) {
    if libos_core::manifest().is_quiet == 0 {
        log(line);
    }
}

/// Shows the user a line. It leaves the enclave in the clear, so it must hold nothing of a program's.
pub fn log(line: fmt::Arguments) {
    let line = alloc::fmt::format(line);
    let length = host::bytes(TRANSFER).copy_from(line.as_bytes().into());
    host::call(Request::Log, [length as u64, 0, 0]);
}

/// The first process has stopped for `signal`, so the runner does too.
pub fn stop(signal: u8) {
    host::call(Request::Stop, [signal.into(), 0, 0]);
}

/// The lock is never released again.
pub fn exit(status: u32) -> ! {
    loop {
        host::call(Request::Exit, [status.into(), 0, 0]);
    }
}
