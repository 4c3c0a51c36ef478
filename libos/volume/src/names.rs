//! Directories. The caller has checked that each change is one that POSIX allows.

use alloc::vec::Vec;

use zerocopy::IntoBytes;

use crate::inode::TYPE;
use crate::item::{Item, PREFIX, Subject, Transaction};
use crate::store::Purpose;
use crate::{Error, Result, Status, Time, Volume, ensure};

pub const MAX_NAME: usize = 255;

/// A name in a directory.
#[derive(Clone, Copy, Debug)]
pub struct Location<'a> {
    pub directory: u64,
    pub name: &'a [u8],
}

impl Location<'_> {
    fn key(&self) -> Vec<u8> {
        Subject::Entry.key(self.directory, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub inode: u64,
    /// The type's bits of its mode.
    pub kind: u32,
}

impl Entry {
    fn parse(item: Item) -> Result<Self> {
        let [inode, kind] = item.read::<[u64; 2]>()?;
        let kind = kind as u32;
        Ok(Self { inode, kind })
    }
}

/// Changes of names, with all that follows for the inodes.
struct Edit<'a> {
    volume: &'a mut Volume,
    now: Time,
    transaction: Transaction,
    /// Each with its old status and its new one.
    inodes: Vec<(u64, Status, Status)>,
}

impl Edit<'_> {
    fn status(&mut self, inode: u64) -> Result<&mut Status> {
        let known = self.inodes.iter().position(|known| known.0 == inode);
        let index = known.unwrap_or(self.inodes.len());
        if known.is_none() {
            let old = self.volume.status(inode)?;
            self.inodes.push((inode, old, old));
        }
        let status = &mut self.inodes[index].2;
        status.metadata.changed = self.now;
        Ok(status)
    }

    /// A directory also has a link from its `.`, and gives its parent one from its `..`.
    fn count_links(&mut self, at: Location, inode: u64, change: i32) -> Result<Status> {
        let child = self.status(inode)?;
        let extra = i32::from(child.is_directory()) * change;
        child.links = child.links.saturating_add_signed(change + extra);
        let child = *child;
        let parent = self.status(at.directory)?;
        parent.links = parent.links.saturating_add_signed(extra);
        parent.metadata.modified = parent.metadata.changed;
        Ok(child)
    }

    fn add(&mut self, at: Location, inode: u64) -> Result {
        ensure(at.name.len() <= MAX_NAME, Error::Invalid)?;
        let kind = self.count_links(at, inode, 1)?.metadata.mode & TYPE;
        let entry = [inode, kind.into()];
        self.transaction.put(&at.key(), entry.as_bytes());
        Ok(())
    }

    /// Returns the inode that had the name.
    fn remove(&mut self, at: Location) -> Result<Option<u64>> {
        let Some(Entry { inode, .. }) = self.volume.lookup(at)? else {
            return Ok(None);
        };
        self.count_links(at, inode, -1)?;
        self.transaction.remove(&at.key());
        Ok(Some(inode))
    }

    fn apply(mut self) -> Result {
        for (inode, old, new) in &self.inodes {
            self.transaction.change_status(*inode, old, new);
        }
        self.volume.store.apply(&self.transaction)
    }
}

impl Volume {
    fn edit(&mut self, now: Time) -> Edit<'_> {
        Edit {
            volume: self,
            now,
            transaction: Transaction::default(),
            inodes: Vec::new(),
        }
    }

    pub fn lookup(&mut self, at: Location) -> Result<Option<Entry>> {
        self.store.get(&at.key())?.map(Entry::parse).transpose()
    }

    /// Calls `visit` with the entries in the order of their names, for as long as it returns true.
    pub fn list(&mut self, directory: u64, visit: &mut dyn FnMut(&[u8], Entry) -> bool) -> Result {
        self.store
            .scan(Subject::Entry.keys(directory), &mut |item| {
                Ok(visit(&item.key[PREFIX..], Entry::parse(item)?))
            })
    }

    /// The name is free.
    pub fn link(&mut self, at: Location, inode: u64, now: Time) -> Result {
        self.store.make_room(1, Purpose::Growth)?;
        let mut edit = self.edit(now);
        edit.add(at, inode)?;
        edit.apply()
    }

    /// An inode that loses its last name lives on until it is [released](Self::release).
    pub fn unlink(&mut self, at: Location, now: Time) -> Result {
        let mut edit = self.edit(now);
        edit.remove(at)?.ok_or(Error::Invalid)?;
        edit.apply()
    }

    /// The two names differ. Whatever had the second is unlinked, or with `exchanges` gets the first.
    pub fn rename(&mut self, from: Location, to: Location, exchanges: bool, now: Time) -> Result {
        self.store.make_room(1, Purpose::Replacement)?;
        let mut edit = self.edit(now);
        let (moved, other) = (edit.remove(from)?, edit.remove(to)?);
        edit.add(to, moved.ok_or(Error::Invalid)?)?;
        if exchanges {
            edit.add(from, other.ok_or(Error::Invalid)?)?;
        }
        edit.apply()
    }
}
