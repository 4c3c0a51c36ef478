//! A thread inside an enclave, and what the monitor keeps for it in its TCS page.
//!
//! SGX defines only the first 72 bytes of a TCS, and no enclave can reach the page. So the rest
//! holds the thread's saved state. It is all zero at first, and only the CPU that has the TCS's lock
//! touches it, except that any thread of the enclave can request a TLB flush there.

use core::mem::offset_of;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::PAGE_SIZE;
use motte_abi::leaf::{HypercallInstruction, OWNABLE_EXCEPTIONS};
use motte_abi::sgx::{GprSgx, Rights, Tcs};
use motte_x86::descriptors::{SystemRegisters, TrapFrame};
use motte_x86::{Access, Address, Exception, LinearAddr, SegmentBases};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::context::TcsContext;
use super::delivery::Handler;
use crate::checks::require_or_gp;
use crate::epc::Slot;

pub(crate) const TCS: Slot<Tcs> = Slot::at(0);
/// CSSA, then NSSA.
pub(crate) const SSA_COUNTS: Slot<[u32; 2]> = Slot::at(offset_of!(Tcs, cssa));
pub(crate) const ASYNCHRONOUS_EXITS: Slot<u64> = Slot::at(TCS.end());
pub(crate) const HANDLER: Slot<Handler> = Slot::at(ASYNCHRONOUS_EXITS.end());
// These are used only in mode P.
const SYSTEM_REGISTERS: Slot<SystemRegisters> = Slot::at(HANDLER.end());
const OWNED_EXCEPTIONS: Slot<u64> = Slot::at(SYSTEM_REGISTERS.end());
pub(crate) const SYSCALL_ENTRY: Slot<u64> = Slot::at(OWNED_EXCEPTIONS.end());
pub(crate) const UPCALL: Slot<u64> = Slot::at(SYSCALL_ENTRY.end());
pub(crate) const FLUSH_REQUESTED: Slot<u64> = Slot::at(UPCALL.end());
const LAST_RUN: Slot<u64> = Slot::at(FLUSH_REQUESTED.end());

/// With `buffer` host memory, each SSA frame in use has a record here: a [`Caller`], and in mode P
/// a [`TrapFrame`]. So exceptions can nest only this deep.
pub(crate) const MAX_RECORDS: u32 = 16;
const RECORD_SIZE: usize = size_of::<Caller>() + size_of::<TrapFrame>();

/// Where GPRSGX starts in the last page of an SSA frame.
pub(crate) const GPR_OFFSET: usize = PAGE_SIZE - size_of::<GprSgx>();

/// What an EENTER's caller gets back with `buffer` host memory, whatever the enclave does.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Caller {
    pub rip: u64,
    pub rflags: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub r12_to_r15: [u64; 4],
}

/// Shows that this CPU has locked a TCS and passed the checks of an entry. While it exists, Linux
/// can take no page and no right from the enclave.
pub struct Thread<'c, 'a> {
    pub(crate) context: &'c TcsContext<'a>,
    pub(crate) aep: u64,
    pub(crate) caller_flags: u64,
    /// What the thread starts with.
    pub bases: SegmentBases,
}

impl<'a> Deref for Thread<'_, 'a> {
    type Target = TcsContext<'a>;

    fn deref(&self) -> &TcsContext<'a> {
        self.context
    }
}

impl Drop for Thread<'_, '_> {
    fn drop(&mut self) {
        self.lock.release();
    }
}

impl Thread<'_, '_> {
    pub fn is_debug(&self) -> bool {
        self.lock.enclave.is_debug()
    }

    pub(crate) fn set_cssa(&self, cssa: u32) {
        let [_, nssa] = self.lock.tcs.get(SSA_COUNTS);
        self.lock.tcs.set(SSA_COUNTS, &[cssa, nssa]);
    }

    pub fn asynchronous_exits(&self) -> u64 {
        self.lock.tcs.get(ASYNCHRONOUS_EXITS)
    }

    /// The exception for an access in the enclave's range, or `None` if the page allows it.
    pub fn explain_fault(&self, address: LinearAddr, access: Access) -> Option<Exception> {
        self.lock.enclave.accessible(address, access).err()
    }

    /// The enclave's code from `address` to the end of that aligned word, and then zeros.
    #[inline]
    fn code_word(&self, address: LinearAddr) -> Option<u64> {
        let page = self.code_page.page(&self.lock.enclave, address)?;
        let word = page.frame[address.page_offset() as usize / 8].load(Relaxed);
        (page.state().rights().contains(Rights::EXECUTE)).then_some(word >> (address.0 % 8 * 8))
    }

    pub fn code_byte(&self, address: LinearAddr) -> Option<u8> {
        self.code_word(address).map(|word| word as u8)
    }

    /// Whether the code at `address` is ENCLU. This is quicker than three calls of `code_byte`.
    #[inline(always)]
    pub fn is_at_enclu(&self, address: LinearAddr) -> bool {
        let mut code = self.code_word(address).unwrap_or(0);
        let length = 8 - address.0 % 8;
        if length < HypercallInstruction::LENGTH {
            code |= self.code_word(address.wrapping_add(length)).unwrap_or(0) << (8 * length);
        }
        let [first, second, third] = HypercallInstruction::ENCLU;
        code as u32 & 0xff_ffff == u32::from_le_bytes([first, second, third, 0])
    }

    /// The first half of the current SSA frame's record.
    pub(crate) fn caller_slot(&self) -> Slot<Caller> {
        assert!(self.cssa < MAX_RECORDS);
        Slot::at(LAST_RUN.end() + self.cssa as usize * RECORD_SIZE)
    }

    /// In mode P: where the thread was at the asynchronous exit that filled the current SSA frame.
    pub fn trap_frame(&self) -> TrapFrame {
        self.lock.tcs.get(Slot::at(self.caller_slot().end()))
    }

    pub fn set_trap_frame(&self, frame: &TrapFrame) {
        self.lock.tcs.set(Slot::at(self.caller_slot().end()), frame);
    }

    /// In mode P, these last from one entry to the next.
    #[inline]
    pub fn system_registers(&self) -> SystemRegisters {
        self.lock.tcs.get(SYSTEM_REGISTERS)
    }

    #[inline]
    pub fn set_system_registers(&self, registers: &SystemRegisters) {
        self.lock.tcs.set(SYSTEM_REGISTERS, registers);
    }

    /// The exceptions that go to the thread's own IDT. There are none outside mode P.
    pub fn owned_exceptions(&self) -> u32 {
        self.lock.tcs.get(OWNED_EXCEPTIONS) as u32
    }

    /// [`OWN_EXCEPTIONS`](motte_abi::leaf::OWN_EXCEPTIONS), for a thread in mode P.
    pub fn own_exceptions(&self, vectors: u32) -> Result<(), Exception> {
        require_or_gp(vectors & !OWNABLE_EXCEPTIONS == 0)?;
        self.lock.tcs.set(OWNED_EXCEPTIONS, &vectors.into());
        Ok(())
    }

    /// Notes the number that the monitor gives this entry, and returns that of the last, or 0.
    pub fn replace_last_run(&self, run: u64) -> u64 {
        let last = self.lock.tcs.get(LAST_RUN);
        self.lock.tcs.set(LAST_RUN, &run);
        last
    }
}
