//! The name of a blob.

use std::fmt;

use anyhow::{Result, ensure};
use hex::FromHex;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use crate::show;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn from_hex(digits: &str) -> Option<Self> {
        FromHex::from_hex(digits).ok().map(Self)
    }

    /// In an OCI layout.
    pub fn path(self) -> String {
        format!("blobs/sha256/{}", hex::encode(self.0))
    }

    pub fn check(self, content: Sha256) -> Result<()> {
        let actual = Self(content.finalize().into());
        ensure!(
            actual == self,
            "it is damaged: its digest is {actual}, and should be {self}"
        );
        Ok(())
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        (text.strip_prefix("sha256:").and_then(Self::from_hex))
            .ok_or_else(|| format!("{} is not a SHA-256 digest", show(text.as_bytes())))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "sha256:{}", hex::encode(self.0))
    }
}
