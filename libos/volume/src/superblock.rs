//! The file's first two blocks, which are sealed to the application.
//!
//! A checkpoint writes one, flushes it, and then copies it over the other. So a crash always leaves one
//! whole, and damage to one loses nothing. An unkeyed checksum tells a torn or damaged superblock from
//! one that is whole and sealed to somebody else.

use alloc::vec;
use alloc::vec::Vec;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::blocks::{Blocks, ONLY_NONCE, Pointer};
use crate::state::MAX_MOUNTS;
use crate::{BLOCK_SIZE, Error, FORMAT, OpenError, Platform, Point, Versions};

const MAGIC: [u8; 8] = *b"MOTTEVOL";
/// What block 0 starts with while a volume is being made. The rest of the block is zero.
const UNFINISHED: &[u8] = b"This Motte volume was never finished, and holds no data.\n";

/// It is in the clear. Every format starts with the first two fields.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    format: u32,
    versions: Versions,
    padding: u16,
    id: [u8; 16],
    /// It gives each superblock a key of its own.
    salt: [u8; 32],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Superblock {
    pub generation: u64,
    pub capacity: u64,
    pub root: Pointer,
    pub log_blocks: u64,
    pub log_key: [u8; 32],
    /// The one that wrote this, and so its log.
    pub mount: [u8; 16],
    /// The volume's state. The points that are not in use have the generation 0.
    pub hash: [u8; 32],
    pub history: [Point; MAX_MOUNTS],
}

const BODY: usize = size_of::<Header>();
const TAG: usize = BODY + size_of::<Superblock>();
/// Every format ends in the SHA-256 of the bytes before.
const CHECKSUM: usize = BLOCK_SIZE - 32;

/// The key of one volume, for some versions.
pub struct Seal {
    id: [u8; 16],
    versions: Versions,
    key: [u8; 16],
}

impl Seal {
    pub fn new(
        id: [u8; 16],
        path: &str,
        versions: Versions,
        platform: &dyn Platform,
    ) -> Result<Self, OpenError> {
        let key_id = Sha256::new_with_prefix(MAGIC).chain_update(id);
        let key = platform.sealing_key(&versions, &key_id.chain_update(path).finalize().into());
        let key = key.map_err(|error| OpenError::NoKey(error, versions))?;
        Ok(Self { id, versions, key })
    }

    fn salted_key(&self, salt: &[u8; 32]) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(&self.key).expect("HMAC takes any key");
        mac.chain_update(salt).finalize().into_bytes().into()
    }

    pub fn encrypt(&self, superblock: &Superblock, platform: &(dyn Platform + 'static)) -> Vec<u8> {
        let header = Header {
            magic: MAGIC,
            format: FORMAT,
            versions: self.versions,
            padding: 0,
            id: self.id,
            salt: platform.random_bytes(),
        };
        let mut block = [header.as_bytes(), superblock.as_bytes()].concat();
        let key = self.salted_key(&header.salt);
        let tag = platform.encrypt(&key, ONLY_NONCE, header.as_bytes(), &mut block[BODY..]);
        block.extend_from_slice(&tag);
        block.resize(CHECKSUM, 0);
        block.extend_from_slice(&Sha256::digest(&block));
        block
    }
}

pub struct Found {
    pub id: [u8; 16],
    pub slot: u64,
    pub superblock: Superblock,
}

fn header_of(block: &[u8]) -> Option<Header> {
    let (header, _) = Header::read_from_prefix(block).ok()?;
    Some(header).filter(|header| header.magic == MAGIC)
}

/// `None` if the block is no whole superblock, or one of a distrusted version.
fn decrypt(
    block: &[u8],
    slot: u64,
    path: &str,
    platform: &dyn Platform,
) -> Result<Option<Found>, OpenError> {
    let is_whole = Sha256::digest(&block[..CHECKSUM])[..] == block[CHECKSUM..];
    let Some(header) = header_of(block).filter(|_| is_whole) else {
        return Ok(None);
    };
    if header.format > FORMAT {
        return Err(OpenError::LaterFormat(header.format));
    }
    if header.versions.isv_svn < platform.least_isv_svn() {
        return Ok(None);
    }
    let key = Seal::new(header.id, path, header.versions, platform)?.salted_key(&header.salt);
    let (mut superblock, rest) =
        Superblock::read_from_prefix(&block[BODY..]).expect("it fits into a block");
    let tag = rest.first_chunk().expect("its tag does too");
    let text = superblock.as_mut_bytes();
    match platform.decrypt(&key, ONLY_NONCE, header.as_bytes(), text, tag) {
        true => Ok(Some(Found {
            id: header.id,
            slot,
            superblock,
        })),
        false => Err(OpenError::Foreign),
    }
}

/// Block 0 of a volume that is being made.
pub fn unfinished_block() -> Vec<u8> {
    let mut block = UNFINISHED.to_vec();
    block.resize(BLOCK_SIZE, 0);
    block
}

/// The newer superblock, or `None` if the file may be formatted.
pub fn find(path: &str, blocks: &mut Blocks) -> Result<Option<Found>, OpenError> {
    let mut both = vec![0; 2 * BLOCK_SIZE];
    blocks.device.read(0, &mut both)?;
    let (first, second) = both.split_at(BLOCK_SIZE);
    let platform = &*blocks.platform;
    match (
        decrypt(first, 0, path, platform)?,
        decrypt(second, 1, path, platform)?,
    ) {
        (Some(first), Some(second)) if first.id != second.id => Err(Error::Damaged.into()),
        (None, None) => {
            // Nothing else is written until that block has been flushed.
            let unfinished = unfinished_block();
            let is_torn = |(byte, wanted): (&u8, &u8)| *byte == 0 || byte == wanted;
            let is_empty = first.iter().zip(&unfinished).all(is_torn)
                && second.iter().all(|&byte| byte == 0)
                && blocks.device.blocks()? <= 1;
            match header_of(first).or(header_of(second)) {
                _ if is_empty || first == unfinished => Ok(None),
                Some(Header { format, .. }) if format > FORMAT => {
                    Err(OpenError::LaterFormat(format))
                }
                Some(Header { versions, .. }) if versions.isv_svn < platform.least_isv_svn() => {
                    Err(OpenError::Distrusted(versions.isv_svn))
                }
                Some(_) => Err(Error::Damaged.into()),
                None => Err(OpenError::NotAVolume),
            }
        }
        (first, second) => {
            Ok((first.into_iter().chain(second)).max_by_key(|found| found.superblock.generation))
        }
    }
}

const _: () = assert!(TAG + 16 <= CHECKSUM);
