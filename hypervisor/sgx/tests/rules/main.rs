//! SGX's rules, against an EPC in ordinary memory.

mod building;
mod contexts;
mod delivery;
mod dynamic;
mod encryption;
mod eviction;
mod hypercalls;
mod kernel;
mod keys;
mod ownership;
mod random;
mod rig;
mod threads;
