//! An open directory.

use alloc::vec::Vec;
use core::cell::RefCell;

use libos_memory::Buffer;
use libos_task::{Errno, Result, ensure};

use crate::directory::push_reserving;
use crate::{DirectoryEntry, File, Kind, OpenFile, Seeking};

/// Its entries are copied when it is read at its start. So a position stays valid whatever happens to
/// the directory, and no entry is missed or seen twice.
#[derive(Default)]
pub struct DirectoryFile(RefCell<Vec<DirectoryEntry>>);

impl DirectoryFile {
    /// Offers `take` the entries from the file's position on, each with the position after it, until
    /// that fails.
    pub fn read_entries(
        &self,
        open: &OpenFile,
        mut take: impl FnMut(&DirectoryEntry, u64) -> Result,
    ) -> Result {
        let (inode, mut entries) = (&open.inode, self.0.borrow_mut());
        ensure(inode.attributes().links > 0, Errno::ENOENT)?;
        if open.position.get() == 0 || entries.is_empty() {
            let dots = |name: &[u8], number| DirectoryEntry {
                name: name.into(),
                number,
                kind: Some(Kind::Directory),
            };
            let mut listed = alloc::vec![
                dots(b".", inode.number),
                dots(
                    b"..",
                    inode.parent().map_or(inode.number, |parent| parent.number)
                )
            ];
            inode
                .directory()?
                .list(&mut |entry| push_reserving(&mut listed, entry))?;
            *entries = listed;
            inode.touch_accessed();
        }
        while let Some(entry) = entries.get(open.position.get() as usize) {
            take(entry, open.position.get() + 1)?;
            open.position.update(|position| position + 1);
        }
        Ok(())
    }
}

impl File for DirectoryFile {
    fn read(&self, _open: &OpenFile, _offset: u64, _buffer: &mut Buffer) -> Result {
        Err(Errno::EISDIR)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Allowed
    }
}
