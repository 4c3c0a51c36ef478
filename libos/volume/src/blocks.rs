//! Encrypted blocks, and the pointers that vouch for them.

use alloc::boxed::Box;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::space::Space;
use crate::{BLOCK_SIZE, Device, Error, Platform, Result, ensure};

/// For a key that encrypts only once.
pub const ONLY_NONCE: &[u8; 12] = &[0; 12];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pointer {
    pub block: u64,
    key: [u8; 32],
    tag: [u8; 16],
}

impl Pointer {
    /// For a block that is allocated, and reads as zeros.
    pub fn unwritten(block: u64) -> Self {
        Self {
            block,
            ..Self::new_zeroed()
        }
    }

    pub fn is_written(&self) -> bool {
        self.key != [0; 32]
    }
}

pub struct Blocks {
    pub device: Box<dyn Device>,
    pub platform: Box<dyn Platform>,
    pub space: Space,
}

/// Cuts `text` where the blocks of `pointers` are not consecutive, so that each part is one request.
fn runs<'a>(
    pointers: &'a [Pointer],
    mut text: &'a mut [u8],
) -> impl Iterator<Item = (&'a [Pointer], &'a mut [u8])> {
    let is_followed = |this: &Pointer, next: &Pointer| {
        this.block + 1 == next.block && this.is_written() == next.is_written()
    };
    pointers.chunk_by(is_followed).map(move |run| {
        let part = text.split_off_mut(..run.len() * BLOCK_SIZE);
        (run, part.expect("each pointer has a block"))
    })
}

impl Blocks {
    pub fn new(device: Box<dyn Device>, platform: Box<dyn Platform>) -> Self {
        Self {
            device,
            platform,
            space: Space::default(),
        }
    }

    /// Fills one block of `into` for each pointer. After an error its content must not be used.
    pub fn read(&mut self, pointers: &[Pointer], into: &mut [u8]) -> Result {
        for (run, part) in runs(pointers, into) {
            if !run[0].is_written() {
                part.fill(0);
                continue;
            }
            self.device.read(run[0].block, part)?;
            for (Pointer { key, tag, .. }, text) in run.iter().zip(part.chunks_mut(BLOCK_SIZE)) {
                let is_genuine = self.platform.decrypt(key, ONLY_NONCE, &[], text, tag);
                ensure(is_genuine, Error::Damaged)?;
            }
        }
        Ok(())
    }

    /// Encrypts one block in place, under a new key.
    pub fn encrypt(&self, block: u64, text: &mut [u8]) -> Pointer {
        let key = self.platform.random_bytes();
        let tag = self.platform.encrypt(&key, ONLY_NONCE, &[], text);
        Pointer { block, key, tag }
    }

    /// Writes blocks that `encrypt` has made.
    pub fn write(&mut self, pointers: &[Pointer], encrypted: &mut [u8]) -> Result {
        runs(pointers, encrypted).try_for_each(|(run, part)| self.device.write(run[0].block, part))
    }
}
