//! A copy-on-write B+ tree, of which only the changed and the recently used nodes are in memory.
//!
//! Between checkpoints nodes only split. So once the leaves of a transaction's keys are in memory,
//! nothing can fail it halfway. A checkpoint merges the nodes that have become small, and only then do
//! the changed ones get blocks.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use zerocopy::{FromBytes, IntoBytes};

use crate::blocks::{Blocks, Pointer};
use crate::item::{Form, Item, SortedItems};
use crate::{BLOCK_SIZE, Error, Result, ensure};

/// A block ends in the length of its items and its level, of two bytes each.
const CAPACITY: usize = BLOCK_SIZE - 4;
/// Nodes that are written with one request.
const WRITE_BATCH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    /// It equals that block.
    Stored(u64),
    /// It has changed, and so have all nodes above it.
    Dirty,
    /// The same, and it will be written to that block.
    Placed(u64),
}

struct Node {
    /// 0 for a leaf. The items of the others are their children's lowest keys and pointers.
    level: u16,
    items: SortedItems,
    children: Vec<Option<Box<Node>>>,
    home: Home,
    was_used: bool,
}

/// Of the nodes in memory.
#[derive(Default)]
struct Counts {
    clean: usize,
    dirty: usize,
}

pub struct Tree {
    root: Box<Node>,
    /// Where the root was last written.
    pointer: Pointer,
    counts: Counts,
}

/// Encrypted nodes that are yet to be written.
struct Batch {
    pointers: Vec<Pointer>,
    blocks: Vec<u8>,
}

impl Batch {
    fn write(&mut self, blocks: &mut Blocks) -> Result {
        blocks.write(&core::mem::take(&mut self.pointers), &mut self.blocks)
    }
}

impl Node {
    fn new(level: u16, items: SortedItems, counts: &mut Counts) -> Box<Self> {
        counts.dirty += 1;
        Box::new(Self {
            level,
            items,
            children: Vec::new(),
            home: Home::Dirty,
            was_used: true,
        })
    }

    #[cold]
    fn load(pointer: Pointer, blocks: &mut Blocks, counts: &mut Counts) -> Result<Box<Self>> {
        blocks.platform.reserve_heap(0)?;
        let mut bytes = vec![0; BLOCK_SIZE];
        blocks.read(&[pointer], &mut bytes)?;
        let (_, [length, level]) = <[u16; 2]>::read_from_suffix(&bytes).or(Err(Error::Damaged))?;
        bytes.truncate(length.into());
        let items = SortedItems::parse(bytes)?;
        ensure(level == 0 || items.len() > 0, Error::Damaged)?;
        let children = (0..if level > 0 { items.len() } else { 0 }).map(|_| None);
        counts.clean += 1;
        Ok(Box::new(Self {
            level,
            children: children.collect(),
            items,
            home: Home::Stored(pointer.block),
            was_used: true,
        }))
    }

    fn size(&self) -> usize {
        self.items.bytes().len()
    }

    fn is_dirty(&self) -> bool {
        !matches!(self.home, Home::Stored(_))
    }

    fn make_dirty(&mut self, blocks: &mut Blocks, counts: &mut Counts) {
        if let Home::Stored(block) = self.home {
            blocks.space.retire(block);
            (counts.clean, counts.dirty) = (counts.clean - 1, counts.dirty + 1);
            self.home = Home::Dirty;
        }
    }

    /// For a node that leaves the tree.
    fn discard(&mut self, blocks: &mut Blocks, counts: &mut Counts) {
        self.make_dirty(blocks, counts);
        if let Home::Placed(block) = self.home {
            blocks.space.retire(block);
        }
        counts.dirty -= 1;
    }

    fn child_index(&self, key: &[u8]) -> usize {
        let found = self.items.search(key);
        found.unwrap_or_else(|next| next.saturating_sub(1))
    }

    fn child(
        &mut self,
        index: usize,
        blocks: &mut Blocks,
        counts: &mut Counts,
    ) -> Result<&mut Self> {
        let child = match &mut self.children[index] {
            Some(child) => child,
            slot => slot.insert(Self::load(self.items.get(index).read()?, blocks, counts)?),
        };
        child.was_used = true;
        Ok(child)
    }

    fn dirty_children(&mut self) -> impl Iterator<Item = &mut Box<Self>> {
        let children = self.children.iter_mut().flatten();
        children.filter(|child| child.is_dirty())
    }

    /// Its pointer is filled in when it is written.
    fn insert_child(&mut self, index: usize, child: Box<Self>) {
        let key = child.items.get(0).key;
        let item = Item::new(key, &[0; size_of::<Pointer>()], Form::Plain);
        self.items.replace(index..index, Some(item));
        self.children.insert(index, Some(child));
    }

    /// Returns the upper part if the node has had to split.
    fn update(
        &mut self,
        change: Item,
        blocks: &mut Blocks,
        counts: &mut Counts,
    ) -> Result<Option<Box<Self>>> {
        self.make_dirty(blocks, counts);
        let changed = if self.level == 0 {
            let indexes = match self.items.search(change.key) {
                Ok(index) => index..index + 1,
                Err(index) => index..index,
            };
            let old = indexes.clone().next().map(|index| self.items.get(index));
            if let Some(pointer) = old.and_then(|old| old.pointer()) {
                blocks.space.retire(pointer.block);
            }
            let new = Some(change).filter(|change| change.form != Form::Removal);
            self.items.replace(indexes.clone(), new);
            indexes.start
        } else {
            let index = self.child_index(change.key);
            let child = self.child(index, blocks, counts)?;
            if let Some(upper) = child.update(change, blocks, counts)? {
                self.insert_child(index + 1, upper);
            }
            index + 1
        };
        Ok((self.size() > CAPACITY).then(|| self.split(changed, counts)))
    }

    /// Splits next to the changed item if that lies in the upper half, so that a growing file leaves
    /// full nodes behind. No item takes a third of a block, so both parts fit.
    fn split(&mut self, changed: usize, counts: &mut Counts) -> Box<Self> {
        let (items, half) = (&self.items, self.size() / 2);
        let last = (changed + 1).min(items.len() - 1);
        let fitting = (1..items.len()).take_while(|&index| items.start(index) <= CAPACITY);
        let candidates = fitting.filter(|&index| index <= last || items.start(index - 1) < half);
        let index = candidates.last().expect("it has several items");
        let mut upper = Self::new(self.level, self.items.split_off(index), counts);
        upper.children = self.children.split_off(index.min(self.children.len()));
        upper
    }

    /// Joins the children at `index` and after it, if that leaves room to grow.
    fn join_children(&mut self, index: usize, blocks: &mut Blocks, counts: &mut Counts) -> bool {
        let mut size_of = |index| self.child(index, blocks, counts).map(|child| child.size());
        let (Ok(lower), Ok(upper)) = (size_of(index), size_of(index + 1)) else {
            return false;
        };
        if lower + upper > CAPACITY * 7 / 8 && lower.min(upper) > 0 {
            return false;
        }
        self.items.replace(index + 1..index + 2, None);
        let upper = self.children.remove(index + 1);
        if let (Some(lower), Some(mut upper)) = (&mut self.children[index], upper) {
            lower.make_dirty(blocks, counts);
            upper.discard(blocks, counts);
            lower.items.extend(&upper.items, 0);
            lower.children.append(&mut upper.children);
            lower.merge_small(blocks, counts);
        }
        true
    }

    /// A neighbour that cannot be read is left alone.
    fn merge_small(&mut self, blocks: &mut Blocks, counts: &mut Counts) {
        self.dirty_children()
            .for_each(|child| child.merge_small(blocks, counts));
        let mut index = 0;
        while let Some(slot) = self.children.get(index) {
            let is_small = slot
                .as_ref()
                .is_some_and(|child| child.is_dirty() && child.size() < CAPACITY / 4);
            if is_small && index > 0 && self.join_children(index - 1, blocks, counts) {
                index -= 1;
            } else if !is_small
                || index + 1 == self.children.len()
                || !self.join_children(index, blocks, counts)
            {
                index += 1;
            }
        }
    }

    fn place(&mut self, blocks: &mut Blocks) -> Result {
        self.dirty_children()
            .try_for_each(|child| child.place(blocks))?;
        if self.home == Home::Dirty {
            self.home = Home::Placed(blocks.space.allocate()?);
        }
        Ok(())
    }

    /// Returns its new pointer, if it has changed.
    fn write(&mut self, batch: &mut Batch, blocks: &mut Blocks) -> Result<Option<Pointer>> {
        let Home::Placed(block) = self.home else {
            return Ok(None);
        };
        for (index, child) in self.children.iter_mut().enumerate() {
            let written = child.as_mut().map(|child| child.write(batch, blocks));
            if let Some(pointer) = written.transpose()?.flatten() {
                let key = self.items.get(index).key.to_vec();
                let item = Item::new(&key, pointer.as_bytes(), Form::Plain);
                self.items.replace(index..index + 1, Some(item));
            }
        }
        if batch.pointers.len() == WRITE_BATCH {
            batch.write(blocks)?;
        }
        let text = &mut batch.blocks[batch.pointers.len() * BLOCK_SIZE..][..BLOCK_SIZE];
        text[..self.size()].copy_from_slice(self.items.bytes());
        text[self.size()..].fill(0);
        text[CAPACITY..].copy_from_slice([self.size() as u16, self.level].as_bytes());
        let pointer = blocks.encrypt(block, text);
        batch.pointers.push(pointer);
        Ok(Some(pointer))
    }

    fn mark_stored(&mut self) {
        self.dirty_children().for_each(|child| child.mark_stored());
        if let Home::Placed(block) = self.home {
            self.home = Home::Stored(block);
        }
    }

    /// Drops clean nodes that have not been used since the last time, until just `kept` are left.
    fn evict(&mut self, kept: usize, counts: &mut Counts) {
        for slot in &mut self.children {
            let Some(child) = slot.as_mut().filter(|_| counts.clean > kept) else {
                continue;
            };
            child.evict(kept, counts);
            if !core::mem::take(&mut child.was_used)
                && !child.is_dirty()
                && child.children.iter().all(Option::is_none)
            {
                *slot = None;
                counts.clean -= 1;
            }
        }
    }
}

impl Tree {
    pub fn new() -> Self {
        let mut counts = Counts::default();
        Self {
            root: Node::new(0, SortedItems::new(), &mut counts),
            pointer: Pointer::unwritten(0),
            counts,
        }
    }

    pub fn load(pointer: Pointer, blocks: &mut Blocks) -> Result<Self> {
        let mut counts = Counts::default();
        Ok(Self {
            root: Node::load(pointer, blocks, &mut counts)?,
            pointer,
            counts,
        })
    }

    pub fn dirty_nodes(&self) -> usize {
        self.counts.dirty
    }

    /// The leaf where `key` belongs. `note_bound` is called with ever closer bounds above that leaf,
    /// of which the last is where the next leaf starts.
    pub fn leaf(
        &mut self,
        key: &[u8],
        blocks: &mut Blocks,
        note_bound: &mut dyn FnMut(&[u8]),
    ) -> Result<&SortedItems> {
        let mut node = &mut *self.root;
        while node.level > 0 {
            let index = node.child_index(key);
            if index + 1 < node.items.len() {
                note_bound(node.items.get(index + 1).key);
            }
            node = node.child(index, blocks, &mut self.counts)?;
        }
        Ok(&node.items)
    }

    /// It cannot fail if the key's leaf is in memory.
    pub fn update(&mut self, change: Item, blocks: &mut Blocks) -> Result {
        if let Some(upper) = self.root.update(change, blocks, &mut self.counts)? {
            let mut root = Node::new(upper.level + 1, SortedItems::new(), &mut self.counts);
            let lowest = Item::new(&[], &[0; size_of::<Pointer>()], Form::Plain);
            root.items.replace(0..0, Some(lowest));
            let lower = core::mem::replace(&mut self.root, root);
            self.root.children.push(Some(lower));
            self.root.insert_child(1, upper);
        }
        Ok(())
    }

    pub fn limit_cache(&mut self, limit: usize) {
        for _ in 0..2 {
            if self.counts.clean > limit {
                self.root.evict(limit * 3 / 4, &mut self.counts);
            }
        }
    }

    pub fn merge_small_nodes(&mut self, blocks: &mut Blocks) {
        if self.root.is_dirty() {
            self.root.merge_small(blocks, &mut self.counts);
        }
        while let [only] = &mut self.root.children[..]
            && let Some(child) = only.take_if(|child| child.is_dirty())
        {
            core::mem::replace(&mut self.root, child).discard(blocks, &mut self.counts);
        }
    }

    /// Allocates a block for each changed node that has none.
    pub fn place(&mut self, blocks: &mut Blocks) -> Result {
        self.root.place(blocks)
    }

    /// Writes the changed nodes, which have all been placed, and returns the root's pointer.
    pub fn write(&mut self, blocks: &mut Blocks) -> Result<Pointer> {
        blocks.platform.reserve_heap(0)?;
        let mut batch = Batch {
            pointers: Vec::new(),
            blocks: vec![0; WRITE_BATCH * BLOCK_SIZE],
        };
        let pointer = self.root.write(&mut batch, blocks)?;
        batch.write(blocks)?;
        self.root.mark_stored();
        self.counts.clean += core::mem::take(&mut self.counts.dirty);
        self.pointer = pointer.unwrap_or(self.pointer);
        Ok(self.pointer)
    }
}
