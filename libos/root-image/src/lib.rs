//! Reads an application's root image: uncompressed EROFS, under a dm-verity tree.
//!
//! The host keeps the image, and the measured manifest has the tree's root hash. A block is checked each
//! time that it comes from the host, and before anything parses it. So the parser sees only what the signer
//! made. Even so, no image makes it panic or loop.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod directory;
pub mod format;
mod image;
pub mod verity;

use core::fmt;

pub use directory::Entry;
pub use image::{Image, Inode};

pub const BLOCK_SIZE: usize = 4096;
pub const BLOCK: u64 = BLOCK_SIZE as u64;

pub type Block = [u8; BLOCK_SIZE];

/// The image's data blocks, and then its tree. Nothing that it returns is trusted.
pub trait BlockSource {
    /// Returns false if the block cannot be read.
    fn read(&mut self, number: u64, into: &mut Block) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The source did not supply this block.
    Unreadable(u64),
    /// This block does not have the hash that the tree gives it.
    Changed(u64),
    /// The image is as it was signed, but is not the kind of EROFS that this crate reads.
    Malformed,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable(block) => {
                write!(formatter, "block {block} of the root image cannot be read")
            }
            Self::Changed(block) => write!(
                formatter,
                "block {block} of the root image fails its integrity check: the file has changed since it was built"
            ),
            Self::Malformed => formatter.write_str("the root image is malformed"),
        }
    }
}

impl core::error::Error for Error {}

pub type Result<T = (), E = Error> = core::result::Result<T, E>;

fn well_formed(condition: bool) -> Result {
    condition.then_some(()).ok_or(Error::Malformed)
}
