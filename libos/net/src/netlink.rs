//! NETLINK_ROUTE, as far as listing the interfaces and their addresses.
//!
//! A socket may join groups, and rightly never hears from them, as nothing ever changes.

use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_NETLINK};
use linux_raw_sys::netlink::rt_scope_t::{RT_SCOPE_HOST, RT_SCOPE_UNIVERSE};
use linux_raw_sys::netlink::*;
use zerocopy::IntoBytes;

use crate::interfaces::{INTERFACES, Interface, QUEUE_LENGTH};
use crate::message_queue::MessageQueue;
use crate::options::{Setting, decode};
use crate::protocol::{Common, Protocol};
use crate::{Caller, Incoming, MessageFlags, Outgoing, Type};

/// Of what one call sends.
const MAX_LENGTH: usize = 32 << 10;
const ALIGNMENT: usize = 4;
const HEADER: usize = size_of::<Header>();
const GET_LINK: u16 = RTM_GETLINK as u16;
const GET_ADDRESS: u16 = RTM_GETADDR as u16;
const IF_OPER_UP: u8 = 6;

libos_abi::plain_data! {
    /// A `sockaddr_nl`.
    struct Address {
        family: u16,
        padding: u16,
        port: u32,
        groups: u32,
    }

    /// An `nlmsghdr`.
    struct Header {
        length: u32,
        kind: u16,
        flags: u16,
        sequence: u32,
        port: u32,
    }
}

kernel_local! {
    static PORTS: RefCell<BTreeSet<u32>> = RefCell::new(BTreeSet::new());
    /// Linux too counts down from here, for a process whose own number is taken.
    static LAST_AUTOMATIC_PORT: Cell<u32> = Cell::new(-4096i32 as u32);
}

pub struct Netlink {
    common: Common,
    /// 0 until it is bound.
    port: Cell<u32>,
    groups: Cell<u32>,
    received: RefCell<MessageQueue<()>>,
}

fn parse(address: &[u8]) -> Result<Address> {
    let address: Address = decode(address)?;
    ensure(u32::from(address.family) == AF_NETLINK, Errno::EINVAL).map(|()| address)
}

/// Only the kernel can be sent to.
fn check_destination(address: &[u8]) -> Result {
    let address = parse(address)?;
    ensure(address.port == 0 && address.groups == 0, Errno::EPERM)
}

fn encode(port: u32, groups: u32) -> Vec<u8> {
    Address {
        family: AF_NETLINK as u16,
        padding: 0,
        port,
        groups,
    }
    .as_bytes()
    .into()
}

fn with_attributes(mut body: Vec<u8>, attributes: &[(u16, &[u8])]) -> Vec<u8> {
    for (kind, value) in attributes {
        body.extend([(ALIGNMENT + value.len()) as u16, *kind].as_bytes());
        body.extend(*value);
        body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
    }
    body
}

fn terminated(name: &str) -> Vec<u8> {
    [name.as_bytes(), &[0]].concat()
}

/// An `ifinfomsg` and its attributes.
fn describe_link(interface: &Interface) -> Vec<u8> {
    let body = [
        [0, interface.hardware_type].as_bytes(),
        [interface.index, interface.flags, 0].as_bytes(),
    ]
    .concat();
    let attributes: [(u16, &[u8]); _] = [
        (IFLA_IFNAME as u16, &terminated(interface.name)),
        (IFLA_ADDRESS as u16, &interface.hardware_address),
        (IFLA_MTU as u16, interface.mtu.as_bytes()),
        (IFLA_TXQLEN as u16, QUEUE_LENGTH.as_bytes()),
        (IFLA_OPERSTATE as u16, &[IF_OPER_UP]),
    ];
    with_attributes(body, &attributes)
}

/// An `ifaddrmsg` and its attributes.
fn describe_address(interface: &Interface, family: u32) -> Vec<u8> {
    let ((v4, v4_prefix), (v6, v6_prefix)) = (interface.v4, interface.v6);
    let scope = if v4.is_loopback() {
        RT_SCOPE_HOST
    } else {
        RT_SCOPE_UNIVERSE
    };
    let body = |prefix| {
        [
            [family as u8, prefix, IFA_F_PERMANENT as u8, scope as u8],
            interface.index.to_ne_bytes(),
        ]
        .concat()
    };
    if family == AF_INET6 {
        return with_attributes(body(v6_prefix), &[(IFA_ADDRESS as u16, &v6.octets())]);
    }
    let attributes: [(u16, &[u8]); _] = [
        (IFA_ADDRESS as u16, &v4.octets()),
        (IFA_LOCAL as u16, &v4.octets()),
        (IFA_LABEL as u16, &terminated(interface.name)),
    ];
    with_attributes(body(v4_prefix), &attributes)
}

impl Netlink {
    pub fn new(kind: Type, protocol: u32) -> Result<Rc<Self>> {
        ensure(protocol == NETLINK_ROUTE, Errno::EPROTONOSUPPORT)?;
        let common = Common::new(AF_NETLINK, kind, protocol);
        Ok(Rc::new(Self {
            common,
            port: Cell::new(0),
            groups: Cell::new(0),
            received: RefCell::default(),
        }))
    }

    fn claim(&self, port: u32) -> bool {
        let is_free = port != 0 && PORTS.borrow_mut().insert(port);
        if is_free {
            self.port.set(port);
        }
        is_free
    }

    fn bind_if_unbound(&self, pid: u32) {
        let mut port = pid;
        while self.port.get() == 0 && !self.claim(port) {
            LAST_AUTOMATIC_PORT.update(|port| port.wrapping_sub(1));
            port = LAST_AUTOMATIC_PORT.get();
        }
    }

    /// Queues one datagram, with a message for each body.
    fn reply(&self, request: &Header, kind: u16, flags: u32, bodies: &[Vec<u8>]) -> Result {
        let mut datagram = Vec::new();
        for body in bodies {
            let length = (HEADER + body.len()) as u32;
            let header = Header {
                length,
                kind,
                flags: flags as u16,
                sequence: request.sequence,
                port: self.port.get(),
            };
            datagram.extend(header.as_bytes().iter().chain(body));
        }
        let mut received = self.received.borrow_mut();
        ensure(
            received.charge() < self.common.options.size(Setting::ReceiveBuffer),
            Errno::ENOBUFS,
        )?;
        received.push(&mut Buffer::source(&datagram[..]), datagram.len(), || ())?;
        self.common.queue.wake(Events::READABLE);
        Ok(())
    }

    fn answer(&self, request: &Header, body: &[u8]) -> Result {
        let is_dump = u32::from(request.flags) & NLM_F_DUMP != 0;
        let (kind, bodies): (_, Vec<_>) = match request.kind {
            GET_LINK if is_dump => (RTM_NEWLINK, INTERFACES.iter().map(describe_link).collect()),
            GET_ADDRESS if is_dump => {
                let families: &[u32] = match body.first().copied().map(u32::from) {
                    Some(AF_INET) => &[AF_INET],
                    Some(AF_INET6) => &[AF_INET6],
                    _ => &[AF_INET, AF_INET6],
                };
                let describe = |&family| {
                    INTERFACES
                        .iter()
                        .map(move |interface| describe_address(interface, family))
                };
                (RTM_NEWADDR, families.iter().flat_map(describe).collect())
            }
            _ => {
                let error = Errno::EOPNOTSUPP.number().wrapping_neg();
                let body = [error.as_bytes(), request.as_bytes()].concat();
                return self.reply(request, NLMSG_ERROR as u16, NLM_F_CAPPED, &[body]);
            }
        };
        self.reply(request, kind as u16, NLM_F_MULTI, &bodies)?;
        self.reply(
            request,
            NLMSG_DONE as u16,
            NLM_F_MULTI,
            &[0u32.as_bytes().into()],
        )
    }
}

impl Protocol for Netlink {
    fn common(&self) -> &Common {
        &self.common
    }

    fn bind(&self, address: &[u8], caller: &dyn Caller) -> Result {
        let address = parse(address)?;
        match (self.port.get(), address.port) {
            (0, 0) => self.bind_if_unbound(caller.pid()),
            (0, port) => ensure(self.claim(port), Errno::EADDRINUSE)?,
            (old, new) => ensure(old == new, Errno::EINVAL)?,
        }
        self.groups.set(address.groups);
        Ok(())
    }

    fn connect(&self, address: &[u8], caller: &dyn Caller) -> Result {
        check_destination(address).map(|()| self.bind_if_unbound(caller.pid()))
    }

    fn name(&self) -> Vec<u8> {
        encode(self.port.get(), self.groups.get())
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        Ok(encode(0, 0))
    }

    fn send(
        &self,
        data: &mut Buffer,
        flags: MessageFlags,
        outgoing: &Outgoing,
        caller: Option<&dyn Caller>,
    ) -> Result {
        ensure(
            !flags.contains(MessageFlags::OUT_OF_BAND),
            Errno::EOPNOTSUPP,
        )?;
        outgoing.to.as_deref().map_or(Ok(()), check_destination)?;
        ensure(data.remaining() <= MAX_LENGTH, Errno::EMSGSIZE)?;
        self.bind_if_unbound(caller.map_or(0, Caller::pid));
        let mut requests = alloc::vec![0; data.remaining()];
        data.take_bytes(&mut requests)?;
        let mut rest = &requests[..];
        while let Ok(request) = decode::<Header>(rest)
            && let Some(body) = rest.get(HEADER..request.length as usize)
        {
            if u32::from(request.flags) & NLM_F_REQUEST != 0
                && let Err(error) = self.answer(&request, body)
            {
                self.common.report(error);
            }
            rest = rest
                .get((HEADER + body.len()).next_multiple_of(ALIGNMENT)..)
                .unwrap_or_default();
        }
        Ok(())
    }

    fn receive(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: Option<&mut Incoming>,
    ) -> Result {
        ensure(
            !flags.contains(MessageFlags::OUT_OF_BAND),
            Errno::EOPNOTSUPP,
        )?;
        self.common.take_error()?;
        let (mut received, mut unwanted) = (self.received.borrow_mut(), Incoming::default());
        ensure(!received.is_empty(), Errno::EAGAIN)?;
        let incoming = incoming.unwrap_or(&mut unwanted);
        incoming.from = encode(0, 0);
        let result = received.peek(buffer, incoming);
        if !flags.contains(MessageFlags::PEEK) {
            received.pop();
        }
        result
    }

    fn poll(&self) -> Events {
        let mut events = self.common.events() | Events::WRITABLE | Events::WRITE_BAND;
        events.set(Events::READABLE, !self.received.borrow().is_empty());
        events
    }

    fn close(&self) {
        PORTS.borrow_mut().remove(&self.port.get());
    }
}
