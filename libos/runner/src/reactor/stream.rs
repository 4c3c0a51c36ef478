//! A TCP connection.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use libos_abi::message::{Completion, SocketOption, WINDOW};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, SocketType, sockopt};

use super::address;
use super::socket::{Flow, Message};
use crate::publish::socket_for;

/// In milliseconds: how long a closed connection waits for a peer that takes none of its data.
const ORPHAN_TIMEOUT: u32 = 120_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    /// The kernel has not been told yet.
    Connected,
    Open,
    /// The kernel has been told that the peer sends no more.
    Ended,
    Failed,
}

pub struct Stream {
    pub socket: OwnedFd,
    peer: SocketAddr,
    phase: Phase,
    /// What the socket has not taken yet.
    unsent: VecDeque<u8>,
    shuts_down: bool,
    /// A short read no longer shows that there is nothing more to read.
    reads_until_blocked: bool,
    /// It is reported after the data that has arrived.
    error: Option<Errno>,
    /// Bytes that will never be sent, because of the error.
    dropped: usize,
}

impl Stream {
    pub fn accepted(socket: OwnedFd, peer: SocketAddr) -> Self {
        Self {
            socket,
            peer,
            phase: Phase::Connected,
            unsent: VecDeque::new(),
            shuts_down: false,
            reads_until_blocked: false,
            error: None,
            dropped: 0,
        }
    }

    pub fn connect(peer: SocketAddr) -> Result<Self, Errno> {
        let socket = socket_for(peer.ip(), SocketType::STREAM)?;
        match net::connect(&socket, &peer) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(Self {
                phase: Phase::Connecting,
                ..Self::accepted(socket, peer)
            }),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    #[cold]
    fn fail(&mut self, flow: &mut Flow, error: Errno) {
        self.error.get_or_insert(error);
        self.dropped += std::mem::take(&mut self.unsent).len();
        (flow.is_readable, self.reads_until_blocked) = (true, true);
    }

    #[inline]
    pub fn notice(&mut self, flow: &mut Flow, events: EventFlags) {
        // A read also stops short at the mark of urgent data.
        self.reads_until_blocked |=
            events.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::PRI);
        if events.contains(EventFlags::ERR)
            && let Ok(Err(error)) = sockopt::socket_error(&self.socket)
        {
            self.fail(flow, error);
        }
        // Only an established connection is reset, and its peer may have sent something first.
        if self.phase == Phase::Connecting
            && matches!(self.error, None | Some(Errno::CONNRESET | Errno::PIPE))
        {
            self.phase = Phase::Connected;
        }
    }

    /// Returns the bytes that the socket took.
    #[inline]
    fn write(&self, parts: &[IoSlice]) -> Result<usize, Errno> {
        let result = match parts {
            [part] => net::send(&self.socket, part, SendFlags::NOSIGNAL),
            _ => net::sendmsg(
                &self.socket,
                parts,
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            ),
        };
        if result == Err(Errno::AGAIN) {
            Ok(0)
        } else {
            result
        }
    }

    #[inline]
    pub fn send(&mut self, flow: &mut Flow, parts: &[IoSlice]) {
        let mut taken = 0;
        if self.error.is_none() && !self.has_unsent() {
            match self.write(parts) {
                Ok(count) => taken = count,
                Err(error) => self.fail(flow, error),
            }
            flow.sent += taken;
        }
        for part in parts {
            let rest = &part[taken.min(part.len())..];
            taken -= part.len() - rest.len();
            match self.error {
                _ if rest.is_empty() => {}
                None => self.unsent.extend(rest),
                Some(_) => self.dropped += rest.len(),
            }
        }
    }

    pub fn flush(&mut self, flow: &mut Flow) {
        let (first, second) = self.unsent.as_slices();
        match self.write(&[IoSlice::new(first), IoSlice::new(second)]) {
            Ok(count) => {
                flow.sent += count;
                self.unsent.drain(..count);
            }
            Err(error) => self.fail(flow, error),
        }
        if !self.has_unsent() {
            // An idle connection keeps no memory.
            self.unsent = VecDeque::new();
            if self.shuts_down {
                self.shut_down();
            }
        }
    }

    pub fn shut_down(&mut self) {
        self.shuts_down = true;
        if !self.has_unsent() {
            let _ = net::shutdown(&self.socket, net::Shutdown::Write);
        }
    }

    /// Returns whether it must stay open, to send what is left.
    pub fn close(&mut self, resets: bool) -> bool {
        let lingers = !resets && self.has_unsent() && self.phase != Phase::Connecting;
        if resets {
            let _ = sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO));
        } else if lingers {
            let _ = sockopt::set_tcp_user_timeout(&self.socket, ORPHAN_TIMEOUT);
        }
        lingers
    }

    /// The kernel has checked the value, and has answered the program already.
    pub fn set_option(&self, option: SocketOption, value: u32) {
        let (socket, seconds) = (&self.socket, Duration::from_secs(value.into()));
        let _ = match option {
            SocketOption::KeepAlive => sockopt::set_socket_keepalive(socket, value != 0),
            SocketOption::KeepIdle => sockopt::set_tcp_keepidle(socket, seconds),
            SocketOption::KeepInterval => sockopt::set_tcp_keepintvl(socket, seconds),
            SocketOption::KeepCount => sockopt::set_tcp_keepcnt(socket, value),
            SocketOption::UserTimeout => sockopt::set_tcp_user_timeout(socket, value),
        };
    }

    #[inline]
    pub fn next_completion(&mut self, flow: &mut Flow, payload: &mut [u8]) -> Option<Message> {
        match self.phase {
            Phase::Open if flow.is_readable && flow.credit > 0 => self.receive(flow, payload),
            // Data may be left. But a program that only writes would wait for the error forever.
            Phase::Open if flow.sent + self.dropped <= WINDOW / 2 => None,
            Phase::Connected => {
                self.phase = Phase::Open;
                address::write(self.peer, payload);
                Some(Message::data(Completion::Connected, address::SIZE))
            }
            Phase::Failed => None,
            _ => self.report_error(),
        }
    }

    #[inline]
    fn receive(&mut self, flow: &mut Flow, payload: &mut [u8]) -> Option<Message> {
        let length = flow.credit.min(payload.len());
        match net::recv(&self.socket, &mut payload[..length], RecvFlags::empty()) {
            // EPIPE is a reset that came after the stream's orderly end.
            Ok((0, _)) if matches!(self.error, None | Some(Errno::PIPE)) => {
                self.phase = Phase::Ended;
                return Some(Message::data(Completion::Received, 0));
            }
            Ok((count @ 1.., _)) => {
                flow.credit -= count;
                flow.is_readable = count == length || self.reads_until_blocked;
                return Some(Message::data(Completion::Received, count));
            }
            Ok(_) | Err(Errno::AGAIN) => flow.is_readable = false,
            Err(error) => self.fail(flow, error),
        }
        self.report_error()
    }

    fn report_error(&mut self) -> Option<Message> {
        let error = self.error?;
        self.phase = Phase::Failed;
        Some(Message::value(
            Completion::Failed,
            error.raw_os_error() as u32,
        ))
    }
}
