//! The host's ends of the two rings, with lies in their counts and headers.

use std::sync::atomic::Ordering::SeqCst;

use libos_abi::layout::{COMPLETIONS, SUBMISSIONS};
use libos_abi::message::Header;
use libos_abi::ring::HEADER;
use zerocopy::{FromBytes, IntoBytes};

use crate::Buffer;
use crate::liar::{Liar, Subject};

pub struct Rings {
    buffer: Buffer,
    consumed: u64,
    produced: u64,
    /// The kernel may be stuck at a lie, or have gone beyond what was produced.
    is_confused: bool,
    /// The offset of the last completion.
    pub latest: usize,
}

impl Rings {
    pub fn new(buffer: Buffer) -> Self {
        Self {
            buffer,
            consumed: 0,
            produced: 0,
            is_confused: false,
            latest: COMPLETIONS.offset(0),
        }
    }

    /// No lie may make the kernel write a malformed message.
    pub fn take_submission(&mut self) -> Result<Option<(Header, Vec<u8>)>, &'static str> {
        let produced = self.buffer.word(SUBMISSIONS.produced).load(SeqCst);
        if self.consumed == produced {
            return Ok(None);
        }
        let offset = SUBMISSIONS.offset(self.consumed);
        let bytes = self.buffer.read(offset, HEADER);
        let header = Header::read_from_bytes(&bytes).expect("it has that size");
        let next = SUBMISSIONS.advance(self.consumed, produced, &header);
        self.consumed = next.ok_or("a submission is malformed")?;
        let length = if header.kind == 0 { 0 } else { header.length };
        let payload = self.buffer.read(offset + HEADER, length as usize);
        Ok(Some((header, payload)))
    }

    fn kernel_consumed(&self) -> u64 {
        self.buffer.word(COMPLETIONS.consumed).load(SeqCst)
    }

    pub fn are_completions_consumed(&self) -> bool {
        self.kernel_consumed() == self.produced
    }

    /// After a lie, goes on from wherever the kernel has got to.
    pub fn recover(&mut self, liar: &Liar) {
        if std::mem::take(&mut self.is_confused) || liar.may_lie_about(Subject::Races) {
            self.produced = self.kernel_consumed();
        }
    }

    /// Returns whether there was room.
    pub fn complete(&mut self, liar: &mut Liar, mut header: Header, payload: &[u8]) -> bool {
        let Some(slot) = COMPLETIONS.reserve(self.produced, self.kernel_consumed(), payload.len())
        else {
            return false;
        };
        if let Some((offset, filler)) = slot.filler {
            self.buffer.write(offset, filler.as_bytes());
        }
        if liar.lies(Subject::Rings) {
            self.is_confused = true;
            match liar.one_in(2) {
                true => header.length = liar.number(header.length.into()) as u32,
                false => liar.spoil(header.as_mut_bytes()),
            }
        }
        self.buffer.write(slot.offset, header.as_bytes());
        self.buffer.write(slot.offset + HEADER, payload);
        self.produced = self.produced.wrapping_add(slot.advance(payload.len()));
        self.latest = slot.offset;
        true
    }

    pub fn publish(&mut self, liar: &mut Liar) {
        let counts = [
            (SUBMISSIONS.consumed, self.consumed),
            (COMPLETIONS.produced, self.produced),
        ];
        for (offset, mut count) in counts {
            if liar.lies(Subject::Rings) {
                (count, self.is_confused) = (liar.number(count), true);
            }
            self.buffer.word(offset).store(count, SeqCst);
        }
    }
}
