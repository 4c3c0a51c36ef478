//! Bytes that wait to be received, with their boundaries.

use alloc::collections::VecDeque;

use libos_memory::{Buffer, ByteQueue, frames};
use libos_task::Result;

use crate::{Incoming, MessageFlags};

/// What a message counts for besides its bytes, about as on Linux. It bounds the number of empty ones.
const OVERHEAD: usize = 768;

pub struct Message<T> {
    pub length: usize,
    pub details: T,
}

pub struct MessageQueue<T> {
    pub bytes: ByteQueue,
    /// Their lengths add up to that of `bytes`.
    pub messages: VecDeque<Message<T>>,
}

impl<T> Default for MessageQueue<T> {
    fn default() -> Self {
        Self {
            bytes: ByteQueue::new(),
            messages: VecDeque::new(),
        }
    }
}

/// Reserves the heap that one more entry would take, which may exceed a call's bound.
pub fn reserve_entry<T>(entries: &VecDeque<T>) -> Result {
    if entries.len() == entries.capacity() {
        frames::reserve(2 * entries.len() * size_of::<T>())?;
    }
    Ok(())
}

/// Appends `length` bytes, or after an error none.
#[inline]
pub fn push_whole(bytes: &mut ByteQueue, data: &mut Buffer, length: usize) -> Result {
    let (old_length, old_data) = (bytes.len(), *data);
    bytes.push(data, length).inspect_err(|_| {
        bytes.truncate(old_length);
        *data = old_data;
    })
}

impl<T> MessageQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// What it counts for against a buffer's size.
    pub fn charge(&self) -> usize {
        self.bytes.len() + OVERHEAD * self.messages.len()
    }

    pub fn next_length(&self) -> usize {
        self.messages.front().map_or(0, |message| message.length)
    }

    pub fn push(
        &mut self,
        data: &mut Buffer,
        length: usize,
        details: impl FnOnce() -> T,
    ) -> Result {
        reserve_entry(&self.messages)?;
        push_whole(&mut self.bytes, data, length)?;
        self.messages.push_back(Message {
            length,
            details: details(),
        });
        Ok(())
    }

    /// Copies what fits of the first message. After an error, none of it counts as copied.
    pub fn peek(&self, buffer: &mut Buffer, incoming: &mut Incoming) -> Result {
        let (length, old_buffer) = (self.next_length(), *buffer);
        incoming.length = Some(length);
        incoming
            .flags
            .set(MessageFlags::TRUNCATED, length > buffer.remaining());
        self.bytes
            .peek(0, buffer, length)
            .inspect_err(|_| *buffer = old_buffer)
    }

    pub fn pop(&mut self) -> Option<T> {
        let message = self.messages.pop_front()?;
        self.bytes.discard(message.length);
        Some(message.details)
    }
}
