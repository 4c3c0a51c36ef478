//! A thread inside an enclave, and what the monitor keeps for it in its TCS page.

use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::PAGE_SIZE;
use motte_abi::leaf::Gate;
use motte_abi::settings::Settings;
use motte_abi::sgx::{GprSgx, Rights, Tcs};
use motte_abi::x86::{Access, Exception, FRAME_MASK, SegmentBases, page_fault};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::atomic::{AtomicU64, Frame};
use crate::enclave::{Enclave, GENERATION, ROOT, Shape};
use crate::epc::{EpcPage, PAGE, Slot, State};
use crate::landing::Landing;

pub(crate) const TCS: Slot<Tcs> = Slot::at(0);
/// CSSA in the low half, NSSA in the high half.
pub(crate) const SSA_COUNTS: Slot<[u32; 2]> = Slot::at(offset_of!(Tcs, cssa));
pub(crate) const ASYNCHRONOUS_EXITS: Slot<u64> = Slot::at(TCS.end());
pub(crate) const LANDING: Slot<Landing> = Slot::at(ASYNCHRONOUS_EXITS.end());
const THREAD_NOTES: core::ops::Range<usize> = LANDING.end()..1024;

/// How deep exceptions can nest with `buffer` host memory, which needs a record of the
/// monitor's own beside each SSA frame.
pub(crate) const MAX_RECORDS: u32 = 16;
const RECORD_SIZE: usize = (PAGE_SIZE - THREAD_NOTES.end) / MAX_RECORDS as usize;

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

/// A busy TCS, counted among its enclave's threads until it is dropped.
pub(crate) struct Seat<'a> {
    pub enclave: Enclave<'a>,
    pub tcs: EpcPage<'a>,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.enclave.dismiss();
        self.tcs.let_go();
    }
}

/// A CPU in enclave mode. While it exists, the enclave loses no page.
pub struct Thread<'a> {
    pub(crate) seat: Seat<'a>,
    pub(crate) xsave_page: EpcPage<'a>,
    pub(crate) gpr_page: EpcPage<'a>,
    /// The index of the current SSA frame.
    pub(crate) cssa: u32,
    pub(crate) aep: u64,
    pub(crate) caller_flags: u64,
    /// The flags that pass between the enclave and its caller.
    pub(crate) shared_flags: u64,
    pub(crate) linear_address_bits: u32,
    pub shape: Shape,
    pub settings: Settings,
    /// What the thread starts with.
    pub bases: SegmentBases,
}

impl<'a> Enclave<'a> {
    /// The page at `address`, which is in the enclave's range, if it allows `access`.
    #[inline(always)]
    pub fn accessible(
        self,
        shape: &Shape,
        address: u64,
        access: Access,
    ) -> Result<EpcPage<'a>, Exception> {
        let page = self.present(shape, address, access)?;
        let state = page.state();
        if state.granted().contains(access.needs()) {
            Ok(page)
        } else {
            Err(refusal(state, address, access))
        }
    }

    /// The page at `address`, whatever it allows.
    #[inline(always)]
    pub fn present(
        self,
        shape: &Shape,
        address: u64,
        access: Access,
    ) -> Result<EpcPage<'a>, Exception> {
        let offset = shape.offset(address).ok_or(Exception::GP)?;
        self.page_at(offset)
            .ok_or(Exception::page_fault(address, access, 0))
    }
}

/// As on SGX, the process's mapping objects before the EPCM does.
#[cold]
fn refusal(state: State, address: u64, access: Access) -> Exception {
    match state.withheld() {
        withheld if withheld.is_all() => Exception::page_fault(address, access, 0),
        withheld if withheld.contains(access.needs()) => {
            Exception::page_fault(address, access, page_fault::PRESENT)
        }
        _ => Exception::refused_by_sgx(address, access),
    }
}

impl<'a> Thread<'a> {
    /// The physical address of the page map's top table.
    pub fn page_map(&self) -> u64 {
        self.seat.enclave.secs.get(ROOT) & FRAME_MASK
    }

    /// Translations made under an earlier generation must not be used.
    pub fn generation(&self) -> u64 {
        self.seat.enclave.secs.get(GENERATION)
    }

    pub fn asynchronous_exits(&self) -> u64 {
        self.seat.tcs.get(ASYNCHRONOUS_EXITS)
    }

    /// Where the vector state goes on an asynchronous exit.
    pub fn xsave_area(&self) -> &'a Frame {
        self.xsave_page.frame
    }

    /// The exception for an access in the enclave's range, or `None` if the page allows it.
    pub fn explain_fault(&self, address: u64, access: Access) -> Option<Exception> {
        let allowed = self.seat.enclave.accessible(&self.shape, address, access);
        allowed.err()
    }

    /// Whether a gate starts at `address`, and ends in the same page.
    #[inline(never)]
    pub fn is_at_gate(&self, address: u64) -> bool {
        let enclave = self.seat.enclave;
        let Ok(page) = enclave.accessible(&self.shape, address, Access::Fetch) else {
            return false;
        };
        let at = (address % PAGE) as usize;
        let word = |index| {
            page.frame
                .get(index)
                .map_or(0, |word: &AtomicU64| word.load(Relaxed))
        };
        // No gate has a byte of zero.
        let bytes = (u128::from(word(at / 8 + 1)) << 64 | u128::from(word(at / 8))) >> (at % 8 * 8);
        let [first, second, third, ..] = bytes.to_le_bytes();
        Gate::from_opcode([first, second, third]).is_some()
    }

    /// A byte of the enclave's code.
    pub fn code_byte(&self, address: u64) -> Option<u8> {
        let page = self.seat.enclave.page_at(self.shape.offset(address)?)?;
        let word = page.get::<u64>(Slot::at((address % PAGE) as usize & !7));
        page.state()
            .rights()
            .contains(Rights::EXECUTE)
            .then(|| word.to_le_bytes()[address as usize % 8])
    }

    /// What the monitor noted for this TCS; zero at first. The enclave cannot reach it.
    pub fn note<T: FromBytes + IntoBytes>(&self) -> T {
        self.seat.tcs.get(Self::note_slot())
    }

    pub fn set_note<T: IntoBytes + Immutable>(&self, note: &T) {
        self.seat.tcs.set(Self::note_slot(), note);
    }

    /// Like [`Self::note`], for the current SSA frame. Only with `buffer` host memory.
    pub fn frame_note<T: FromBytes + IntoBytes>(&self) -> T {
        self.seat.tcs.get(self.frame_note_slot())
    }

    pub fn set_frame_note<T: IntoBytes + Immutable>(&self, note: &T) {
        self.seat.tcs.set(self.frame_note_slot(), note);
    }

    pub(crate) fn caller_slot(&self) -> Slot<Caller> {
        Slot::at(THREAD_NOTES.end + self.cssa as usize * RECORD_SIZE)
    }

    fn note_slot<T>() -> Slot<T> {
        const { assert!(THREAD_NOTES.start + size_of::<T>() <= THREAD_NOTES.end) };
        Slot::at(THREAD_NOTES.start)
    }

    fn frame_note_slot<T>(&self) -> Slot<T> {
        const { assert!(size_of::<Caller>() + size_of::<T>() <= RECORD_SIZE) };
        Slot::at(self.caller_slot().end())
    }
}
