//! Completions from helper threads and signal handlers, on their way to the reactor.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use libos_abi::message::{Completion, Header};
use rustix::event::{EventfdFlags, eventfd};

use crate::lock;

/// In `window`, beside the size.
const RESIZED: u64 = 1 << 32;

pub struct Mailbox {
    /// Epoll watches it edge-triggered, so each write is an event and nobody needs to read it.
    wakeup: OwnedFd,
    has_mail: AtomicBool,
    messages: Mutex<VecDeque<(Header, Vec<u8>)>>,
    /// Bit N is signal N.
    signals: AtomicU64,
    window: AtomicU64,
}

pub fn header(kind: Completion, channel: u32, value: u32, length: usize) -> Header {
    Header {
        kind: kind.number(),
        channel,
        value,
        length: length as u32,
    }
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            wakeup: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            has_mail: AtomicBool::new(false),
            messages: Mutex::default(),
            signals: AtomicU64::new(0),
            window: AtomicU64::new(0),
        })
    }

    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }

    /// Makes the waiting vCPU look for work.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    fn announce(&self) {
        self.has_mail.store(true, SeqCst);
        self.wake();
    }

    pub fn post(&self, kind: Completion, channel: u32, value: u32, payload: Vec<u8>) {
        lock(&self.messages).push_back((header(kind, channel, value, payload.len()), payload));
        self.announce();
    }

    pub fn post_failure(&self, channel: u32, error: rustix::io::Errno) {
        self.post(
            Completion::Failed,
            channel,
            error.raw_os_error() as u32,
            Vec::new(),
        );
    }

    /// Like the next, it is safe in a signal handler.
    pub fn post_signal(&self, signal: i32) {
        // The set has no order, so the later of these two cancels the other, as in Linux.
        let cancelled = match signal {
            libc::SIGCONT => 1 << libc::SIGTSTP,
            libc::SIGTSTP => 1 << libc::SIGCONT,
            _ => 0,
        };
        self.signals.fetch_and(!cancelled, SeqCst);
        self.signals.fetch_or(1 << signal, SeqCst);
        self.announce();
    }

    pub fn post_window(&self, size: u32) {
        self.window.store(RESIZED | u64::from(size), SeqCst);
        self.announce();
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    /// The next completion, with its payload written to `payload`. Only one thread at a time takes.
    pub fn take(&self, payload: &mut [u8]) -> Option<Header> {
        self.has_mail.store(false, SeqCst);
        let (window, signals) = (self.window.swap(0, SeqCst), self.signals.load(SeqCst));
        let next = if window != 0 {
            header(Completion::Resized, 0, window as u32, 0)
        } else if signals != 0 {
            self.signals
                .fetch_and(!(1 << signals.trailing_zeros()), SeqCst);
            header(Completion::Signal, 0, signals.trailing_zeros(), 0)
        } else {
            let (next, bytes) = lock(&self.messages).pop_front()?;
            payload[..bytes.len()].copy_from_slice(&bytes);
            next
        };
        self.has_mail.store(true, SeqCst);
        Some(next)
    }
}
