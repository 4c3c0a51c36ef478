//! The calls between the application and its enclave.

#![no_std]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;

motte_calls::interface! {
    /// What the enclave does for the application.
    pub trait Vault, called through VaultClient {
        /// Seals a password, in a form that is safe to store anywhere.
        fn enrol(password: String) -> Result<Vec<u8>, String>;
        /// Whether `guess` is the password in `sealed`.
        fn check(sealed: Vec<u8>, guess: String) -> Result<bool, String>;
    }

    /// What the application does for the enclave.
    pub trait Console, called through ConsoleClient {
        fn log(line: String);
    }
}
