//! The structures and numbers that cross a boundary between two of Motte's parts.

#![no_std]
#![forbid(unsafe_code)]

/// The size of a page, in the EPC and everywhere else.
pub const PAGE_SIZE: usize = 4096;

pub mod layout;
