//! Which sockets hold which ports.
//!
//! Only sockets that share a port are ever searched, and an accepted connection holds none. Each outgoing
//! connection has an ephemeral port of its own, whatever its destination.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ops::Range;

use libos_core::{cpu, kernel_local};
use libos_task::{Errno, Result, ensure};

use super::{Names, is_local, own_address};
use crate::Type;
use crate::message_queue::reserve_entry;
use crate::options::Setting;
use crate::protocol::Protocol;

/// Linux's default.
const EPHEMERAL: Range<u16> = 32768..61000;

kernel_local! {
    /// With whether the user has had the hint about the loopback.
    static PUBLISHED: RefCell<BTreeMap<(Type, u16), bool>> = RefCell::new(BTreeMap::new());
}

/// Lets the host reach this port. It must come before any socket is bound.
pub fn publish(port: u16, is_udp: bool) {
    let kind = if is_udp { Type::Datagram } else { Type::Stream };
    if port != 0 {
        PUBLISHED.borrow_mut().insert((kind, port), false);
    }
}

pub fn is_published(kind: Type, port: u16) -> bool {
    PUBLISHED.borrow().contains_key(&(kind, port))
}

pub trait IpSocket: Protocol {
    fn names(&self) -> &Names;

    /// Whether it is bound to `ip`, or to a wildcard that includes it.
    fn covers(&self, ip: IpAddr) -> bool {
        match self.names().local.get().ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            local if local.is_unspecified() => {
                ip.is_ipv6() || !self.common().options.has(Setting::V6Only)
            }
            local => local == ip,
        }
    }

    /// Whether it covers an address of `eth0`.
    fn faces_host(&self) -> bool {
        self.covers(own_address(self.names().local.get().ip()))
    }
}

fn conflicts<T: IpSocket>(socket: &T, other: &T) -> bool {
    let both_have = |setting| {
        [socket, other]
            .iter()
            .all(|one| one.common().options.has(setting))
    };
    let covers = |one: &T, another: &T| one.covers(another.names().local.get().ip());
    let may_share = (both_have(Setting::ReuseAddress) && !other.is_listening())
        || (both_have(Setting::ReusePort) && socket.names().owner == other.names().owner);
    !core::ptr::eq(socket, other) && (covers(socket, other) || covers(other, socket)) && !may_share
}

pub struct Ports<T> {
    kind: Type,
    holders: RefCell<BTreeMap<u16, VecDeque<Weak<T>>>>,
    /// Where the search for an ephemeral port goes on, so that it rarely meets one that is taken.
    next: Cell<Option<usize>>,
}

impl<T: IpSocket> Ports<T> {
    pub const fn new(kind: Type) -> Self {
        Self {
            kind,
            holders: RefCell::new(BTreeMap::new()),
            next: Cell::new(None),
        }
    }

    /// The sockets that hold `port`, oldest first.
    pub fn holders(&self, port: u16) -> impl Iterator<Item = Rc<T>> {
        (0..).map_while(move |index| self.holders.borrow().get(&port)?.get(index)?.upgrade())
    }

    pub fn has_conflict(&self, socket: &T) -> bool {
        self.holders(socket.names().port())
            .any(|other| conflicts(socket, &other))
    }

    /// It is never a published one, so the host cannot reach a socket by chance.
    fn ephemeral(&self) -> Result<u16> {
        let start = self
            .next
            .get()
            .unwrap_or_else(|| cpu::random() as u16 as usize);
        for index in start..start + EPHEMERAL.len() {
            let port = EPHEMERAL.start + (index % EPHEMERAL.len()) as u16;
            if !self.holders.borrow().contains_key(&port) && !is_published(self.kind, port) {
                self.next.set(Some(index + 1));
                return Ok(port);
            }
        }
        Err(Errno::EADDRINUSE)
    }

    /// Gives a socket that has no port this address, with an ephemeral port for 0.
    fn claim(&self, socket: &Rc<T>, mut address: SocketAddr) -> Result {
        if address.port() == 0 {
            address.set_port(self.ephemeral()?);
        }
        self.holders
            .borrow()
            .get(&address.port())
            .map_or(Ok(()), reserve_entry)?;
        let old = socket.names().local.replace(address);
        if self.has_conflict(socket) {
            socket.names().local.set(old);
            return Err(Errno::EADDRINUSE);
        }
        self.holders
            .borrow_mut()
            .entry(address.port())
            .or_default()
            .push_back(Rc::downgrade(socket));
        Ok(())
    }

    pub fn bind(&self, socket: &Rc<T>, address: SocketAddr) -> Result {
        let (ip, options) = (address.ip(), &socket.common().options);
        let is_group = ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
        ensure(ip.is_ipv6() || !options.has(Setting::V6Only), Errno::EINVAL)?;
        ensure(
            ip.is_unspecified() || is_local(ip) || is_group,
            Errno::EADDRNOTAVAIL,
        )?;
        ensure(socket.names().port() == 0, Errno::EINVAL)?;
        if address.port() == 0 && options.has(Setting::BindWithoutPort) {
            socket.names().local.set(address);
        } else {
            self.claim(socket, address)?;
        }
        socket.names().chosen.set(address);
        Ok(())
    }

    pub fn bind_if_unbound(&self, socket: &Rc<T>) -> Result {
        match socket.names().port() {
            0 => self.claim(socket, socket.names().local.get()),
            _ => Ok(()),
        }
    }

    /// It keeps its address, for `getsockname`.
    pub fn release(&self, socket: &T) {
        let (port, mut holders) = (socket.names().port(), self.holders.borrow_mut());
        if let Some(sharers) = holders.get_mut(&port) {
            sharers.retain(|sharer| !core::ptr::eq(sharer.as_ptr(), socket));
            if sharers.is_empty() {
                holders.remove(&port);
            }
        }
    }

    /// Leaves the socket with what the program chose of its address, and no peer.
    pub fn disconnect(&self, socket: &T) {
        let names = socket.names();
        if names.chosen.get().port() == 0 {
            self.release(socket);
        }
        names.local.set(names.chosen.get());
        names.peer.set(None);
    }

    /// For a socket that serves a published port, where no socket faces the host.
    pub fn hint_if_on_loopback(&self, socket: &T) {
        let address = socket.names().local.get();
        if let Some(has_hinted @ false) =
            PUBLISHED.borrow_mut().get_mut(&(self.kind, address.port()))
            && address.ip().is_loopback()
        {
            *has_hinted = true;
            libos_host::advise(format_args!(
                "motte: port {} is published, but the program listens on {address}, which the host cannot reach: have it listen on 0.0.0.0 or ::",
                address.port()
            ));
        }
    }
}
