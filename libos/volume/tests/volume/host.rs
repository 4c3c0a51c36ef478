//! The host's file, and the enclave's keys.

use std::cell::{RefCell, RefMut};
use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use libos_core::cipher;
use libos_volume::{
    BLOCK_SIZE, Device, Error, KeyError, Limits, OpenError, Platform, Result, Versions, Volume,
};
use sha2::{Digest, Sha256};

pub type Block = Rc<[u8; BLOCK_SIZE]>;

/// So small that a few operations fill the log and the cache.
pub const SMALL: Limits = Limits {
    cached_nodes: 4,
    dirty_nodes: 6,
    log_blocks: 6,
};

#[derive(Clone)]
pub enum Event {
    Write(usize, Block),
    Flush,
}

#[derive(Default)]
pub struct Disk {
    /// `None` has never been written.
    pub blocks: Vec<Option<Block>>,
    pub events: Vec<Event>,
    pub blocks_read: usize,
    /// The most blocks that the file may have.
    pub limit: Option<usize>,
    /// Each request to read, write or allocate fails with a chance of one in so many.
    pub faults: Option<(fastrand::Rng, u32)>,
    /// Writes to these blocks fail.
    pub bad_blocks: Range<usize>,
    pub fails_flush: bool,
}

impl Disk {
    pub fn put(&mut self, index: usize, block: Block) {
        self.blocks.resize(self.blocks.len().max(index + 1), None);
        self.blocks[index] = Some(block);
    }

    pub fn get(&self, index: usize) -> [u8; BLOCK_SIZE] {
        let block = self.blocks.get(index).cloned().flatten();
        block.map_or([0; BLOCK_SIZE], |block| *block)
    }

    fn check(&mut self, end: usize) -> Result {
        let is_faulty = |(random, odds): &mut (fastrand::Rng, u32)| random.u32(..*odds) == 0;
        match () {
            () if self.faults.as_mut().is_some_and(is_faulty) => Err(Error::Io),
            () if self.limit.is_some_and(|limit| end > limit) => Err(Error::NoSpace),
            () => Ok(()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Host(Rc<RefCell<Disk>>);

impl Host {
    pub fn with_bytes(bytes: &[u8]) -> Self {
        let host = Self::default();
        for (index, part) in bytes.chunks(BLOCK_SIZE).enumerate() {
            let mut block = [0; BLOCK_SIZE];
            block[..part.len()].copy_from_slice(part);
            host.disk().put(index, block.into());
        }
        host
    }

    pub fn disk(&self) -> RefMut<'_, Disk> {
        self.0.borrow_mut()
    }

    /// The file as a killed runner leaves it.
    pub fn copy(&self) -> Self {
        let copy = Self::default();
        copy.disk().blocks = self.disk().blocks.clone();
        copy
    }

    /// Up to the last block that has been written.
    pub fn bytes(&self) -> Vec<u8> {
        let disk = self.disk();
        let end = disk.blocks.iter().rposition(Option::is_some);
        let blocks: Vec<_> = (0..end.map_or(0, |last| last + 1))
            .map(|index| disk.get(index))
            .collect();
        blocks.concat()
    }

    pub fn open_as(
        &self,
        enclave: Enclave,
        limits: Limits,
    ) -> std::result::Result<Volume, OpenError> {
        let path = enclave.path;
        Volume::open(Box::new(self.clone()), Box::new(enclave), path, limits)
    }

    pub fn open_with(&self, limits: Limits) -> Volume {
        let mut volume = self.open_as(Enclave::default(), limits).unwrap();
        if volume.is_new() {
            volume.sync().unwrap();
        }
        volume
    }

    pub fn open(&self) -> Volume {
        self.open_with(SMALL)
    }
}

impl Device for Host {
    fn read(&mut self, first: u64, into: &mut [u8]) -> Result {
        let mut disk = self.disk();
        disk.check(0)?;
        for (index, block) in (first as usize..).zip(into.chunks_mut(BLOCK_SIZE)) {
            block.copy_from_slice(&disk.get(index));
            disk.blocks_read += 1;
        }
        Ok(())
    }

    fn write(&mut self, first: u64, blocks: &[u8]) -> Result {
        let mut disk = self.disk();
        for (index, block) in (first as usize..).zip(blocks.as_chunks().0) {
            let block = Block::new(*block);
            disk.check(index + 1)?;
            if disk.bad_blocks.contains(&index) {
                return Err(Error::Io);
            }
            disk.put(index, block.clone());
            disk.events.push(Event::Write(index, block));
        }
        // A write that has failed may have happened all the same.
        disk.check(0)
    }

    fn allocate(&mut self, first: u64, count: u64) -> Result {
        let (mut disk, end) = (self.disk(), (first + count) as usize);
        disk.check(end)?;
        let length = disk.blocks.len().max(end);
        disk.blocks.resize(length, None);
        Ok(())
    }

    fn flush(&mut self) -> Result {
        let mut disk = self.disk();
        if disk.fails_flush {
            return Err(Error::Io);
        }
        disk.events.push(Event::Flush);
        Ok(())
    }

    fn blocks(&mut self) -> Result<u64> {
        Ok(self.disk().blocks.len() as u64)
    }
}

#[derive(Clone, Copy)]
pub struct Enclave {
    /// It stands for the machine, the signer and the application's name.
    pub identity: &'static str,
    pub path: &'static str,
    pub version: u16,
    pub least_version: u16,
    pub monitor: u8,
    pub encrypts: bool,
}

impl Default for Enclave {
    fn default() -> Self {
        Self {
            identity: "ours",
            path: "/data",
            version: 5,
            least_version: 0,
            monitor: 2,
            encrypts: true,
        }
    }
}

thread_local! {
    static RANDOM: RefCell<fastrand::Rng> = const { RefCell::new(fastrand::Rng::with_seed(1)) };
    /// Across all copies and mounts of a test's volumes.
    static USED_NONCES: RefCell<HashSet<([u8; 32], [u8; 12])>> = RefCell::default();
}

impl Platform for Enclave {
    fn encrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        header: &[u8],
        text: &mut [u8],
    ) -> [u8; 16] {
        let is_new = USED_NONCES.with_borrow_mut(|used| used.insert((*key, *nonce)));
        assert!(is_new, "a key has been used twice with one nonce");
        match self.encrypts {
            true => cipher::encrypt(key, nonce, header, text),
            false => [1; 16],
        }
    }

    fn decrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        header: &[u8],
        text: &mut [u8],
        tag: &[u8; 16],
    ) -> bool {
        !self.encrypts || cipher::decrypt(key, nonce, header, text, tag)
    }

    fn random(&self) -> u64 {
        RANDOM.with_borrow_mut(|random| random.u64(..))
    }

    fn versions(&self) -> Versions {
        Versions {
            isv_svn: self.version,
            cpu_svn: [self.monitor; 16],
        }
    }

    fn least_isv_svn(&self) -> u16 {
        self.least_version
    }

    fn sealing_key(
        &self,
        versions: &Versions,
        key_id: &[u8; 32],
    ) -> std::result::Result<[u8; 16], KeyError> {
        if versions.isv_svn > self.version {
            return Err(KeyError::NewerApplication);
        }
        if versions.cpu_svn[0] > self.monitor {
            return Err(KeyError::NewerMonitor);
        }
        let hash = Sha256::new_with_prefix(self.identity)
            .chain_update(versions.isv_svn.to_le_bytes())
            .chain_update(versions.cpu_svn)
            .chain_update(key_id);
        Ok(*hash.finalize().first_chunk().unwrap())
    }

    fn reserve_heap(&self, _size: usize) -> Result {
        Ok(())
    }
}
