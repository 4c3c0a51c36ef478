//! How a P-enclave's thread wants its ring 3 to come back to ring 0: by SYSCALL, and by an upcall
//! after each asynchronous exit. Both settings lie in the TCS, so they last from one entry to the next.

use core::num::{NonZeroU8, NonZeroU64};

use motte_x86::{Exception, PAGE};

use super::thread::{SYSCALL_ENTRY, Thread, UPCALL};
use crate::checks::require_or_gp;

impl Thread<'_, '_> {
    /// [`ENABLE_SYSCALL`](motte_abi::leaf::ENABLE_SYSCALL), for a thread in mode P that has `cr3`.
    pub fn enable_syscall(&self, entry: u64, cr3: u64) -> Result<(), Exception> {
        // The monitor would fault as it wrote LSTAR.
        require_or_gp(entry != 0 && self.is_canonical(entry))?;
        // Those bits are about to become the PCID.
        require_or_gp(cr3.is_multiple_of(PAGE))?;
        self.lock.tcs.set(SYSCALL_ENTRY, &entry);
        Ok(())
    }

    /// It is canonical.
    #[inline]
    pub fn syscall_entry(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.lock.tcs.get(SYSCALL_ENTRY))
    }

    /// [`SET_UPCALL`](motte_abi::leaf::SET_UPCALL), for a thread in mode P.
    pub fn set_upcall(&self, vector: u64) -> Result<(), Exception> {
        require_or_gp(matches!(vector, 0 | 32..=255))?;
        self.lock.tcs.set(UPCALL, &vector);
        Ok(())
    }

    /// The vector that a thread in mode P gets after its ERESUME.
    pub fn upcall(&self) -> Option<NonZeroU8> {
        let is_in_ring_3 = self.trap_frame().ss.dpl() == 3;
        NonZeroU8::new(self.lock.tcs.get(UPCALL) as u8).filter(|_| is_in_ring_3)
    }
}
