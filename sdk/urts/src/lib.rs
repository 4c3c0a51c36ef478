//! `libsgx_urts`: loads enclaves and calls them.
//!
//! With the feature `simulation` it is `libsgx_urts_sim`, which runs them in the process itself.

mod api;
mod backtrace;
mod buffer;
mod call;
mod crash;
mod device;
mod enclave;
mod error;
mod event;
mod gate;
mod growth;
mod host_memory;
mod host_thread;
mod identity;
mod mapping;
mod pool;
mod registry;
mod serve;
mod signals;
mod simulation;
mod switchless;

const SIMULATION: bool = cfg!(feature = "simulation");
