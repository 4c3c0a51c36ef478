//! A socket or a standard stream of the host, with the state and the credit that decide which
//! completions are believed.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use core::net::{IpAddr, SocketAddr};

use libos_abi::message::{
    Address, Completion, FIRST_SOCKET, HOST_V4, HOST_V6, HUNG_UP, Header, MAX_PAYLOAD, OWN_V4,
    OWN_V6, SocketOption, Submission, WINDOW,
};
use libos_core::{OutOfMemory, Volatile, kernel_local};
use libos_memory::Buffer;
use libos_task::{Errno, Result, ensure};

use crate::listed_error;
use crate::submissions::submit;

/// So that the count stays an `int` when the bytes that are queued are added.
const MAX_READABLE: u32 = 1 << 30;
/// No real datagram has more, so programs may rely on that.
const MAX_UDP_V4: usize = 65_507;
const MAX_UDP_V6: usize = 65_527;
const ADDRESS: usize = size_of::<Address>();
const MAX_CHUNK: usize = MAX_PAYLOAD - ADDRESS;

const ERRORS: &[Errno] = &[
    Errno::ECONNRESET,
    Errno::ECONNREFUSED,
    Errno::ECONNABORTED,
    Errno::ETIMEDOUT,
    Errno::EPIPE,
    Errno::EHOSTUNREACH,
    Errno::ENETUNREACH,
    Errno::ENETDOWN,
    Errno::EADDRNOTAVAIL,
    Errno::EACCES,
    Errno::EPERM,
    Errno::EIO,
    Errno::ENOSPC,
];

/// The object inside the enclave that a channel serves. Its methods may use and drop the channel.
pub trait Endpoint {
    /// At most once. `peer` is never a loopback address, nor one of the enclave's own.
    fn connected(self: Rc<Self>, _peer: SocketAddr) {}

    /// It takes all of `data`, which the host may be changing and so must be copied once, or else none
    /// and gets it again later. Empty data ends a stream. A datagram has a sender, which is checked like a peer.
    fn received(
        self: Rc<Self>,
        data: Volatile,
        sender: Option<SocketAddr>,
    ) -> core::result::Result<(), OutOfMemory>;

    /// Answers [`Channel::watch`].
    fn readable(self: Rc<Self>, _count: u32, _has_hung_up: bool) {}

    /// [`Channel::room`] has grown.
    fn writable(self: Rc<Self>);

    /// Nothing comes after this.
    fn failed(self: Rc<Self>, error: Errno);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    Stream,
    /// The host has sent the stream's end.
    Ended,
    Datagrams,
    Failed,
}

struct State {
    number: u32,
    endpoint: Weak<dyn Endpoint>,
    phase: Cell<Phase>,
    /// What the host may still send.
    credit: Cell<usize>,
    /// What the endpoint has consumed, and the host has not been granted again.
    consumed: Cell<usize>,
    unacknowledged: Cell<usize>,
    is_watched: Cell<bool>,
    resets: Cell<bool>,
}

impl State {
    /// The credit is spent first, so that `deliver` can ask for more.
    fn spend_credit<E>(
        &self,
        count: usize,
        deliver: impl FnOnce() -> core::result::Result<(), E>,
    ) -> core::result::Result<(), E> {
        self.credit.update(|credit| credit - count);
        deliver().inspect_err(|_| self.credit.update(|credit| credit + count))
    }
}

/// Dropping it closes the host's socket, after the host has sent what it has.
pub struct Channel(Rc<State>);

kernel_local! {
    static OPEN: RefCell<BTreeMap<u32, Rc<State>>> = RefCell::new(BTreeMap::new());
    static LAST_NUMBER: Cell<u32> = Cell::new(0);
}

pub(crate) fn are_any_open() -> bool {
    !OPEN.borrow().is_empty()
}

/// Programs trust peers on the loopback, so the host must not be able to pose as one.
fn foreign(address: Address) -> SocketAddr {
    let mut address = SocketAddr::from(address);
    match address.ip() {
        IpAddr::V4(ip) if ip.is_loopback() || ip.octets()[0] == 0 || ip == OWN_V4 => {
            address.set_ip(HOST_V4.into())
        }
        // That covers the unspecified address, the loopback, and the old way to embed IPv4.
        IpAddr::V6(ip) if ip.to_bits() >> 32 == 0 || ip == OWN_V6 => address.set_ip(HOST_V6.into()),
        _ => {}
    }
    address
}

/// What does not fit the channel's state is dropped. It may just have crossed a `Close`.
pub(crate) fn complete(
    kind: Completion,
    header: &Header,
    payload: Volatile,
) -> core::result::Result<(), OutOfMemory> {
    let Some(state) = OPEN.borrow().get(&header.channel).cloned() else {
        return Ok(());
    };
    let Some(endpoint) = state.endpoint.upgrade() else {
        return Ok(());
    };
    let has_credit = payload.len() <= state.credit.get();
    match (kind, state.phase.get()) {
        (_, Phase::Failed) => {}
        (Completion::Connected, Phase::Connecting) if payload.len() == ADDRESS => {
            state.phase.set(Phase::Stream);
            endpoint.connected(foreign(payload.read()));
        }
        (Completion::Received, Phase::Stream) if has_credit => {
            let spent = if payload.is_empty() {
                state.credit.get()
            } else {
                payload.len()
            };
            state.spend_credit(spent, || endpoint.received(payload, None))?;
            // A terminal can be read after its end.
            if payload.is_empty() && state.number >= FIRST_SOCKET {
                state.phase.set(Phase::Ended);
            }
        }
        (Completion::Received, Phase::Datagrams) if has_credit && payload.len() >= ADDRESS => {
            let sender = foreign(payload.read());
            let most = if sender.is_ipv4() {
                MAX_UDP_V4
            } else {
                MAX_UDP_V6
            };
            state.spend_credit(payload.len(), || {
                endpoint.received(payload.skip(ADDRESS).take(most), Some(sender))
            })?;
        }
        (Completion::Sent, _) if header.value as usize <= state.unacknowledged.get() => {
            state
                .unacknowledged
                .update(|count| count - header.value as usize);
            endpoint.writable();
        }
        // With credit, the data itself is on its way.
        (Completion::Readable, _) if state.is_watched.take() && state.credit.get() == 0 => endpoint
            .readable(
                (header.value & !HUNG_UP).min(MAX_READABLE),
                header.value & HUNG_UP != 0,
            ),
        (Completion::Failed, _) => {
            state.phase.set(Phase::Failed);
            endpoint.failed(listed_error(header.value.into(), ERRORS));
        }
        _ => {}
    }
    Ok(())
}

impl Channel {
    fn register(number: u32, phase: Phase, credit: usize, endpoint: Weak<dyn Endpoint>) -> Self {
        let state = Rc::new(State {
            number,
            endpoint,
            phase: Cell::new(phase),
            credit: Cell::new(credit),
            consumed: Cell::new(0),
            unacknowledged: Cell::new(0),
            is_watched: Cell::new(false),
            resets: Cell::new(false),
        });
        OPEN.borrow_mut().insert(number, state.clone());
        Self(state)
    }

    /// Its number has not been used for a long time, so that no completion for an earlier channel is under way.
    fn socket(phase: Phase, endpoint: Weak<dyn Endpoint>) -> Self {
        loop {
            LAST_NUMBER.update(|number| number.wrapping_add(1).max(FIRST_SOCKET));
            if !OPEN.borrow().contains_key(&LAST_NUMBER.get()) {
                return Self::register(LAST_NUMBER.get(), phase, WINDOW, endpoint);
            }
        }
    }

    fn control(&self, kind: Submission, value: u32, payload: &[u8]) {
        let fill = |room: libos_core::VolatileMut| {
            room.copy_from(payload.into());
            Ok(())
        };
        let _ = submit(kind, self.0.number, value, payload.len(), fill);
    }

    /// Stdin, stdout or stderr. The host may send nothing until [`Channel::request`].
    pub fn standard(number: u32, endpoint: Weak<dyn Endpoint>) -> Self {
        assert!(number < FIRST_SOCKET);
        Self::register(number, Phase::Stream, 0, endpoint)
    }

    pub fn connect(peer: SocketAddr, endpoint: Weak<dyn Endpoint>) -> Self {
        let channel = Self::socket(Phase::Connecting, endpoint);
        channel.control(
            Submission::Connect,
            0,
            zerocopy::IntoBytes::as_bytes(&Address::from(peer)),
        );
        channel
    }

    /// For one connection to a published port.
    pub fn accept(port: u16, endpoint: Weak<dyn Endpoint>) -> Self {
        let channel = Self::socket(Phase::Connecting, endpoint);
        channel.control(Submission::Accept, port.into(), &[]);
        channel
    }

    /// On a published port, or on any of the host's if that is 0.
    pub fn datagrams(port: u16, endpoint: Weak<dyn Endpoint>) -> Self {
        let channel = Self::socket(Phase::Datagrams, endpoint);
        channel.control(Submission::OpenDatagrams, port.into(), &[]);
        channel
    }

    /// How many bytes it takes now.
    #[inline]
    pub fn room(&self) -> usize {
        WINDOW - self.0.unacknowledged.get()
    }

    /// How many bytes the host may not have sent yet.
    pub fn unacknowledged(&self) -> usize {
        self.0.unacknowledged.get()
    }

    /// Sends as much of a stream as there is room for.
    #[inline]
    pub fn send(&self, data: &mut Buffer) -> Result {
        loop {
            let length = data.remaining().min(self.room()).min(MAX_CHUNK);
            if length == 0 {
                return Ok(());
            }
            submit(Submission::Send, self.0.number, 0, length, |room| {
                data.take(room).map(drop)
            })?;
            self.0.unacknowledged.update(|count| count + length);
        }
    }

    /// Sends one datagram, or fails with EAGAIN.
    pub fn send_to(&self, peer: SocketAddr, data: &mut Buffer) -> Result {
        ensure(data.remaining() <= MAX_CHUNK, Errno::EMSGSIZE)?;
        let length = ADDRESS + data.remaining();
        ensure(length <= self.room(), Errno::EAGAIN)?;
        submit(Submission::Send, self.0.number, 0, length, |room| {
            room.write(&Address::from(peer));
            data.take(room.skip(ADDRESS)).map(drop)
        })?;
        self.0.unacknowledged.update(|count| count + length);
        Ok(())
    }

    fn grant(&self, count: usize) {
        self.0.credit.update(|credit| credit + count);
        self.control(Submission::Grant, count as u32, &[]);
    }

    /// The endpoint has got rid of so many bytes of a stream, or of one datagram of that length.
    #[inline]
    pub fn consumed(&self, count: usize) {
        let overhead = if self.0.phase.get() == Phase::Datagrams {
            ADDRESS
        } else {
            0
        };
        self.0
            .consumed
            .update(|consumed| consumed + count + overhead);
        if self.0.consumed.get() >= WINDOW / 4 {
            self.grant(self.0.consumed.take());
        }
    }

    /// Lets the host send up to `count` bytes of a standard stream, unless it still may send some.
    pub fn request(&self, count: usize) {
        if self.0.credit.get() == 0 {
            self.grant(count.min(MAX_CHUNK));
        }
    }

    /// Has the host say when a standard stream is readable, without reading any of it.
    pub fn watch(&self) {
        if self.0.credit.get() == 0 && !self.0.is_watched.replace(true) {
            self.grant(0);
        }
    }

    pub fn shut_down(&self) {
        self.control(Submission::Shutdown, 0, &[]);
    }

    pub fn set_option(&self, option: SocketOption, value: u32) {
        self.control(Submission::SetOption, option.number(), &value.to_le_bytes());
    }

    /// Dropping it will reset the connection.
    pub fn reset_on_close(&self) {
        self.0.resets.set(true);
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        OPEN.borrow_mut().remove(&self.0.number);
        self.control(Submission::Close, self.0.resets.get().into(), &[]);
    }
}
