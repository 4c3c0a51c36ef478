//! The table of channels: it carries out submissions, and turns events into completions.
//!
//! A socket keeps what it has to report as its own state, and waits in a queue until the completion ring has
//! room. Its data stays in Linux until then, so a full ring loses nothing and costs no memory.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libos_abi::message::{Completion, FIRST_SOCKET, Header, SocketOption, Submission};
use rustc_hash::FxHashMap;
use rustix::event::epoll::{Event, EventFlags};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::address;
use super::datagrams::Datagrams;
use super::epoll::{Epoll, timespec};
use super::ports::Ports;
use super::rings::{Completions, Submissions};
use super::socket::{Protocol, Socket};
use super::stream::Stream;
use crate::Buffer;
use crate::mailbox::{Mailbox, header};
use crate::stdio::Stdio;

/// Epoll's token for a socket is its channel, and for a listener this plus its index.
const FIRST_LISTENER: u64 = 1 << 32;
const WAKEUP: u64 = u64::MAX;
/// So many adjacent messages of a channel are sent with one system call.
const MAX_PARTS: usize = 64;

pub struct Channels {
    buffer: Buffer,
    pub completions: Completions,
    pub stdio: Stdio,
    epoll: Arc<Epoll>,
    mailbox: Arc<Mailbox>,
    ports: Ports,
    sockets: FxHashMap<u32, Socket>,
    /// The sockets that may have a completion.
    queue: VecDeque<u32>,
}

#[inline]
fn enqueue(queue: &mut VecDeque<u32>, channel: u32, socket: &mut Socket) {
    if !std::mem::replace(&mut socket.is_queued, true) {
        queue.push_back(channel);
    }
}

impl Channels {
    /// # Safety
    /// Nothing else serves the rings of `buffer`.
    pub unsafe fn new(
        buffer: Buffer,
        epoll: Arc<Epoll>,
        mailbox: Arc<Mailbox>,
        ports: Ports,
        stdio: Stdio,
    ) -> Result<Self, Errno> {
        epoll.add(mailbox.wakeup(), WAKEUP, EventFlags::IN)?;
        for (token, listener) in (FIRST_LISTENER..).zip(ports.listeners()) {
            epoll.add(listener, token, EventFlags::IN)?;
        }
        // SAFETY: the caller's promise.
        let completions = unsafe { Completions::new(buffer) };
        Ok(Self {
            buffer,
            completions,
            stdio,
            epoll,
            mailbox,
            ports,
            sockets: FxHashMap::default(),
            queue: VecDeque::new(),
        })
    }

    /// Empties the submission ring.
    #[inline]
    pub fn drain(&mut self) {
        // SAFETY: `self` is borrowed mutably, and is the ring's only consumer.
        let ring = unsafe { Submissions::new(self.buffer) };
        while let Some((first, payload)) = ring.next_if(|_| true) {
            if first.kind != Submission::Send.number() {
                self.control(&first, payload);
                continue;
            }
            let adjacent =
                || ring.next_if(|next| (next.kind, next.channel) == (first.kind, first.channel));
            let Some((_, second)) = adjacent() else {
                self.send(first.channel, &[IoSlice::new(payload)]);
                continue;
            };
            let mut parts = [IoSlice::new(payload); MAX_PARTS];
            let others = std::iter::once(second).chain(std::iter::from_fn(|| Some(adjacent()?.1)));
            let count = parts[1..]
                .iter_mut()
                .zip(others)
                .map(|(part, payload)| *part = IoSlice::new(payload))
                .count();
            self.send(first.channel, &parts[..=count]);
        }
    }

    #[inline]
    fn send(&mut self, channel: u32, parts: &[IoSlice]) {
        if channel < FIRST_SOCKET {
            self.stdio.send(channel, parts);
        } else if let Some(socket) = self.sockets.get_mut(&channel) {
            socket.send(parts);
            if socket.needs_attention() {
                enqueue(&mut self.queue, channel, socket);
            }
        }
    }

    fn control(
        &mut self,
        &Header {
            kind,
            channel,
            value,
            ..
        }: &Header,
        payload: &[u8],
    ) {
        let Some(kind) = Submission::from_number(kind) else {
            return;
        };
        match kind {
            Submission::Grant if channel < FIRST_SOCKET => self.stdio.grant(channel, value),
            Submission::Close if channel < FIRST_SOCKET => self.stdio.close(channel),
            _ if channel < FIRST_SOCKET => {}
            Submission::Connect => {
                let peer = address::read(payload).ok_or(Errno::INVAL);
                self.open(
                    channel,
                    peer.and_then(|(peer, _)| Stream::connect(peer))
                        .map(Protocol::Tcp),
                );
            }
            Submission::OpenDatagrams => {
                self.open(
                    channel,
                    self.ports
                        .udp_socket(value as u16)
                        .and_then(|socket| Datagrams::new(socket, value != 0))
                        .map(Protocol::Udp),
                );
            }
            Submission::Accept => match self.ports.accept(value as u16, channel) {
                Ok(()) => self.take_connections(),
                Err(error) => self.mailbox.post_failure(channel, error),
            },
            Submission::Close => match self
                .sockets
                .get_mut(&channel)
                .map(|socket| socket.close(value == 1))
            {
                Some(true) => {}
                Some(false) => self.remove(channel),
                None => self.ports.cancel(channel),
            },
            _ => self.adjust(kind, channel, value, payload),
        }
    }

    fn adjust(&mut self, kind: Submission, channel: u32, value: u32, payload: &[u8]) {
        let Some(socket) = self.sockets.get_mut(&channel) else {
            return;
        };
        match (kind, &mut socket.protocol) {
            (Submission::Grant, _) => {
                socket.flow.credit += value as usize;
                enqueue(&mut self.queue, channel, socket);
            }
            (Submission::Shutdown, Protocol::Tcp(stream)) => stream.shut_down(),
            (Submission::SetOption, Protocol::Tcp(stream)) => {
                if let (Some(option), Ok(value)) =
                    (SocketOption::from_number(value), payload.try_into())
                {
                    stream.set_option(option, u32::from_le_bytes(value));
                }
            }
            _ => {}
        }
    }

    fn open(&mut self, channel: u32, protocol: Result<Protocol, Errno>) {
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::PRI;
        let watch = |socket| {
            self.epoll
                .add(&socket, channel.into(), events)
                .map(|()| socket)
        };
        match protocol.map(Socket::new).and_then(watch) {
            Ok(socket) => {
                let socket = self.sockets.entry(channel).insert_entry(socket).into_mut();
                enqueue(&mut self.queue, channel, socket);
            }
            Err(error) => self.mailbox.post_failure(channel, error),
        }
    }

    fn remove(&mut self, channel: u32) {
        // A published port's socket lives on in another descriptor, so epoll would not forget it.
        if let Some(
            socket @ Socket {
                protocol: Protocol::Udp(_),
                ..
            },
        ) = &self.sockets.remove(&channel)
        {
            self.epoll.remove(socket);
        }
        self.take_connections();
    }

    fn take_connections(&mut self) {
        while let Some((channel, stream)) = self.ports.next_connection() {
            self.open(channel, Ok(Protocol::Tcp(stream)));
        }
    }

    #[inline]
    pub fn notice(&mut self, events: &[Event]) {
        for &Event { flags, data } in events {
            match data.u64() {
                WAKEUP => {}
                token @ FIRST_LISTENER.. => {
                    self.ports.notice((token - FIRST_LISTENER) as usize);
                    self.take_connections();
                }
                channel => {
                    let channel = channel as u32;
                    let Some(socket) = self.sockets.get_mut(&channel) else {
                        continue;
                    };
                    socket.notice(flags);
                    if !socket.is_closed {
                        enqueue(&mut self.queue, channel, socket);
                    } else if !socket.has_unsent() {
                        self.remove(channel);
                    }
                }
            }
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.queue.is_empty() || self.mailbox.has_mail()
    }

    /// Produces completions until there are no more, or the ring is full. The sockets take turns.
    #[inline]
    pub fn complete(&mut self) {
        while self.has_backlog() {
            let Some(mut room) = self.completions.reserve() else {
                return;
            };
            if self.mailbox.has_mail()
                && let Some(header) = self.mailbox.take(room.payload())
            {
                room.publish(header);
            } else if let Some(channel) = self.queue.pop_front()
                && let Some(socket) = self.sockets.get_mut(&channel)
            {
                socket.is_queued = false;
                if let Some(message) = socket.next_completion(room.payload()) {
                    room.publish(header(message.kind, channel, message.value, message.length));
                    if message.kind != Completion::Received || socket.needs_attention() {
                        enqueue(&mut self.queue, channel, socket);
                    }
                }
            }
        }
    }

    /// Hands Linux the sockets' unsent data, for at most this long. Linux then sends it without the runner.
    pub fn flush_sockets(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        loop {
            self.sockets
                .values_mut()
                .filter(|socket| socket.has_unsent())
                .for_each(Socket::flush);
            let unfinished = self.sockets.values().filter(|socket| socket.has_unsent());
            let mut sockets: Vec<_> = unfinished
                .map(|socket| PollFd::new(socket, PollFlags::OUT))
                .collect();
            let left = deadline.saturating_duration_since(Instant::now());
            if sockets.is_empty() || left.is_zero() {
                return;
            }
            let _ = poll(&mut sockets, Some(&timespec(left.as_nanos() as u64)));
        }
    }
}
