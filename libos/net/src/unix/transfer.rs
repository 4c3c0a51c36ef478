//! Sending and receiving.
//!
//! A sender may fill the receiver's queue up to its own SO_SNDBUF. A stream is a queue of messages too,
//! since files and credentials belong to certain bytes; writes that differ in neither are joined.
//!
//! Dropping files may close any socket, so no message is dropped while a queue is borrowed.

use alloc::rc::Rc;

use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::OpenFile;
use linux_raw_sys::net::{SCM_CREDENTIALS, SOL_SOCKET};

use super::Unix;
use super::in_flight::Files;
use super::names::{self, Name};
use crate::message_queue::push_whole;
use crate::options::Setting;
use crate::protocol::Shutdown;
use crate::{Caller, Identity, Incoming, MessageFlags, Outgoing, caller};

/// While a stream has any room, a write of up to so many bytes is not split.
const SEGMENT: usize = 32 << 10;
/// A datagram must be so much smaller than the send buffer.
const DATAGRAM_MARGIN: usize = 32;

pub struct Details {
    sender: Option<Name>,
    identity: Option<Identity>,
    pub files: Option<Files>,
}

impl Unix {
    fn send_buffer(&self) -> usize {
        self.common.options.size(Setting::SendBuffer)
    }

    fn wants_identity(&self) -> bool {
        self.common.options.has(Setting::PassCredentials)
    }

    /// A connected socket takes datagrams only from its peer.
    pub(super) fn hears(&self, sender: &Self) -> bool {
        self.peer
            .borrow()
            .as_deref()
            .is_none_or(|peer| core::ptr::eq(peer, sender))
    }

    /// As on Linux, three quarters of the buffer must be free.
    pub(super) fn is_writable_for(&self, sender: &Self) -> bool {
        4 * self.received.borrow().charge() <= sender.send_buffer()
    }

    /// Asks only one of the blocked senders whether there is enough, so that a read costs the same with many.
    fn made_room(&self) {
        let first = self
            .blocked
            .borrow()
            .first_key_value()
            .map(|(_, sender)| sender.upgrade());
        if first.is_some_and(|sender| sender.is_none_or(|sender| self.is_writable_for(&sender))) {
            self.wake_blocked();
        }
    }

    pub(super) fn discard_messages(&self) {
        drop(self.received.take());
        self.wake_blocked();
    }

    /// A connection that has not been accepted may yet ask for credentials.
    fn identity_for(&self, receiver: &Self, outgoing: &Outgoing) -> Option<Identity> {
        let is_wanted =
            self.wants_identity() || receiver.wants_identity() || receiver.inode.get().is_none();
        outgoing.identity.or_else(|| is_wanted.then(caller::sender))
    }

    fn details(&self, identity: Option<Identity>, files: &[Rc<OpenFile>]) -> Details {
        Details {
            sender: self.name.get().cloned(),
            identity,
            files: Files::new(files),
        }
    }

    pub(super) fn send_stream(&self, data: &mut Buffer, outgoing: &Outgoing) -> Result {
        let peer = self.peer.borrow();
        if outgoing.to.is_some() {
            return Err(if peer.is_some() {
                Errno::EISCONN
            } else {
                Errno::EOPNOTSUPP
            });
        }
        let peer = peer.as_ref().ok_or(Errno::ENOTCONN)?;
        if self.common.is_shut(Shutdown::WRITE) || peer.common.is_shut(Shutdown::READ) {
            return ensure(data.done() > 0, Errno::EPIPE);
        }
        let mut queue = peer.received.borrow_mut();
        let room = self.send_buffer().saturating_sub(queue.charge());
        if room > 0 && data.remaining() > 0 {
            let length = data
                .remaining()
                .min(room + SEGMENT.min(self.send_buffer() / 2));
            let identity = self.identity_for(peer, outgoing);
            let files = if data.done() == 0 {
                &outgoing.files[..]
            } else {
                &[]
            };
            let queue = &mut *queue;
            match queue.messages.back_mut() {
                Some(last)
                    if files.is_empty()
                        && last.details.files.is_none()
                        && last.details.identity == identity =>
                {
                    push_whole(&mut queue.bytes, data, length)?;
                    last.length += length;
                }
                _ => queue.push(data, length, || self.details(identity, files))?,
            }
            peer.common.queue.wake(Events::READABLE);
        }
        ensure(data.remaining() == 0, Errno::EAGAIN).inspect_err(|_| peer.block(self))
    }

    pub(super) fn send_datagram(
        &self,
        data: &mut Buffer,
        outgoing: &Outgoing,
        caller: Option<&dyn Caller>,
    ) -> Result {
        self.common.take_error()?;
        let receiver = match outgoing.to.as_ref().zip(caller) {
            Some((address, caller)) if !self.has_connections() => self.find(address, caller)?,
            _ => self.peer().ok_or(Errno::ENOTCONN)?,
        };
        self.autobind_for_credentials()?;
        ensure(
            data.remaining() <= self.send_buffer() - DATAGRAM_MARGIN,
            Errno::EMSGSIZE,
        )?;
        ensure(!self.common.is_shut(Shutdown::WRITE), Errno::EPIPE)?;
        ensure(receiver.hears(self), Errno::EPERM)?;
        if receiver.is_closed.get() {
            self.peer.take();
            self.discard_messages();
            return Err(Errno::ECONNREFUSED);
        }
        ensure(!receiver.common.is_shut(Shutdown::READ), Errno::EPIPE)?;
        let mut queue = receiver.received.borrow_mut();
        ensure(queue.charge() < self.send_buffer(), Errno::EAGAIN)
            .inspect_err(|_| receiver.block(self))?;
        queue.push(data, data.remaining(), || {
            self.details(self.identity_for(&receiver, outgoing), &outgoing.files)
        })?;
        receiver.common.queue.wake(Events::READABLE);
        Ok(())
    }

    fn describe(&self, details: &Details, incoming: &mut Incoming) {
        if let Some(name) = &details.sender {
            incoming.from = names::encode(Some(name));
        }
        if self.wants_identity() {
            incoming.add_control(
                SOL_SOCKET,
                SCM_CREDENTIALS,
                &details.identity.unwrap_or(Identity::NOBODY),
            );
        }
    }

    pub(super) fn receive_datagram(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: &mut Incoming,
    ) -> Result {
        ensure(
            !self.has_connections() || self.peer.borrow().is_some(),
            Errno::ENOTCONN,
        )?;
        self.common.take_error()?;
        let mut queue = self.received.borrow_mut();
        let Some(message) = queue.messages.front() else {
            let shows_end = self.has_connections() || !flags.contains(MessageFlags::DONT_WAIT);
            return ensure(
                self.common.is_shut(Shutdown::READ) && shows_end,
                Errno::EAGAIN,
            );
        };
        self.describe(&message.details, incoming);
        incoming
            .files
            .extend(message.details.files.iter().flat_map(Files::iter).cloned());
        let result = queue.peek(buffer, incoming);
        if !flags.contains(MessageFlags::PEEK) {
            let details = queue.pop();
            drop(queue);
            drop(details);
            self.made_room();
        }
        result
    }

    /// How many bytes one read may take from `start` on, and whether it must end with them: after files,
    /// and before the bytes of another sender if the receiver asks who sent them.
    fn measure(
        &self,
        start: usize,
        wanted: usize,
        mut incoming: Option<&mut Incoming>,
    ) -> (usize, bool) {
        let (queue, mut end, mut identity) = (self.received.borrow(), 0, None);
        for message in &queue.messages {
            let message_start = end;
            end += message.length;
            if end <= start {
                continue;
            }
            match (identity.replace(message.details.identity), &mut incoming) {
                (None, Some(incoming)) => self.describe(&message.details, incoming),
                (Some(last), _) if last != message.details.identity && self.wants_identity() => {
                    return (message_start - start, true);
                }
                _ => {}
            }
            if let Some(files) = &message.details.files {
                if let Some(incoming) = incoming {
                    incoming.files.extend(files.iter().cloned());
                }
                return (end - start, true);
            }
            if end - start >= wanted {
                break;
            }
        }
        (end.saturating_sub(start), false)
    }

    /// Files go with the first read that reaches their bytes, even an empty one.
    fn discard(&self, mut count: usize) {
        let (mut queue, mut files) = (self.received.borrow_mut(), None);
        queue.bytes.discard(count);
        while let Some(message) = queue.messages.front_mut() {
            let part = count.min(message.length);
            (message.length, count) = (message.length - part, count - part);
            files = files.or(message.details.files.take());
            if message.length == 0 {
                queue.messages.pop_front();
            }
            if count == 0 {
                break;
            }
        }
        drop(queue);
        drop(files);
        self.made_room();
    }

    pub(super) fn receive_stream(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: Option<&mut Incoming>,
    ) -> Result {
        ensure(self.peer.borrow().is_some(), Errno::EINVAL)?;
        let (before, is_peek) = (buffer.done(), flags.contains(MessageFlags::PEEK));
        let start = if is_peek { before } else { 0 };
        let (length, is_last) = self.measure(start, buffer.remaining(), incoming);
        if length > 0 {
            let result = self.received.borrow().bytes.peek(start, buffer, length);
            if !is_peek && (result.is_ok() || buffer.done() > before) {
                self.discard(buffer.done() - before);
            }
            if result.is_err()
                || is_last
                || buffer.remaining() == 0
                || !flags.contains(MessageFlags::WAIT_ALL)
            {
                return result;
            }
        }
        if buffer.done() == 0 {
            self.common.take_error()?;
        }
        ensure(self.common.is_shut(Shutdown::READ), Errno::EAGAIN)
    }
}
