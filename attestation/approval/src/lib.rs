//! An approval is the owner's signature on one boot chain, one monitor and its settings. With it
//! the TPM gives that software the same root keys as the software before, so sealed data outlives
//! an upgrade.
//!
//! The server predicts its next boot and writes it as a policy. The owner checks that
//! policy against files that the owner trusts ([`review`]) and signs it ([`sign`]). The server stores
//! the result in its TPM ([`slots`]), since a launch can read no disk.

#![forbid(unsafe_code)]

mod format;
pub mod review;
pub mod slots;

pub use format::{Request, policy_digest, sign, summary};
