//! Listening sockets, and the connections that wait to be accepted.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefMut};
use core::net::SocketAddr;

use libos_core::kernel_local;
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::net::AF_INET;

use super::{Link, PORTS, Reported, State, Tcp, published};
use crate::ip::{IpSocket, Names};
use crate::message_queue::reserve_entry;
use crate::protocol::Protocol;

#[derive(Default)]
pub struct Backlog {
    /// As on Linux, one more than this fits.
    limit: usize,
    established: VecDeque<Rc<Tcp>>,
    /// The clients that found it full. On Linux, they would send their SYN again.
    waiting: VecDeque<Weak<Tcp>>,
}

kernel_local! {
    /// Listeners that share a port through SO_REUSEPORT take turns.
    static TURN: Cell<usize> = Cell::new(0);
}

pub fn listeners(port: u16) -> impl Iterator<Item = Rc<Tcp>> {
    PORTS.holders(port).filter(|socket| socket.is_listening())
}

/// Of those that match `destination` most exactly, one that has room if any has.
pub fn find(destination: SocketAddr) -> Option<Rc<Tcp>> {
    let matching =
        || listeners(destination.port()).filter(|listener| listener.covers(destination.ip()));
    let rank = |listener: &Rc<Tcp>| {
        let is_exact = !listener.names.local.get().ip().is_unspecified();
        (
            is_exact,
            listener.common.family.get() == AF_INET,
            listener.room() > 0,
        )
    };
    let best = matching().map(|listener| rank(&listener)).max()?;
    let group = || matching().filter(|listener| rank(listener) == best);
    TURN.update(|turn| turn.wrapping_add(1));
    group().nth(TURN.get() % group().count())
}

/// For a client inside the enclave.
pub fn connect(client: &Rc<Tcp>, destination: SocketAddr) -> Result {
    let listener = find(destination).ok_or(Errno::ECONNREFUSED)?;
    if listener.room() > 0 {
        listener.answer(client);
        return Ok(());
    }
    let waiting = &mut listener.backlog()?.waiting;
    if waiting.len() == waiting.capacity() {
        reserve_entry(waiting)?;
        waiting.retain(|client| client.strong_count() > 0);
        waiting.reserve(waiting.len());
    }
    waiting.push_back(Rc::downgrade(client));
    client.link.replace(Link::Waiting(Rc::downgrade(&listener)));
    Ok(())
}

impl Tcp {
    fn backlog(&self) -> Result<RefMut<'_, Backlog>> {
        let backlog = RefMut::filter_map(self.link.borrow_mut(), |link| match link {
            Link::Backlog(backlog) => Some(&mut **backlog),
            _ => None,
        });
        backlog.or(Err(Errno::EINVAL))
    }

    /// For how many more connections.
    pub(super) fn room(&self) -> usize {
        self.backlog().map_or(0, |backlog| {
            (backlog.limit + 1).saturating_sub(backlog.established.len())
        })
    }

    pub(super) fn has_connection(&self) -> bool {
        self.backlog()
            .is_ok_and(|backlog| !backlog.established.is_empty())
    }

    pub(super) fn start_listening(&self, limit: usize) -> Result {
        if !self.is_listening() {
            PORTS.bind_if_unbound(&self.this())?;
            ensure(!PORTS.has_conflict(self), Errno::EADDRINUSE)?;
            self.link.replace(Link::Backlog(Box::default()));
            self.state.set(State::Listening);
            self.common.error.set(None);
            if !listeners(self.names.port()).any(|listener| listener.faces_host()) {
                PORTS.hint_if_on_loopback(self);
            }
        }
        self.backlog()?.limit = limit;
        self.fill_backlog();
        Ok(())
    }

    /// The state has changed already.
    pub(super) fn stop_listening(&self) {
        let Link::Backlog(backlog) = self.link.replace(Link::None) else {
            return;
        };
        backlog
            .established
            .iter()
            .for_each(|connection| connection.abort());
        for client in backlog
            .waiting
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|client| client.waits_for(self))
        {
            client.fail(Errno::ECONNREFUSED);
        }
        published::update(self.names.port());
    }

    fn waits_for(&self, listener: &Self) -> bool {
        matches!(&*self.link.borrow(), Link::Waiting(awaited) if awaited.ptr_eq(&listener.this))
    }

    /// Puts an established connection into the backlog, which has room. `local` is where it was made to.
    pub(super) fn admit(&self, connection: Rc<Self>, local: SocketAddr) {
        let family = self.common.family.get();
        connection.common.family.set(family);
        connection.common.options.inherit(&self.common.options);
        connection
            .has_fixed_send_buffer
            .set(self.has_fixed_send_buffer.get());
        connection
            .names
            .chosen
            .set(Names::new(family, 0).chosen.get());
        connection.names.local.set(local);
        connection.reported.set(Reported::Connected);
        connection.forward_options();
        self.backlog()
            .expect("it listens")
            .established
            .push_back(connection);
        self.common.queue.wake(Events::READABLE);
    }

    fn answer(&self, client: &Rc<Self>) {
        let server = Self::new(self.common.family.get(), self.names.owner);
        server.names.peer.set(Some(client.names.local.get()));
        server.link.replace(Link::Local(client.clone()));
        client.link.replace(Link::Local(server.clone()));
        server.establish();
        client.establish();
        self.admit(server, client.names.peer.get().expect("it was connecting"));
    }

    fn next_waiting(&self) -> Option<Weak<Self>> {
        self.backlog().ok()?.waiting.pop_front()
    }

    fn fill_backlog(&self) {
        // A longer backlog may admit many at once, and each needs some heap.
        while self.room() > 0
            && let Some(client) = self.next_waiting()
        {
            if let Some(client) = client.upgrade().filter(|client| client.waits_for(self)) {
                match libos_memory::frames::reserve(0) {
                    Ok(()) => self.answer(&client),
                    Err(_) => client.fail(Errno::ECONNREFUSED),
                }
            }
        }
        published::update(self.names.port());
    }

    pub(super) fn take_connection(&self) -> Result<Rc<Self>> {
        let connection = self
            .backlog()?
            .established
            .pop_front()
            .ok_or(Errno::EAGAIN)?;
        self.fill_backlog();
        Ok(connection)
    }
}
