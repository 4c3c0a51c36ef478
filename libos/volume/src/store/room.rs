//! Keeping enough of the host's disk that nothing fails once it has been accepted.
//!
//! The file grows ahead of need. A margin always stays free for the next checkpoint, which then frees as
//! much as it took, so deleting works on a full disk. What adds data must also leave some slack, in which
//! blocks can still be replaced.

use super::Store;
use crate::space::CHUNK_BLOCKS;
use crate::{Error, Result, ensure};

/// 16 TiB.
const MAX_BLOCKS: u64 = 1 << 32;
/// The nodes that one transaction may change.
const TRANSACTION_NODES: u64 = 48;
const SLACK: u64 = 64;
/// The file grows by an eighth at a time, within these bounds.
const MIN_GROWTH: u64 = 64;
const MAX_GROWTH: u64 = 4096;
/// With this many retired blocks, a checkpoint is better than growth.
const WORTH_A_CHECKPOINT: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Growth,
    /// As many blocks will be freed.
    Replacement,
}

/// In blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub used: u64,
    /// Without the file growing.
    pub available: u64,
}

impl Store {
    /// The most that a checkpoint needs besides the changed nodes.
    fn extra_nodes(&self) -> u64 {
        // At worst it changes every node of the allocation map.
        TRANSACTION_NODES + self.blocks.space.capacity() / CHUNK_BLOCKS / 2
    }

    fn margin(&self) -> u64 {
        self.limits.dirty_nodes as u64 + self.extra_nodes()
    }

    pub(super) fn checkpoint_blocks(&self) -> u64 {
        self.tree.dirty_nodes() as u64 + self.extra_nodes()
    }

    /// For blocks that are needed now. They are there, unless failed checkpoints have used up the margin,
    /// or the log of a crashed mount does not show how far the file had grown.
    pub(super) fn keep_free(&mut self, count: u64) -> Result {
        self.grow(count.saturating_sub(self.blocks.space.free()))
    }

    /// How many more free blocks it takes to promise `count`. Each may also split a leaf.
    pub(super) fn shortfall(&self, count: u64, purpose: Purpose) -> u64 {
        let slack = if purpose == Purpose::Growth { SLACK } else { 0 };
        let nodes = self.margin() + self.tree.dirty_nodes() as u64;
        (2 * (self.reserved + count) + nodes + slack).saturating_sub(self.blocks.space.free())
    }

    pub(super) fn grow(&mut self, count: u64) -> Result {
        let (old, blocks) = (self.blocks.space.capacity(), &mut self.blocks);
        ensure(old + count <= MAX_BLOCKS, Error::NoSpace)?;
        if count > 0 {
            blocks.device.allocate(old, count)?;
        }
        blocks.space.extend_to(old + count, &*blocks.platform)
    }

    /// It may make a checkpoint.
    pub fn make_room(&mut self, count: u64, purpose: Purpose) -> Result {
        self.check_writable()?;
        let is_short = |store: &Self| store.shortfall(count, purpose) > 0;
        if is_short(self) && self.blocks.space.retired() >= WORTH_A_CHECKPOINT {
            self.checkpoint()?;
        }
        if !is_short(self) {
            return Ok(());
        }
        let step = (self.blocks.space.capacity() / 8).clamp(MIN_GROWTH, MAX_GROWTH);
        let shortfall = self.shortfall(count, purpose);
        if self.grow(shortfall + step).is_ok() {
            return Ok(());
        }
        if self.blocks.space.retired() > 0 {
            self.checkpoint()?;
        }
        self.grow(self.shortfall(count, purpose))
    }

    pub fn reserve(&mut self, purpose: Purpose) -> Result {
        self.make_room(1, purpose)?;
        self.reserved += 1;
        Ok(())
    }

    pub fn unreserve(&mut self, count: u64) {
        self.reserved -= count;
    }

    pub fn usage(&self) -> Usage {
        let used = self.blocks.space.used() + self.reserved;
        let total = self.blocks.space.capacity();
        Usage {
            used,
            available: total.saturating_sub(used + self.margin() + SLACK),
        }
    }
}
