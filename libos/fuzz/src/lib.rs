//! A host for the kernel of `motte run` that serves every request from memory, and lies by a seed.
//!
//! It has no socket and opens no file for the kernel, so nothing that runs over it reaches the machine. A
//! [`Run`] follows from its seed, and starts one of the programs in `programs/`, which check what they get.
//! The caller supplies the kernel: a simulated one, or an enclave. docs/run-fuzzing.md has the method.

mod buffer;
mod campaign;
mod clock;
mod disks;
mod files;
mod host;
mod liar;
mod peers;
mod program;
mod rings;
mod run;
mod startup;
mod totals;

pub use buffer::Buffer;
pub use campaign::Campaign;
pub use host::{End, MockHost};
pub use program::Program;
pub use run::{Fuzzer, Report, Run};
