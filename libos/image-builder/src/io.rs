//! Small adapters for reading and writing.

use std::fs::File;
use std::io::{BufWriter, Read, Result, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use libos_root_image::BLOCK_SIZE;

pub const BUFFER_SIZE: usize = 128 << 10;

pub struct ReadAt<'a> {
    pub file: &'a File,
    pub offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Shows `observe` all that is read.
pub fn observed(reader: impl Read, observe: impl FnMut(&[u8])) -> impl Read {
    struct Observed<R, F>(R, F);

    impl<R: Read, F: FnMut(&[u8])> Read for Observed<R, F> {
        fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
            let count = self.0.read(buffer)?;
            self.1(&buffer[..count]);
            Ok(count)
        }
    }

    Observed(reader, observe)
}

pub fn is_zero(bytes: &[u8]) -> bool {
    (bytes.chunks(BLOCK_SIZE)).all(|chunk| *chunk == [0; BLOCK_SIZE][..chunk.len()])
}

/// Appends to a file, and leaves holes for long runs of zeros.
pub struct SparseWriter {
    writer: BufWriter<File>,
    position: u64,
    is_after_hole: bool,
}

impl SparseWriter {
    /// The file must end at `position`.
    pub fn new(file: File, position: u64) -> Self {
        Self {
            writer: BufWriter::with_capacity(BUFFER_SIZE, file),
            position,
            is_after_hole: true,
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn skip_to(&mut self, position: u64) {
        self.is_after_hole |= position != self.position;
        self.position = position;
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() >= BLOCK_SIZE && is_zero(bytes) {
            self.is_after_hole = true;
        } else {
            if std::mem::take(&mut self.is_after_hole) {
                self.writer.seek(SeekFrom::Start(self.position))?;
            }
            self.writer.write_all(bytes)?;
        }
        self.position += bytes.len() as u64;
        Ok(())
    }

    /// Makes the file end at the position.
    pub fn finish(self) -> Result<File> {
        let mut file = self.writer.into_inner()?;
        file.set_len(self.position)?;
        file.seek(SeekFrom::End(0))?;
        Ok(file)
    }
}
