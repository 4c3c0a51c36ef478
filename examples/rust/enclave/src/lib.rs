//! An enclave that checks guesses against a sealed password, and never gives it back.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering};

use motte_enclave::{Host, SealTo, seal, unseal};
use subtle::ConstantTimeEq;
use vault_interface::{ConsoleClient, Vault};

struct Passwords {
    guesses: AtomicU64,
}

static PASSWORDS: Passwords = Passwords {
    guesses: AtomicU64::new(0),
};

motte_enclave::export!(PASSWORDS);

impl Vault for Passwords {
    fn enrol(&self, password: String) -> Result<Vec<u8>, String> {
        seal(SealTo::Signer, password.as_bytes(), b"").map_err(|error| error.to_string())
    }

    fn check(&self, sealed: Vec<u8>, guess: String) -> Result<bool, String> {
        let password = unseal(&sealed).map_err(|error| error.to_string())?.secret;
        let number = self.guesses.fetch_add(1, Ordering::Relaxed) + 1;
        ConsoleClient(Host)
            .log(format!("checking guess {number}"))
            .map_err(|error| error.to_string())?;
        Ok(password.ct_eq(guess.as_bytes()).into())
    }
}
