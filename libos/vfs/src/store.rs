//! File systems that keep their changes.
//!
//! For these the tree in memory is only a cache. Each change is checked as usual, then made in the
//! [`Store`], and only if that succeeds in memory.

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_task::Result;

use crate::{Attributes, Content, FileSystem, Inode, Kind, Leaf, OpenFile, OpenFlags};

/// How much a sync must make durable. All but the first include every change of a name so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Nothing, but the file's pages are handed on.
    WriteBack,
    /// The file's content and size.
    Data,
    /// And its times.
    File,
    FileSystem,
}

pub trait Store {
    /// An inode with no name yet. Of `content` only the target of a symbolic link counts.
    fn create(&self, kind: Kind, content: Content, attributes: Attributes) -> Result<Rc<Inode>>;

    fn link(&self, at: &Leaf, inode: &Inode) -> Result;

    fn unlink(&self, at: &Leaf) -> Result;

    fn rename(&self, from: &Leaf, inode: &Inode, to: &Leaf, exchanges: bool) -> Result;

    fn set_attributes(&self, inode: &Inode, attributes: &Attributes) -> Result;

    /// Its times or its content have changed in memory.
    fn note_change(&self, inode: &Inode);

    /// It is being dropped. This is called from anywhere, and must only take note.
    fn forget(&self, inode: &Inode);

    fn sync(&self, inode: &Inode, durability: Durability) -> Result;

    fn xattr(&self, inode: &Inode, name: &[u8]) -> Result<Option<Vec<u8>>>;

    fn list_xattrs(&self, inode: &Inode, visit: &mut dyn FnMut(&[u8])) -> Result;

    /// Without a value, removes it.
    fn set_xattr(&self, inode: &Inode, name: &[u8], value: Option<&[u8]>) -> Result;

    /// In pages.
    fn total_and_free(&self) -> Result<(u64, u64)>;
}

impl FileSystem {
    /// Without the feature, the compiler drops all that depends on this.
    #[inline(always)]
    pub fn store(&self) -> Option<&'static dyn Store> {
        self.store.get().filter(|_| cfg!(feature = "volumes"))
    }

    pub fn set_store(&self, store: &'static dyn Store) {
        self.store.set(Some(store));
    }
}

impl Inode {
    /// Does nothing for a file system that has no store.
    #[inline(always)]
    pub(crate) fn with_store(&self, work: impl FnOnce(&dyn Store) -> Result) -> Result {
        self.file_system.store().map_or(Ok(()), work)
    }

    #[inline(always)]
    pub fn sync(&self, durability: Durability) -> Result {
        self.with_store(|store| store.sync(self, durability))
    }
}

impl OpenFile {
    /// After a write, for O_SYNC, O_DSYNC, and the `more` flags of that write alone.
    #[inline(always)]
    pub fn sync_write(&self, more: OpenFlags) -> Result {
        self.inode.with_store(|store| {
            let flags = (self.flags.get() | more) & OpenFlags::SYNC;
            match flags {
                _ if flags.is_empty() || self.inode.kind != Kind::Regular => Ok(()),
                OpenFlags::DATA_SYNC => store.sync(&self.inode, Durability::Data),
                _ => store.sync(&self.inode, Durability::File),
            }
        })
    }
}
