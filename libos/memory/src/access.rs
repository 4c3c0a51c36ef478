//! Reading and writing a process's memory, with the process's own rights.

use alloc::vec::Vec;

use libos_core::{Access, Frame, PAGE, Volatile, VolatileMut};
use libos_task::{Errno, Result, ensure};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::AddressSpace;

impl AddressSpace {
    /// Fills `to`.
    #[inline]
    pub fn read_into(&self, address: u64, to: VolatileMut) -> Result {
        match self.table.read(address, to) {
            Some(count) if count == to.len() => Ok(()),
            _ => self.read_slowly(address, to),
        }
    }

    #[inline(never)]
    fn read_slowly(&self, mut address: u64, mut to: VolatileMut) -> Result {
        while !to.is_empty() {
            match self.table.read(address, to) {
                Some(count) => (address, to) = (address + count as u64, to.skip(count)),
                None => self.handle_fault(address, Access::Read)?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn write_from(&self, address: u64, from: Volatile) -> Result {
        match self.table.write(address, from) {
            Some(count) if count == from.len() => Ok(()),
            _ => self.write_slowly(address, from),
        }
    }

    #[inline(never)]
    fn write_slowly(&self, mut address: u64, mut from: Volatile) -> Result {
        while !from.is_empty() {
            match self.table.write(address, from) {
                Some(count) => (address, from) = (address + count as u64, from.skip(count)),
                None => self.handle_fault(address, Access::Write)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn read_bytes(&self, address: u64, bytes: &mut [u8]) -> Result {
        self.read_into(address, bytes.into())
    }

    #[inline(never)]
    pub fn write_bytes(&self, address: u64, bytes: &[u8]) -> Result {
        self.write_from(address, bytes.into())
    }

    #[inline]
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_bytes(address, value.as_mut_bytes())
            .map(|()| value)
    }

    #[inline]
    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) -> Result {
        self.write_bytes(address, value.as_bytes())
    }

    /// `None` for a null pointer.
    #[inline]
    pub fn read_optional<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// Does nothing for a null pointer.
    #[inline]
    pub fn write_optional<T: IntoBytes + Immutable>(&self, address: u64, value: &T) -> Result {
        if address == 0 {
            Ok(())
        } else {
            self.write(address, value)
        }
    }

    /// The caller has bounded `count`.
    pub fn read_array<T: FromBytes + IntoBytes + Clone>(
        &self,
        address: u64,
        count: usize,
    ) -> Result<Vec<T>> {
        crate::frames::reserve(count * size_of::<T>())?;
        let mut values = alloc::vec![T::new_zeroed(); count];
        self.read_bytes(address, values.as_mut_bytes())
            .map(|()| values)
    }

    /// The bytes before the first zero, of which there must be fewer than `limit`, or it is ENAMETOOLONG.
    pub fn read_string(&self, mut address: u64, limit: usize) -> Result<Vec<u8>> {
        let (mut string, mut chunk) = (Vec::new(), [0; 128]);
        loop {
            // The next page need not be mapped.
            let length = (PAGE - address % PAGE).min(chunk.len() as u64);
            let chunk = &mut chunk[..length as usize];
            self.read_bytes(address, chunk)?;
            let end = chunk.iter().position(|&byte| byte == 0);
            if string.len() > PAGE as usize {
                crate::frames::reserve(4 * string.len())?;
            }
            string.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            ensure(string.len() < limit, Errno::ENAMETOOLONG)?;
            if end.is_some() {
                return Ok(string);
            }
            address += length;
        }
    }

    /// The frame that the process would write at `address`, for an atomic operation.
    pub fn frame_to_write(&self, address: u64) -> Result<Frame> {
        self.handle_fault(address, Access::Write)?;
        Ok(self
            .table
            .lookup(address)
            .expect("it was just mapped")
            .frame)
    }
}
