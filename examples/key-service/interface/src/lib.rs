//! The calls between the application and its enclave, and the lines between a client and the enclave.

#![no_std]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;

pub use motte_key_protocol::lines;
use motte_tls::Policy;

/// Of one secret, in bytes.
pub const MAX_SECRET: usize = 64 << 10;

/// What the administrator asks, about one built application. A change comes with the revision that it is
/// meant for. Else the host could hold it back, and later have it allow an old enclave or forget a new pin.
#[derive(borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Management {
    /// From now on the application is whichever enclave this policy accepts.
    Allow {
        policy: Vec<u8>,
    },
    /// The digest names the policy that the secret is meant for. Else a host that has brought back an older
    /// record would have the new secret stored for an enclave that is no longer allowed.
    Store {
        policy: [u8; 32],
        name: String,
        value: Vec<u8>,
    },
    /// Stores the key of this name, under the same name.
    Share {
        policy: [u8; 32],
        name: String,
    },
    Remove {
        name: String,
    },
    Reset {
        path: String,
    },
    Show,
    /// Gives a random number, in hexadecimal, that changes with each of these changes.
    Revision,
}

motte_calls::interface! {
    /// What the enclave does for the application.
    pub trait Service, called through ServiceClient {
        /// Takes what `store` was once given, if anything. Gives a quote, for writing a policy.
        fn start(sealed: Option<Vec<u8>>) -> Result<Vec<u8>, String>;
        /// Answers the requests on this thread's connection.
        fn serve_connection() -> Result<(), String>;
    }

    /// What the application does for the enclave. It sees only TLS records and encrypted data.
    pub trait System, called through SystemClient {
        /// Gives at most `most` bytes from this thread's connection, and none at its end.
        fn receive(most: u32) -> Result<Vec<u8>, String>;
        fn send(bytes: Vec<u8>) -> Result<(), String>;
        /// Keeps the sealed master key for good, unless there is one already.
        fn store(sealed: Vec<u8>) -> Result<(), String>;
        /// Gives what `replace_record` was last given under this name, if anything.
        fn read_record(name: String) -> Result<Option<Vec<u8>>, String>;
        /// After a crash the record is the old one or the new one, and once this returns, the new one.
        fn replace_record(name: String, encrypted: Vec<u8>) -> Result<(), String>;
        /// Milliseconds since the service started.
        fn uptime() -> u64;
    }
}

/// The master key is sealed to the enclave's signer and product. Root could sign the same code itself,
/// and then unseal the key with an enclave of its own, so `mr_enclave` alone is not enough. The same
/// goes for a built application and its volumes.
pub fn parse_policy(text: &[u8]) -> Result<Policy, String> {
    let policy = Policy::parse(text).map_err(lines::text)?;
    let is_enough = policy.enclave().mr_signer.is_some() && policy.enclave().product.is_some();
    is_enough
        .then_some(policy)
        .ok_or("the policy must have mr_signer and product".into())
}

pub fn policy_digest(text: &[u8]) -> [u8; 32] {
    motte_verifier::crypto::sha256(&[text])
}

impl Management {
    pub fn is_change(&self) -> bool {
        !matches!(self, Self::Show | Self::Revision)
    }
}
