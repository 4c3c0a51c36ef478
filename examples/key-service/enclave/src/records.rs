//! The file of each built application, encrypted under a key that follows from the master key.
//!
//! It is the version, a random nonce, and the record in Borsh under AES-256-GCM with the version as
//! associated data. The host cannot read, change or swap such files. It can offer an older one.

use alloc::string::String;
use alloc::vec::Vec;

use key_interface::SystemClient;
use key_interface::lines::{Result, text};
use motte_enclave::Host;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::master::{Master, Purpose};

const VERSION: u8 = 1;

fn file_and_key(application: &str) -> Result<(String, LessSafeKey)> {
    let master = Master::get()?;
    let key = master.derive_bytes(Purpose::RecordKey(application));
    let key = UnboundKey::new(&AES_256_GCM, key.as_ref()).map_err(text)?;
    let file = master.derive(Purpose::RecordName(application));
    Ok((file, LessSafeKey::new(key)))
}

pub fn read(application: &str) -> Result<Option<Vec<u8>>> {
    let (file, key) = file_and_key(application)?;
    let Some(mut bytes) = SystemClient(Host).read_record(file).map_err(text)?? else {
        return Ok(None);
    };
    let damaged = "the application's record is damaged, or of a later version";
    let Some(([VERSION, nonce @ ..], rest)) = bytes.split_first_chunk_mut::<{ 1 + NONCE_LEN }>()
    else {
        return Err(damaged.into());
    };
    let record = key.open_in_place(
        Nonce::assume_unique_for_key(*nonce),
        Aad::from([VERSION]),
        rest,
    );
    Ok(Some(record.or(Err(damaged))?.into()))
}

pub fn replace(application: &str, mut record: Vec<u8>) -> Result<()> {
    let ((file, key), mut nonce) = (file_and_key(application)?, [0; NONCE_LEN]);
    motte_enclave::random(&mut nonce).map_err(text)?;
    let unique = Nonce::assume_unique_for_key(nonce);
    (key.seal_in_place_append_tag(unique, Aad::from([VERSION]), &mut record)).map_err(text)?;
    let bytes = [&[VERSION], &nonce[..], &record].concat();
    SystemClient(Host)
        .replace_record(file, bytes)
        .map_err(text)?
}
