//! What the two kinds of socket channel share: credit, acknowledgements and readiness.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};

use libos_abi::message::{Completion, WINDOW};
use rustix::event::epoll::EventFlags;

use super::datagrams::Datagrams;
use super::stream::Stream;

/// A completion, without its channel.
pub struct Message {
    pub kind: Completion,
    pub value: u32,
    pub length: usize,
}

impl Message {
    pub fn data(kind: Completion, length: usize) -> Self {
        Self {
            kind,
            value: 0,
            length,
        }
    }

    pub fn value(kind: Completion, value: u32) -> Self {
        Self {
            kind,
            value,
            length: 0,
        }
    }
}

pub struct Flow {
    /// What the kernel will still take.
    pub credit: usize,
    /// What has been sent, and not acknowledged.
    pub sent: usize,
    /// Epoll has reported input, and no read has found its end since.
    pub is_readable: bool,
}

pub enum Protocol {
    Tcp(Stream),
    Udp(Datagrams),
}

pub struct Socket {
    pub protocol: Protocol,
    pub flow: Flow,
    /// It is in the queue of those that may have a completion.
    pub is_queued: bool,
    /// The kernel has closed it, and it only sends what is left.
    pub is_closed: bool,
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.protocol {
            Protocol::Tcp(stream) => stream.socket.as_fd(),
            Protocol::Udp(datagrams) => datagrams.socket.as_fd(),
        }
    }
}

impl Socket {
    pub fn new(protocol: Protocol) -> Self {
        let flow = Flow {
            credit: WINDOW,
            sent: 0,
            is_readable: false,
        };
        Self {
            protocol,
            flow,
            is_queued: false,
            is_closed: false,
        }
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        match &self.protocol {
            Protocol::Tcp(stream) => stream.has_unsent(),
            Protocol::Udp(datagrams) => datagrams.has_unsent(),
        }
    }

    #[inline]
    pub fn notice(&mut self, events: EventFlags) {
        self.flow.is_readable |= events.intersects(EventFlags::IN | EventFlags::HUP);
        if let Protocol::Tcp(stream) = &mut self.protocol {
            stream.notice(&mut self.flow, events);
        }
        if events.contains(EventFlags::OUT) && self.has_unsent() {
            self.flush();
        }
    }

    /// Each part is the payload of one message.
    #[inline]
    pub fn send(&mut self, parts: &[IoSlice]) {
        match &mut self.protocol {
            Protocol::Tcp(stream) => stream.send(&mut self.flow, parts),
            Protocol::Udp(datagrams) => parts
                .iter()
                .for_each(|part| datagrams.send(&mut self.flow, part)),
        }
    }

    pub fn flush(&mut self) {
        match &mut self.protocol {
            Protocol::Tcp(stream) => stream.flush(&mut self.flow),
            Protocol::Udp(datagrams) => datagrams.flush(&mut self.flow),
        }
    }

    /// Returns whether it must stay open, to send what is left.
    pub fn close(&mut self, resets: bool) -> bool {
        self.is_closed = true;
        match &mut self.protocol {
            Protocol::Tcp(stream) => stream.close(resets),
            Protocol::Udp(datagrams) => datagrams.has_unsent(),
        }
    }

    /// If not, `next_completion` has nothing after a send or a receive, which is the usual case.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.flow.is_readable
            || self.flow.sent >= WINDOW / 4
            || matches!(&self.protocol, Protocol::Udp(datagrams) if datagrams.lacks_route())
    }

    #[inline]
    pub fn next_completion(&mut self, payload: &mut [u8]) -> Option<Message> {
        if self.is_closed {
            return None;
        }
        if self.flow.sent >= WINDOW / 4 {
            return Some(Message::value(
                Completion::Sent,
                std::mem::take(&mut self.flow.sent) as u32,
            ));
        }
        match &mut self.protocol {
            Protocol::Tcp(stream) => stream.next_completion(&mut self.flow, payload),
            Protocol::Udp(datagrams) => datagrams.next_completion(&mut self.flow, payload),
        }
    }
}
