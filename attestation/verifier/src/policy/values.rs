//! The values in a policy.

use std::fmt::Display;

use motte_abi::attestation::Protection;
use motte_abi::launch::Encryption;
use motte_abi::settings::{HostMemory, Mode};
use motte_abi::sgx::Measurement;
use serde::de::{Deserialize, Deserializer, Error};

use crate::boot::BootChain;

/// A value that is written as a string.
pub trait Word: Sized {
    fn read(text: &str) -> Result<Self, String>;
}

impl Word for Measurement {
    fn read(text: &str) -> Result<Self, String> {
        let mut digest = [0; 32];
        let digits = text.strip_prefix("0x").unwrap_or(text);
        hex::decode_to_slice(digits, &mut digest)
            .map(|()| digest)
            .map_err(|_| format!("{text:?} is not 64 hexadecimal digits"))
    }
}

impl Word for Option<Measurement> {
    fn read(text: &str) -> Result<Self, String> {
        (text != "none")
            .then(|| Measurement::read(text))
            .transpose()
    }
}

fn named<T: Copy + Display>(all: &[T], text: &str) -> Result<T, String> {
    let names: Vec<_> = all.iter().map(T::to_string).collect();
    let index = names
        .iter()
        .position(|name| name.eq_ignore_ascii_case(text));
    index
        .map(|index| all[index])
        .ok_or_else(|| format!("{text:?} is not one of {names:?}"))
}

macro_rules! named_words {
    ($($kind:ty),*) => {$(
        impl Word for $kind {
            fn read(text: &str) -> Result<Self, String> {
                named(Self::ALL, text)
            }
        }
    )*};
}

named_words!(Mode, HostMemory, Protection, Encryption);

pub fn word<'de, D: Deserializer<'de>, T: Word>(from: D) -> Result<T, D::Error> {
    T::read(String::deserialize(from)?.trim()).map_err(Error::custom)
}

pub fn words<'de, D: Deserializer<'de>, T: Word>(from: D) -> Result<Vec<T>, D::Error> {
    let texts = Vec::<String>::deserialize(from)?;
    texts
        .iter()
        .map(|text| T::read(text.trim()).map_err(Error::custom))
        .collect()
}

pub fn boots<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<BootChain>, D::Error> {
    #[derive(Default, serde::Deserialize)]
    struct Digests(#[serde(deserialize_with = "words")] Vec<Measurement>);

    #[derive(Default, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Table {
        startup_locality: u8,
        pcr0: Digests,
        pcr2: Digests,
        pcr4: Digests,
        pcr8: Digests,
        pcr9: Digests,
        pcr12: Digests,
    }

    let chain = |table: Table| BootChain {
        startup_locality: table.startup_locality,
        digests: [
            table.pcr0,
            table.pcr2,
            table.pcr4,
            table.pcr8,
            table.pcr9,
            table.pcr12,
        ]
        .map(|list| list.0),
    };
    Ok(Vec::deserialize(from)?.into_iter().map(chain).collect())
}
