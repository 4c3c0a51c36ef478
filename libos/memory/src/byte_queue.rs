//! The bytes that wait in a pipe or a socket.

use alloc::collections::VecDeque;

use libos_core::{Frame, PAGE_SIZE};
use libos_task::Result;

use crate::{Buffer, frames};

/// It holds no frame while it is empty, so an idle connection costs none.
#[derive(Default)]
pub struct ByteQueue {
    frames: VecDeque<Frame>,
    /// Where the first byte lies in the first frame.
    start: usize,
    length: usize,
}

impl ByteQueue {
    pub const fn new() -> Self {
        Self {
            frames: VecDeque::new(),
            start: 0,
            length: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Appends up to `limit` bytes. After an error, those that `from` counts as done are in the queue.
    pub fn push(&mut self, from: &mut Buffer, limit: usize) -> Result {
        let goal = self.length + limit.min(from.remaining());
        while self.length < goal {
            let end = self.start + self.length;
            if end / PAGE_SIZE == self.frames.len() {
                if self.frames.len() == self.frames.capacity() {
                    frames::reserve(2 * self.frames.len() * size_of::<Frame>())?;
                }
                self.frames.push_back(frames::recycled()?);
            }
            let room = self.frames[end / PAGE_SIZE].bytes().skip(end % PAGE_SIZE);
            self.length += from.take(room.take(goal - self.length))?;
        }
        Ok(())
    }

    /// Copies up to `limit` bytes, from `offset` in the queue on.
    pub fn peek(&self, offset: usize, to: &mut Buffer, limit: usize) -> Result {
        let mut position = self.start + offset;
        let end = position
            + limit
                .min(to.remaining())
                .min(self.length.saturating_sub(offset));
        while position < end {
            let bytes = self.frames[position / PAGE_SIZE]
                .bytes()
                .read_only()
                .skip(position % PAGE_SIZE);
            position += to.put(bytes.take(end - position))?;
        }
        Ok(())
    }

    /// Moves up to `limit` bytes. After an error, those that `to` counts as done are gone.
    #[inline]
    pub fn pop(&mut self, to: &mut Buffer, limit: usize) -> Result {
        let before = to.done();
        let result = self.peek(0, to, limit);
        self.discard(to.done() - before);
        result
    }

    /// Drops the first `count` bytes.
    pub fn discard(&mut self, count: usize) {
        self.length -= count;
        self.start += count;
        while self.start >= PAGE_SIZE || (self.length == 0 && !self.frames.is_empty()) {
            self.frames.pop_front();
            self.start = self.start.saturating_sub(PAGE_SIZE);
        }
    }

    /// Drops all but the first `length` bytes.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
        self.frames
            .truncate((self.start + self.length).div_ceil(PAGE_SIZE));
        self.discard(0);
    }
}
