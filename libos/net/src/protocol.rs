//! What all kinds of socket have in common.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::Cell;

use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, WaitQueue};
use linux_raw_sys::net::{SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};

use crate::options::{Options, Setting};
use crate::{Caller, Incoming, MessageFlags, Outgoing};

/// Linux's `somaxconn`.
pub const MAX_BACKLOG: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Type {
    Stream = SOCK_STREAM,
    Datagram = SOCK_DGRAM,
    Raw = SOCK_RAW,
    SequencedPacket = SOCK_SEQPACKET,
}

bitflags::bitflags! {
    /// The directions that are shut down. The bits are those of `shutdown`'s argument plus one.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Shutdown: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

pub struct Common {
    /// A connection from the host learns it from the listener that takes it.
    pub family: Cell<u32>,
    pub kind: Type,
    pub protocol: u32,
    pub options: Options,
    /// SO_ERROR. The next call reports and clears it.
    pub error: Cell<Option<Errno>>,
    pub shutdown: Cell<Shutdown>,
    pub queue: WaitQueue,
}

impl Common {
    pub fn new(family: u32, kind: Type, protocol: u32) -> Self {
        Self {
            family: Cell::new(family),
            kind,
            protocol,
            options: Options::default(),
            error: Cell::new(None),
            shutdown: Cell::new(Shutdown::empty()),
            queue: WaitQueue::new(),
        }
    }

    #[inline]
    pub fn is_shut(&self, directions: Shutdown) -> bool {
        self.shutdown.get().contains(directions)
    }

    pub fn shut(&self, directions: Shutdown) {
        self.shutdown.update(|old| old | directions);
        self.wake_for_state();
    }

    /// Any event may follow from a change of state, and those who hear of it poll again.
    pub fn wake_for_state(&self) {
        self.queue.wake(Events::all() - Events::PRIORITY);
    }

    #[inline]
    pub fn take_error(&self) -> Result {
        self.error.take().map_or(Ok(()), Err)
    }

    pub fn report(&self, error: Errno) {
        self.error.set(Some(error));
        self.queue.wake(Events::ERROR);
    }

    /// Those that follow from an error and from a shutdown.
    #[inline]
    pub fn events(&self) -> Events {
        let mut events = Events::empty();
        events.set(Events::ERROR, self.error.get().is_some());
        events.set(
            Events::READABLE | Events::READ_HANGUP,
            self.is_shut(Shutdown::READ),
        );
        events.set(Events::HANGUP, self.is_shut(Shutdown::all()));
        events
    }
}

/// See [`Socket`](crate::Socket) for what the methods promise. Addresses are the bytes of a `sockaddr`.
pub trait Protocol: Any {
    fn common(&self) -> &Common;

    fn bind(&self, address: &[u8], caller: &dyn Caller) -> Result;

    fn connect(&self, address: &[u8], caller: &dyn Caller) -> Result;

    fn listen(&self, _backlog: usize, _caller: &dyn Caller) -> Result {
        Err(Errno::EOPNOTSUPP)
    }

    fn is_listening(&self) -> bool {
        false
    }

    /// The connection, and its peer's address.
    fn accept(&self, _may_wait: bool) -> Result<(Rc<dyn Protocol>, Vec<u8>)> {
        Err(Errno::EOPNOTSUPP)
    }

    fn name(&self) -> Vec<u8>;

    fn peer_name(&self) -> Result<Vec<u8>>;

    fn send(
        &self,
        data: &mut Buffer,
        flags: MessageFlags,
        outgoing: &Outgoing,
        caller: Option<&dyn Caller>,
    ) -> Result;

    /// Without `incoming`, nobody asks for more than the data.
    fn receive(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: Option<&mut Incoming>,
    ) -> Result;

    fn shut_down(&self, _directions: Shutdown) -> Result {
        Err(Errno::EOPNOTSUPP)
    }

    fn poll(&self) -> Events;

    /// Answers an ioctl whose result is one `int`, such as FIONREAD.
    fn query(&self, _request: u32) -> Result<usize> {
        Err(Errno::ENOTTY)
    }

    /// For an option that is more than a stored value.
    fn computed_option(&self, _level: u32, _name: u32) -> Option<Result<Vec<u8>>> {
        None
    }

    fn option_changed(&self, _setting: Setting) {}

    /// The last descriptor is gone.
    fn close(&self) {}
}
