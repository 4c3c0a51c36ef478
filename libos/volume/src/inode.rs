//! Inodes, from their making to the freeing of their last block.

use alloc::borrow::ToOwned;
use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::item::{PREFIX, Subject, Transaction};
use crate::store::Purpose;
use crate::{Error, Result, Volume};

pub const ROOT: u64 = 1;

/// The bits of a mode that hold the type, and their value for a directory.
pub(crate) const TYPE: u32 = 0o170_000;
pub(crate) const DIRECTORY: u32 = 0o040_000;
/// The bytes of keys that one transaction removes.
const REMOVAL_BATCH: usize = 1536;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: i64,
}

/// What the caller may set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Metadata {
    /// With the type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub device: u32,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Status {
    pub metadata: Metadata,
    pub size: u64,
    /// Those of its content.
    pub blocks: u64,
    pub links: u32,
    /// 1 while a truncation has left blocks past the end.
    pub(crate) is_truncating: u32,
}

impl Status {
    pub(crate) fn is_directory(&self) -> bool {
        self.metadata.mode & TYPE == DIRECTORY
    }

    fn is_orphan(&self) -> bool {
        self.links == 0 || self.is_truncating != 0
    }
}

impl Transaction {
    /// Also keeps the list of the inodes that a crash would leave unfinished.
    pub(crate) fn change_status(&mut self, inode: u64, old: &Status, new: &Status) {
        if old != new {
            self.put(&Subject::Status.key(inode, &[]), new.as_bytes());
        }
        match (old.is_orphan(), new.is_orphan()) {
            (false, true) => self.put(&Subject::Orphan.numbered(0, inode), &[]),
            (true, false) => self.remove(&Subject::Orphan.numbered(0, inode)),
            _ => {}
        }
    }
}

impl Volume {
    pub(crate) fn create_root(&mut self) -> Result {
        let mut status = Status::new_zeroed();
        (status.metadata.mode, status.links) = (DIRECTORY | 0o755, 2);
        let mut transaction = Transaction::default();
        transaction.put(&Subject::LastInode.key(0, &[]), ROOT.as_bytes());
        transaction.put(&Subject::Status.key(ROOT, &[]), status.as_bytes());
        self.store.apply(&transaction)
    }

    pub fn status(&mut self, inode: u64) -> Result<Status> {
        let item = self.store.get(&Subject::Status.key(inode, &[]))?;
        item.ok_or(Error::Invalid)?.read()
    }

    /// Makes an inode with no name, and returns its number, which is never used again. Only a symbolic
    /// link has a `target`.
    pub fn create(&mut self, metadata: &Metadata, target: Option<&[u8]>) -> Result<u64> {
        self.store.make_room(1, Purpose::Growth)?;
        let last = Subject::LastInode.key(0, &[]);
        let inode = self
            .store
            .get(&last)?
            .ok_or(Error::Damaged)?
            .read::<u64>()?
            + 1;
        let status = Status {
            metadata: *metadata,
            ..Status::new_zeroed()
        };
        let mut transaction = Transaction::default();
        transaction.put(&last, inode.as_bytes());
        transaction.put(&Subject::Status.key(inode, &[]), status.as_bytes());
        transaction.put(&Subject::Orphan.numbered(0, inode), &[]);
        if let Some(target) = target {
            let key = Subject::LinkTarget.key(inode, &[]);
            self.put_value(&mut transaction, &key, target)?;
        }
        self.store.apply(&transaction).map(|()| inode)
    }

    pub fn set_metadata(&mut self, inode: u64, metadata: &Metadata) -> Result {
        let (old, metadata) = (self.status(inode)?, *metadata);
        if old.metadata == metadata {
            return Ok(());
        }
        let mut transaction = Transaction::default();
        transaction.change_status(inode, &old, &Status { metadata, ..old });
        self.store.apply(&transaction)
    }

    /// Removes items of one inode, in as many transactions as that takes.
    pub(crate) fn remove_items(&mut self, inode: u64, mut keys: Range<Vec<u8>>) -> Result {
        loop {
            let (mut transaction, old) = (Transaction::default(), self.status(inode)?);
            let mut new = old;
            self.store.scan(keys.clone(), &mut |item| {
                transaction.remove(item.key);
                new.blocks -= u64::from(item.key[PREFIX - 1] == Subject::Content as u8);
                item.key.clone_into(&mut keys.start);
                Ok(transaction.bytes().len() < REMOVAL_BATCH)
            })?;
            if transaction.bytes().is_empty() {
                return Ok(());
            }
            transaction.change_status(inode, &old, &new);
            self.store.apply(&transaction)?;
        }
    }

    /// Tells the volume that nothing has the inode open. If it has no name either, it is deleted.
    pub fn release(&mut self, inode: u64) -> Result {
        if self.status(inode)?.links > 0 {
            return Ok(());
        }
        let status = Subject::Status.keys(inode);
        self.remove_items(inode, status.end..Subject::Status.key(inode + 1, &[]))?;
        let mut transaction = Transaction::default();
        transaction.remove(&status.start);
        transaction.remove(&Subject::Orphan.numbered(0, inode));
        self.store.apply(&transaction)
    }

    /// Finishes the deletions and truncations of earlier mounts. One that fails waits for the next.
    pub(crate) fn finish_interrupted(&mut self) {
        let mut keys = Subject::Orphan.keys(0);
        loop {
            let mut orphan = None;
            let _ = self.store.scan(keys.clone(), &mut |item| {
                orphan = Some(item.number());
                Ok(false)
            });
            let Some(inode) = orphan else { return };
            let _ = (self.finish_truncation(inode)).and_then(|_| self.release(inode));
            keys.start = Subject::Orphan.numbered(0, inode + 1);
        }
    }
}
