//! A ring of messages with one producer and one consumer.
//!
//! Each side counts the bytes that it has produced or consumed, and publishes its count in a word of the
//! buffer. A message is never split at the ring's end. This file has only the arithmetic, which yields
//! offsets inside the ring whatever the other side has published.

use crate::message::{Header, MAX_PAYLOAD};

pub const HEADER: usize = size_of::<Header>();

#[derive(Clone, Copy)]
pub struct Ring {
    /// The offsets of the two counts, on cache lines of their own.
    pub produced: usize,
    pub consumed: usize,
    start: usize,
    size: usize,
}

/// Where a new message goes.
pub struct Slot {
    /// The offset and content of a header that must fill the ring's end first.
    pub filler: Option<(usize, Header)>,
    pub offset: usize,
}

impl Ring {
    pub const fn new(counts: usize, start: usize, size: usize) -> Self {
        assert!(size.is_power_of_two() && size >= 4 * MAX_PAYLOAD);
        Self {
            produced: counts,
            consumed: counts + 64,
            start,
            size,
        }
    }

    pub const fn end(self) -> usize {
        self.start + self.size
    }

    /// Of the message at `count`.
    pub const fn offset(self, count: u64) -> usize {
        self.start + count as usize % self.size
    }

    /// The bytes that a message with this much payload takes.
    pub const fn footprint(length: usize) -> u64 {
        (HEADER + length).next_multiple_of(HEADER) as u64
    }

    /// Room for a message of up to `length` bytes, or `None` if the ring is too full.
    #[inline]
    pub fn reserve(self, produced: u64, consumed: u64, length: usize) -> Option<Slot> {
        let free = (self.size as u64).checked_sub(produced.wrapping_sub(consumed))?;
        let (offset, needed) = (self.offset(produced), Self::footprint(length));
        let rest = (self.end() - offset) as u64;
        if needed <= rest {
            return (needed <= free).then_some(Slot {
                filler: None,
                offset,
            });
        }
        let filler = Header {
            kind: 0,
            channel: 0,
            value: 0,
            length: rest as u32 - HEADER as u32,
        };
        (rest + needed <= free).then_some(Slot {
            filler: Some((offset, filler)),
            offset: self.start,
        })
    }

    /// The count after the message at `consumed`, or `None` if its header claims more than there is.
    #[inline]
    pub fn advance(self, consumed: u64, produced: u64, header: &Header) -> Option<u64> {
        let size = Self::footprint(header.length as usize);
        let fits = size <= (self.end() - self.offset(consumed)) as u64
            && size <= produced.wrapping_sub(consumed)
            && header.length as usize <= MAX_PAYLOAD + HEADER;
        fits.then_some(consumed.wrapping_add(size))
    }
}

impl Slot {
    /// How far the producer's count moves if the message has `length` bytes.
    pub fn advance(&self, length: usize) -> u64 {
        let filler = self
            .filler
            .map_or(0, |(_, header)| Ring::footprint(header.length as usize));
        filler + Ring::footprint(length)
    }
}
