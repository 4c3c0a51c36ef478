//! ENCLU: how a thread enters and leaves an enclave, and the leaves that it can use inside.
//!
//! EENTER and ERESUME lock a TCS (`tcs_lock`), check it (`context`) and return a [`Thread`]. Every
//! other leaf is a method of that thread, and dropping it unlocks the TCS.

mod accept;
mod context;
mod delivery;
mod enter;
mod exit;
mod kernel;
mod operands;
mod shootdown;
mod tcs_lock;
mod thread;

pub use accept::Outcome;
pub use context::TcsContext;
pub use delivery::Origin;
pub use exit::synthetic_state;
pub use thread::Thread;
