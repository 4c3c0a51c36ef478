//! The registers of a thread, and running it.

use alloc::boxed::Box;

use motte_x86::xsave::{self, HEADER, MXCSR};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Access, PageTable, Registers, SegmentBases, back_end, cpu, rflags};

/// Why a thread has stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    SystemCall {
        number: u64,
    },
    /// The host has interrupted the vCPU, so time has passed.
    Interrupt,
    PageFault {
        address: u64,
        access: Access,
    },
    Exception {
        vector: u8,
        error_code: u32,
    },
}

/// An XSAVE area in the standard format, up to the end of AVX-512.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub struct VectorState(pub [u64; 336]);

impl VectorState {
    pub const INITIAL: Self = {
        let mut words = [0; _];
        (words[0], words[MXCSR], words[HEADER]) = (0x037f, 0x1f80, 0b11);
        Self(words)
    };
}

/// What the back end saves and loads.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct State {
    /// RIP is canonical, and RFLAGS has only a process's bits.
    pub registers: Registers,
    /// False after SYSCALL, when RCX and R11 are not saved, since they equal RIP and RFLAGS.
    pub has_all_registers: bool,
    pub vector: u64,
    pub error_code: u64,
    /// These two may be in the CPU instead, until `back_end::save`. The bases are canonical, and XRSTOR
    /// accepts the vector state.
    pub bases: SegmentBases,
    pub vectors: VectorState,
}

pub struct UserContext(Box<State>, core::marker::PhantomData<*const ()>);

impl UserContext {
    /// All other registers are as Linux starts a program.
    pub fn new(rip: u64, rsp: u64) -> Self {
        let state = State {
            registers: Registers::default(),
            has_all_registers: true,
            vector: 0,
            error_code: 0,
            bases: SegmentBases::default(),
            vectors: VectorState::INITIAL,
        };
        let mut context = Self(Box::new(state), core::marker::PhantomData);
        let mut registers = Registers {
            rip,
            ..Registers::default()
        };
        registers.gprs.rsp = rsp;
        context.set_registers(&registers);
        context
    }

    /// Runs the thread until it traps. Other vCPUs run kernel code meanwhile.
    #[inline(always)]
    pub fn run(&mut self, table: &PageTable) -> Trap {
        back_end::run(&mut self.0, table)
    }

    /// Of the system call that the thread is making, until `set_result`.
    #[inline]
    pub fn call_number(&self) -> u64 {
        self.0.registers.gprs.rax
    }

    #[inline]
    pub fn arguments(&self) -> [u64; 6] {
        let gprs = &self.0.registers.gprs;
        [gprs.rdi, gprs.rsi, gprs.rdx, gprs.r10, gprs.r8, gprs.r9]
    }

    #[inline]
    pub fn set_result(&mut self, value: u64) {
        self.0.registers.gprs.rax = value;
    }

    pub fn registers(&self) -> Registers {
        let mut registers = self.0.registers;
        if !self.0.has_all_registers {
            (registers.gprs.rcx, registers.gprs.r11) = (registers.rip, registers.rflags);
        }
        registers
    }

    /// A process may have chosen them. With an RIP that IRET would refuse, the thread gets a page fault.
    pub fn set_registers(&mut self, registers: &Registers) {
        const LAST_PAGE: u64 = -4096i64 as u64;
        let rip = if registers.rip < 1 << 47 {
            registers.rip
        } else {
            LAST_PAGE
        };
        let flags = registers.rflags & (rflags::USER | rflags::TF) | rflags::IF | rflags::FIXED;
        self.0.registers = Registers {
            gprs: registers.gprs,
            rip,
            rflags: flags,
        };
        self.0.has_all_registers = true;
    }

    fn saved(&mut self) -> &mut State {
        back_end::save(&mut self.0);
        &mut self.0
    }

    pub fn bases(&mut self) -> SegmentBases {
        self.saved().bases
    }

    /// Returns false, and changes nothing, if a base that differs is no address of a process.
    #[must_use]
    pub fn set_bases(&mut self, bases: SegmentBases) -> bool {
        let old = &mut self.saved().bases;
        let is_valid = |new: u64, old: u64| new == old || new < (1 << 47) - crate::PAGE;
        let are_valid = is_valid(bases.fs, old.fs) && is_valid(bases.gs, old.gs);
        if are_valid {
            *old = bases;
        }
        are_valid
    }

    pub fn vectors(&mut self) -> &VectorState {
        &self.saved().vectors
    }

    /// Returns false, and changes nothing, if XRSTOR would refuse the state.
    #[must_use]
    pub fn set_vectors(&mut self, vectors: &VectorState) -> bool {
        // Every CPU with XSAVE has these bits of MXCSR.
        let is_valid = xsave::is_restorable(&vectors.0, cpu::vector_features(), 0xffff);
        if is_valid {
            self.saved().vectors.0.copy_from_slice(&vectors.0);
        }
        is_valid
    }

    /// A new thread with the same registers.
    pub fn fork(&mut self) -> Self {
        Self(Box::new(self.saved().clone()), core::marker::PhantomData)
    }
}

impl Default for VectorState {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

impl Drop for UserContext {
    fn drop(&mut self) {
        back_end::save(&mut self.0);
    }
}
