//! UDP, and UDP-Lite between the enclave's own sockets. With whole checksums, as here, that differs only in
//! having ports of its own.

mod header;
mod uplink;

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;
use core::net::{Ipv4Addr, SocketAddr};

use libos_core::kernel_local;
use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net::{AF_INET, AF_UNSPEC, SOL_UDPLITE};

use crate::ip::{self, IpSocket, Names, Ports, Route};
use crate::message_queue::MessageQueue;
use crate::options::Setting;
use crate::protocol::{Common, Protocol, Shutdown};
use crate::{Caller, Incoming, MessageFlags, Outgoing, Type};
use header::Header;
use uplink::Uplink;

const MAX_LENGTH_V4: usize = 65507;
const MAX_LENGTH_V6: usize = 65527;

kernel_local! {
    static PORTS: Ports<Udp> = Ports::new(Type::Datagram);
    static LITE_PORTS: Ports<Udp> = Ports::new(Type::Datagram);
}

pub struct Udp {
    this: Weak<Self>,
    common: Common,
    names: Names,
    received: RefCell<MessageQueue<Header>>,
    /// From when it is bound to a published port, or first sends out of the enclave.
    uplink: RefCell<Option<Rc<Uplink>>>,
}

/// The socket that matches a datagram most exactly. Of equals, the newest gets it, unless they have
/// SO_REUSEPORT: then each sender keeps to one of them.
fn find(ports: &Ports<Udp>, source: SocketAddr, destination: SocketAddr) -> Option<Rc<Udp>> {
    let matching = || {
        ports
            .holders(destination.port())
            .filter(|socket| socket.takes(source, destination))
    };
    let rank = |socket: &Rc<Udp>| {
        let is_exact = !socket.names.local.get().ip().is_unspecified();
        (
            socket.names.peer.get().is_some(),
            is_exact,
            socket.common.family.get() == AF_INET,
        )
    };
    let newest = matching().max_by_key(rank)?;
    if !newest.common.options.has(Setting::ReusePort) {
        return Some(newest);
    }
    let group = || matching().filter(|socket| rank(socket) == rank(&newest));
    group().nth(usize::from(source.port()) % group().count())
}

impl Udp {
    pub fn new(family: u32, protocol: u32, owner: u32) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            common: Common::new(family, Type::Datagram, protocol),
            names: Names::new(family, owner),
            received: RefCell::default(),
            uplink: RefCell::new(None),
        })
    }

    fn this(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is borrowed")
    }

    fn is_lite(&self) -> bool {
        self.common.protocol == SOL_UDPLITE
    }

    fn ports(&self) -> &'static Ports<Self> {
        if self.is_lite() { &LITE_PORTS } else { &PORTS }
    }

    fn takes(&self, source: SocketAddr, destination: SocketAddr) -> bool {
        self.covers(destination.ip()) && self.names.peer.get().is_none_or(|peer| peer == source)
    }

    /// A datagram that finds the buffer full is dropped.
    fn deliver(&self, data: &mut Buffer, header: Header) -> Result {
        let mut received = self.received.borrow_mut();
        if received.charge() >= self.common.options.size(Setting::ReceiveBuffer) {
            data.skip(data.remaining());
            return Ok(());
        }
        received.push(data, data.remaining(), || {
            header.stamped(&self.common.options)
        })?;
        self.common.queue.wake(Events::READABLE);
        Ok(())
    }

    /// An IPv6 socket takes IPv4 addresses too. Also gives the socket a port.
    fn route(&self, address: &[u8]) -> Result<Route> {
        let is_v4 = ip::family_of(address)? == AF_INET;
        let destination = ip::parse(
            address,
            if is_v4 {
                AF_INET
            } else {
                self.common.family.get()
            },
        )?;
        let may_broadcast = self.common.options.has(Setting::Broadcast);
        ensure(
            destination.ip() != Ipv4Addr::BROADCAST || may_broadcast,
            Errno::EACCES,
        )?;
        self.ports()
            .bind_if_unbound(&self.this())
            .or(Err(Errno::EAGAIN))?;
        let route = self.names.route(&self.common, destination)?;
        ensure(route.is_local() || !self.is_lite(), Errno::ENETUNREACH).map(|()| route)
    }

    fn send_locally(&self, data: &mut Buffer, header: Header) -> Result {
        if let Some(receiver) = find(self.ports(), header.source, header.destination) {
            return receiver.deliver(data, header);
        }
        data.skip(data.remaining());
        let wants_errors = if header.destination.is_ipv4() {
            Setting::ReceiveErrors
        } else {
            Setting::ReceiveErrorsV6
        };
        if self
            .names
            .peer
            .get()
            .map_or(self.common.options.has(wants_errors), |peer| {
                peer == header.destination
            })
        {
            self.common.report(Errno::ECONNREFUSED);
        }
        Ok(())
    }
}

impl IpSocket for Udp {
    fn names(&self) -> &Names {
        &self.names
    }
}

impl Protocol for Udp {
    fn common(&self) -> &Common {
        &self.common
    }

    fn bind(&self, address: &[u8], _caller: &dyn Caller) -> Result {
        self.ports()
            .bind(&self.this(), ip::parse(address, self.common.family.get())?)?;
        if self.is_lite() {
            return Ok(());
        }
        let port = self.names.port();
        if self.faces_host() && ip::is_published(Type::Datagram, port) {
            self.uplink.replace(Some(Uplink::published(port)));
        } else if !PORTS.holders(port).any(|socket| socket.faces_host()) {
            PORTS.hint_if_on_loopback(self);
        }
        Ok(())
    }

    fn connect(&self, address: &[u8], _caller: &dyn Caller) -> Result {
        if ip::family_of(address)? == AF_UNSPEC {
            self.ports().disconnect(self);
            self.uplink.borrow_mut().take_if(|_| self.names.port() == 0);
            return Ok(());
        }
        let route = self.route(address)?;
        self.names.set_local_ip(route.source);
        self.names.peer.set(Some(route.destination));
        Ok(())
    }

    fn name(&self) -> Vec<u8> {
        ip::encode(self.names.local.get(), self.common.family.get())
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        let peer = self.names.peer.get().filter(|peer| peer.port() != 0);
        Ok(ip::encode(
            peer.ok_or(Errno::ENOTCONN)?,
            self.common.family.get(),
        ))
    }

    fn send(
        &self,
        data: &mut Buffer,
        flags: MessageFlags,
        outgoing: &Outgoing,
        _caller: Option<&dyn Caller>,
    ) -> Result {
        ensure(
            !flags.intersects(MessageFlags::OUT_OF_BAND | MessageFlags::MORE),
            Errno::EOPNOTSUPP,
        )?;
        let route = match &outgoing.to {
            Some(address) => {
                let route = self.route(address)?;
                ensure(route.destination.port() != 0, Errno::EINVAL).map(|()| route)?
            }
            None => self.names.route(
                &self.common,
                self.names.peer.get().ok_or(Errno::EDESTADDRREQ)?,
            )?,
        };
        let header = Header::outgoing(self, &route, &outgoing.control)?;
        let limit = if route.destination.is_ipv4() {
            MAX_LENGTH_V4
        } else {
            MAX_LENGTH_V6
        };
        ensure(data.remaining() <= limit, Errno::EMSGSIZE)?;
        self.common.take_error()?;
        ensure(!self.common.is_shut(Shutdown::WRITE), Errno::EPIPE)?;
        if route.is_local() {
            return self.send_locally(data, header);
        }
        self.uplink
            .borrow_mut()
            .get_or_insert_with(|| Uplink::private(self))
            .send(route.destination, data)
    }

    fn receive(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: Option<&mut Incoming>,
    ) -> Result {
        ensure(!flags.contains(MessageFlags::ERROR_QUEUE), Errno::EAGAIN)?;
        self.common.take_error()?;
        let mut received = self.received.borrow_mut();
        let Some(message) = received.messages.front() else {
            return ensure(
                self.common.is_shut(Shutdown::READ) && !flags.contains(MessageFlags::DONT_WAIT),
                Errno::EAGAIN,
            );
        };
        let result = match incoming {
            Some(incoming) => {
                message.details.describe(&self.common, incoming);
                received.peek(buffer, incoming)
            }
            None => received.peek(buffer, &mut Incoming::default()),
        };
        if !flags.contains(MessageFlags::PEEK) {
            received.pop();
        }
        result
    }

    fn shut_down(&self, directions: Shutdown) -> Result {
        self.common.shut(directions);
        ensure(self.names.peer.get().is_some(), Errno::ENOTCONN)
    }

    fn poll(&self) -> Events {
        let mut events = self.common.events();
        if !self.received.borrow().is_empty() {
            events |= Events::READABLE;
        }
        if self
            .uplink
            .borrow()
            .as_ref()
            .is_none_or(|uplink| uplink.has_room())
        {
            events |= Events::WRITABLE | Events::WRITE_BAND;
        }
        events
    }

    fn query(&self, request: u32) -> Result<usize> {
        match request {
            FIONREAD => Ok(self.received.borrow().next_length()),
            TIOCOUTQ => Ok(0),
            _ => Err(Errno::ENOTTY),
        }
    }

    fn close(&self) {
        self.ports().release(self);
    }
}
