//! The bytes of a connection.
//!
//! Inside the enclave there is no send queue. The receiver's queue holds as much as both of Linux's would.

use libos_abi::message::WINDOW;
use libos_core::pool;
use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::ioctl::{FIONREAD, SIOCATMARK, TIOCOUTQ};

use super::{Link, State, Tcp};
use crate::options::Setting;
use crate::protocol::Shutdown;
use crate::{Incoming, MessageFlags};

/// What Linux makes of a send buffer on its loopback. Some programs write this much before they read.
const GROWN_SEND_BUFFER: usize = 2560 << 10;
/// What a write can hand to a peer that is gone, before the reset comes back.
const FIRST_SEGMENT: usize = 64 << 10;
const SIOCOUTQNSD: u32 = 0x894b;

/// The urgent byte keeps its place in the stream. A read stops there, and the next one skips it.
#[derive(Clone, Copy)]
pub struct Urgent {
    /// In the queue.
    offset: usize,
    /// MSG_OOB has read it.
    is_taken: bool,
}

impl Tcp {
    /// How many bytes this socket may have in the queue of `peer`. Buffers grow only while memory is plentiful.
    #[inline]
    fn capacity(&self, peer: &Self, wanted: usize) -> usize {
        let base = self.common.options.size(Setting::SendBuffer)
            + peer.common.options.size(Setting::ReceiveBuffer);
        if wanted <= base || self.has_fixed_send_buffer.get() {
            return base;
        }
        let (total, free) = pool::total_and_free();
        if free > total / 4 {
            base + GROWN_SEND_BUFFER
        } else {
            base
        }
    }

    /// As on Linux, a third of the buffer must be free.
    #[inline]
    fn has_room(&self) -> bool {
        match &*self.link.borrow() {
            Link::Host(channel) => channel.room() >= WINDOW / 3,
            Link::Local(peer) => {
                let wanted = peer.received.borrow().len() * 3 / 2;
                wanted <= self.capacity(peer, wanted)
            }
            _ => true,
        }
    }

    #[inline]
    pub(super) fn wake_if_writable(&self) {
        if self.lacks_room.get() && self.has_room() {
            self.lacks_room.set(false);
            self.common.queue.wake(Events::WRITABLE);
        }
    }

    /// It is low enough that the sender can always reach it.
    #[inline]
    fn low_water(&self) -> usize {
        let options = &self.common.options;
        options
            .size(Setting::ReceiveLowWater)
            .min(options.size(Setting::ReceiveBuffer).min(WINDOW) / 2)
    }

    /// 1 if the next byte is urgent and not inline, or else 0.
    #[inline]
    fn hidden_bytes(&self) -> usize {
        let is_at_mark = self.urgent.get().is_some_and(|urgent| urgent.offset == 0);
        (is_at_mark && !self.common.options.has(Setting::UrgentInline)).into()
    }

    #[inline]
    pub(super) fn stream_events(&self) -> Events {
        let mut events = self.common.events();
        if self.received.borrow().len() >= self.low_water() + self.hidden_bytes() {
            events |= Events::READABLE;
        }
        if self.has_room() || self.common.is_shut(Shutdown::WRITE) {
            events |= Events::WRITABLE;
        } else {
            self.lacks_room.set(true);
        }
        events.set(
            Events::PRIORITY,
            self.urgent.get().is_some_and(|urgent| !urgent.is_taken),
        );
        events
    }

    #[inline]
    pub(super) fn write(&self, data: &mut Buffer, flags: MessageFlags) -> Result {
        ensure(!flags.contains(MessageFlags::FAST_OPEN), Errno::EOPNOTSUPP)?;
        ensure(self.state.get() != State::Connecting, Errno::EAGAIN)?;
        if self.state.get() != State::Established || self.common.is_shut(Shutdown::WRITE) {
            // A call that has sent something reports that, and leaves the error for the next.
            return if data.done() > 0 {
                Ok(())
            } else {
                self.common.take_error().and(Err(Errno::EPIPE))
            };
        }
        if data.remaining() == 0 {
            return Ok(());
        }
        let (link, is_urgent) = (
            self.link.borrow(),
            flags.contains(MessageFlags::OUT_OF_BAND),
        );
        match &*link {
            Link::Host(_) if is_urgent => return Err(Errno::EOPNOTSUPP),
            Link::Host(channel) => channel.send(data)?,
            Link::Local(peer) if !peer.common.is_shut(Shutdown::all()) => {
                self.write_to(peer, data, is_urgent)?
            }
            _ => {
                drop(link);
                data.skip(FIRST_SEGMENT);
                if let Some(peer) = self.unlink() {
                    peer.fail(Errno::ECONNRESET);
                }
                self.fail(Errno::ECONNRESET);
                return Ok(());
            }
        }
        if data.remaining() > 0 {
            self.lacks_room.set(true);
            return Err(Errno::EAGAIN);
        }
        Ok(())
    }

    fn write_to(&self, peer: &Self, data: &mut Buffer, is_urgent: bool) -> Result {
        let queued = peer.received.borrow().len();
        // A write that does not fit must leave the socket unwritable, or nothing would wake it.
        let room = self
            .capacity(peer, (queued + data.remaining()) * 3 / 2)
            .saturating_sub(queued);
        ensure(room > 0, Errno::EAGAIN).inspect_err(|_| self.lacks_room.set(true))?;
        let result = peer.received.borrow_mut().push(data, room);
        if is_urgent && data.remaining() == 0 {
            peer.discard(peer.hidden_bytes());
            let offset = peer.received.borrow().len() - 1;
            peer.urgent.set(Some(Urgent {
                offset,
                is_taken: false,
            }));
            peer.common.queue.wake(Events::PRIORITY);
        }
        peer.common.queue.wake(Events::READABLE);
        result
    }

    #[inline]
    fn discard(&self, count: usize) {
        self.received.borrow_mut().discard(count);
        if let Some(urgent) = self.urgent.get() {
            self.urgent.set(
                urgent
                    .offset
                    .checked_sub(count)
                    .map(|offset| Urgent { offset, ..urgent }),
            );
        }
        match &*self.link.borrow() {
            Link::Host(channel) => channel.consumed(count),
            Link::Local(peer) => peer.wake_if_writable(),
            _ => {}
        }
    }

    /// Returns whether it has stopped at the urgent byte.
    #[inline]
    fn copy_out(&self, buffer: &mut Buffer, flags: MessageFlags) -> Result<bool> {
        let (before, is_peek) = (buffer.done(), flags.contains(MessageFlags::PEEK));
        let start = self.hidden_bytes() + if is_peek { before } else { 0 };
        let mark = self
            .urgent
            .get()
            .map(|urgent| urgent.offset)
            .filter(|&offset| offset > 0 || before > 0);
        let received = self.received.borrow();
        let length = mark.unwrap_or(received.len()).saturating_sub(start);
        let result = if flags.contains(MessageFlags::TRUNCATED) {
            buffer.skip(length);
            Ok(())
        } else {
            received.peek(start, buffer, length)
        };
        drop(received);
        if !is_peek && mark != Some(0) {
            self.discard(start + buffer.done() - before);
        }
        result.map(|()| mark.is_some())
    }

    #[inline]
    pub(super) fn read(&self, buffer: &mut Buffer, flags: MessageFlags) -> Result {
        let queued = self.received.borrow().len();
        let is_open = matches!(self.state.get(), State::Established | State::Connecting)
            && !self.common.is_shut(Shutdown::READ);
        if queued > 0 {
            let may_wait = is_open && !flags.contains(MessageFlags::DONT_WAIT);
            ensure(
                !may_wait || queued >= self.low_water().min(buffer.remaining()),
                Errno::EAGAIN,
            )?;
            if self.copy_out(buffer, flags)? || buffer.remaining() == 0 {
                return Ok(());
            }
        }
        if buffer.done() > 0 {
            return ensure(
                !is_open || !flags.contains(MessageFlags::WAIT_ALL),
                Errno::EAGAIN,
            );
        }
        ensure(!is_open, Errno::EAGAIN)?;
        if self.has_fin.get() {
            return Ok(());
        }
        self.common.take_error()?;
        ensure(self.common.is_shut(Shutdown::READ), Errno::ENOTCONN)
    }

    pub(super) fn read_urgent(
        &self,
        buffer: &mut Buffer,
        flags: MessageFlags,
        incoming: &mut Incoming,
    ) -> Result {
        ensure(self.state.get() != State::Listening, Errno::ENOTCONN)?;
        let is_inline = self.common.options.has(Setting::UrgentInline);
        let urgent = self
            .urgent
            .get()
            .filter(|urgent| !urgent.is_taken && !is_inline)
            .ok_or(Errno::EINVAL)?;
        self.urgent.set(Some(Urgent {
            is_taken: !flags.contains(MessageFlags::PEEK),
            ..urgent
        }));
        incoming.flags |= MessageFlags::OUT_OF_BAND;
        incoming
            .flags
            .set(MessageFlags::TRUNCATED, buffer.remaining() == 0);
        self.received.borrow().peek(urgent.offset, buffer, 1)
    }

    pub(super) fn query_stream(&self, request: u32) -> Result<usize> {
        let mark = self.urgent.get().map(|urgent| urgent.offset);
        match (request, &*self.link.borrow()) {
            (SIOCATMARK, _) => Ok((mark == Some(0)).into()),
            (FIONREAD | TIOCOUTQ | SIOCOUTQNSD, Link::Backlog(_)) => Err(Errno::EINVAL),
            (FIONREAD, _) => {
                let mark = mark.filter(|_| !self.common.options.has(Setting::UrgentInline));
                Ok(mark.unwrap_or(self.received.borrow().len()))
            }
            // The host acknowledges in steps, and a program may wait for this to reach 0.
            (TIOCOUTQ | SIOCOUTQNSD, Link::Host(channel)) => {
                Ok(channel.unacknowledged().saturating_sub(WINDOW / 4))
            }
            (TIOCOUTQ | SIOCOUTQNSD, Link::Local(peer)) => Ok(peer
                .received
                .borrow()
                .len()
                .saturating_sub(peer.common.options.size(Setting::ReceiveBuffer))),
            (TIOCOUTQ | SIOCOUTQNSD, _) => Ok(0),
            _ => Err(Errno::ENOTTY),
        }
    }
}
