//! TCP.
//!
//! A connection inside the enclave is two sockets that write into each other's queue. What would be a FIN
//! or a reset on the wire is a call on the other socket. A connection through the host gets the same
//! calls from its channel, so both kinds share every state that a program can see.

mod connection;
mod listener;
mod published;
mod stream;

use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_host::Channel;
use libos_memory::{Buffer, ByteQueue};
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::net::{AF_UNSPEC, SOL_TCP, TCP_INFO};

use crate::ip::{self, IpSocket, Names, Ports};
use crate::options::Setting;
use crate::protocol::{Common, Protocol, Shutdown};
use crate::{Caller, Incoming, MessageFlags, Outgoing, Type};
use listener::Backlog;
use stream::Urgent;

/// Linux's defaults, which it raises as needed unless the program sets them.
const SEND_BUFFER: i32 = 16 << 10;
const RECEIVE_BUFFER: i32 = 128 << 10;
/// Of a `tcp_info`, up to `tcpi_total_retrans`.
const INFO_SIZE: usize = 104;

kernel_local! {
    static PORTS: Ports<Tcp> = Ports::new(Type::Stream);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Before a connection, and after a reset or both FINs.
    Closed,
    Listening,
    Connecting,
    Established,
}

/// What `connect` has told the program, which lags behind the state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reported {
    Nothing,
    InProgress,
    Connected,
}

enum Link {
    /// If the socket is established, its peer has been closed.
    None,
    Backlog(Box<Backlog>),
    /// For room in this listener's backlog.
    Waiting(Weak<Tcp>),
    /// The peer links back, until either is closed.
    Local(Rc<Tcp>),
    Host(Channel),
}

pub struct Tcp {
    this: Weak<Self>,
    common: Common,
    names: Names,
    state: Cell<State>,
    reported: Cell<Reported>,
    link: RefCell<Link>,
    received: RefCell<ByteQueue>,
    urgent: Cell<Option<Urgent>>,
    has_fin: Cell<bool>,
    /// It was found not to be writable, so it wants to be woken when it is.
    lacks_room: Cell<bool>,
    has_fixed_send_buffer: Cell<bool>,
    /// The published port at which it waits for a connection, and then for a listener to take it.
    arrives_at: Cell<Option<u16>>,
}

impl Tcp {
    pub fn new(family: u32, owner: u32) -> Rc<Self> {
        let common = Common::new(family, Type::Stream, SOL_TCP);
        common.options.set(Setting::SendBuffer, SEND_BUFFER);
        common.options.set(Setting::ReceiveBuffer, RECEIVE_BUFFER);
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            common,
            names: Names::new(family, owner),
            state: Cell::new(State::Closed),
            reported: Cell::new(Reported::Nothing),
            link: RefCell::new(Link::None),
            received: RefCell::default(),
            urgent: Cell::new(None),
            has_fin: Cell::new(false),
            lacks_room: Cell::new(false),
            has_fixed_send_buffer: Cell::new(false),
            arrives_at: Cell::new(None),
        })
    }

    fn this(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is borrowed")
    }

    /// Linux's number for it.
    fn detailed_state(&self) -> u8 {
        let [established, syn_sent, fin_wait2, close, close_wait, listen] = [1, 2, 5, 7, 8, 10];
        match self.state.get() {
            State::Closed => close,
            State::Listening => listen,
            State::Connecting => syn_sent,
            State::Established if self.has_fin.get() => close_wait,
            State::Established if self.common.is_shut(Shutdown::WRITE) => fin_wait2,
            State::Established => established,
        }
    }
}

impl IpSocket for Tcp {
    fn names(&self) -> &Names {
        &self.names
    }
}

impl Protocol for Tcp {
    fn common(&self) -> &Common {
        &self.common
    }

    fn bind(&self, address: &[u8], _caller: &dyn Caller) -> Result {
        let address = ip::parse(address, self.common.family.get())?;
        ensure(self.state.get() == State::Closed, Errno::EINVAL)?;
        PORTS.bind(&self.this(), address)
    }

    fn connect(&self, address: &[u8], _caller: &dyn Caller) -> Result {
        if ip::family_of(address)? == AF_UNSPEC {
            self.disconnect();
            return Ok(());
        }
        match (self.reported.get(), self.state.get()) {
            (Reported::Nothing, State::Closed) => {
                self.start_connecting(ip::parse(address, self.common.family.get())?)?;
                self.reported.set(Reported::InProgress);
                Err(Errno::EINPROGRESS)
            }
            (Reported::InProgress, State::Connecting) => Err(Errno::EALREADY),
            (Reported::InProgress, State::Established) => {
                self.reported.set(Reported::Connected);
                Ok(())
            }
            (Reported::InProgress, _) => {
                let error = self.common.error.take().unwrap_or(Errno::ECONNABORTED);
                self.disconnect();
                Err(error)
            }
            _ => Err(Errno::EISCONN),
        }
    }

    fn listen(&self, backlog: usize, _caller: &dyn Caller) -> Result {
        ensure(self.reported.get() == Reported::Nothing, Errno::EINVAL)?;
        self.start_listening(backlog)
    }

    fn is_listening(&self) -> bool {
        self.state.get() == State::Listening
    }

    fn accept(&self, _may_wait: bool) -> Result<(Rc<dyn Protocol>, Vec<u8>)> {
        let connection = self.take_connection()?;
        let peer = connection.names.peer.get().expect("it has been connected");
        Ok((connection, ip::encode(peer, self.common.family.get())))
    }

    fn name(&self) -> Vec<u8> {
        ip::encode(self.names.local.get(), self.common.family.get())
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        let peer = self
            .names
            .peer
            .get()
            .filter(|_| self.state.get() == State::Established);
        Ok(ip::encode(
            peer.ok_or(Errno::ENOTCONN)?,
            self.common.family.get(),
        ))
    }

    fn send(
        &self,
        data: &mut Buffer,
        flags: MessageFlags,
        _outgoing: &Outgoing,
        _caller: Option<&dyn Caller>,
    ) -> Result {
        self.write(data, flags)
    }

    fn receive(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: Option<&mut Incoming>,
    ) -> Result {
        ensure(!flags.contains(MessageFlags::ERROR_QUEUE), Errno::EAGAIN)?;
        match incoming {
            Some(incoming) if flags.contains(MessageFlags::OUT_OF_BAND) => {
                self.read_urgent(buffer, flags, incoming)
            }
            _ => self.read(buffer, flags),
        }
    }

    fn shut_down(&self, directions: Shutdown) -> Result {
        match self.state.get() {
            State::Closed => {
                self.common.shut(directions);
                return Err(Errno::ENOTCONN);
            }
            State::Listening if !directions.contains(Shutdown::READ) => {}
            State::Listening => self.disconnect(),
            State::Connecting => {
                self.disconnect();
                self.common.report(Errno::ECONNRESET);
            }
            State::Established => {
                self.reported.set(Reported::Connected);
                if directions.contains(Shutdown::WRITE) {
                    self.send_fin();
                }
                self.common.shut(directions);
            }
        }
        Ok(())
    }

    fn poll(&self) -> Events {
        match self.state.get() {
            State::Established => self.stream_events(),
            State::Closed => self.stream_events() | Events::HANGUP,
            State::Connecting => Events::empty(),
            State::Listening if self.has_connection() => Events::READABLE,
            State::Listening => Events::empty(),
        }
    }

    fn query(&self, request: u32) -> Result<usize> {
        self.query_stream(request)
    }

    /// Only the state is known here. The rest reads as 0, as for a connection that has sent nothing.
    fn computed_option(&self, level: u32, name: u32) -> Option<Result<Vec<u8>>> {
        ((level, name) == (SOL_TCP, TCP_INFO)).then(|| {
            let mut info = alloc::vec![0; INFO_SIZE];
            info[0] = self.detailed_state();
            Ok(info)
        })
    }

    fn option_changed(&self, setting: Setting) {
        match setting {
            Setting::SendBuffer => {
                self.has_fixed_send_buffer.set(true);
                self.wake_if_writable();
            }
            Setting::ReceiveLowWater => self.common.queue.wake(Events::READABLE),
            _ => self.forward_option(setting),
        }
    }

    fn close(&self) {
        if self.received.borrow().is_empty()
            && !self.common.options.resets_on_close()
            && !self.is_listening()
        {
            // The host sends a FIN of its own when the channel is closed.
            if matches!(*self.link.borrow(), Link::Local(_)) {
                self.send_fin();
            }
            self.unlink();
        } else {
            self.abort();
        }
        PORTS.release(self);
    }
}
