//! The host's UDP socket that stands for a port of the enclave.
//!
//! That of a published port serves all sockets on that port which face the host. Any other serves one
//! socket, and like a NAT lets in only what comes from an address that the socket has sent to.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::rc::{Rc, Weak};
use core::cell::RefCell;
use core::net::{IpAddr, SocketAddr};

use libos_abi::message::MAX_PAYLOAD;
use libos_core::{OutOfMemory, Volatile};
use libos_host::{Channel, Endpoint};
use libos_memory::Buffer;
use libos_task::{Errno, Events, Result};

use super::{Header, PORTS, Udp, find};

/// Beyond so many addresses, the one that was first sent to is forgotten.
const MAX_CONTACTS: usize = 2048;

#[derive(Default)]
struct Contacts {
    set: BTreeSet<IpAddr>,
    by_age: VecDeque<IpAddr>,
}

impl Contacts {
    fn add(&mut self, ip: IpAddr) {
        if !self.set.insert(ip) {
            return;
        }
        if self.by_age.len() == MAX_CONTACTS
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.set.remove(&oldest);
        }
        self.by_age.push_back(ip);
    }
}

enum Scope {
    Published,
    Private(Weak<Udp>, RefCell<Contacts>),
}

pub struct Uplink {
    this: Weak<Self>,
    port: u16,
    scope: Scope,
    /// After a failure there is none, until the next send.
    channel: RefCell<Option<Channel>>,
}

impl Uplink {
    fn new(port: u16, scope: Scope) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            port,
            scope,
            channel: RefCell::new(None),
        })
    }

    pub fn published(port: u16) -> Rc<Self> {
        let shared = PORTS
            .holders(port)
            .filter_map(|socket| socket.uplink.borrow().clone())
            .find(|uplink| matches!(uplink.scope, Scope::Published));
        let uplink = shared.unwrap_or_else(|| Self::new(port, Scope::Published));
        uplink
            .channel
            .borrow_mut()
            .get_or_insert_with(|| uplink.open());
        uplink
    }

    pub fn private(socket: &Udp) -> Rc<Self> {
        Self::new(
            socket.names.port(),
            Scope::Private(socket.this.clone(), RefCell::default()),
        )
    }

    fn open(&self) -> Channel {
        let port = if matches!(self.scope, Scope::Published) {
            self.port
        } else {
            0
        };
        Channel::datagrams(port, self.this.clone())
    }

    pub fn has_room(&self) -> bool {
        self.channel
            .borrow()
            .as_ref()
            .is_none_or(|channel| channel.room() >= MAX_PAYLOAD)
    }

    pub fn send(&self, destination: SocketAddr, data: &mut Buffer) -> Result {
        if let Scope::Private(_, contacts) = &self.scope {
            contacts.borrow_mut().add(destination.ip());
        }
        self.channel
            .borrow_mut()
            .get_or_insert_with(|| self.open())
            .send_to(destination, data)
    }

    fn sockets(&self) -> impl Iterator<Item = Rc<Udp>> {
        let is_served = |socket: &Rc<Udp>| {
            socket
                .uplink
                .borrow()
                .as_deref()
                .is_some_and(|uplink| core::ptr::eq(uplink, self))
        };
        PORTS.holders(self.port).filter(is_served)
    }

    fn receiver(&self, header: &Header) -> Option<Rc<Udp>> {
        match &self.scope {
            Scope::Published => find(&PORTS, header.source, header.destination),
            Scope::Private(socket, contacts) => socket.upgrade().filter(|socket| {
                contacts.borrow().set.contains(&header.source.ip())
                    && socket.takes(header.source, header.destination)
            }),
        }
    }
}

impl Endpoint for Uplink {
    /// The receiver's buffer bounds what waits, so the credit goes back at once. Without memory, the
    /// datagram is lost, as any may be.
    fn received(
        self: Rc<Self>,
        data: Volatile,
        sender: Option<SocketAddr>,
    ) -> core::result::Result<(), OutOfMemory> {
        let header = Header::from_host(sender.expect("a datagram has a sender"), self.port);
        if let Some(receiver) = self.receiver(&header) {
            let _ = receiver.deliver(&mut Buffer::source(data), header);
        }
        if let Some(channel) = &*self.channel.borrow() {
            channel.consumed(data.len());
        }
        Ok(())
    }

    fn writable(self: Rc<Self>) {
        if self.has_room() {
            self.sockets()
                .for_each(|socket| socket.common.queue.wake(Events::WRITABLE));
        }
    }

    fn failed(self: Rc<Self>, error: Errno) {
        self.channel.take();
        self.sockets()
            .for_each(|socket| socket.common.report(error));
    }
}
