//! The marshalling buffer, which the runner shares with the kernel.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use libos_abi::layout::BUFFER_SIZE;
use motte_loader::bare::Mapping;

type Words = [AtomicU64; BUFFER_SIZE / 8];

/// It is page-aligned, and is never unmapped.
#[derive(Clone, Copy)]
pub struct Buffer(&'static Words);

impl Buffer {
    pub fn new() -> Result<Self> {
        let mapping = Mapping::anonymous(
            BUFFER_SIZE,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE,
        )?;
        let start = std::mem::ManuallyDrop::new(mapping).range().start;
        // SAFETY: the mapping has this size, holds zeros, and stays.
        Ok(Self(unsafe { &*std::ptr::with_exposed_provenance(start) }))
    }

    pub fn words(self) -> &'static Words {
        self.0
    }

    /// The word at this offset.
    #[inline]
    pub fn word(self, offset: usize) -> &'static AtomicU64 {
        &self.0[offset / 8]
    }

    /// # Safety
    /// For `'a`, the protocol gives these bytes to the caller alone.
    #[inline]
    pub unsafe fn bytes<'a>(self, range: Range<usize>) -> &'a mut [u8] {
        assert!(range.start <= range.end && range.end <= BUFFER_SIZE);
        let start = self.0.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: the range lies in the buffer, whose words are interiorly mutable.
        unsafe { std::slice::from_raw_parts_mut(start.add(range.start), range.len()) }
    }
}
