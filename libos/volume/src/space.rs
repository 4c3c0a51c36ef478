//! The allocation map.
//!
//! A block that is freed is first *retired*: the last checkpoint and its log may still lead to it, so
//! it is used again only after the next checkpoint.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use crate::{Error, Platform, Result};

/// The map is stored in chunks of this many blocks.
pub const CHUNK_BLOCKS: u64 = 4096;
const WORDS: usize = CHUNK_BLOCKS as usize / 64;

pub type Bitmap = [u64; WORDS];

struct Chunk {
    used: Box<Bitmap>,
    retired: Option<Box<Bitmap>>,
    /// How many are used or retired.
    taken: u64,
}

#[derive(Default)]
pub struct Space {
    chunks: Vec<Chunk>,
    /// The host has secured room for the blocks below this.
    capacity: u64,
    used: u64,
    retired: u64,
    with_retired: BTreeSet<usize>,
    /// The chunks that differ from their items in the tree.
    pub unsaved: BTreeSet<usize>,
    /// The search goes on from here, so that blocks that are written together lie together.
    cursor: u64,
}

/// A block's chunk, its word there, and its bit.
fn locate(block: u64) -> (usize, usize, u64) {
    let (chunk, word) = (block / CHUNK_BLOCKS, block % CHUNK_BLOCKS / 64);
    (chunk as usize, word as usize, 1 << (block % 64))
}

fn count(bitmap: &Bitmap) -> u64 {
    bitmap.iter().map(|word| u64::from(word.count_ones())).sum()
}

impl Space {
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn retired(&self) -> u64 {
        self.retired
    }

    pub fn free(&self) -> u64 {
        self.capacity - self.used - self.retired
    }

    pub fn extend_to(&mut self, capacity: u64, platform: &dyn Platform) -> Result {
        while (self.chunks.len() as u64) < capacity.div_ceil(CHUNK_BLOCKS) {
            let is_full = self.chunks.len() == self.chunks.capacity();
            platform.reserve_heap(usize::from(is_full) * 2 * size_of_val(&self.chunks[..]))?;
            self.chunks.push(Chunk {
                used: Box::new([0; WORDS]),
                retired: None,
                taken: 0,
            });
        }
        self.capacity = self.capacity.max(capacity);
        Ok(())
    }

    pub fn bitmap(&self, chunk: usize) -> Bitmap {
        *self.chunks[chunk].used
    }

    /// For a chunk that is still empty.
    pub fn load(&mut self, chunk: usize, bitmap: &Bitmap) -> Result {
        let chunk = self.chunks.get_mut(chunk).ok_or(Error::Damaged)?;
        (*chunk.used, chunk.taken) = (*bitmap, count(bitmap));
        self.used += chunk.taken;
        Ok(())
    }

    /// The block lies below the capacity, and is not retired.
    pub fn mark_used(&mut self, block: u64) {
        let (index, word, bit) = locate(block);
        let chunk = &mut self.chunks[index];
        if chunk.used[word] & bit == 0 {
            chunk.used[word] |= bit;
            chunk.taken += 1;
            self.used += 1;
            self.unsaved.insert(index);
        }
    }

    pub fn allocate(&mut self) -> Result<u64> {
        crate::ensure(self.free() > 0, Error::NoSpace)?;
        let mut block = self.cursor;
        loop {
            if block >= self.capacity {
                block = 0;
            }
            let (index, word, bit) = locate(block);
            let chunk = &self.chunks[index];
            let retired = chunk.retired.as_ref().map_or(0, |retired| retired[word]);
            let taken = chunk.used[word] | retired;
            block = match () {
                () if taken & bit == 0 => break,
                () if chunk.taken == CHUNK_BLOCKS => (block + 1).next_multiple_of(CHUNK_BLOCKS),
                () => block + u64::from((taken >> (block % 64)).trailing_ones()),
            };
        }
        self.mark_used(block);
        self.cursor = block + 1;
        Ok(block)
    }

    /// For a block that has just been allocated, and that nothing points to.
    pub fn free_unused(&mut self, block: u64) {
        let (index, word, bit) = locate(block);
        let chunk = &mut self.chunks[index];
        chunk.used[word] &= !bit;
        (chunk.taken, self.used) = (chunk.taken - 1, self.used - 1);
    }

    pub fn retire(&mut self, block: u64) {
        let (index, word, bit) = locate(block);
        let is_used = |chunk: &&mut Chunk| chunk.used[word] & bit != 0;
        if let Some(chunk) = self.chunks.get_mut(index).filter(is_used) {
            chunk.used[word] &= !bit;
            chunk.retired.get_or_insert_with(|| Box::new([0; WORDS]))[word] |= bit;
            (self.used, self.retired) = (self.used - 1, self.retired + 1);
            self.with_retired.insert(index);
            self.unsaved.insert(index);
        }
    }

    /// Once a checkpoint is durable.
    pub fn free_retired(&mut self) {
        for index in core::mem::take(&mut self.with_retired) {
            let chunk = &mut self.chunks[index];
            (chunk.retired, chunk.taken) = (None, count(&chunk.used));
        }
        self.retired = 0;
    }
}
