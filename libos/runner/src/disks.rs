//! The files whose blocks the kernel reads and writes: the root image and the volumes.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libos_abi::request::{BLOCK, Request};
use rustix::fs::Advice;
use rustix::io::Errno;

use crate::application::ApplicationFile;

pub struct Disk {
    file: File,
    /// The offset of block 0.
    start: u64,
}

impl Disk {
    pub fn root_image(application: &ApplicationFile) -> Result<Self> {
        Ok(Self {
            file: application.file.try_clone()?,
            start: application.head.size(),
        })
    }

    /// Creates the file if it is missing, and locks it for as long as this process lives.
    pub fn volume(path: &Path) -> Result<Self> {
        let attempt = || {
            let mut options = OpenOptions::new();
            let file = options
                .read(true)
                .write(true)
                .create(true)
                .mode(0o600)
                .open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    bail!("it is in use, by another `motte run` or for another volume")
                }
                result => result?,
            }
            if file.metadata()?.len() == 0 {
                // A crash must not lose the name of a file whose data was synced.
                let path = path.canonicalize()?;
                File::open(path.parent().unwrap_or(&path))?.sync_all()?;
            }
            // A copy may have holes, where the kernel counts on room. A full disk is no reason to refuse it.
            let status = file.metadata()?;
            if status.blocks() * 512 < status.len() {
                let _ = rustix::fs::fallocate(
                    &file,
                    rustix::fs::FallocateFlags::empty(),
                    0,
                    status.len(),
                );
            }
            // After a failed flush, Linux keeps pages in its cache that the disk lacks, and never writes
            // them again. A new run must not build on those.
            file.sync_data()?;
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
            Ok(Self { file, start: 0 })
        };
        attempt().with_context(|| format!("cannot open the volume {}", path.display()))
    }

    fn read(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            match self.file.read_at(into, offset) {
                Ok(0) => break,
                Ok(count) => (offset, into) = (offset + count as u64, &mut into[count..]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        into.fill(0);
        Ok(())
    }

    /// The C library's call also works on a file system without `fallocate`.
    fn allocate(&self, offset: u64, length: u64) -> io::Result<()> {
        loop {
            // SAFETY: it takes no pointer.
            match unsafe {
                libc::posix_fallocate(self.file.as_raw_fd(), offset as i64, length as i64)
            } {
                0 => return Ok(()),
                libc::EINTR => {}
                error => return Err(io::Error::from_raw_os_error(error)),
            }
        }
    }

    /// `transfer` has the request's data, and gets the reply's.
    pub(crate) fn serve(
        &self,
        request: Request,
        [first, count]: [u64; 2],
        transfer: &mut [u8],
    ) -> io::Result<usize> {
        let offset = first
            .saturating_mul(BLOCK as u64)
            .saturating_add(self.start);
        let length = count.saturating_mul(BLOCK as u64);
        let data = transfer.get_mut(..length as usize).ok_or(Errno::INVAL);
        let result = match request {
            Request::ReadBlocks => self.read(offset, data?),
            Request::WriteBlocks => self.file.write_all_at(data?, offset),
            Request::AllocateBlocks => self.allocate(offset, length),
            Request::FlushBlocks => self.file.sync_data(),
            Request::CountBlocks => {
                let size = self.file.metadata()?.len().saturating_sub(self.start);
                return Ok(size.div_ceil(BLOCK as u64) as usize);
            }
            _ => {
                let status = rustix::fs::fstatvfs(&self.file)?;
                return Ok(
                    (status.f_bavail.saturating_mul(status.f_frsize) / BLOCK as u64) as usize,
                );
            }
        };
        result.map(|()| 0).map_err(|error| match error.kind() {
            ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => Errno::NOSPC.into(),
            _ => error,
        })
    }
}
