//! The memory of processes.
//!
//! An [`AddressSpace`] is a list of areas and the page table that caches them. An area is anonymous, or
//! shows a [`MemoryObject`]: the pages of a file or of shared memory. A [`Buffer`] is what a read or write
//! copies to or from.
//!
//! **Copy on write.** A page of a private area is writable only while nothing else refers to its frame.
//! That one rule covers `fork`, private mappings of files, and the page of zeros.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access;
mod area;
mod buffer;
mod byte_queue;
mod fault;
pub mod frames;
mod object;
mod remap;
mod space;

pub use area::{Area, AreaFlags, Mapping};
pub use buffer::{Buffer, IoVec};
pub use byte_queue::ByteQueue;
pub use fault::Fault;
pub use object::{Backing, MemoryObject, Occasion, Storage, evictable_pages, set_write_back};
pub use remap::Destination;
pub use space::{AddressSpace, Layout, MAX_AREAS, MIN_ADDRESS, Placement};

use libos_core::PAGE;

pub const fn page_start(address: u64) -> u64 {
    address - address % PAGE
}

/// `None` on overflow.
pub const fn page_end(address: u64) -> Option<u64> {
    address.checked_next_multiple_of(PAGE)
}
