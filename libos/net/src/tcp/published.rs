//! Connections from the host.
//!
//! While a listener on a published port faces the host, a few sockets wait there for the host's next
//! connections. They belong to the port and not to a listener, since only the peer's address tells which
//! listener a connection is for. One whose listener is full keeps its place, which holds the host back.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::{IpAddr, SocketAddr};

use libos_abi::message::{HOST_V4, HOST_V6};
use libos_core::kernel_local;
use libos_host::Channel;
use libos_task::clock::{self, MILLISECOND};
use libos_task::timers::{Expire, Timer};
use linux_raw_sys::net::AF_INET;

use super::{Link, State, Tcp, listener};
use crate::Type;
use crate::ip::{self, IpSocket};

/// So many connections can arrive with one exit.
const MAX_PENDING: usize = 16;
/// After the host has failed to accept, as when it has no descriptor left.
const RETRY_DELAY: u64 = 100 * MILLISECOND;

struct Acceptor {
    port: u16,
    pending: RefCell<Vec<Rc<Tcp>>>,
    is_paused: Cell<bool>,
    retry: Timer,
}

kernel_local! {
    static ACCEPTORS: RefCell<BTreeMap<u16, Rc<Acceptor>>> = RefCell::new(BTreeMap::new());
}

/// To be called whenever a listener, a backlog or a pending connection on this port has changed.
pub fn update(port: u16) {
    if !ip::is_published(Type::Stream, port) {
        return;
    }
    let new = || {
        Rc::new(Acceptor {
            port,
            pending: RefCell::default(),
            is_paused: Cell::new(false),
            retry: Timer::new(),
        })
    };
    let acceptor = ACCEPTORS
        .borrow_mut()
        .entry(port)
        .or_insert_with(new)
        .clone();
    acceptor.update();
}

/// The host itself reaches a listener of either family, as `localhost` may stand for either.
fn host_in_other_family(ip: IpAddr) -> Option<IpAddr> {
    match ip {
        IpAddr::V4(HOST_V4) => Some(HOST_V6.into()),
        IpAddr::V6(HOST_V6) => Some(HOST_V4.into()),
        _ => None,
    }
}

impl Acceptor {
    /// Returns whether the connection is no longer pending.
    fn deliver(&self, connection: &Rc<Tcp>, peer: SocketAddr) -> bool {
        for ip in [Some(peer.ip()), host_in_other_family(peer.ip())]
            .into_iter()
            .flatten()
        {
            let local = SocketAddr::new(ip::own_address(ip), self.port);
            match listener::find(local) {
                Some(listener) if listener.room() == 0 => return false,
                Some(listener) => {
                    connection.arrives_at.set(None);
                    connection
                        .names
                        .peer
                        .set(Some(SocketAddr::new(ip, peer.port())));
                    listener.admit(connection.clone(), local);
                    return true;
                }
                None => {}
            }
        }
        connection.abort();
        true
    }

    fn update(self: Rc<Self>) {
        let mut pending = self.pending.borrow_mut();
        pending.retain(
            |connection| match (connection.names.peer.get(), connection.state.get()) {
                (Some(peer), _) => !self.deliver(connection, peer),
                (None, State::Connecting) => true,
                (None, _) => {
                    self.is_paused.set(true);
                    self.retry
                        .arm(clock::after(RETRY_DELAY), Rc::downgrade(&self) as _);
                    false
                }
            },
        );
        let facing_host = listener::listeners(self.port).filter(|listener| listener.faces_host());
        let Some(room) = facing_host
            .map(|listener| listener.room())
            .reduce(|sum, room| sum + room)
        else {
            return pending.drain(..).for_each(|connection| connection.abort());
        };
        while pending.len() < room.min(MAX_PENDING) && !self.is_paused.get() {
            let connection = Tcp::new(AF_INET, 0);
            connection.state.set(State::Connecting);
            connection.arrives_at.set(Some(self.port));
            connection.link.replace(Link::Host(Channel::accept(
                self.port,
                connection.this.clone(),
            )));
            pending.push(connection);
        }
    }
}

impl Expire for Acceptor {
    fn expire(self: Rc<Self>, _now: u64) {
        self.is_paused.set(false);
        self.update();
    }
}
