//! The marshalling buffer, which the kernel and a racing thread may change at any moment.

use std::sync::atomic::AtomicU64;

use libos_abi::layout::{BUFFER_SIZE, TRANSFER};
use libos_core::VolatileMut;

type Words = [AtomicU64; BUFFER_SIZE / 8];

#[derive(Clone, Copy)]
pub struct Buffer(pub &'static Words);

impl Buffer {
    pub(crate) fn word(self, offset: usize) -> &'static AtomicU64 {
        &self.0[offset / 8]
    }

    pub(crate) fn read(self, offset: usize, length: usize) -> Vec<u8> {
        let (from, mut bytes) = (VolatileMut::from(&self.0[..]), vec![0; length]);
        VolatileMut::from(&mut bytes[..]).copy_from(from.skip(offset).read_only());
        bytes
    }

    pub(crate) fn write(self, offset: usize, bytes: &[u8]) {
        let to = VolatileMut::from(&self.0[..]).skip(offset);
        to.copy_from(bytes.into());
    }

    /// The data of a request.
    pub(crate) fn data(self, length: u64) -> Vec<u8> {
        self.read(TRANSFER.start, TRANSFER.len().min(length as usize))
    }

    /// Returns how much of the data fits a reply.
    pub(crate) fn reply(self, data: &[u8]) -> u64 {
        let length = data.len().min(TRANSFER.len());
        self.write(TRANSFER.start, &data[..length]);
        length as u64
    }
}
