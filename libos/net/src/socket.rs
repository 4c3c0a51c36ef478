//! A socket as a file.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;

use libos_memory::{AddressSpace, Buffer};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{Attributes, Content, File, Inode, Kind, OpenFile, OpenFlags};
use linux_raw_sys::net::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM,
    SOL_TCP, SOL_UDP, SOL_UDPLITE,
};

use crate::netlink::Netlink;
use crate::protocol::{MAX_BACKLOG, Protocol, Shutdown};
use crate::tcp::Tcp;
use crate::udp::Udp;
use crate::unix::Unix;
use crate::{Caller, Incoming, MessageFlags, Outgoing, Type, interfaces, options};

/// Linux's SOCK_MAX and IPPROTO_MAX.
const TYPES: u32 = 11;
const IP_PROTOCOLS: u32 = 263;

/// Addresses are the bytes of a `sockaddr`.
pub struct Socket(Rc<dyn Protocol>);

fn unix_type(kind: u32, protocol: u32) -> Result<Type> {
    ensure(protocol == 0 || protocol == AF_UNIX, Errno::EPROTONOSUPPORT)?;
    match kind {
        SOCK_STREAM => Ok(Type::Stream),
        SOCK_DGRAM | SOCK_RAW => Ok(Type::Datagram),
        SOCK_SEQPACKET => Ok(Type::SequencedPacket),
        _ => Err(Errno::ESOCKTNOSUPPORT),
    }
}

impl Socket {
    pub fn new(family: u32, kind: u32, protocol: u32, caller: &dyn Caller) -> Result<Self> {
        ensure(kind < TYPES, Errno::EINVAL)?;
        let owner = caller.credentials().user.file_system;
        Ok(Self(match (family, kind, protocol) {
            (AF_UNIX, ..) => Unix::new(unix_type(kind, protocol)?),
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | SOL_TCP) => Tcp::new(family, owner),
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | SOL_UDP) => Udp::new(family, SOL_UDP, owner),
            (AF_INET | AF_INET6, SOCK_DGRAM, SOL_UDPLITE) => Udp::new(family, protocol, owner),
            (AF_INET | AF_INET6, _, IP_PROTOCOLS..) => return Err(Errno::EINVAL),
            (AF_INET | AF_INET6, SOCK_RAW, 1..) => return Err(Errno::EPERM),
            (AF_INET | AF_INET6, SOCK_STREAM | SOCK_DGRAM | SOCK_RAW, _) => {
                return Err(Errno::EPROTONOSUPPORT);
            }
            (AF_NETLINK, SOCK_DGRAM, _) => Netlink::new(Type::Datagram, protocol)?,
            (AF_NETLINK, SOCK_RAW, _) => Netlink::new(Type::Raw, protocol)?,
            (AF_INET | AF_INET6 | AF_NETLINK, ..) => return Err(Errno::ESOCKTNOSUPPORT),
            _ => return Err(Errno::EAFNOSUPPORT),
        }))
    }

    pub fn pair(family: u32, kind: u32, protocol: u32, caller: &dyn Caller) -> Result<[Self; 2]> {
        Self::new(family, kind, protocol, caller)?;
        ensure(family == AF_UNIX, Errno::EOPNOTSUPP)?;
        Ok(Unix::pair(unix_type(kind, protocol)?, caller).map(|end| Self(end)))
    }

    pub fn open(self, flags: OpenFlags, caller: &dyn Caller) -> Rc<OpenFile> {
        let credentials = caller.credentials();
        let attributes = Attributes::new(
            0o777,
            credentials.user.file_system,
            credentials.group.file_system,
        );
        let inode = Inode::unnamed(Kind::Socket, Content::empty(Kind::Socket), attributes);
        let open = OpenFile::new(inode, flags | OpenFlags::READ_WRITE, Box::new(self));
        if let Some(unix) = Unix::of(&open) {
            unix.set_inode(&open.inode);
        }
        open
    }

    pub(crate) fn downcast<T: Protocol>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub fn family(&self) -> u32 {
        self.0.common().family.get()
    }

    pub fn bind(&self, address: &[u8], caller: &dyn Caller) -> Result {
        self.0.bind(address, caller)
    }

    pub fn listen(&self, backlog: u32, caller: &dyn Caller) -> Result {
        self.0.listen(MAX_BACKLOG.min(backlog as usize), caller)
    }

    /// The connection, and its peer's address.
    pub fn accept(&self, may_wait: bool) -> Result<(Self, Vec<u8>)> {
        self.0
            .accept(may_wait)
            .map(|(connection, peer)| (Self(connection), peer))
    }

    /// After EINPROGRESS, EALREADY or EAGAIN, the same call gives the outcome once the socket is writable.
    pub fn connect(&self, address: &[u8], caller: &dyn Caller) -> Result {
        self.0.connect(address, caller)
    }

    pub fn name(&self) -> Vec<u8> {
        self.0.name()
    }

    pub fn peer_name(&self) -> Result<Vec<u8>> {
        self.0.peer_name()
    }

    /// Like [`File::write`]. A call that goes on after a wait must count what it has sent as done.
    #[inline]
    pub fn send(
        &self,
        data: &mut Buffer,
        flags: MessageFlags,
        outgoing: &Outgoing,
        caller: &dyn Caller,
    ) -> Result {
        self.0.send(data, flags, outgoing, Some(caller))
    }

    /// Like [`File::read`], but with WAIT_ALL a stream gives EAGAIN until the buffer is full. A call that
    /// goes on after a wait must count what it has received as done.
    #[inline]
    pub fn receive(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: &mut Incoming,
    ) -> Result {
        self.0.receive(buffer, flags, Some(incoming))
    }

    pub fn shut_down(&self, how: u32) -> Result {
        ensure(how <= 2, Errno::EINVAL)?;
        self.0.shut_down(Shutdown::from_bits_retain(how as u8 + 1))
    }

    pub fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        options::get(&*self.0, level, name)
    }

    pub fn set_option(&self, level: u32, name: u32, value: &[u8], caller: &dyn Caller) -> Result {
        options::set(&*self.0, level, name, value, caller)
    }
}

impl File for Socket {
    fn read(&self, open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        if buffer.remaining() == 0 {
            return Ok(());
        }
        let mut flags = MessageFlags::empty();
        flags.set(MessageFlags::DONT_WAIT, open.has(OpenFlags::NONBLOCK));
        self.0.receive(buffer, flags, None)
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        self.0
            .send(buffer, MessageFlags::empty(), &Outgoing::default(), None)
    }

    fn raises_sigpipe(&self) -> bool {
        self.0.common().kind == Type::Stream
    }

    fn poll(&self) -> Events {
        self.0.poll()
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.common().queue)
    }

    fn timeout(&self, events: Events) -> Option<u64> {
        let options = &self.0.common().options;
        match events.intersects(Events::READABLE) {
            true => options.receive_timeout.get(),
            false => options.send_timeout.get(),
        }
    }

    fn ioctl(&self, request: u32, argument: u64, memory: &AddressSpace) -> Result<usize> {
        match self.0.query(request) {
            Err(Errno::ENOTTY) => interfaces::ioctl(request, argument, memory)?,
            answer => memory.write(argument, &(answer? as u32))?,
        }
        Ok(0)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.close();
    }
}
