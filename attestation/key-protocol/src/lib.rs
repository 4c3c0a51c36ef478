//! What a built application's agent and its key service say to each other, over attested TLS.
//!
//! The agent first sends the line [`IDENTITY`], and goes on only if the answer is the one in its manifest.
//! Each further line is [`VERB`], a space and an encoded [`Message`], and gets an encoded [`Answer`]. The
//! service judges the agent's quote by the policy that it has for the application's name.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod lines;
pub mod pins;

use alloc::string::String;
use alloc::vec::Vec;

use borsh::{BorshDeserialize, BorshSerialize};
use motte_tls::certificate::{self, Contents};
use motte_tls::{Policy, Time};

use lines::{Result, text};
use pins::{Pins, Update};

/// Asks for the 32 bytes that tell this service from one with the same code and another master key.
pub const IDENTITY: &str = "identity";
/// It ends in the messages' version. Built files hold their agent, so a service must keep to old ones.
pub const VERB: &str = "application-1";

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Message {
    pub application: String,
    pub request: Request,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Request {
    /// The one of this name.
    Secret(String),
    Pins,
    Update(Update),
}

/// It has no `Debug`, so that no message can show a secret.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum Answer {
    Secret(Vec<u8>),
    Pins(Pins),
    /// The pins are stored.
    Updated,
    /// Another instance is running, or was a moment ago.
    Busy,
    /// Asking again will not help, for this reason.
    Refused(String),
}

/// The start of an Ed25519 SubjectPublicKeyInfo.
const ED25519: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70";

/// Judges a client's certificate. An agent's key is of Ed25519, and never leaves its process. The P-256 key in
/// a program's TLS files has a quote too, but one leaked file must not be worth the secrets.
pub fn verify_agent(certificate: &[u8], policy: &Policy, now: Time) -> Result<()> {
    certificate::verify(certificate, policy, now).map_err(text)?;
    let key = Contents::parse(certificate).map_err(text)?.key;
    (key.starts_with(ED25519).then_some(())).ok_or_else(|| text("the key is not its agent's"))
}

/// Borsh, in hexadecimal.
pub fn encode(value: &impl BorshSerialize) -> String {
    hex::encode(borsh::to_vec(value).expect("a vector takes all bytes"))
}

pub fn decode<T: BorshDeserialize>(word: &str) -> Result<T> {
    let bytes = hex::decode(word).ok();
    let value = bytes.and_then(|bytes| borsh::from_slice(&bytes).ok());
    value.ok_or_else(|| text("the message is malformed"))
}
