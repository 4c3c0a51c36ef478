//! The core of the kernel of `motte run`: all of its `unsafe` code, and no policy.
//!
//! It offers [`Frame`]s of memory, [`PageTable`]s that map them, a [`UserContext`] that runs on such a
//! table until it traps, and the way to the [`host`]. Whatever the safe crates above do with these, no
//! process can reach the kernel's memory, or a frame that its page table does not map.
//!
//! **One lock.** Kernel code runs only while its vCPU holds the kernel's lock, which this crate releases
//! while a process runs and while the vCPU is idle. To the crates above, the kernel is therefore one
//! thread: they use `Rc`, `Cell` and [`kernel_local!`], and need no lock of their own.
//!
//! **Two back ends.** `enclave` is ring 0 of a P-enclave. `simulation` is a thread of an ordinary Linux
//! process, which runs the programs under ptrace. It protects nothing, and is for tests.

#![cfg_attr(target_os = "none", no_std)]

extern crate alloc;

#[cfg(target_os = "none")]
#[path = "enclave/mod.rs"]
mod back_end;
#[cfg(not(target_os = "none"))]
#[path = "simulation/mod.rs"]
mod back_end;

#[cfg(feature = "cipher")]
pub mod cipher;
pub mod cpu;
mod frame;
pub mod host;
pub mod keys;
mod page_table;
pub mod pool;
mod user;
mod volatile;

pub use back_end::{KernelLocal, application, domain, heap, manifest};
#[cfg(not(target_os = "none"))]
pub use back_end::{simulate, simulate_application, test_settings};
pub use frame::Frame;
pub use motte_abi::sgx::{Gprs, Rights};
pub use motte_x86::{Access, Registers, SegmentBases, rflags, vector};
pub use page_table::{Mapped, PageTable, USER_END};
pub use user::{Trap, UserContext, VectorState};
pub use volatile::{Volatile, VolatileMut};

pub const PAGE: u64 = libos_abi::layout::PAGE;
pub const PAGE_SIZE: usize = PAGE as usize;

/// No frame is free, and the pool cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// A domain's code has panicked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Panicked;
