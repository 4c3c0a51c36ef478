//! AF_UNIX.
//!
//! A socket outlives its last descriptor while a peer refers to it, because that can still ask for its
//! name. It is then closed: it holds no message and no peer of its own.

mod in_flight;
mod names;
mod transfer;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};

use libos_memory::{Buffer, frames};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::{Credentials, Inode, OpenFile};
use linux_raw_sys::ioctl::{FIONREAD, SIOCATMARK, TIOCOUTQ};
use linux_raw_sys::net::{AF_UNIX, AF_UNSPEC, SO_PEERCRED, SO_PEERGROUPS, SOL_SOCKET};

use crate::message_queue::MessageQueue;
use crate::options::{Setting, encode};
use crate::protocol::{Common, Protocol, Shutdown};
use crate::{Caller, Identity, Incoming, MessageFlags, Outgoing, Socket, Type, ip};
use names::Name;
use transfer::Details;

/// A process as it was when it listened or connected.
#[derive(Clone)]
struct Process {
    pid: u32,
    credentials: Rc<Credentials>,
}

impl Process {
    fn of(caller: &dyn Caller) -> Option<Self> {
        Some(Self {
            pid: caller.pid(),
            credentials: caller.credentials(),
        })
    }
}

pub struct Unix {
    this: Weak<Self>,
    common: Common,
    /// That of its file, which a connection gets when it is accepted.
    inode: OnceCell<Rc<Inode>>,
    name: OnceCell<Name>,
    peer: RefCell<Option<Rc<Self>>>,
    /// A listener has its own here, for its clients.
    peer_process: RefCell<Option<Process>>,
    received: RefCell<MessageQueue<Details>>,
    /// Only a listener has one. As on Linux, one more connection than this fits.
    backlog: Cell<Option<usize>>,
    connections: RefCell<VecDeque<Rc<Self>>>,
    /// The sockets that wait for room in `received` or `connections`, by their addresses in memory.
    blocked: RefCell<BTreeMap<usize, Weak<Self>>>,
    /// The closed ones among those are dropped when there are this many in all.
    next_purge: Cell<usize>,
    is_closed: Cell<bool>,
}

impl Unix {
    pub fn new(kind: Type) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            common: Common::new(AF_UNIX, kind, 0),
            inode: OnceCell::new(),
            name: OnceCell::new(),
            peer: RefCell::new(None),
            peer_process: RefCell::new(None),
            received: RefCell::default(),
            backlog: Cell::new(None),
            connections: RefCell::default(),
            blocked: RefCell::default(),
            next_purge: Cell::new(0),
            is_closed: Cell::new(false),
        })
    }

    pub fn pair(kind: Type, caller: &dyn Caller) -> [Rc<Self>; 2] {
        let ends = [Self::new(kind), Self::new(kind)];
        ends[0].link(&ends[1], Process::of(caller));
        ends[1].link(&ends[0], Process::of(caller));
        ends
    }

    pub fn of(open: &OpenFile) -> Option<&Self> {
        open.downcast::<Socket>()?.downcast()
    }

    pub fn set_inode(&self, inode: &Rc<Inode>) {
        self.inode.get_or_init(|| inode.clone());
    }

    fn link(&self, peer: &Rc<Self>, process: Option<Process>) {
        self.peer.replace(Some(peer.clone()));
        self.peer_process.replace(process);
    }

    fn peer(&self) -> Option<Rc<Self>> {
        self.peer.borrow().clone()
    }

    fn has_connections(&self) -> bool {
        self.common.kind != Type::Datagram
    }

    /// Has `sender` woken when there is room again.
    fn block(&self, sender: &Self) {
        let mut blocked = self.blocked.borrow_mut();
        if blocked.len() >= self.next_purge.get() {
            blocked.retain(|_, sender| sender.strong_count() > 0);
            self.next_purge.set(2 * blocked.len() + 16);
        }
        blocked.insert(sender.this.as_ptr().addr(), sender.this.clone());
    }

    fn wake_blocked(&self) {
        for sender in self.blocked.take().values().filter_map(Weak::upgrade) {
            sender.common.queue.wake(Events::WRITABLE);
        }
    }

    fn connect_datagrams(&self, address: &[u8], caller: &dyn Caller) -> Result {
        let peer = match ip::family_of(address)? {
            AF_UNSPEC => None,
            _ => Some(self.find(address, caller)?),
        };
        ensure(
            peer.as_ref().is_none_or(|peer| peer.hears(self)),
            Errno::EPERM,
        )?;
        let is_same = peer.as_ref().map(Rc::as_ptr) == self.peer.borrow().as_ref().map(Rc::as_ptr);
        if self.peer.replace(peer).is_some() && !is_same {
            self.discard_messages();
            self.common.queue.wake(Events::WRITABLE);
        }
        Ok(())
    }

    fn connect_to_listener(&self, address: &[u8], caller: &dyn Caller) -> Result {
        let listener = self.find(address, caller)?;
        let backlog = listener
            .backlog
            .get()
            .filter(|_| !listener.common.is_shut(Shutdown::READ));
        if listener.connections.borrow().len() > backlog.ok_or(Errno::ECONNREFUSED)? {
            listener.block(self);
            return Err(Errno::EAGAIN);
        }
        ensure(self.peer.borrow().is_none(), Errno::EISCONN)?;
        ensure(!self.is_listening(), Errno::EINVAL)?;
        let server = Self::new(self.common.kind);
        server
            .name
            .get_or_init(|| listener.name.get().expect("it was found").clone());
        server.common.options.set(
            Setting::PassCredentials,
            listener.common.options.get(Setting::PassCredentials),
        );
        server.link(
            &self.this.upgrade().expect("it is borrowed"),
            Process::of(caller),
        );
        self.link(&server, listener.peer_process.borrow().clone());
        listener.connections.borrow_mut().push_back(server);
        listener.common.queue.wake(Events::READABLE);
        Ok(())
    }

    /// A connection that ends with something unread is reset.
    fn end(&self, is_reset: bool) {
        self.is_closed.set(true);
        self.common.shutdown.set(Shutdown::all());
        if let Some(peer) = self.peer.take().filter(|_| self.has_connections()) {
            if is_reset {
                peer.common.error.set(Some(Errno::ECONNRESET));
            }
            peer.common.shut(Shutdown::all());
        }
        self.discard_messages();
    }
}

impl Protocol for Unix {
    fn common(&self) -> &Common {
        &self.common
    }

    fn bind(&self, address: &[u8], caller: &dyn Caller) -> Result {
        self.take_name(address, caller)
    }

    fn connect(&self, address: &[u8], caller: &dyn Caller) -> Result {
        self.autobind_for_credentials()?;
        match self.has_connections() {
            true => self.connect_to_listener(address, caller),
            false => self.connect_datagrams(address, caller),
        }
    }

    fn listen(&self, backlog: usize, caller: &dyn Caller) -> Result {
        ensure(self.has_connections(), Errno::EOPNOTSUPP)?;
        ensure(
            self.name.get().is_some() && self.peer.borrow().is_none(),
            Errno::EINVAL,
        )?;
        self.backlog.set(Some(backlog));
        self.peer_process.replace(Process::of(caller));
        self.wake_blocked();
        Ok(())
    }

    fn is_listening(&self) -> bool {
        self.backlog.get().is_some()
    }

    fn accept(&self, may_wait: bool) -> Result<(Rc<dyn Protocol>, Vec<u8>)> {
        ensure(self.has_connections(), Errno::EOPNOTSUPP)?;
        ensure(self.is_listening(), Errno::EINVAL)?;
        let error = if may_wait && self.common.is_shut(Shutdown::READ) {
            Errno::EINVAL
        } else {
            Errno::EAGAIN
        };
        let connection = self.connections.borrow_mut().pop_front().ok_or(error)?;
        self.wake_blocked();
        let peer = connection.peer_name()?;
        Ok((connection, peer))
    }

    fn name(&self) -> Vec<u8> {
        names::encode(self.name.get())
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        Ok(self.peer().ok_or(Errno::ENOTCONN)?.name())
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
        if !outgoing.files.is_empty() {
            in_flight::make_room(outgoing.files.len())?;
        }
        match self.common.kind {
            Type::Stream => self.send_stream(data, outgoing),
            _ => self.send_datagram(data, outgoing, caller),
        }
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
        match self.common.kind {
            Type::Stream => self.receive_stream(buffer, flags, incoming),
            _ => self.receive_datagram(buffer, flags, incoming.unwrap_or(&mut Incoming::default())),
        }
    }

    fn shut_down(&self, directions: Shutdown) -> Result {
        self.common.shut(directions);
        self.wake_blocked();
        if let Some(peer) = self.peer().filter(|_| self.has_connections()) {
            let mut mirrored = Shutdown::empty();
            mirrored.set(Shutdown::READ, directions.contains(Shutdown::WRITE));
            mirrored.set(Shutdown::WRITE, directions.contains(Shutdown::READ));
            peer.common.shut(mirrored);
        }
        Ok(())
    }

    fn poll(&self) -> Events {
        let mut events = self.common.events();
        if !self.received.borrow().is_empty() || !self.connections.borrow().is_empty() {
            events |= Events::READABLE;
        }
        match &*self.peer.borrow() {
            _ if self.is_listening() => {}
            Some(peer) if !peer.is_writable_for(self) => peer.block(self),
            None if self.has_connections() => {
                events |= Events::WRITABLE | Events::WRITE_BAND | Events::HANGUP
            }
            _ => events |= Events::WRITABLE | Events::WRITE_BAND,
        }
        events
    }

    fn query(&self, request: u32) -> Result<usize> {
        match request {
            FIONREAD if self.is_listening() => Err(Errno::EINVAL),
            FIONREAD if self.has_connections() => Ok(self.received.borrow().bytes.len()),
            FIONREAD => Ok(self.received.borrow().next_length()),
            TIOCOUTQ => Ok(self
                .peer()
                .map_or(0, |peer| peer.received.borrow().charge())),
            SIOCATMARK => Ok(0),
            _ => Err(Errno::ENOTTY),
        }
    }

    fn computed_option(&self, level: u32, name: u32) -> Option<Result<Vec<u8>>> {
        let Process { pid, credentials } = self.peer_process.borrow().clone()?;
        let (uid, gid, groups) = (
            credentials.user.effective,
            credentials.group.effective,
            &credentials.groups[..],
        );
        match (level, name) {
            (SOL_SOCKET, SO_PEERCRED) => Some(encode(&Identity { pid, uid, gid })),
            (SOL_SOCKET, SO_PEERGROUPS) => Some(
                frames::reserve(size_of_val(groups))
                    .map_err(Errno::from)
                    .and_then(|()| encode(groups)),
            ),
            _ => None,
        }
    }

    fn option_changed(&self, setting: Setting) {
        if setting == Setting::SendBuffer {
            self.common.queue.wake(Events::WRITABLE);
        }
    }

    fn close(&self) {
        self.release_name();
        let has_unread = !self.received.borrow().is_empty();
        self.end(has_unread);
        self.connections
            .take()
            .iter()
            .for_each(|connection| connection.end(true));
        in_flight::collect_if_due();
    }
}
