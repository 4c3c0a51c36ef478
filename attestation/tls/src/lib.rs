//! Attested TLS, also known as RA-TLS.
//!
//! An enclave makes a key, and gets a quote whose report data names that key. The quote goes into a
//! self-signed certificate. The other end judges the quote by its policy in place of a chain of
//! authorities, and the handshake proves that the enclave holds the key.
//!
//! The crate needs no `std`, so either end can be an enclave.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod certificate;
#[cfg(feature = "rustls")]
mod config;
mod error;
pub mod evidence;
#[cfg(feature = "rustls")]
mod identity;
#[cfg(feature = "rustls")]
pub mod names;
#[cfg(feature = "rustls")]
mod stream;
#[cfg(feature = "rustls")]
mod transport;

pub use error::{Error, Result};
pub use motte_verifier::{Claims, Policy, Time, Verdict};
#[cfg(feature = "rustls")]
pub use {identity::Identity, stream::Stream, transport::Transport};
