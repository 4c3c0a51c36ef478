//! The tree with its log and checkpoints: keys and values that change in transactions.

mod open;
mod room;

use alloc::borrow::ToOwned;
use alloc::vec::Vec;
use core::ops::Range;

use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

pub use room::{Purpose, Usage};

use crate::blocks::{Blocks, Pointer};
use crate::item::{Form, Item, Subject, Transaction, items};
use crate::log::Log;
use crate::superblock::{Seal, Superblock};
use crate::tree::Tree;
use crate::{BLOCK_SIZE, Error, Limits, Point, Result, State, ensure};

/// This many retired blocks bring on a checkpoint, which bounds the memory that tracks them.
const MAX_RETIRED: u64 = 8192;
/// A commit of more blocks than this is followed by an empty record, which says that it was flushed.
const LARGE_COMMIT: usize = 16;

pub struct Store {
    blocks: Blocks,
    tree: Tree,
    log: Log,
    limits: Limits,
    seal: Seal,
    mount: [u8; 16],
    /// Of the last checkpoint that was tried. A new volume has 0.
    generation: u64,
    /// The superblock to write first. The other one is durable.
    slot: u64,
    durable: State,
    has_changes: bool,
    unflushed_blocks: usize,
    /// A flush has failed, so the host may have dropped any write since the one before.
    has_failed: bool,
    is_new: bool,
    /// The blocks that callers have been promised.
    reserved: u64,
}

fn hash_of(root: &Pointer) -> [u8; 32] {
    Sha256::digest(root.as_bytes()).into()
}

impl Store {
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn state(&self) -> State {
        self.durable.clone()
    }

    pub fn check_writable(&self) -> Result {
        ensure(!self.has_failed, Error::Io)
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Item<'_>>> {
        self.tree.limit_cache(self.limits.cached_nodes);
        let leaf = self.tree.leaf(key, &mut self.blocks, &mut |_| {})?;
        Ok(leaf.search(key).ok().map(|index| leaf.get(index)))
    }

    /// Calls `visit` with the items in `keys`, in order, for as long as it returns true.
    pub fn scan(
        &mut self,
        keys: Range<Vec<u8>>,
        visit: &mut dyn FnMut(Item) -> Result<bool>,
    ) -> Result {
        let (mut from, mut next) = (keys.start, Vec::new());
        while from < keys.end {
            self.tree.limit_cache(self.limits.cached_nodes);
            next.clone_from(&keys.end);
            let mut note_bound = |bound: &[u8]| bound.clone_into(&mut next);
            let leaf = self.tree.leaf(&from, &mut self.blocks, &mut note_bound)?;
            for index in leaf.search(&from).unwrap_or_else(|index| index)..leaf.len() {
                let item = leaf.get(index);
                if *item.key >= *keys.end || !visit(item)? {
                    return Ok(());
                }
            }
            core::mem::swap(&mut from, &mut next);
        }
        Ok(())
    }

    pub fn read_blocks(&mut self, pointers: &[Pointer], into: &mut [u8]) -> Result {
        self.blocks.read(pointers, into)
    }

    /// Allocates `count` blocks, for which the caller has made room. The next call must be `apply`,
    /// with all of them: a checkpoint before that would save them as used by nothing.
    pub fn allocate_blocks(&mut self, count: usize) -> Result<Vec<Pointer>> {
        self.checkpoint_if_due()?;
        self.keep_free(count as u64)?;
        let space = &mut self.blocks.space;
        let pointers = (0..count).map(|_| space.allocate().map(Pointer::unwritten));
        pointers.collect()
    }

    /// Like `allocate_blocks`, and writes `text` there, which it encrypts in place.
    pub fn write_blocks(&mut self, text: &mut [u8]) -> Result<Vec<Pointer>> {
        let mut pointers = self.allocate_blocks(text.len() / BLOCK_SIZE)?;
        for (pointer, block) in pointers.iter_mut().zip(text.chunks_mut(BLOCK_SIZE)) {
            *pointer = self.blocks.encrypt(pointer.block, block);
        }
        self.unflushed_blocks += pointers.len();
        if let Err(error) = self.blocks.write(&pointers, text) {
            self.abandon(pointers);
            return Err(error);
        }
        Ok(pointers)
    }

    fn abandon(&mut self, pointers: impl IntoIterator<Item = Pointer>) {
        for pointer in pointers {
            self.blocks.space.free_unused(pointer.block);
        }
    }

    /// After an error nothing has changed.
    pub fn apply(&mut self, transaction: &Transaction) -> Result {
        let changes = || items(transaction.bytes());
        if changes().all(|change| change.form != Form::Pointer) {
            self.checkpoint_if_due()?;
        }
        let (tree, blocks) = (&mut self.tree, &mut self.blocks);
        let loaded = changes()
            .try_for_each(|change| tree.leaf(change.key, blocks, &mut |_| {}).map(drop))
            .and_then(|()| blocks.platform.reserve_heap(0));
        if loaded.is_err() {
            self.abandon(changes().filter_map(|change| change.pointer()));
            return loaded;
        }
        for change in changes() {
            tree.update(change, blocks).expect("its leaf is in memory");
        }
        self.log.append(transaction.bytes(), blocks);
        self.has_changes = true;
        Ok(())
    }

    fn flush(&mut self) -> Result {
        self.has_failed |= self.blocks.device.flush().is_err();
        self.unflushed_blocks = 0;
        self.check_writable()
    }

    fn point(&self, position: u64) -> Point {
        Point {
            mount: self.mount,
            generation: self.generation,
            position,
        }
    }

    pub fn commit(&mut self) -> Result {
        self.check_writable()?;
        if self.is_new {
            return self.seal_both();
        }
        if !self.has_changes {
            return Ok(());
        }
        if !self.log.write(&mut self.blocks) {
            return self.checkpoint();
        }
        let is_large = self.unflushed_blocks > LARGE_COMMIT;
        self.flush()?;
        self.log.note_flush();
        self.has_changes = false;
        let point = self.point(self.log.position);
        self.durable.advance(point, self.log.hash);
        if is_large {
            self.log.write(&mut self.blocks);
        }
        Ok(())
    }

    pub fn close(&mut self) -> Result {
        match self.has_changes || self.tree.dirty_nodes() > 0 {
            true => self.seal_both(),
            false => self.check_writable(),
        }
    }

    fn checkpoint_if_due(&mut self) -> Result {
        let is_due = self.tree.dirty_nodes() >= self.limits.dirty_nodes
            || self.blocks.space.retired() >= MAX_RETIRED;
        match is_due {
            true => self.checkpoint(),
            false => self.check_writable(),
        }
    }

    /// Writes the changed nodes, with the allocation map among them.
    fn write_tree(&mut self) -> Result<Pointer> {
        let (tree, blocks) = (&mut self.tree, &mut self.blocks);
        tree.merge_small_nodes(blocks);
        // Saving the map changes nodes, and placing those changes the map. It ends, since a node is
        // placed only once.
        loop {
            tree.place(blocks)?;
            if blocks.space.unsaved.is_empty() {
                return tree.write(blocks);
            }
            while let Some(&chunk) = blocks.space.unsaved.first() {
                let key = Subject::AllocationMap.numbered(0, chunk as u64);
                tree.leaf(&key, blocks, &mut |_| {})?;
                blocks.platform.reserve_heap(0)?;
                blocks.space.unsaved.remove(&chunk);
                let bitmap = blocks.space.bitmap(chunk);
                tree.update(Item::new(&key, bitmap.as_bytes(), Form::Plain), blocks)?;
            }
        }
    }

    /// Returns how the copying of the superblock went, which nothing depends on until the next checkpoint.
    fn write_checkpoint(&mut self) -> Result<Result> {
        self.check_writable()?;
        // Once the new superblock may be on the disk, nobody would replay the old log.
        self.log.close();
        // It may well fit without.
        let _ = self.keep_free(self.checkpoint_blocks());
        let root = self.write_tree()?;
        if self.is_new {
            self.blocks.space.free_retired();
            return Ok(Ok(()));
        }
        self.flush()?;
        self.generation += 1;
        let mut state = self.durable.clone();
        if self.has_changes {
            state.advance(self.point(0), hash_of(&root));
        }
        let mut superblock = Superblock {
            generation: self.generation,
            capacity: self.blocks.space.capacity(),
            root,
            log_blocks: self.log.size(),
            log_key: self.blocks.platform.random_bytes(),
            mount: self.mount,
            hash: state.hash,
            history: FromZeros::new_zeroed(),
        };
        superblock.history[0] = state.latest;
        superblock.history[1..][..state.earlier.len()].copy_from_slice(&state.earlier);
        let block = self.seal.encrypt(&superblock, &*self.blocks.platform);
        self.blocks.device.write(self.slot, &block)?;
        self.flush()?;
        (self.slot, self.durable, self.has_changes) = (1 - self.slot, state, false);
        self.log = Log::new(superblock.log_key, self.log.size(), hash_of(&root));
        self.blocks.space.free_retired();
        Ok(self.blocks.device.write(self.slot, &block))
    }

    fn checkpoint(&mut self) -> Result {
        self.write_checkpoint().map(drop)
    }

    /// A checkpoint after which neither superblock is an older one.
    fn seal_both(&mut self) -> Result {
        self.is_new = false;
        self.write_checkpoint()??;
        self.flush()
    }
}
