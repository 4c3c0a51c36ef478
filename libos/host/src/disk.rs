//! The host's files of blocks: the root image and the volumes. The host can put anything into them.

use libos_abi::layout::TRANSFER;
use libos_abi::request::{BLOCK, Request};
use libos_core::{VolatileMut, host};
use libos_task::{Errno, Result};

use crate::call;

/// Number 0 is the root image, and the volumes follow in the manifest's order.
#[derive(Clone, Copy)]
pub struct Disk(u64);

/// The numbers of the blocks at which the requests of one transfer start.
fn starts(first: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |index: u64| first.saturating_add(index * (TRANSFER.len() / BLOCK) as u64))
}

impl Disk {
    pub const fn new(index: usize) -> Self {
        Self(index as u64)
    }

    /// Fills `into` with whole blocks. Past the file's end an honest host gives zeros.
    pub fn read(&self, first: u64, into: &mut [u8]) -> Result {
        for (first, part) in starts(first).zip(into.chunks_mut(TRANSFER.len())) {
            let arguments = [self.0, first, (part.len() / BLOCK) as u64];
            call(Request::ReadBlocks, arguments, 0, &[Errno::EIO])?;
            VolatileMut::from(part).copy_from(host::bytes(TRANSFER).read_only());
        }
        Ok(())
    }

    /// The host sees these whole blocks as they are.
    pub fn write(&self, first: u64, blocks: &[u8]) -> Result {
        for (first, part) in starts(first).zip(blocks.chunks(TRANSFER.len())) {
            host::bytes(TRANSFER).copy_from(part.into());
            let arguments = [self.0, first, (part.len() / BLOCK) as u64];
            call(Request::WriteBlocks, arguments, 0, &WRITE_ERRORS)?;
        }
        Ok(())
    }

    /// Has the host secure room for these blocks, so that writing them does not fail for lack of it.
    pub fn allocate(&self, first: u64, count: u64) -> Result {
        call(
            Request::AllocateBlocks,
            [self.0, first, count],
            0,
            &WRITE_ERRORS,
        )
        .map(drop)
    }

    /// Returns once all that was written is durable.
    pub fn flush(&self) -> Result {
        call(Request::FlushBlocks, [self.0, 0, 0], 0, &WRITE_ERRORS).map(drop)
    }

    /// The file's length, with a last block that is not whole.
    pub fn blocks(&self) -> Result<u64> {
        self.count(Request::CountBlocks)
    }

    /// By how many the file could still grow.
    pub fn free_blocks(&self) -> Result<u64> {
        self.count(Request::CountFreeBlocks)
    }

    fn count(&self, request: Request) -> Result<u64> {
        let most = i64::MAX as usize / BLOCK;
        call(request, [self.0, 0, 0], most, &[Errno::EIO]).map(|count| count as u64)
    }
}

const WRITE_ERRORS: [Errno; 2] = [Errno::EIO, Errno::ENOSPC];
