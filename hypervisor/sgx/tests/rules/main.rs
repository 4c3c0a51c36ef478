//! SGX's rules, against an EPC in ordinary memory.

mod building;
mod keys;
mod ownership;
mod rig;
mod threads;
