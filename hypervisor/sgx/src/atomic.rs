//! The words that CPUs share. `loom/` builds this crate with loom's, to explore their races.

#[cfg(not(feature = "loom"))]
pub use core::sync::atomic::AtomicU64;

#[cfg(feature = "loom")]
pub use loom::sync::atomic::AtomicU64;

pub type Frame = [AtomicU64; motte_abi::PAGE_SIZE / 8];
