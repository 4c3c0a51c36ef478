//! How a connection starts and ends.

use alloc::rc::Rc;
use core::net::SocketAddr;

use libos_abi::message::SocketOption;
use libos_core::{OutOfMemory, Volatile};
use libos_host::{Channel, Endpoint};
use libos_memory::{Buffer, ByteQueue};
use libos_task::{Errno, Events, Result};

use super::{Link, PORTS, Reported, State, Tcp, listener, published};
use crate::message_queue::push_whole;
use crate::options::Setting;
use crate::protocol::Shutdown;

/// The options that matter to the host's socket.
const FORWARDED: [(Setting, SocketOption); 5] = [
    (Setting::KeepAlive, SocketOption::KeepAlive),
    (Setting::KeepIdle, SocketOption::KeepIdle),
    (Setting::KeepInterval, SocketOption::KeepInterval),
    (Setting::KeepCount, SocketOption::KeepCount),
    (Setting::UserTimeout, SocketOption::UserTimeout),
];

impl Tcp {
    /// As on Linux, even a refusal is reported only later.
    pub(super) fn start_connecting(&self, peer: SocketAddr) -> Result {
        let (route, this) = (self.names.route(&self.common, peer)?, self.this());
        PORTS.bind_if_unbound(&this).or(Err(Errno::EADDRNOTAVAIL))?;
        let is_duplicate = |other: Rc<Self>| {
            other.state.get() != State::Closed
                && other.names.peer.get() == Some(route.destination)
                && other.names.local.get().ip() == route.source
        };
        if PORTS.holders(self.names.port()).any(is_duplicate) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        self.names.set_local_ip(route.source);
        self.names.peer.set(Some(route.destination));
        self.state.set(State::Connecting);
        self.common.error.set(None);
        self.common.shutdown.set(Shutdown::empty());
        if !route.is_local() {
            self.link.replace(Link::Host(Channel::connect(
                route.destination,
                self.this.clone(),
            )));
        } else if let Err(error) = listener::connect(&this, route.destination) {
            self.fail(error);
        }
        Ok(())
    }

    pub(super) fn establish(&self) {
        self.state.set(State::Established);
        self.common.queue.wake(Events::WRITABLE);
    }

    pub(super) fn forward_option(&self, setting: Setting) {
        if let Some((_, option)) = FORWARDED
            .iter()
            .find(|(forwarded, _)| *forwarded == setting)
            && let (State::Established, Link::Host(channel)) =
                (self.state.get(), &*self.link.borrow())
        {
            channel.set_option(*option, self.common.options.get(setting) as u32);
        }
    }

    pub(super) fn forward_options(&self) {
        for (setting, _) in FORWARDED {
            if self.common.options.get(setting) != setting.default_value() {
                self.forward_option(setting);
            }
        }
    }

    pub(super) fn send_fin(&self) {
        if self.state.get() != State::Established || self.common.is_shut(Shutdown::WRITE) {
            return;
        }
        self.common.shutdown.update(|old| old | Shutdown::WRITE);
        if self.has_fin.get() {
            self.state.set(State::Closed);
        }
        match &*self.link.borrow() {
            Link::Local(peer) => peer.receive_fin(),
            Link::Host(channel) => channel.shut_down(),
            _ => {}
        }
    }

    fn receive_fin(&self) {
        self.has_fin.set(true);
        if self.common.is_shut(Shutdown::WRITE) {
            self.state.set(State::Closed);
        }
        self.common.shut(Shutdown::READ);
    }

    /// Returns the peer, if it was in the enclave.
    pub(super) fn unlink(&self) -> Option<Rc<Self>> {
        let Link::Local(peer) = self.link.replace(Link::None) else {
            return None;
        };
        peer.link.replace(Link::None);
        Some(peer)
    }

    /// For a reset or another error. What has been received can still be read.
    pub(super) fn fail(&self, error: Errno) {
        self.unlink();
        if self.state.replace(State::Closed) != State::Closed {
            let is_broken_pipe = error == Errno::ECONNRESET && self.has_fin.get();
            self.common
                .error
                .set(Some(if is_broken_pipe { Errno::EPIPE } else { error }));
            self.common.shut(Shutdown::all());
        }
    }

    /// Resets the connection, or all those that wait at a listener.
    pub(super) fn abort(&self) {
        match self.state.replace(State::Closed) {
            State::Listening => self.stop_listening(),
            State::Closed => _ = self.unlink(),
            State::Connecting | State::Established => {
                if let Link::Host(channel) = &*self.link.borrow() {
                    channel.reset_on_close();
                }
                if let Some(peer) = self.unlink() {
                    peer.fail(Errno::ECONNRESET);
                }
            }
        }
    }

    /// Makes the socket as good as new.
    pub(super) fn disconnect(&self) {
        if self.state.get() == State::Established {
            self.common.error.set(Some(Errno::ECONNRESET));
        }
        self.abort();
        PORTS.disconnect(self);
        self.received.replace(ByteQueue::new());
        self.urgent.set(None);
        self.has_fin.set(false);
        self.reported.set(Reported::Nothing);
        self.common.shutdown.set(Shutdown::empty());
        self.common.wake_for_state();
    }
}

impl Endpoint for Tcp {
    /// The host cannot change the peer of a connection that the program has asked for.
    fn connected(self: Rc<Self>, peer: SocketAddr) {
        self.establish();
        match self.arrives_at.get() {
            Some(port) => {
                self.names.peer.set(Some(peer));
                published::update(port);
            }
            None => self.forward_options(),
        }
    }

    fn received(
        self: Rc<Self>,
        data: Volatile,
        _sender: Option<SocketAddr>,
    ) -> core::result::Result<(), OutOfMemory> {
        if data.is_empty() {
            self.receive_fin();
            return Ok(());
        }
        push_whole(
            &mut self.received.borrow_mut(),
            &mut Buffer::source(data),
            data.len(),
        )
        .or(Err(OutOfMemory))?;
        self.common.queue.wake(Events::READABLE);
        Ok(())
    }

    fn writable(self: Rc<Self>) {
        self.wake_if_writable();
    }

    fn failed(self: Rc<Self>, error: Errno) {
        self.fail(error);
        if let Some(port) = self.arrives_at.get() {
            published::update(port);
        }
    }
}
