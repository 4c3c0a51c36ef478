//! TLB shootdown between the threads of a P-enclave, which have page tables of their own but no IPI.
//!
//! The requester changes its page table, sets a word in the other thread's TCS, and then looks at that
//! TCS's lock. The other thread takes the lock, and then clears the word before each run. Both change
//! the word by a swap, so one swap reads from the other. Either the other thread sees the request and
//! the changed page table, or the requester sees the lock.

use core::sync::atomic::Ordering::{AcqRel, Acquire};

use motte_abi::leaf::{FLUSH_QUERY, FLUSH_REQUEST};
use motte_abi::sgx::ErrorCode;
use motte_x86::{Access, Exception, LinearAddr, Registers};

use super::operands::set_result;
use super::thread::{FLUSH_REQUESTED, Thread};
use crate::checks::{require, require_or_gp};
use crate::epc::Kind;

impl Thread<'_, '_> {
    /// [`FLUSH_TLB`](motte_abi::leaf::FLUSH_TLB), for a thread in mode P.
    pub fn flush_tlb(&self, registers: &mut Registers) -> Result<(), Exception> {
        let (address, operation) = (registers.gprs.rbx, registers.gprs.rcx);
        require_or_gp(matches!(operation, FLUSH_QUERY | FLUSH_REQUEST))?;
        // No page stops being a TCS while a thread is inside.
        let (tcs, state) = self.target(address)?;
        let not_a_tcs = Exception::refused_by_sgx(LinearAddr(address), Access::Read);
        require(state.is(Kind::Tcs) && state.is_accepted(), not_a_tcs)?;

        let requested = tcs.word(FLUSH_REQUESTED);
        if operation == FLUSH_REQUEST {
            requested.swap(1, AcqRel);
        }
        let is_flushed = requested.load(Acquire) == 0
            || !tcs.state().is_locked()
            || tcs.physical == self.lock.tcs.physical;
        set_result(registers, require(is_flushed, ErrorCode::NotTracked));
        Ok(())
    }

    /// Whether the thread must flush its TLB before it runs. Others count on that from now on.
    #[inline]
    #[must_use]
    pub fn take_flush_request(&self) -> bool {
        self.lock.tcs.word(FLUSH_REQUESTED).swap(0, AcqRel) != 0
    }
}
