//! Writes the image's blocks in order, and their dm-verity tree as it goes, with one block of each level in memory.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use libos_root_image::verity::{self, Hash};
use libos_root_image::{BLOCK, BLOCK_SIZE, Block};
use rustix::fs::{OFlags, fcntl_getfl};

use crate::io::{BUFFER_SIZE, SparseWriter, is_zero};
use crate::{Progress, Written};

/// A random salt would give each build another identity. The content is public, so there is nothing to guess.
const SALT: [u8; 32] = *b"Motte's root image, in version 1";

struct Level {
    next_block: u64,
    hashes: Vec<u8>,
}

pub struct Output<'a> {
    file: &'a File,
    offset: u64,
    data: SparseWriter,
    data_blocks: u64,
    total_blocks: u64,
    /// What is not yet hashed and written. It starts at a block's start.
    buffer: Vec<u8>,
    /// From the lowest.
    levels: Vec<Level>,
    root_hash: Hash,
    hash_of_zeros: Hash,
    progress: &'a mut dyn FnMut(Progress),
}

impl<'a> Output<'a> {
    pub fn new(
        file: &'a File,
        offset: u64,
        data_blocks: u64,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Self> {
        ensure!(
            !fcntl_getfl(file)?.contains(OFlags::APPEND),
            "the output is open only for appending"
        );
        file.set_len(offset)?;
        let levels = verity::levels(data_blocks);
        Ok(Self {
            file,
            offset,
            data: SparseWriter::new(file.try_clone()?, offset),
            data_blocks,
            total_blocks: levels.iter().map(|level| level.end - level.start).sum(),
            buffer: Vec::new(),
            levels: (levels[1..].iter())
                .map(|level| Level {
                    next_block: level.start,
                    hashes: Vec::new(),
                })
                .collect(),
            root_hash: Hash::default(),
            hash_of_zeros: verity::hash(&SALT, &[0; BLOCK_SIZE]),
            progress,
        })
    }

    /// From the image's start.
    pub fn position(&self) -> u64 {
        self.data.position() - self.offset + self.buffer.len() as u64
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend(bytes);
        self.flush_if_full()
    }

    pub fn copy(&mut self, mut reader: impl Read) -> io::Result<()> {
        loop {
            let count = (reader.by_ref().take(BUFFER_SIZE as u64)).read_to_end(&mut self.buffer)?;
            self.flush_if_full()?;
            if count < BUFFER_SIZE {
                return Ok(());
            }
        }
    }

    pub fn pad_to(&mut self, position: u64) -> io::Result<()> {
        let gap = (position.checked_sub(self.position())).expect("the layout has room for all");
        self.write(&[0; BLOCK_SIZE][..gap as usize])
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= BUFFER_SIZE {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let whole = buffer.len() - buffer.len() % BLOCK_SIZE;
        for block in buffer.as_chunks().0 {
            self.add_hash(0, block)?;
        }
        self.data.append(&buffer[..whole])?;
        buffer.drain(..whole);
        self.buffer = buffer;
        let (done, total) = (self.position(), self.data_blocks * BLOCK);
        let stage = "Writing the image";
        (self.progress)(Progress { stage, done, total });
        Ok(())
    }

    fn add_hash(&mut self, level: usize, block: &Block) -> io::Result<()> {
        let hash = match is_zero(block) {
            true => self.hash_of_zeros,
            false => verity::hash(&SALT, block),
        };
        let Some(Level { hashes, .. }) = self.levels.get_mut(level) else {
            self.root_hash = hash;
            return Ok(());
        };
        hashes.extend(hash);
        if hashes.len() == BLOCK_SIZE {
            self.write_hashes(level)?;
        }
        Ok(())
    }

    fn write_hashes(&mut self, level: usize) -> io::Result<()> {
        let Level { next_block, hashes } = &mut self.levels[level];
        let mut block = [0; BLOCK_SIZE];
        block[..hashes.len()].copy_from_slice(hashes);
        (self.file).write_all_at(&block, self.offset + *next_block * BLOCK)?;
        hashes.clear();
        *next_block += 1;
        self.add_hash(level + 1, &block)
    }

    pub fn finish(mut self) -> io::Result<Written> {
        self.pad_to(self.data_blocks * BLOCK)?;
        self.flush()?;
        for level in 0..self.levels.len() {
            if !self.levels[level].hashes.is_empty() {
                self.write_hashes(level)?;
            }
        }
        let size = self.total_blocks * BLOCK;
        self.data.skip_to(self.offset + size);
        self.data.finish()?;
        Ok(Written {
            root_hash: self.root_hash,
            salt: SALT,
            data_blocks: self.data_blocks,
            size,
        })
    }
}
