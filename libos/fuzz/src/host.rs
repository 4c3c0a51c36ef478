//! Serves one boot of the kernel, and sees what the kernel lets out.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use libos_abi::Manifest;
use libos_abi::layout::{BUFFER_SIZE, MAX_VCPUS, TRANSFER};
use libos_abi::request::{BLOCK, FOREVER, Request, Words};
use motte_abi::attestation::QuoteHeader;
use motte_abi::sgx::ReportBody;

use crate::clock::Clock;
use crate::disks::Disks;
use crate::liar::{Liar, Subject};
use crate::peers::Peers;
use crate::program::{Node, has_secret};
use crate::rings::Rings;
use crate::{Buffer, files};

/// After so many waits in a row for which nothing can come, the kernel has stalled.
const MOST_IDLE_WAITS: u32 = 50;
/// The whole buffer is searched at each request with this period, and at the end.
const SEARCH_PERIOD: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// With the status, as `wait` gives it.
    Exit(u32),
    /// The host has pulled the plug.
    Cut,
    /// The kernel makes no more requests.
    Hang,
    /// It waits for what will never come.
    Stalled,
    /// The oracle's name, a colon, and what it has seen.
    Finding(String),
}

pub(crate) struct State {
    pub liar: Liar,
    pub disks: Disks,
    pub peers: Peers,
    /// The kernel's lines for the user.
    pub log: Vec<u8>,
    rings: Rings,
    clock: Clock,
    idle_waits: u32,
    ends_wait: bool,
    is_parked: [bool; MAX_VCPUS],
    is_unparked: [bool; MAX_VCPUS],
}

/// What one boot starts with.
pub(crate) struct Boot {
    pub manifest: Manifest,
    pub nodes: &'static [Node],
    pub startup: Vec<u8>,
    pub most_requests: u64,
}

pub struct MockHost {
    boot: Boot,
    buffer: Buffer,
    state: Mutex<State>,
    change: Condvar,
    requests: AtomicU64,
    end: OnceLock<End>,
    /// It waits for the end.
    observer: std::thread::Thread,
}

fn reply_word(result: Result<u64, i32>) -> u64 {
    result.unwrap_or_else(|error| -error as u64)
}

impl MockHost {
    pub(crate) fn new(boot: Boot, buffer: Buffer, liar: Liar, disks: Disks, peers: Peers) -> Self {
        let state = State {
            liar,
            disks,
            peers,
            log: Vec::new(),
            rings: Rings::new(buffer),
            clock: Clock::new(),
            idle_waits: 0,
            ends_wait: false,
            is_parked: [false; _],
            is_unparked: [false; _],
        };
        Self {
            boot,
            buffer,
            state: Mutex::new(state),
            change: Condvar::new(),
            requests: AtomicU64::new(0),
            end: OnceLock::new(),
            observer: std::thread::current(),
        }
    }

    pub fn manifest(&self) -> &Manifest {
        &self.boot.manifest
    }

    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the mock does not panic")
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub(crate) fn ending(&self) -> Option<&End> {
        self.end.get()
    }

    pub(crate) fn set_end(&self, end: End) {
        let _ = self.end.set(end);
        self.observer.unpark();
    }

    /// Ends the boot, unless it has ended. The calling vCPU never runs again.
    pub fn end(&self, end: End) -> ! {
        self.set_end(end);
        loop {
            std::thread::park();
        }
    }

    /// `machine` serves the requests that concern the enclave itself, given their first argument.
    pub fn serve(
        &self,
        vcpu: usize,
        [number, first, second, third]: Words,
        machine: impl FnOnce(Request, u64) -> io::Result<()>,
    ) -> Words {
        let Some(request) = Request::from_number(number as u32) else {
            self.end(End::Finding(format!("request: it has the number {number}")))
        };
        let reply = self.reply(vcpu, request, [first, second, third], machine);
        reply.unwrap_or_else(|end| self.end(end))
    }

    fn reply(
        &self,
        vcpu: usize,
        request: Request,
        arguments: [u64; 3],
        machine: impl FnOnce(Request, u64) -> io::Result<()>,
    ) -> Result<Words, End> {
        if request == Request::Yield {
            std::thread::yield_now();
        }
        // A vCPU that waits for the kernel's lock is no sign of progress.
        let step = u64::from(request != Request::Yield);
        let (count, mut state) = (self.requests.fetch_add(step, Relaxed), self.state());
        match request {
            _ if self.end.get().is_some() || count > self.boot.most_requests => Err(End::Cut),
            Request::Yield => Ok([0; 4]),
            _ if count % SEARCH_PERIOD == SEARCH_PERIOD - 1 && self.buffer_has_secret() => {
                Err(End::Finding(leak()))
            }
            Request::Poll | Request::Wait => self.serve_rings(state, request, arguments[0]),
            Request::Park => Ok(self.park(state, vcpu)),
            _ => {
                let word = self.answer(&mut state, request, arguments, machine)?;
                Ok(state.lie_in_reply(request, word))
            }
        }
    }

    pub(crate) fn buffer_has_secret(&self) -> bool {
        has_secret(&self.buffer.read(0, BUFFER_SIZE))
    }

    fn data(&self, length: u64) -> Result<Vec<u8>, End> {
        let data = self.buffer.data(length);
        if has_secret(&data) {
            Err(End::Finding(leak()))
        } else {
            Ok(data)
        }
    }

    /// The first word of the reply.
    fn answer(
        &self,
        state: &mut State,
        request: Request,
        arguments: [u64; 3],
        machine: impl FnOnce(Request, u64) -> io::Result<()>,
    ) -> Result<u64, End> {
        let [first, second, third] = arguments;
        let liar = &mut state.liar;
        let result = match request {
            Request::Exit => {
                self.take_submissions(state)?;
                return Err(End::Exit(first as u32));
            }
            Request::Panic => {
                let message = String::from_utf8_lossy(&self.data(first)?).into_owned();
                return Err(End::Finding(format!("panic: {message}")));
            }
            Request::Log => {
                state.log.extend(self.data(first)?.iter().chain(b"\n"));
                Ok(0)
            }
            Request::Startup => {
                let rest = self.boot.startup.get(first as usize..);
                Ok(self.buffer.reply(rest.unwrap_or_default()))
            }
            Request::EndWait | Request::Unpark | Request::InterruptVcpus
                if liar.lies(Subject::WakeUps) =>
            {
                Ok(0)
            }
            Request::EndWait | Request::Unpark => {
                match request {
                    Request::EndWait => state.ends_wait = true,
                    _ => state.is_unparked[first as usize] = true,
                }
                self.change.notify_all();
                Ok(0)
            }
            // The kernel stops if a chunk is not as the host claims, so the only lie is a refusal.
            Request::AddChunk if liar.lies(Subject::Replies) => Err(libc::ENOMEM),
            Request::AddChunk
            | Request::TrimChunk
            | Request::RemoveChunk
            | Request::InterruptVcpus => machine(request, first).map(|()| 0).or(Err(libc::ENOMEM)),
            Request::Lookup | Request::List | Request::Read | Request::ReadLink => {
                let name = self.data(second * u64::from(request == Request::Lookup))?;
                let reply = files::serve(self.boot.nodes, liar, request, arguments, &name);
                reply.map(|reply| self.buffer.reply(&reply))
            }
            Request::ReadBlocks => {
                self.buffer.reply(&state.disks.read(liar, arguments));
                Ok(0)
            }
            Request::WriteBlocks => {
                let data = self.data(third * BLOCK as u64)?;
                state.disks.serve(liar, request, arguments, &data)
            }
            Request::FlushBlocks
            | Request::CountBlocks
            | Request::CountFreeBlocks
            | Request::AllocateBlocks => state.disks.serve(liar, request, arguments, &[]),
            Request::Quote => {
                let body = self.data(size_of::<ReportBody>() as u64)?;
                Ok(self.buffer.reply(&quote(liar, &body)))
            }
            Request::Stop => Ok(0),
            _ => Err(libc::ENOSYS),
        };
        Ok(reply_word(result))
    }

    fn take_submissions(&self, state: &mut State) -> Result<(), End> {
        let malformed = |text| End::Finding(format!("request: {text}"));
        while let Some((header, payload)) = state.rings.take_submission().map_err(malformed)? {
            if has_secret(&payload) {
                return Err(End::Finding(leak()));
            }
            state.peers.submit(&header, &payload);
        }
        Ok(())
    }

    fn serve_rings(
        &self,
        mut guard: MutexGuard<State>,
        request: Request,
        timeout: u64,
    ) -> Result<Words, End> {
        let state = &mut *guard;
        self.take_submissions(state)?;
        state.rings.recover(&state.liar);
        let has_acted = state.peers.act(&mut state.rings, &mut state.liar);
        state.rings.publish(&mut state.liar);
        let others = self.boot.manifest.vcpus as usize - 1;
        let is_idle = (0..MAX_VCPUS)
            .filter(|&vcpu| state.is_parked[vcpu] && !state.is_unparked[vcpu])
            .count()
            == others;
        let is_woken = request == Request::Poll
            || std::mem::take(&mut state.ends_wait)
            || state.liar.lies(Subject::WakeUps);
        match timeout {
            _ if is_woken => {}
            _ if !is_idle => {
                let time = Duration::from_nanos(if has_acted { 0 } else { timeout.min(5_000_000) });
                let woken = self
                    .change
                    .wait_timeout_while(guard, time, |state| !state.ends_wait);
                guard = woken.expect("the mock does not panic").0;
            }
            _ if has_acted => {
                state.idle_waits = 0;
                state.clock.skip(timeout.min(1_000_000));
            }
            FOREVER if state.idle_waits == MOST_IDLE_WAITS => return Err(End::Stalled),
            FOREVER => state.idle_waits += 1,
            _ => state.clock.skip(timeout),
        }
        let state = &mut *guard;
        Ok(state.clock.sample(&mut state.liar))
    }

    /// A lie wakes the vCPU for no reason.
    fn park(&self, mut state: MutexGuard<State>, vcpu: usize) -> Words {
        if !state.liar.lies(Subject::WakeUps) {
            state.is_parked[vcpu] = true;
            // An `Unpark` may be dropped, and a run that then stalled would show little.
            let is_lossy = state.liar.may_lie_about(Subject::WakeUps);
            let time = Duration::from_millis(if is_lossy { 20 } else { 3_600_000 });
            let woken = self
                .change
                .wait_timeout_while(state, time, |state| !state.is_unparked[vcpu]);
            state = woken.expect("the mock does not panic").0;
            (state.is_parked[vcpu], state.is_unparked[vcpu]) = (false, false);
        }
        [0; 4]
    }

    /// For a thread of its own: changes what the kernel may be reading, until the boot ends.
    pub(crate) fn race(&self) {
        let mut random = fastrand::Rng::new();
        while self.end.get().is_none() {
            std::thread::sleep(Duration::from_micros(500));
            let mut state = self.state();
            if self.end.get().is_some() || !state.liar.lies(Subject::Races) {
                continue;
            }
            // A program of the host's comes through the transfer area unchecked.
            let offset = match self.boot.manifest.application_size != 0 && random.bool() {
                true => TRANSFER.start + random.usize(..BLOCK),
                false => state.rings.latest + random.usize(..32),
            };
            drop(state);
            // The kernel may check one value and then use the other.
            let (word, bit) = (
                self.buffer.word(offset.min(BUFFER_SIZE - 1)),
                1 << random.u32(..64),
            );
            (0..2000 + random.u32(..2)).for_each(|_| _ = word.fetch_xor(bit, Relaxed));
        }
    }
}

impl State {
    fn lie_in_reply(&mut self, request: Request, word: u64) -> Words {
        use Request::{AddChunk, Lookup, Read};
        let liar = &mut self.liar;
        if request == AddChunk || !liar.lies(Subject::Replies) {
            return [word, 0, 0, 0];
        }
        // A count that is wrong but possible would change the program, as would a status from nowhere.
        let lie = match liar.one_in(2) {
            true => u64::from(liar.error_number().max(1)).wrapping_neg(),
            false if matches!(request, Read | Lookup) => {
                liar.number(0).max(TRANSFER.len() as u64 + 1)
            }
            false => liar.number(word),
        };
        [lie, liar.number(0), liar.number(0), liar.number(0)]
    }
}

pub(crate) fn leak() -> String {
    "buffer: the secret is in the marshalling buffer".into()
}

/// The kernel checks only that it holds the report's body.
fn quote(liar: &mut Liar, body: &[u8]) -> Vec<u8> {
    let mut quote = [&[0; size_of::<QuoteHeader>()], body, &liar.bytes(600)].concat();
    if liar.lies(Subject::Quotes) {
        let length = liar.length(64 << 10);
        match liar.one_in(2) {
            true => quote.resize(length, 0),
            false => liar.spoil(&mut quote[..size_of::<QuoteHeader>() + body.len()]),
        }
    }
    quote
}
