//! A volume's files and directories, as the page cache and the tree of inodes read them.

use alloc::rc::Rc;
use core::ops::Range;

use libos_core::{Frame, PAGE, PAGE_SIZE};
use libos_memory::{Backing, Occasion, Storage};
use libos_task::{Errno, Result};
use libos_vfs::{DirectoryEntry, DirectorySource, Inode, Kind};
use libos_volume::{Location, MAX_WRITE_BLOCKS};

use super::mount::Mount;

pub struct StoredFile {
    pub mount: &'static Mount,
    pub number: u64,
}

impl StoredFile {
    fn write_back(&self) -> Result {
        let inode = self.mount.inode_in_memory(self.number);
        inode.map_or(Ok(()), |inode| {
            self.mount.write_back(&inode, Occasion::Call)
        })
    }
}

impl Backing for StoredFile {
    fn read(&self, offset: u64, frames: &[Frame]) -> Result {
        let firsts = (offset / PAGE..).step_by(MAX_WRITE_BLOCKS);
        let result = self.mount.with(|volume| {
            let mut buffer = self.mount.buffer.borrow_mut();
            for (first, frames) in firsts.zip(frames.chunks(MAX_WRITE_BLOCKS)) {
                volume.read(self.number, first, &mut buffer[..frames.len() * PAGE_SIZE])?;
                for (frame, block) in frames.iter().zip(buffer.chunks(PAGE_SIZE)) {
                    frame.bytes().copy_from(block.into());
                }
            }
            Ok(())
        });
        // PostgreSQL, for one, takes such an error for the end of its log, and goes on without the rest.
        let salvages = || crate::application::get().is_some_and(|application| application.salvage);
        if result == Err(libos_task::Errno::EIO) && !salvages() {
            super::end_with_failure();
        }
        result
    }
}

impl Storage for StoredFile {
    fn reserve(&self, index: u64) -> Result {
        self.mount.reserve_page(self.number, index)
    }

    fn unreserve(&self, count: usize) {
        self.mount.pending.note_clean(count);
    }

    fn resize(&self, size: u64) -> Result {
        self.mount.change(|volume| volume.resize(self.number, size))
    }

    fn allocate(&self, indexes: Range<u64>) -> Result {
        (self.mount).change(|volume| volume.allocate(self.number, indexes.clone()))
    }

    fn punch_hole(&self, range: Range<u64>) -> Result {
        self.write_back()?;
        (self.mount).change(|volume| volume.punch_hole(self.number, range.clone()))
    }

    fn seek(&self, index: u64, for_data: bool) -> Result<Option<u64>> {
        self.write_back()?;
        (self.mount).with(|volume| volume.seek(self.number, index, for_data))
    }

    fn allocated_pages(&self) -> Result<u64> {
        (self.mount).with(|volume| Ok(volume.status(self.number)?.blocks))
    }
}

impl DirectorySource for StoredFile {
    fn lookup(&self, name: &[u8]) -> Result<Rc<Inode>> {
        let directory = self.number;
        let entry = (self.mount).look_up(|volume| volume.lookup(Location { directory, name }))?;
        self.mount.inode(entry.ok_or(Errno::ENOENT)?.inode)
    }

    fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result {
        let mut result = Ok(());
        self.mount.look_up(|volume| {
            volume.list(self.number, &mut |name, entry| {
                result = visit(DirectoryEntry {
                    name: name.into(),
                    number: entry.inode,
                    kind: Kind::from_mode(entry.kind),
                });
                result.is_ok()
            })
        })?;
        result
    }
}
