//! Files.
//!
//! There is one kind of file system: a tree of [`Inode`]s in memory, as in tmpfs. A directory may have a
//! [`DirectorySource`] and a file a backing, from which they are filled as they are first used. Changes
//! stay in memory and hide the source, so the same tree is the cache of the source and its overlay. Only
//! a file system with a [`Store`] keeps its changes.
//!
//! An [`OpenFile`] is what a descriptor refers to. Its [`File`] never waits: it fails with EAGAIN, and
//! names the queue on which its caller can.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod attributes;
mod capabilities;
mod credentials;
mod directory;
pub mod epoll;
mod eventfd;
mod file;
mod generated;
mod inode;
pub mod inotify;
mod listing;
pub mod locks;
mod names;
mod path;
pub mod pipe;
mod regular;
mod store;
mod xattr;

pub use attributes::{Attributes, Permission, Time};
pub use capabilities::{Capabilities, SecureBits};
pub use credentials::{Credentials, Ids};
pub use directory::{Directory, DirectoryEntry, DirectorySource, Name};
pub use eventfd::EventFd;
pub use file::{File, OpenFile, OpenFlags, Seeking};
pub use generated::GeneratedFile;
pub use inode::{Content, FileSystem, Inode, Kind, LinkTarget};
pub use listing::DirectoryFile;
pub use names::Rename;
pub use path::{Found, Leaf, MAX_NAME, MAX_PATH, Resolver};
pub use regular::RegularFile;
pub use store::{Durability, Store};
