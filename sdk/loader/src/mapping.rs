//! Address space that is unmapped when dropped.

use std::ffi::c_int;
use std::io;
use std::ops::Range;

use motte_abi::PAGE_SIZE;
use motte_abi::call::Status;
use motte_abi::sgx::{PageType, SecInfo};

use crate::error::{Error, Result};

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Address space that is unmapped when dropped.
pub struct Mapping {
    pub(crate) start: usize,
    pub(crate) size: usize,
}

impl Mapping {
    /// Zeroed memory. `sharing` says whether a forked child shares it or gets a copy.
    pub fn anonymous(size: usize, protection: c_int, sharing: c_int) -> Result<Self> {
        let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks unused addresses.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(failure(Status::OUT_OF_MEMORY, size));
        }
        Ok(Self {
            start: start as usize,
            size,
        })
    }

    /// Inaccessible addresses, aligned to their size, which is a power of two.
    pub fn reserve_aligned(size: usize) -> Result<Self> {
        let whole = Self::anonymous(size.saturating_mul(2), libc::PROT_NONE, libc::MAP_PRIVATE)?;
        let Range {
            start: low,
            end: high,
        } = std::mem::ManuallyDrop::new(whole).range();
        let start = low.next_multiple_of(size);
        drop(Self {
            start: low,
            size: start - low,
        });
        drop(Self {
            start: start + size,
            size: high - start - size,
        });
        Ok(Self { start, size })
    }

    /// Memory with an inaccessible page on each side, and the part that is usable.
    pub fn guarded(size: usize) -> Result<(Self, Range<usize>)> {
        let whole = size.saturating_add(2 * PAGE_SIZE);
        let mapping = Self::anonymous(whole, libc::PROT_NONE, libc::MAP_PRIVATE)?;
        mapping.protect(PAGE_SIZE, size, READ_WRITE)?;
        let start = mapping.start + PAGE_SIZE;
        Ok((mapping, start..start + size))
    }

    /// Its addresses.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.size
    }

    pub(crate) fn protect(&self, offset: usize, size: usize, protection: c_int) -> Result<()> {
        assert!(offset + size <= self.size);
        // SAFETY: the pages belong to this mapping, and no reference points into it.
        match unsafe { libc::mprotect((self.start + offset) as _, size, protection) } {
            0 => Ok(()),
            _ => Err(failure(Status::MEMORY_MAP_FAILURE, size)),
        }
    }

    /// Frees the memory behind part of an anonymous mapping, which becomes inaccessible.
    pub(crate) fn discard(&self, offset: usize, size: usize) -> Result<()> {
        self.protect(offset, size, libc::PROT_NONE)?;
        // SAFETY: the pages belong to this mapping, and nothing can reach them.
        match unsafe { libc::madvise((self.start + offset) as _, size, libc::MADV_DONTNEED) } {
            0 => Ok(()),
            _ => Err(failure(Status::MEMORY_MAP_FAILURE, size)),
        }
    }

    /// Replaces part of the mapping with the file `descriptor`.
    pub(crate) fn map_file(
        &self,
        offset: usize,
        size: usize,
        protection: c_int,
        descriptor: c_int,
    ) -> Result<()> {
        assert!(offset + size <= self.size);
        let (start, flags) = (self.start + offset, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the pages belong to this mapping, and no reference points into it.
        match unsafe { libc::mmap(start as _, size, protection, flags, descriptor, 0) } {
            libc::MAP_FAILED => Err(failure(Status::MEMORY_MAP_FAILURE, size)),
            _ => Ok(()),
        }
    }
}

fn failure(status: Status, size: usize) -> Error {
    Error::new(
        status,
        format_args!("cannot map {size} bytes: {}", io::Error::last_os_error()),
    )
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.size != 0 {
            // SAFETY: the pages belong to this mapping.
            unsafe { libc::munmap(self.start as _, self.size) };
        }
    }
}

/// How a page of an enclave is mapped. Linux wants a TCS, which has no rights, to be writable.
pub fn protection(info: &SecInfo) -> c_int {
    match info.page_type() {
        // SECINFO's bits are those of mmap.
        Some(PageType::Reg) => info.rights().bits().into(),
        _ => READ_WRITE,
    }
}
