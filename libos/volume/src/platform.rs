//! What a volume needs from the kernel.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;

/// The host's file, in blocks. Nothing that it returns is trusted.
pub trait Device {
    /// Past the end there are zeros.
    fn read(&mut self, first: u64, into: &mut [u8]) -> Result;

    /// After an error, the blocks may hold anything.
    fn write(&mut self, first: u64, blocks: &[u8]) -> Result;

    /// Secures room for writing these blocks later.
    fn allocate(&mut self, first: u64, count: u64) -> Result;

    fn flush(&mut self) -> Result;

    fn blocks(&mut self) -> Result<u64>;
}

/// The security versions of the application and of the monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Versions {
    pub isv_svn: u16,
    pub cpu_svn: [u8; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    /// The key is that of a later version than the one that runs.
    NewerApplication,
    NewerMonitor,
    /// The monitor has no keys for applications.
    OldMonitor,
}

pub trait Platform {
    /// AES-256-GCM, for up to one block.
    fn encrypt(&self, key: &[u8; 32], nonce: &[u8; 12], header: &[u8], text: &mut [u8])
    -> [u8; 16];

    fn decrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        header: &[u8],
        text: &mut [u8],
        tag: &[u8; 16],
    ) -> bool;

    /// Good for keys.
    fn random(&self) -> u64;

    fn versions(&self) -> Versions;

    /// The keys of the application's versions below this may have leaked, and vouch for nothing.
    fn least_isv_svn(&self) -> u16;

    /// A key that only this application on this machine can get, from these versions on.
    fn sealing_key(
        &self,
        versions: &Versions,
        key_id: &[u8; 32],
    ) -> core::result::Result<[u8; 16], KeyError>;

    /// Makes sure that `size` bytes of the heap can be allocated in one piece, and 128 KiB after them.
    fn reserve_heap(&self, size: usize) -> Result;
}

impl dyn Platform {
    pub(crate) fn random_bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        for word in bytes.as_chunks_mut().0 {
            *word = self.random().to_le_bytes();
        }
        bytes
    }
}
