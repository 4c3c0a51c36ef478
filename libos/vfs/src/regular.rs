//! Reading, writing and resizing regular files.

use core::ops::Range;

use libos_memory::{Buffer, MemoryObject};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{
    F_SEAL_FUTURE_WRITE, F_SEAL_GROW, F_SEAL_SHRINK, F_SEAL_WRITE, IN_ACCESS, IN_MODIFY,
};

use crate::{File, Inode, OpenFile, OpenFlags, Seeking};

pub struct RegularFile;

impl Inode {
    fn regular(&self) -> Result<&alloc::rc::Rc<MemoryObject>> {
        self.object().ok_or(Errno::EINVAL)
    }

    pub fn check_not_write_sealed(&self) -> Result {
        ensure(
            self.seals.get() & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) == 0,
            Errno::EPERM,
        )
    }

    fn check_may_grow(&self, size: u64) -> Result {
        ensure(size <= MemoryObject::MAX_SIZE, Errno::EFBIG)?;
        ensure(
            size <= self.size() || self.seals.get() & F_SEAL_GROW == 0,
            Errno::EPERM,
        )
    }

    fn modified(&self) {
        self.touch_modified();
        self.notify(IN_MODIFY);
    }

    pub fn truncate(&self, size: u64) -> Result {
        self.check_may_grow(size)?;
        ensure(
            size >= self.size() || self.seals.get() & F_SEAL_SHRINK == 0,
            Errno::EPERM,
        )?;
        self.regular()?.resize(size).map(|()| self.modified())
    }

    pub fn allocate(&self, range: Range<u64>, keeps_size: bool) -> Result {
        let (object, size) = (self.regular()?, range.end);
        self.check_may_grow(size)?;
        object.allocate(range)?;
        if !keeps_size && size > object.size() {
            object.resize(size)?;
        }
        self.modified();
        Ok(())
    }

    pub fn punch_hole(&self, range: Range<u64>) -> Result {
        self.check_not_write_sealed()?;
        self.regular()?.punch_hole(range).map(|()| self.modified())
    }
}

impl File for RegularFile {
    fn read(&self, open: &OpenFile, offset: u64, buffer: &mut Buffer) -> Result {
        let result = open.inode.regular()?.read(offset, buffer);
        if !open.has(OpenFlags::NO_ATIME) {
            open.inode.touch_accessed();
        }
        if buffer.done() > 0 {
            open.inode.notify(IN_ACCESS);
        }
        result
    }

    fn write(&self, open: &OpenFile, offset: u64, buffer: &mut Buffer) -> Result {
        if buffer.remaining() == 0 {
            return Ok(());
        }
        open.inode.check_not_write_sealed()?;
        open.inode
            .check_may_grow(offset.saturating_add(buffer.remaining() as u64))?;
        let result = open.inode.regular()?.write(offset, buffer);
        open.inode.modified();
        result
    }

    fn seeking(&self) -> Seeking {
        Seeking::Allowed
    }
}
