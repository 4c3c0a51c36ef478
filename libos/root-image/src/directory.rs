//! Searching and listing directories.

use core::cmp::Ordering;

use zerocopy::FromBytes;

use crate::format::{Dirent, FILE_TYPES, MAX_NAME};
use crate::{BlockSource, Error, Image, Inode, Result, well_formed};

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub nid: u64,
    /// The type bits of its mode, or 0 if they are unknown.
    pub kind: u16,
}

/// It has at least one entry.
struct DirectoryBlock<'a> {
    dirents: &'a [Dirent],
    bytes: &'a [u8],
}

impl<'a> DirectoryBlock<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (first, _) = Dirent::ref_from_prefix(bytes).map_err(|_| Error::Malformed)?;
        let array = bytes.get(..first.name_offset.get().into());
        let dirents = array.and_then(|array| <[Dirent]>::ref_from_bytes(array).ok());
        let dirents = dirents.filter(|dirents| !dirents.is_empty());
        Ok(Self {
            dirents: dirents.ok_or(Error::Malformed)?,
            bytes,
        })
    }

    fn entry(&self, index: usize) -> Result<Entry<'a>> {
        let dirent = &self.dirents[index];
        let start = usize::from(dirent.name_offset.get());
        let name = match self.dirents.get(index + 1) {
            Some(next) => self.bytes.get(start..next.name_offset.get().into()),
            None => (self.bytes.get(start..)).and_then(|rest| rest.split(|&byte| byte == 0).next()),
        };
        let name = name.ok_or(Error::Malformed)?;
        well_formed((1..=MAX_NAME).contains(&name.len()))?;
        Ok(Entry {
            name,
            nid: dirent.nid.get(),
            kind: *FILE_TYPES.get(usize::from(dirent.file_type)).unwrap_or(&0),
        })
    }

    /// As [`slice::binary_search`], but with the inode's number if the name is there.
    fn search(&self, name: &[u8]) -> Result<Result<u64, usize>> {
        let (mut low, mut high) = (0, self.dirents.len());
        while low < high {
            let middle = low.midpoint(high);
            let entry = self.entry(middle)?;
            match entry.name.cmp(name) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(Ok(entry.nid)),
                Ordering::Greater => high = middle,
            }
        }
        Ok(Err(low))
    }
}

impl<S: BlockSource> Image<S> {
    /// Returns the number of the inode that has this name.
    pub fn lookup(&mut self, directory: &Inode, name: &[u8]) -> Result<Option<u64>> {
        let (mut low, mut high) = (0, directory.blocks());
        while low < high {
            let middle = low.midpoint(high);
            let block = DirectoryBlock::parse(self.content(directory, middle)?)?;
            match block.search(name)? {
                Ok(nid) => return Ok(Some(nid)),
                Err(0) => high = middle,
                Err(place) if place == block.dirents.len() => low = middle + 1,
                Err(_) => break,
            }
        }
        Ok(None)
    }

    /// The entries in one of a directory's [blocks](Inode::blocks), but for `.` and `..`.
    pub fn entries(
        &mut self,
        directory: &Inode,
        index: u64,
    ) -> Result<impl Iterator<Item = Result<Entry<'_>>>> {
        let block = DirectoryBlock::parse(self.content(directory, index)?)?;
        let entries = (0..block.dirents.len()).map(move |index| {
            let entry = block.entry(index)?;
            well_formed(!entry.name.iter().any(|byte| matches!(byte, b'/' | 0)))?;
            Ok(entry)
        });
        Ok(entries.filter(|entry| !entry.is_ok_and(|entry| matches!(entry.name, b"." | b".."))))
    }
}
