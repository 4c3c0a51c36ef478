//! The blocks of regular files. The bytes past a file's end in its last block are always zero.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::IntoBytes;

use crate::blocks::Pointer;
use crate::item::{Form, Subject, Transaction};
use crate::store::Purpose;
use crate::{BLOCK, BLOCK_SIZE, Error, Result, Status, Volume, ensure};

/// The most that one write takes, so that its pointers fit into a block of the log.
pub const MAX_WRITE_BLOCKS: usize = 24;

fn keys(inode: u64, indexes: Range<u64>) -> Range<Vec<u8>> {
    Subject::Content.numbered(inode, indexes.start)..Subject::Content.numbered(inode, indexes.end)
}

impl Transaction {
    fn put_block(&mut self, inode: u64, index: u64, pointer: &Pointer) {
        let key = Subject::Content.numbered(inode, index);
        self.push(&key, pointer.as_bytes(), Form::Pointer);
    }
}

impl Volume {
    /// `None` for each hole.
    fn pointers(&mut self, inode: u64, indexes: Range<u64>) -> Result<Vec<Option<Pointer>>> {
        let mut pointers = vec![None; (indexes.end - indexes.start) as usize];
        self.store.scan(keys(inode, indexes.clone()), &mut |item| {
            pointers[(item.number() - indexes.start) as usize] = item.pointer();
            Ok(true)
        })?;
        Ok(pointers)
    }

    /// Reads whole blocks, with zeros for holes and past the end. After an error `into` holds garbage.
    pub fn read(&mut self, inode: u64, first: u64, into: &mut [u8]) -> Result {
        let (count, size) = (into.len() / BLOCK_SIZE, self.status(inode)?.size);
        let end = size.div_ceil(BLOCK).clamp(first, first + count as u64);
        let found = self.pointers(inode, first..end)?.into_iter();
        let hole = Pointer::unwritten(0);
        let mut pointers: Vec<_> = found.map(|pointer| pointer.unwrap_or(hole)).collect();
        pointers.resize(count, hole);
        self.store.read_blocks(&pointers, into)
    }

    /// Secures room on the host for writing one block of a file later. A block that the file has, or
    /// has allocated, can be replaced even when the host's disk is full.
    pub fn reserve(&mut self, inode: u64, index: u64) -> Result {
        match self.store.reserve(Purpose::Growth) {
            Err(Error::NoSpace) if self.pointers(inode, index..index + 1)?[0].is_some() => {
                self.store.reserve(Purpose::Replacement)
            }
            result => result,
        }
    }

    /// For reserved blocks that have been written, or never will be.
    pub fn unreserve(&mut self, count: u64) {
        self.store.unreserve(count);
    }

    /// Writes whole blocks that have been reserved, and leaves garbage in `blocks`. They lie within a
    /// file of `size` bytes. The file grows only as far as they reach, so a crash never adds zeros to it.
    pub fn write(&mut self, inode: u64, first: u64, blocks: &mut [u8], size: u64) -> Result {
        let count = blocks.len() / BLOCK_SIZE;
        let end = first + count as u64;
        let is_valid = count <= MAX_WRITE_BLOCKS && end <= size.div_ceil(BLOCK);
        ensure(is_valid, Error::Invalid)?;
        let (old, reach) = (self.finish_truncation(inode)?, size.min(end * BLOCK));
        blocks[(reach - first * BLOCK) as usize..].fill(0);
        let replaced = self.pointers(inode, first..end)?.iter().flatten().count();
        let new = Status {
            size: old.size.max(reach),
            blocks: old.blocks + (count - replaced) as u64,
            ..old
        };
        let mut transaction = Transaction::default();
        transaction.change_status(inode, &old, &new);
        for (index, pointer) in (first..).zip(self.store.write_blocks(blocks)?) {
            transaction.put_block(inode, index, &pointer);
        }
        self.store.apply(&transaction)
    }

    /// Zeroes bytes within one block, and applies `transaction` with that.
    fn zero_part(&mut self, inode: u64, part: Range<u64>, mut transaction: Transaction) -> Result {
        let index = part.start / BLOCK;
        let old = self.pointers(inode, index..index + 1)?[0];
        if let Some(old) = old.filter(|old| old.is_written() && !part.is_empty()) {
            let mut block = vec![0; BLOCK_SIZE];
            self.store.read_blocks(&[old], &mut block)?;
            block[(part.start % BLOCK) as usize..][..(part.end - part.start) as usize].fill(0);
            self.store.make_room(1, Purpose::Replacement)?;
            transaction.put_block(inode, index, &self.store.write_blocks(&mut block)?[0]);
        }
        match transaction.bytes() {
            [] => Ok(()),
            _ => self.store.apply(&transaction),
        }
    }

    /// Frees what a truncation has left past the end, so that the file can grow. Returns its status.
    pub(crate) fn finish_truncation(&mut self, inode: u64) -> Result<Status> {
        let status = self.status(inode)?;
        if status.is_truncating == 0 {
            return Ok(status);
        }
        self.remove_items(inode, keys(inode, status.size.div_ceil(BLOCK)..u64::MAX))?;
        let (mut transaction, old) = (Transaction::default(), self.status(inode)?);
        let new = Status {
            is_truncating: 0,
            ..old
        };
        transaction.change_status(inode, &old, &new);
        self.store.apply(&transaction).map(|()| new)
    }

    pub fn resize(&mut self, inode: u64, size: u64) -> Result {
        let old = self.finish_truncation(inode)?;
        let new = Status {
            size,
            is_truncating: (size <= old.size && old.blocks > 0).into(),
            ..old
        };
        let mut transaction = Transaction::default();
        transaction.change_status(inode, &old, &new);
        let cut = size..size.next_multiple_of(BLOCK).min(old.size);
        self.zero_part(inode, cut, transaction)?;
        // The file has its size. Whatever grows it, or the next mount, would try this again.
        let _ = self.finish_truncation(inode);
        Ok(())
    }

    /// Makes bytes read as zeros, and frees the whole blocks among them. It is atomic only block by block.
    pub fn punch_hole(&mut self, inode: u64, bytes: Range<u64>) -> Result {
        let start = bytes.start.next_multiple_of(BLOCK).min(bytes.end);
        let end = (bytes.end - bytes.end % BLOCK).max(start);
        self.zero_part(inode, bytes.start..start, Transaction::default())?;
        self.remove_items(inode, keys(inode, start / BLOCK..end / BLOCK))?;
        self.zero_part(inode, end..bytes.end, Transaction::default())
    }

    /// Gives each hole among `indexes` a block that reads as zeros. An error may leave some with one.
    pub fn allocate(&mut self, inode: u64, indexes: Range<u64>) -> Result {
        for first in indexes.clone().step_by(MAX_WRITE_BLOCKS) {
            let batch = first..indexes.end.min(first + MAX_WRITE_BLOCKS as u64);
            let old = self.finish_truncation(inode)?;
            let found = batch.clone().zip(self.pointers(inode, batch)?);
            let holes: Vec<_> = found.filter(|(_, pointer)| pointer.is_none()).collect();
            if holes.is_empty() {
                continue;
            }
            self.store.make_room(holes.len() as u64, Purpose::Growth)?;
            let blocks = old.blocks + holes.len() as u64;
            let mut transaction = Transaction::default();
            transaction.change_status(inode, &old, &Status { blocks, ..old });
            for ((index, _), pointer) in holes.iter().zip(self.store.allocate_blocks(holes.len())?)
            {
                transaction.put_block(inode, *index, &pointer);
            }
            self.store.apply(&transaction)?;
        }
        Ok(())
    }

    /// The first block from `first` on that has been written, or that has not.
    pub fn seek(&mut self, inode: u64, first: u64, for_data: bool) -> Result<Option<u64>> {
        let (mut data, mut hole) = (None, first);
        self.store.scan(keys(inode, first..u64::MAX), &mut |item| {
            let is_written = item.pointer().is_some_and(|pointer| pointer.is_written());
            let continues_data = is_written && item.number() == hole;
            data = is_written.then(|| item.number());
            hole += u64::from(continues_data);
            Ok(if for_data {
                !is_written
            } else {
                continues_data
            })
        })?;
        Ok(if for_data { data } else { Some(hole) })
    }
}
