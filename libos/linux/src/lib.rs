//! Linux's interface: processes, signals, terminals and the system calls, over the layers below.
//!
//! [`run_vcpu`] is the whole kernel. It runs a thread until that traps, serves the trap, and runs it again.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(feature = "application")]
mod application;
mod call;
mod cpuid;
mod exec;
mod fs;
mod futex;
mod ipc;
mod process;
mod signal;
mod start;
mod syscall;
mod terminal;
mod timer;
mod unsupported;
mod vcpu;

pub use syscall::{Support, system_calls};
pub use vcpu::run_vcpu;
