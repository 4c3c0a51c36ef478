//! The hash tree of dm-verity: format 1, SHA-256, no superblock, straight after the data.
//!
//! A block of the tree holds the hashes of 128 blocks of the level below it. The top level, a single block,
//! is stored first. An image of one block has no tree, and that block's hash is the root hash.

use alloc::vec::Vec;
use core::ops::Range;

use sha2::{Digest, Sha256};

use crate::{BLOCK_SIZE, Block, BlockSource, Error, Result, well_formed};

pub type Hash = [u8; 32];

pub const HASHES_PER_BLOCK: u64 = (BLOCK_SIZE / size_of::<Hash>()) as u64;
/// EROFS counts blocks in 32 bits. This also bounds the tree's height, to 5.
const MAX_DATA_BLOCKS: u64 = u32::MAX as u64;
const CACHED_BLOCKS: usize = 64;
/// What an open image takes from the heap in one piece. It allocates nothing later.
pub const CACHE_SIZE: usize = CACHED_BLOCKS * size_of::<Slot>();

/// What the reader must learn from a source that it trusts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub root_hash: Hash,
    pub salt: [u8; 32],
    pub data_blocks: u64,
}

pub fn hash(salt: &[u8; 32], block: &Block) -> Hash {
    Sha256::new_with_prefix(salt)
        .chain_update(block)
        .finalize()
        .into()
}

/// The blocks of each level: the data first, and the top of the tree last.
pub fn levels(data_blocks: u64) -> Vec<Range<u64>> {
    let above = |&count: &u64| (count > 1).then(|| count.div_ceil(HASHES_PER_BLOCK));
    let counts = || core::iter::successors(above(&data_blocks), above);
    let mut end = data_blocks + counts().sum::<u64>();
    let tree = counts().map(|count| {
        end -= count;
        end..end + count
    });
    core::iter::once(0..data_blocks).chain(tree).collect()
}

#[derive(Clone)]
struct Slot {
    /// It is set only while `bytes` has passed its check.
    number: Option<u64>,
    last_use: u64,
    bytes: Block,
}

/// A source whose blocks are checked. It keeps the blocks of the tree and of metadata that were used last.
pub struct Verified<S> {
    source: S,
    parameters: Parameters,
    levels: Vec<Range<u64>>,
    cache: Vec<Slot>,
    uses: u64,
}

impl<S: BlockSource> Verified<S> {
    pub fn new(source: S, parameters: Parameters) -> Result<Self> {
        well_formed((1..=MAX_DATA_BLOCKS).contains(&parameters.data_blocks))?;
        let empty = Slot {
            number: None,
            last_use: 0,
            bytes: [0; BLOCK_SIZE],
        };
        Ok(Self {
            source,
            parameters,
            levels: levels(parameters.data_blocks),
            cache: alloc::vec![empty; CACHED_BLOCKS],
            uses: 0,
        })
    }

    /// For the content of files, which the caller caches. After an error `into` may hold anything.
    pub fn read(&mut self, number: u64, into: &mut Block) -> Result {
        well_formed(number < self.parameters.data_blocks)?;
        let expected = self.expected_hash(0, number)?;
        fetch(&mut self.source, &self.parameters, number, &expected, into)
    }

    pub fn cached(&mut self, number: u64) -> Result<&Block> {
        well_formed(number < self.parameters.data_blocks)?;
        self.cached_in_level(0, number)
    }

    fn expected_hash(&mut self, level: usize, index: u64) -> Result<Hash> {
        if level + 1 == self.levels.len() {
            return Ok(self.parameters.root_hash);
        }
        let parent = self.cached_in_level(level + 1, index / HASHES_PER_BLOCK)?;
        Ok(parent.as_chunks().0[(index % HASHES_PER_BLOCK) as usize])
    }

    fn cached_in_level(&mut self, level: usize, index: u64) -> Result<&Block> {
        let number = self.levels[level].start + index;
        let found = (self.cache.iter()).position(|slot| slot.number == Some(number));
        let slot = match found {
            Some(position) => &mut self.cache[position],
            None => {
                let expected = self.expected_hash(level, index)?;
                let slot = (self.cache.iter_mut())
                    .min_by_key(|slot| slot.last_use)
                    .expect("the cache has slots");
                slot.number = None;
                let bytes = &mut slot.bytes;
                fetch(&mut self.source, &self.parameters, number, &expected, bytes)?;
                slot.number = Some(number);
                slot
            }
        };
        self.uses += 1;
        slot.last_use = self.uses;
        Ok(&slot.bytes)
    }
}

fn fetch(
    source: &mut impl BlockSource,
    parameters: &Parameters,
    number: u64,
    expected: &Hash,
    into: &mut Block,
) -> Result {
    if !source.read(number, into) {
        Err(Error::Unreadable(number))
    } else if hash(&parameters.salt, into) != *expected {
        Err(Error::Changed(number))
    } else {
        Ok(())
    }
}
