//! Serves the rings, on the thread of whichever vCPU asks. It has no thread of its own, so a request of a
//! network server costs one exit, with a send, a wait and a receive.

mod address;
mod channels;
mod datagrams;
mod epoll;
mod ports;
mod rings;
mod socket;
mod stream;

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use libos_abi::request::{ClockSample, FOREVER};

use crate::clock::{self, Clock};
use crate::mailbox::Mailbox;
use crate::stdio::{Stdio, Streams};
use crate::{Buffer, Publication, lock};
use channels::Channels;
pub use epoll::timespec;
use epoll::{BATCH, Epoll};
use ports::Ports;

/// How long the runner's end waits for peers that are slow to take the program's last data.
const LINGER: Duration = Duration::from_secs(10);

struct State {
    channels: Channels,
    clock: Clock,
    /// A vCPU is in `Wait`, and so the events are for it.
    has_waiter: bool,
}

pub struct Reactor {
    state: Mutex<State>,
    epoll: Arc<Epoll>,
    pub mailbox: Arc<Mailbox>,
    ends_wait: AtomicBool,
}

impl Reactor {
    /// It serves the buffer that it returns.
    pub fn new(publications: &[Publication], streams: Streams) -> Result<(Self, Buffer)> {
        let (clock, buffer) = (Clock::new(), Buffer::new()?);
        let (epoll, mailbox) = (Arc::new(Epoll::new()?), Arc::new(Mailbox::new()?));
        let (ports, stdio) = (
            Ports::bind(publications)?,
            Stdio::new(streams, mailbox.clone()),
        );
        // SAFETY: the buffer is new.
        let channels =
            unsafe { Channels::new(buffer, epoll.clone(), mailbox.clone(), ports, stdio) }?;
        let state = Mutex::new(State {
            channels,
            clock,
            has_waiter: false,
        });
        Ok((
            Self {
                state,
                epoll,
                mailbox,
                ends_wait: AtomicBool::new(false),
            },
            buffer,
        ))
    }

    pub fn poll(&self, takes_events: bool) -> ClockSample {
        let mut state = lock(&self.state);
        state.channels.drain();
        if takes_events && !state.has_waiter {
            state.channels.notice(
                self.epoll
                    .wait(&mut [const { MaybeUninit::uninit() }; BATCH], 0),
            );
        }
        state.channels.complete();
        if state.has_waiter && state.channels.has_backlog() {
            // The ring is full, no event will come for the rest, and this vCPU may not poll again.
            self.mailbox.wake();
        }
        state.clock.sample()
    }

    pub fn wait(&self, timeout: u64) -> ClockSample {
        let start = clock::tsc();
        let mut state = lock(&self.state);
        state.channels.drain();
        state.channels.complete();
        let mut events = [const { MaybeUninit::uninit() }; BATCH];
        // It takes the events even if it need not wait, or one busy socket could starve the others.
        let mut is_over = self.is_wait_over(&state);
        let mut left = if is_over { 0 } else { timeout };
        loop {
            state.has_waiter = true;
            drop(state);
            let events = self.epoll.wait(&mut events, left);
            state = lock(&self.state);
            state.has_waiter = false;
            state.channels.notice(events);
            state.channels.complete();
            is_over |= self.is_wait_over(&state);
            if !is_over && timeout != FOREVER {
                left = timeout.saturating_sub(state.clock.nanoseconds_since(start));
            }
            if is_over || left == 0 {
                return state.clock.sample();
            }
        }
    }

    #[inline]
    fn is_wait_over(&self, state: &State) -> bool {
        self.ends_wait.swap(false, SeqCst)
            || !state.channels.completions.is_empty()
            || state.channels.has_backlog()
    }

    pub fn end_wait(&self) {
        self.ends_wait.store(true, SeqCst);
        self.mailbox.wake();
    }

    /// After all that the program has written to stderr so far.
    pub fn log(&self, line: Vec<u8>) {
        let mut state = lock(&self.state);
        state.channels.drain();
        state.channels.stdio.log(line);
        if state.has_waiter && state.channels.has_backlog() {
            self.mailbox.wake();
        }
    }

    /// Waits until the program's output is written, and fails if some of it could not be.
    pub fn flush_output(&self) -> std::io::Result<()> {
        let mut state = lock(&self.state);
        state.channels.drain();
        state.channels.stdio.flush()
    }

    pub fn flush_sockets(&self) {
        let mut state = lock(&self.state);
        state.channels.drain();
        state.channels.flush_sockets(LINGER);
    }
}
