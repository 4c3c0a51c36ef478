//! The master key, and all that follows from it.
//!
//! Tokens follow from it as keys do. So a copy of the master key is a copy of the whole service, and a
//! host that swaps in a master key of its own has an enclave that refuses every client's token.

use alloc::format;
use alloc::string::String;

use key_interface::SystemClient;
use key_interface::lines::{Result, text};
use motte_enclave::{Host, SealTo, seal, unseal};
use ring::hmac;
use spin::Once;

/// Sealed with the key, so that other data of the same signer cannot pass for it.
const LABEL: &[u8] = b"key-service master key, version 1";

static MASTER: Once<Master> = Once::new();

pub struct Master(pub [u8; 32]);

pub enum Purpose<'a> {
    AdminToken,
    Token(&'a str),
    Key(&'a str),
    /// This one is public.
    Identity,
    /// The name of an application's file, and the key for it.
    RecordName(&'a str),
    RecordKey(&'a str),
}

impl Purpose<'_> {
    fn label(&self) -> String {
        match self {
            Self::AdminToken => "admin".into(),
            Self::Token(name) => format!("token {name}"),
            Self::Key(name) => format!("key {name}"),
            Self::Identity => "identity".into(),
            Self::RecordName(name) => format!("record name {name}"),
            Self::RecordKey(name) => format!("record key {name}"),
        }
    }
}

impl Master {
    pub fn get() -> Result<&'static Self> {
        MASTER
            .get()
            .ok_or("this server has no master key yet".into())
    }

    pub fn require_none() -> Result<()> {
        MASTER.get().map_or(Ok(()), |_| {
            Err("this server has a master key already".into())
        })
    }

    pub fn restore(sealed: &[u8]) -> Result<&'static Self> {
        let opened = unseal(sealed).map_err(text)?;
        let key = opened
            .secret
            .try_into()
            .ok()
            .filter(|_| opened.label == LABEL);
        Self(key.ok_or("the file holds no master key")?).install()
    }

    /// No client hears of a master key before it is stored.
    pub fn store(self) -> Result<&'static Self> {
        Self::require_none()?;
        let sealed = seal(SealTo::Signer, &self.0, LABEL).map_err(text)?;
        SystemClient(Host).store(sealed).map_err(text)??;
        self.install()
    }

    fn install(self) -> Result<&'static Self> {
        let mut candidate = Some(self);
        let master = MASTER.call_once(|| candidate.take().expect("this runs at most once"));
        candidate.map_or(Ok(master), |_| Err("another master key came first".into()))
    }

    pub fn derive(&self, purpose: Purpose) -> String {
        hex::encode(self.derive_bytes(purpose))
    }

    pub fn derive_bytes(&self, purpose: Purpose) -> hmac::Tag {
        hmac::sign(&self.hmac_key(), purpose.label().as_bytes())
    }

    /// The comparison takes constant time.
    pub fn check(&self, purpose: Purpose, token: &str) -> Result<&Self> {
        let token = hex::decode(token).unwrap_or_default();
        let verdict = hmac::verify(&self.hmac_key(), purpose.label().as_bytes(), &token);
        verdict.map(|()| self).or(Err("the token is wrong".into()))
    }

    fn hmac_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }
}
