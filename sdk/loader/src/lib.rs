//! Loads enclaves and calls them, under the monitor or in simulation.
//!
//! [`Options`] loads a signed file and gives its [`Owner`], which destroys the enclave when it is
//! dropped. Any number of threads can make ECALLs at once, each on a TCS of its own. The loader
//! answers the enclave's requests for memory and threads itself, hands its OCALLs to the caller, and
//! turns its crashes into statuses. `libsgx_urts` is this library's C interface, and `motte-host` adds
//! typed calls for enclaves in Rust.
//!
//! ```no_run
//! use motte_loader::{Options, Status};
//!
//! let enclave = Options { debug: true, ..Options::default() }.open("enclave.signed.so")?;
//! let refuse_ocalls = |_index, _parameters| Status::INVALID_FUNCTION;
//! // SAFETY: ECALL 0 of this enclave takes no parameters.
//! let status = unsafe { enclave.ecall_with(0, 0, &refuse_ocalls) };
//! assert_eq!(status, Status::SUCCESS);
//! # Ok::<(), motte_loader::Error>(())
//! ```
//!
//! The first enclave installs handlers for the signals of faults, which pass on all that is not an
//! enclave's exception.

#![warn(missing_docs)]

mod backend;
mod backtrace;
mod buffer;
mod call;
mod crash;
mod debugger;
mod device;
mod ecall;
mod eenter;
mod enclave;
mod error;
mod event;
mod fork;
mod growth;
mod host_memory;
mod host_thread;
mod identity;
mod mapping;
mod options;
mod orphan;
mod profile;
mod registry;
mod robust_mutex;
mod serve;
mod signals;
mod simulation;
mod tcs_pool;
mod threads;
mod trim;

pub use backend::Backend;
pub use ecall::{Workers, ecall};
pub use enclave::{Enclave, EndCallback};
pub use error::{Error, Result};
pub use motte_abi::call::Status;
pub use motte_abi::settings::{HostMemory, Mode};
pub use motte_abi::sgx::{Attributes, TargetInfo};
pub use options::{KssConfig, Options};
pub use registry::{Handle, Owner};
pub use serve::OcallTable;

/// The steps of loading and entering, for an enclave that has a layout of its own and no trusted runtime.
pub mod bare {
    pub use crate::device::Device;
    pub use crate::eenter::{TcsEntry, is_aep};
    pub use crate::mapping::Mapping;
}
