//! The other end of a read or a write.

use libos_core::{Volatile, VolatileMut};
use libos_task::{Errno, Result};

use crate::AddressSpace;

libos_abi::plain_data! {
    pub struct IoVec {
        pub address: u64,
        pub length: u64,
    }
}

#[derive(Clone, Copy)]
enum Place<'a> {
    User {
        space: &'a AddressSpace,
        current: IoVec,
        rest: &'a [IoVec],
    },
    KernelSource(Volatile<'a>),
    KernelSink(VolatileMut<'a>),
}

/// A cursor over a process's memory or the kernel's. It counts what has been copied, so an operation
/// that fails halfway just returns its error, and its caller decides what to report.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    place: Place<'a>,
    remaining: usize,
    done: usize,
}

impl<'a> Buffer<'a> {
    /// The most that Linux transfers in one call.
    pub const MAX_LENGTH: usize = 0x7fff_f000;

    #[inline]
    pub fn user(space: &'a AddressSpace, address: u64, length: usize) -> Self {
        let current = IoVec {
            address,
            length: length as u64,
        };
        Self {
            place: Place::User {
                space,
                current,
                rest: &[],
            },
            remaining: length.min(Self::MAX_LENGTH),
            done: 0,
        }
    }

    pub fn vectored(space: &'a AddressSpace, parts: &'a [IoVec]) -> Result<Self> {
        let mut total: u64 = 0;
        for part in parts {
            total = total.saturating_add(i64::try_from(part.length).or(Err(Errno::EINVAL))? as u64);
        }
        let place = Place::User {
            space,
            current: IoVec {
                address: 0,
                length: 0,
            },
            rest: parts,
        };
        Ok(Self {
            place,
            remaining: (total as usize).min(Self::MAX_LENGTH),
            done: 0,
        })
    }

    /// For a write.
    #[inline]
    pub fn source(bytes: impl Into<Volatile<'a>>) -> Self {
        let bytes = bytes.into();
        Self {
            place: Place::KernelSource(bytes),
            remaining: bytes.len(),
            done: 0,
        }
    }

    /// For a read.
    #[inline]
    pub fn sink(bytes: impl Into<VolatileMut<'a>>) -> Self {
        let bytes = bytes.into();
        Self {
            place: Place::KernelSink(bytes),
            remaining: bytes.len(),
            done: 0,
        }
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    #[inline]
    pub fn done(&self) -> usize {
        self.done
    }

    /// Leaves out what lies more than `count` bytes ahead.
    #[inline]
    pub fn limit(&mut self, count: usize) {
        self.remaining = self.remaining.min(count);
    }

    /// Calls `copy` with each part of a process's memory among the next `count` bytes, and its position among them.
    #[inline(always)]
    fn advance(
        &mut self,
        count: usize,
        mut copy: impl FnMut(&AddressSpace, u64, core::ops::Range<usize>) -> Result,
    ) -> Result<usize> {
        if let Place::User {
            space,
            current,
            rest,
        } = &mut self.place
        {
            let (mut part, mut later, mut position) = (*current, *rest, 0);
            while position < count {
                while part.length == 0 {
                    (part, later) = (later[0], &later[1..]);
                }
                let length = part.length.min((count - position) as u64);
                copy(space, part.address, position..position + length as usize)?;
                part = IoVec {
                    address: part.address.wrapping_add(length),
                    length: part.length - length,
                };
                position += length as usize;
            }
            (*current, *rest) = (part, later);
        }
        self.remaining -= count;
        self.done += count;
        Ok(count)
    }

    /// Counts bytes as done without copying them.
    pub fn skip(&mut self, count: usize) {
        let _ = self.advance(count.min(self.remaining), |_, _, _| Ok(()));
    }

    /// Copies as much of `from` as fits, and returns how much. After an error none of it counts.
    pub fn put(&mut self, from: Volatile) -> Result<usize> {
        let from = from.take(self.remaining);
        match self.place {
            Place::User { .. } => {}
            Place::KernelSink(bytes) => _ = bytes.skip(self.done).copy_from(from),
            Place::KernelSource(_) => return Err(Errno::EFAULT),
        }
        self.advance(from.len(), |space, address, part| {
            space.write_from(address, from.slice(part))
        })
    }

    #[inline]
    pub fn put_bytes(&mut self, from: &[u8]) -> Result<usize> {
        self.put(from.into())
    }

    /// Fills as much of `to` as there is, and returns how much. After an error none of it counts.
    pub fn take(&mut self, to: VolatileMut) -> Result<usize> {
        let to = to.take(self.remaining);
        match self.place {
            Place::User { .. } => {}
            Place::KernelSource(bytes) => _ = to.copy_from(bytes.skip(self.done)),
            Place::KernelSink(bytes) => _ = to.copy_from(bytes.read_only().skip(self.done)),
        }
        self.advance(to.len(), |space, address, part| {
            space.read_into(address, to.slice(part))
        })
    }

    #[inline]
    pub fn take_bytes(&mut self, to: &mut [u8]) -> Result<usize> {
        self.take(to.into())
    }
}
