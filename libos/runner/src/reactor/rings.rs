//! The runner's ends of the two rings.

use std::sync::atomic::Ordering::{Acquire, Release};

use libos_abi::layout::{COMPLETIONS, SUBMISSIONS};
use libos_abi::message::{Header, MAX_PAYLOAD};
use libos_abi::ring::{HEADER, Slot};
use zerocopy::{FromBytes, IntoBytes};

use crate::Buffer;

/// The submissions that were in the ring at one moment. They stay there until this is dropped.
pub struct Submissions {
    buffer: Buffer,
    consumed: std::cell::Cell<u64>,
    produced: u64,
}

impl Submissions {
    /// # Safety
    /// No other exists for this buffer.
    #[inline]
    pub unsafe fn new(buffer: Buffer) -> Self {
        let consumed = buffer.word(SUBMISSIONS.consumed).load(Acquire).into();
        Self {
            buffer,
            consumed,
            produced: buffer.word(SUBMISSIONS.produced).load(Acquire),
        }
    }

    /// Takes the next message if it is `wanted`. Fillers are skipped.
    #[inline]
    pub fn next_if(&self, wanted: impl Fn(&Header) -> bool) -> Option<(Header, &[u8])> {
        while self.consumed.get() != self.produced {
            let offset = SUBMISSIONS.offset(self.consumed.get());
            // SAFETY: the kernel leaves a message alone until it is published as consumed, and each
            // part of it is borrowed once.
            let bytes = |start, length| &*unsafe { self.buffer.bytes(start..start + length) };
            let header = Header::read_from_bytes(bytes(offset, HEADER)).ok()?;
            if header.kind != 0 && !wanted(&header) {
                break;
            }
            let next = SUBMISSIONS.advance(self.consumed.get(), self.produced, &header);
            self.consumed
                .set(next.expect("the kernel has written a malformed message"));
            if header.kind != 0 {
                return Some((header, bytes(offset + HEADER, header.length as usize)));
            }
        }
        None
    }
}

impl Drop for Submissions {
    #[inline]
    fn drop(&mut self) {
        self.buffer
            .word(SUBMISSIONS.consumed)
            .store(self.consumed.get(), Release);
    }
}

pub struct Completions {
    buffer: Buffer,
    produced: u64,
}

/// Room for any one message.
pub struct Room<'a> {
    ring: &'a mut Completions,
    slot: Slot,
}

impl Completions {
    /// # Safety
    /// No other exists for this buffer.
    pub unsafe fn new(buffer: Buffer) -> Self {
        Self {
            buffer,
            produced: 0,
        }
    }

    #[inline]
    fn consumed(&self) -> u64 {
        self.buffer.word(COMPLETIONS.consumed).load(Acquire)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.consumed() == self.produced
    }

    #[inline]
    pub fn reserve(&mut self) -> Option<Room<'_>> {
        let slot = COMPLETIONS.reserve(self.produced, self.consumed(), MAX_PAYLOAD)?;
        Some(Room { ring: self, slot })
    }
}

impl Room<'_> {
    #[inline]
    fn bytes(&mut self, start: usize, length: usize) -> &mut [u8] {
        // SAFETY: the callers name parts of the slot, which the kernel does not look at before `publish`.
        unsafe { self.ring.buffer.bytes(start..start + length) }
    }

    #[inline]
    pub fn payload(&mut self) -> &mut [u8] {
        self.bytes(self.slot.offset + HEADER, MAX_PAYLOAD)
    }

    #[inline]
    pub fn publish(mut self, header: Header) {
        if let Some((offset, filler)) = self.slot.filler {
            self.bytes(offset, HEADER)
                .copy_from_slice(filler.as_bytes());
        }
        self.bytes(self.slot.offset, HEADER)
            .copy_from_slice(header.as_bytes());
        self.ring.produced += self.slot.advance(header.length as usize);
        self.ring
            .buffer
            .word(COMPLETIONS.produced)
            .store(self.ring.produced, Release);
    }
}
