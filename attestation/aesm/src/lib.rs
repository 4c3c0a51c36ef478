//! Gives quotes to stock SGX runtimes, on the socket of Intel's AESM.
//!
//! A client connects, sends one request and reads one response. Each is a 32-bit size and that
//! many bytes of protobuf. The service holds no secret and is not trusted: it carries reports to
//! the monitor, which checks them, as any process can.

#![forbid(unsafe_code)]

mod answers;
mod client;
mod messages;
mod server;
mod socket;

pub use client::MAX_REQUEST_SIZE;
pub use server::{Limits, serve};
pub use socket::{SOCKET, listen};
