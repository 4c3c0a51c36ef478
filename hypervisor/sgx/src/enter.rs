//! EENTER and ERESUME.

use core::mem::offset_of;

use motte_abi::leaf::Gate;
use motte_abi::settings::HostMemory;
use motte_abi::sgx::{GprSgx, Tcs};
use motte_abi::x86::{Access, Exception, Registers, SegmentBases, is_canonical, rflags};

use crate::atomic::Frame;
use crate::enclave::{Enclave, Phase, SHAPE};
use crate::epc::{Kind, PAGE, Slot};
use crate::thread::{Caller, GPR_OFFSET, MAX_RECORDS, SSA_COUNTS, Seat, TCS, Thread};
use crate::{Sgx, require};

/// Why a thread did not get in. Its registers are unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denied {
    Fault(Exception),
    /// Another CPU is changing pages. The instruction runs again, with interrupts on.
    Retry,
}

impl From<Exception> for Denied {
    fn from(exception: Exception) -> Self {
        Self::Fault(exception)
    }
}

fn check(condition: bool) -> Result<(), Denied> {
    require(condition, Exception::GP.into())
}

impl Thread<'_> {
    /// Checks that the CPU can be made to run from here, and takes the bases.
    #[inline(always)]
    fn start_at(&mut self, rip: u64, bases: SegmentBases) -> Result<(), Denied> {
        self.bases = bases;
        check(
            [rip, bases.fs, bases.gs]
                .iter()
                .all(|&address| is_canonical(address, self.linear_address_bits)),
        )
    }

    fn entry_flags(&self, wanted: u64) -> u64 {
        wanted & self.shared_flags | rflags::IF | rflags::FIXED
    }
}

impl Sgx<'_> {
    /// `frame` is where the caller's page table maps the TCS that RBX names.
    #[inline(always)]
    pub fn eenter(
        &self,
        frame: u64,
        xcr0: u64,
        registers: &mut Registers,
    ) -> Result<Thread<'_>, Denied> {
        let (mut thread, tcs) = self.seat(frame, xcr0, registers, |tcs| {
            (tcs.cssa < tcs.nssa).then_some(tcs.cssa)
        })?;
        let at = |offset: u64| thread.shape.base.wrapping_add(offset);
        let entry = at(tcs.oentry);
        thread.start_at(
            entry,
            SegmentBases {
                fs: at(tcs.ofs_base),
                gs: at(tcs.ogs_base),
            },
        )?;

        let gprs = &mut registers.gprs;
        let next = registers.rip.wrapping_add(Gate::LENGTH);
        thread.gpr_page.set(
            Slot::at(GPR_OFFSET + offset_of!(GprSgx, ursp)),
            &[gprs.rsp, gprs.rbp],
        );
        if thread.settings.host_memory == HostMemory::Buffer {
            let caller = Caller {
                rip: next,
                rflags: registers.rflags & !rflags::RF,
                rsp: gprs.rsp,
                rbp: gprs.rbp,
                rbx: gprs.rbx,
                r12_to_r15: [gprs.r12, gprs.r13, gprs.r14, gprs.r15],
            };
            thread.seat.tcs.set(thread.caller_slot(), &caller);
        }
        gprs.rax = tcs.cssa.into();
        gprs.rcx = next;
        registers.rip = entry;
        registers.rflags = thread.entry_flags(registers.rflags & !rflags::RF);
        Ok(thread)
    }

    /// `load_vectors` restores the features of an XFRM from an XSAVE area, or changes
    /// nothing and returns false if the area is malformed.
    pub fn eresume(
        &self,
        frame: u64,
        xcr0: u64,
        registers: &mut Registers,
        load_vectors: impl FnOnce(&Frame, u64) -> bool,
    ) -> Result<Thread<'_>, Denied> {
        let (mut thread, tcs) = self.seat(frame, xcr0, registers, |tcs| tcs.cssa.checked_sub(1))?;
        let saved: GprSgx = thread.gpr_page.get(Slot::at(GPR_OFFSET));
        thread.start_at(
            saved.rip,
            SegmentBases {
                fs: saved.fs_base,
                gs: saved.gs_base,
            },
        )?;
        check(load_vectors(thread.xsave_area(), thread.shape.xfrm))?;

        thread.seat.tcs.set(SSA_COUNTS, &[thread.cssa, tcs.nssa]);
        registers.gprs = saved.gprs;
        registers.rip = saved.rip;
        registers.rflags =
            thread.entry_flags(saved.rflags & !rflags::TF | registers.rflags & rflags::TF);
        Ok(thread)
    }

    /// The checks that both leaves make. `current` picks the SSA frame.
    #[inline(always)]
    fn seat(
        &self,
        frame: u64,
        xcr0: u64,
        registers: &Registers,
        current: impl FnOnce(&Tcs) -> Option<u32>,
    ) -> Result<(Thread<'_>, Tcs), Denied> {
        let (address, aep) = (registers.gprs.rbx, registers.gprs.rcx);
        let linear_address_bits = self.capabilities.linear_address_bits;
        check(is_canonical(aep, linear_address_bits))?;
        let seat = self.take_seat(frame, address)?;
        let enclave = seat.enclave;
        let (shape, tcs) = (enclave.secs.get(SHAPE), seat.tcs.get(TCS));
        let settings = shape.settings.decode().ok_or(Exception::GP)?;
        check((tcs.ossa | tcs.ofs_base | tcs.ogs_base).is_multiple_of(PAGE))?;
        check(tcs.flags & !Tcs::DBGOPTIN == 0 && shape.xfrm & !xcr0 == 0)?;
        let cssa = current(&tcs).ok_or(Exception::GP)?;
        check(settings.host_memory == HostMemory::Shared || cssa < MAX_RECORDS)?;

        let frame_size = u64::from(shape.ssa_frame_size) * PAGE;
        let ssa = shape
            .base
            .wrapping_add(tcs.ossa)
            .wrapping_add(frame_size.wrapping_mul(cssa.into()));
        let xsave_page = enclave.accessible(&shape, ssa, Access::Write)?;
        let gpr_page = match frame_size {
            PAGE => xsave_page,
            _ => enclave.accessible(&shape, ssa + frame_size - PAGE, Access::Write)?,
        };
        // Only EDBGWR sets DBGOPTIN, so only a debug enclave can be single-stepped.
        let shared_flags = rflags::USER
            | if tcs.flags & Tcs::DBGOPTIN != 0 {
                rflags::TF
            } else {
                0
            };
        let thread = Thread {
            seat,
            xsave_page,
            gpr_page,
            cssa,
            aep,
            caller_flags: registers.rflags,
            shared_flags,
            linear_address_bits,
            shape,
            settings,
            bases: SegmentBases::default(),
        };
        Ok((thread, tcs))
    }

    #[inline(always)]
    fn take_seat(&self, frame: u64, address: u64) -> Result<Seat<'_>, Denied> {
        let not_a_tcs = Exception::refused_by_sgx(address, Access::Write);
        let tcs = self.epc.page(frame).ok_or(not_a_tcs)?;
        let state = tcs.state();
        require(state.is(Kind::Tcs) && state.is_settled(), not_a_tcs)?;
        let enclave = Enclave {
            epc: &self.epc,
            secs: self.epc.page(state.owner()).ok_or(not_a_tcs)?,
        };
        check(tcs.hold(state))?;
        if !enclave.admit() {
            tcs.let_go();
            return Err(Denied::Retry);
        }
        let seat = Seat { enclave, tcs };
        require(tcs.linear_address() == address, not_a_tcs)?;
        check(enclave.is(Phase::Initialized))?;
        Ok(seat)
    }
}
