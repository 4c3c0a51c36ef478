//! The host's files, for `motte run -- PROGRAM`. Nothing vouches for their content.

use alloc::vec::Vec;

use libos_abi::layout::TRANSFER;
use libos_abi::request::{DirectoryEntry, FileStatus, Request};
use libos_core::{Frame, PAGE_SIZE, Volatile, domain, host};
use libos_task::{Errno, Result, ensure};

use crate::call;

const ERRORS: &[Errno] = &[
    Errno::EIO,
    Errno::ENOENT,
    Errno::EACCES,
    Errno::ENOTDIR,
    Errno::ENAMETOOLONG,
    Errno::ESTALE,
];
const MAX_NAME: usize = 255;
const MAX_TARGET: usize = 4095;

#[derive(Clone, Copy)]
pub struct Handle(u64);

/// Its name is neither empty, `.` nor `..`, and has no slash and no zero.
#[derive(Clone, Copy)]
pub struct Entry {
    pub inode: u64,
    pub mode: u32,
    name: [u8; MAX_NAME],
    name_length: usize,
}

impl Entry {
    pub fn name(&self) -> &[u8] {
        &self.name[..self.name_length]
    }

    /// The entry at the start of `bytes`, and what follows it.
    fn parse(bytes: Volatile<'static>) -> Option<(Self, Volatile<'static>)> {
        const FIXED: usize = size_of::<DirectoryEntry>();
        let DirectoryEntry {
            inode,
            mode,
            name_length,
        } = (bytes.len() >= FIXED).then(|| bytes.read())?;
        let (mut name, name_length) = ([0; MAX_NAME], name_length as usize);
        let copy = name.get_mut(..name_length)?;
        let is_whole =
            libos_core::VolatileMut::from(&mut *copy).copy_from(bytes.skip(FIXED)) == name_length;
        let is_name = !matches!(&*copy, b"" | b"." | b"..")
            && !copy.iter().any(|byte| matches!(byte, 0 | b'/'));
        (is_whole && is_name).then(|| {
            (
                Self {
                    inode,
                    mode,
                    name,
                    name_length,
                },
                bytes.skip(FIXED + name_length),
            )
        })
    }
}

fn reply(length: usize) -> Volatile<'static> {
    host::bytes(TRANSFER).read_only().take(length)
}

impl Handle {
    pub const ROOT: Self = Self(0);

    /// An empty name stands for the directory itself. The size fits an `i64`; the rest is unchecked.
    pub fn lookup(self, name: &[u8]) -> Result<(Self, FileStatus)> {
        let length = host::bytes(TRANSFER).copy_from(name.into());
        call(
            Request::Lookup,
            [self.0, length as u64, 0],
            TRANSFER.len(),
            ERRORS,
        )?;
        let status: FileStatus = reply(TRANSFER.len()).read();
        ensure(i64::try_from(status.size).is_ok(), Errno::EIO)?;
        Ok((Self(status.handle), status))
    }

    /// `visit` must make no request.
    pub fn list(self, mut visit: impl FnMut(&Entry) -> Result) -> Result {
        let mut count = 0;
        loop {
            let mut bytes = reply(call(
                Request::List,
                [self.0, count, 0],
                TRANSFER.len(),
                ERRORS,
            )?);
            if bytes.is_empty() {
                return Ok(());
            }
            while !bytes.is_empty() {
                let (entry, rest) = domain::call(Entry::parse, bytes)
                    .ok()
                    .flatten()
                    .ok_or(Errno::EIO)?;
                visit(&entry)?;
                (bytes, count) = (rest, count + 1);
            }
        }
    }

    /// Fills the frames, with zeros past the file's end.
    pub fn read(self, offset: u64, frames: &[Frame]) -> Result {
        let wanted = frames.len() * PAGE_SIZE;
        let mut bytes = reply(call(
            Request::Read,
            [self.0, offset, wanted as u64],
            wanted,
            ERRORS,
        )?);
        for frame in frames {
            let copied = frame.bytes().copy_from(bytes);
            frame.bytes().skip(copied).zero();
            bytes = bytes.skip(copied);
        }
        Ok(())
    }

    /// It is not empty, and has no zero.
    pub fn read_link(self) -> Result<Vec<u8>> {
        let bytes = reply(call(Request::ReadLink, [self.0, 0, 0], MAX_TARGET, ERRORS)?);
        let mut target = alloc::vec![0; bytes.len()];
        libos_core::VolatileMut::from(&mut target[..]).copy_from(bytes);
        ensure(!target.is_empty() && !target.contains(&0), Errno::EIO).map(|()| target)
    }
}
