//! Making a store, and recovering one.

use alloc::string::String;
use alloc::vec::Vec;

use zerocopy::FromZeros;

use super::{Purpose, Store, hash_of};
use crate::blocks::Blocks;
use crate::item::{Subject, items};
use crate::log::{self, Log};
use crate::superblock::{self, Found, Seal, Superblock};
use crate::tree::Tree;
use crate::{Limits, OpenError, Point, Result, State};

impl Store {
    pub fn open(
        mut blocks: Blocks,
        path: String,
        limits: Limits,
    ) -> core::result::Result<Self, OpenError> {
        blocks.platform.reserve_heap(0)?;
        let found = superblock::find(&path, &mut blocks)?;
        let platform = &*blocks.platform;
        let id = found
            .as_ref()
            .map_or_else(|| platform.random_bytes(), |found| found.id);
        let mut store = Self {
            tree: Tree::new(),
            log: Log::new([0; 32], limits.log_blocks, [0; 32]),
            limits,
            seal: Seal::new(id, &path, platform.versions(), platform)?,
            mount: platform.random_bytes(),
            generation: 0,
            slot: 1,
            durable: State {
                path,
                id,
                latest: Point::new_zeroed(),
                hash: [0; 32],
                earlier: Vec::new(),
            },
            has_changes: false,
            unflushed_blocks: 0,
            has_failed: false,
            is_new: found.is_none(),
            reserved: 0,
            blocks,
        };
        store.log.close();
        match &found {
            Some(found) => store.recover(found)?,
            None => store.format()?,
        }
        Ok(store)
    }

    /// Block 0 marks the file as unfinished until the first superblock is durable in block 1.
    fn format(&mut self) -> Result {
        let (mark, mut first) = (
            superblock::unfinished_block(),
            superblock::unfinished_block(),
        );
        self.blocks.device.read(0, &mut first)?;
        // To write it again could tear it.
        if first != mark {
            self.blocks.device.write(0, &mark)?;
        }
        self.flush()?;
        let fixed = log::START + self.log.size();
        self.grow(fixed)?;
        (0..fixed).for_each(|block| self.blocks.space.mark_used(block));
        self.grow(self.shortfall(0, Purpose::Growth))
    }

    fn recover(&mut self, found: &Found) -> Result {
        let superblock = &found.superblock;
        (self.generation, self.slot) = (superblock.generation, 1 - found.slot);
        let [latest, earlier @ ..] = &superblock.history;
        (self.durable.latest, self.durable.hash) = (*latest, superblock.hash);
        let earlier = earlier.iter().filter(|point| point.generation > 0);
        self.durable.earlier.extend(earlier);
        self.tree = Tree::load(superblock.root, &mut self.blocks)?;
        self.load_allocation_map(superblock.capacity)?;
        self.replay(superblock)?;
        // A full host is no reason to fail.
        let _ = self.grow(self.shortfall(0, Purpose::Replacement));
        self.seal_both()
    }

    fn load_allocation_map(&mut self, capacity: u64) -> Result {
        let mut space = core::mem::take(&mut self.blocks.space);
        space.extend_to(capacity, &*self.blocks.platform)?;
        self.scan(Subject::AllocationMap.keys(0), &mut |item| {
            space.load(item.number() as usize, &item.read()?)?;
            Ok(true)
        })?;
        self.blocks.space = space;
        Ok(())
    }

    fn replay(&mut self, superblock: &Superblock) -> Result {
        let (tree, hash) = (&mut self.tree, hash_of(&superblock.root));
        self.log = Log::new(superblock.log_key, superblock.log_blocks, hash);
        self.log.replay(&mut self.blocks, |changes, blocks| {
            items(changes).try_for_each(|change| {
                blocks.platform.reserve_heap(0)?;
                if let Some(pointer) = change.pointer() {
                    let space = &mut blocks.space;
                    space.extend_to(pointer.block + 1, &*blocks.platform)?;
                    space.mark_used(pointer.block);
                }
                tree.update(change, blocks)
            })
        })?;
        if self.log.position > 0 {
            let end = Point {
                mount: superblock.mount,
                ..self.point(self.log.position)
            };
            self.durable.advance(end, self.log.hash);
        }
        Ok(())
    }
}
