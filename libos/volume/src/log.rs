//! The transactions since the last checkpoint.
//!
//! Each checkpoint gives the log a new random key, and each mount starts with a checkpoint. So only one
//! enclave ever encrypts under a log's key, once for each position, and no block of another history
//! decrypts. Each block says how many were flushed before it was written. A bad block among those is
//! damage, and a later one is where a crash has cut the log.

use alloc::vec;
use alloc::vec::Vec;

use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, IntoBytes};

use crate::blocks::Blocks;
use crate::item::items;
use crate::{BLOCK_SIZE, Error, Result, ensure};

/// The log's first block follows the superblocks.
pub const START: u64 = 2;
const TEXT: usize = BLOCK_SIZE - 16;
/// The text ends in the length of its items and the count of flushed blocks, of four bytes each.
const CAPACITY: usize = TEXT - 8;

pub struct Log {
    key: [u8; 32],
    size: u64,
    /// The next block to write. It is `size` once only a checkpoint can make changes durable.
    next: u64,
    flushed: u64,
    /// Whole transactions, for the next block.
    pending: Vec<u8>,
    /// How many blocks there are up to the last with a transaction, and a hash of all that they lead to.
    pub position: u64,
    pub hash: [u8; 32],
}

/// A block that has been decrypted.
struct Record {
    items: Vec<u8>,
    flushed: u64,
    tag: [u8; 16],
}

fn nonce(position: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&position.to_le_bytes());
    nonce
}

impl Log {
    /// `hash` is that of the checkpoint.
    pub fn new(key: [u8; 32], size: u64, hash: [u8; 32]) -> Self {
        Self {
            key,
            size,
            next: 0,
            flushed: 0,
            pending: Vec::new(),
            position: 0,
            hash,
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn close(&mut self) {
        self.next = self.size;
    }

    fn note_transactions(&mut self, index: u64, tag: &[u8; 16]) {
        self.position = index + 1;
        let hash = Sha256::new_with_prefix(self.hash).chain_update(tag);
        self.hash = hash.finalize().into();
    }

    pub fn append(&mut self, transaction: &[u8], blocks: &mut Blocks) {
        if self.pending.len() + transaction.len() > CAPACITY {
            self.write(blocks);
        }
        if transaction.len() > CAPACITY {
            self.close();
        }
        if self.next < self.size {
            self.pending.extend_from_slice(transaction);
        }
    }

    /// Writes the pending transactions. Returns false if the log lacks any, because it is full or the
    /// host has failed a write.
    pub fn write(&mut self, blocks: &mut Blocks) -> bool {
        let (index, length) = (self.next, self.pending.len());
        if index == self.size {
            self.pending.clear();
            return false;
        }
        self.pending.resize(BLOCK_SIZE, 0);
        let (text, rest) = self.pending.split_at_mut(TEXT);
        text[CAPACITY..].copy_from_slice([length as u32, self.flushed as u32].as_bytes());
        let tag = blocks.platform.encrypt(&self.key, &nonce(index), &[], text);
        rest.copy_from_slice(&tag);
        let is_written = blocks.device.write(START + index, &self.pending).is_ok();
        self.pending.clear();
        self.next = if is_written { index + 1 } else { self.size };
        if length > 0 {
            self.note_transactions(index, &tag);
        }
        is_written
    }

    pub fn note_flush(&mut self) {
        self.flushed = self.next;
    }

    fn read(&self, index: u64, blocks: &mut Blocks) -> Result<Option<Record>> {
        let mut items = vec![0; BLOCK_SIZE];
        blocks.device.read(START + index, &mut items)?;
        let (text, tag) = items.split_last_chunk_mut().expect("it is a block");
        let (tag, platform) = (*tag, &blocks.platform);
        if tag == [0; 16] || !platform.decrypt(&self.key, &nonce(index), &[], text, &tag) {
            return Ok(None);
        }
        let (_, [length, flushed]) = <[u32; 2]>::read_from_suffix(text).or(Err(Error::Damaged))?;
        items.truncate(length as usize);
        Ok(Some(Record {
            items,
            flushed: flushed.into(),
            tag,
        }))
    }

    /// Calls `apply` with the items of each block that a crash has left whole, and closes the log.
    pub fn replay(
        &mut self,
        blocks: &mut Blocks,
        mut apply: impl FnMut(&[u8], &mut Blocks) -> Result,
    ) -> Result {
        let mut flushed = 0;
        for index in 0..self.size {
            flushed = flushed.max(self.read(index, blocks)?.map_or(0, |record| record.flushed));
        }
        for index in 0..self.size {
            match self.read(index, blocks)? {
                Some(record) if index < flushed || record.is_whole(blocks)? => {
                    apply(&record.items, blocks)?;
                    if !record.items.is_empty() {
                        self.note_transactions(index, &record.tag);
                    }
                }
                _ => {
                    ensure(index >= flushed, Error::Damaged)?;
                    break;
                }
            }
        }
        self.close();
        Ok(())
    }
}

impl Record {
    /// One flush covers a record and the blocks that it points to, so a crash may keep just the record.
    fn is_whole(&self, blocks: &mut Blocks) -> Result<bool> {
        let mut text = vec![0; BLOCK_SIZE];
        let mut pointers = items(&self.items).filter_map(|item| item.pointer());
        match pointers.try_for_each(|pointer| blocks.read(&[pointer], &mut text)) {
            Err(Error::Damaged) => Ok(false),
            result => result.map(|()| true),
        }
    }
}
