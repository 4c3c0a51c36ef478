//! A file system in one file of a hostile host. `docs/volumes.md` has the format.
//!
//! Inodes, names, and the places of files' blocks are all items of one B+ tree. Each block is encrypted
//! under a random key of its own, and whatever points to it holds that key and its tag. So the sealed
//! superblock vouches for everything, and no key encrypts twice, whatever the host does to the file.
//!
//! No block is overwritten while a superblock leads to it. A change to the tree stays in memory, and is
//! appended to a log, so [`Volume::sync`] needs one flush. A checkpoint writes the changed nodes and a
//! new superblock, which empties the log and frees the blocks that were replaced.
//!
//! Each operation is atomic unless it says otherwise, and a crash keeps those up to some point. The
//! caller caches files' content, and makes the checks of POSIX.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod attributes;
mod blocks;
mod content;
mod inode;
mod item;
mod log;
mod names;
mod platform;
mod space;
mod state;
mod store;
mod superblock;
mod tree;

use alloc::boxed::Box;
use alloc::string::String;

pub use attributes::MAX_VALUE;
pub use content::MAX_WRITE_BLOCKS;
pub use inode::{Metadata, ROOT, Status, Time};
pub use names::{Entry, Location, MAX_NAME};
pub use platform::{Device, KeyError, Platform, Versions};
pub use state::{Point, State};
pub use store::Usage;

use blocks::Blocks;
use store::Store;

pub const BLOCK_SIZE: usize = 4096;
const BLOCK: u64 = BLOCK_SIZE as u64;
/// The version of the format that this code writes, and the latest that it reads.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// A block is not the one that was written there.
    Damaged,
    /// The host has failed a request. After a failed flush, every change and every sync fails so.
    Io,
    NoSpace,
    NoMemory,
    /// No such inode or name, or an argument past a stated limit.
    Invalid,
}

pub type Result<T = ()> = core::result::Result<T, Error>;

fn ensure(condition: bool, error: Error) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Why a file does not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenError {
    NotAVolume,
    LaterFormat(u32),
    /// It is sealed to another machine, signer, application or path.
    Foreign,
    /// It is sealed to this version of the application, which is no longer trusted.
    Distrusted(u16),
    /// With the versions that it is sealed to.
    NoKey(KeyError, Versions),
    Failed(Error),
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Amounts of memory and of the file to use. Any of them opens any volume.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Unchanged nodes of the tree to keep, of about 5 KiB each.
    pub cached_nodes: usize,
    /// Changed nodes that bring on a checkpoint.
    pub dirty_nodes: usize,
    /// The size of a new volume's log.
    pub log_blocks: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cached_nodes: 256,
            dirty_nodes: 192,
            log_blocks: 256,
        }
    }
}

pub struct Volume {
    store: Store,
}

impl Volume {
    /// Opens the volume that is mounted at `path`, and seals it to the current versions. A file that it
    /// refuses stays as it was.
    ///
    /// An empty file becomes a volume with just a root directory. That [`is_new`](Self::is_new) until
    /// its first [`sync`](Self::sync), and a crash until then leaves a file that counts as empty.
    pub fn open(
        device: Box<dyn Device>,
        platform: Box<dyn Platform>,
        path: &str,
        limits: Limits,
    ) -> core::result::Result<Self, OpenError> {
        let store = Store::open(Blocks::new(device, platform), String::from(path), limits)?;
        let mut volume = Self { store };
        match volume.is_new() {
            true => volume.create_root()?,
            false => volume.finish_interrupted(),
        }
        Ok(volume)
    }

    pub fn is_new(&self) -> bool {
        self.store.is_new()
    }

    /// Makes all operations so far durable.
    pub fn sync(&mut self) -> Result {
        self.store.commit()
    }

    /// Like `sync`, and leaves the log empty, so that no damage to the file can look like a crash.
    pub fn close(&mut self) -> Result {
        self.store.close()
    }

    /// Fails if the volume takes no more changes.
    pub fn check_writable(&self) -> Result {
        self.store.check_writable()
    }

    /// What is durable.
    pub fn state(&self) -> State {
        self.store.state()
    }

    pub fn usage(&self) -> Usage {
        self.store.usage()
    }
}
