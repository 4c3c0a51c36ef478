//! SGX's rules, against an EPC in ordinary memory.

mod building;
mod dynamic;
mod encryption;
mod keys;
mod landing;
mod ownership;
mod paging;
mod passes;
mod random;
mod requests;
mod rig;
mod threads;
