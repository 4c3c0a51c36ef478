//! One CPU under the monitor, and Linux on it.

use motte_abi::launch::Refusal;
use motte_abi::x86::{Access, Exception, FRAME_MASK, Frame, Registers, rflags, vector};

use crate::arena::Arena;
use crate::backend::{Backend, Exit};
use crate::host::Host;
use crate::machine::Machine;
use crate::primary_memory::Decoys;
use crate::vectors::Vectors;
use crate::view::{VIEW_FRAMES, VIEWS, Views};
use crate::walk::{Miss, Paging, Translation};
use crate::x86::{self, cr4};
use crate::{duty, events};

pub struct Cpu {
    /// Linux's, or in enclave mode the enclave's.
    pub registers: Registers,
    pub(crate) index: usize,
    pub(crate) host: &'static Host,
    pub(crate) backend: &'static mut dyn Backend,
    pub(crate) views: Views,
    pub(crate) vectors: Vectors,
    /// How often it has entered a P-enclave.
    pub(crate) privileged_runs: u64,
    last_tcs: Option<KnownTcs>,
    decoys: Decoys,
    primary_is_stale: bool,
}

/// The state of an application at a gate.
#[derive(Clone, Copy)]
pub struct Application {
    pub(crate) paging: Paging,
    pub xcr0: u64,
}

impl Application {
    /// The frame that the application would reach. It can be any physical page.
    #[inline]
    pub fn translate(&self, address: u64, access: Access) -> Result<u64, Miss> {
        self.paging
            .walk(&Machine::get().ram, address, access)
            .map(|translation| translation.frame)
    }
}

/// Where an application's page table last led from the address of a TCS.
struct KnownTcs {
    paging: Paging,
    address: u64,
    translation: Translation,
}

/// Who in the primary VM caused an exit.
pub enum Caller {
    Kernel,
    Application(Application),
    /// Another ring, or not 64-bit code.
    Other,
}

impl Cpu {
    pub(crate) fn new(
        arena: &mut Arena,
        index: usize,
        host: &'static Host,
        backend: &'static mut dyn Backend,
    ) -> Result<&'static mut Self, Refusal> {
        let views = Views::new(arena.unwiped_frames(VIEWS * VIEW_FRAMES)?);
        duty::enlist(index, host);
        arena.place(Self {
            registers: Registers::default(),
            index,
            host,
            backend,
            views,
            vectors: Vectors::new(),
            privileged_runs: 0,
            last_tcs: None,
            decoys: Decoys::default(),
            // An earlier hypervisor may have left translations under the same tag.
            primary_is_stale: true,
        })
    }

    /// From 0, below [`Machine::cpus`].
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub fn run_primary(&mut self) -> Exit {
        let exit = self.backend.run_primary(
            &mut self.registers,
            core::mem::take(&mut self.primary_is_stale),
        );
        if !self.decoys.is_empty() && !matches!(exit, Exit::NestedFault { .. }) {
            Machine::get().primary.withdraw(&mut self.decoys);
            self.primary_is_stale = true;
        }
        exit
    }

    /// Lets Linux's access to protected memory land on a scratch page. Returns false for an
    /// address that is not protected memory.
    pub fn divert(&mut self, address: u64, access: Access) -> bool {
        self.primary_is_stale = true;
        Machine::get()
            .primary
            .divert(&mut self.decoys, address, access)
            .is_some()
    }

    #[inline]
    pub fn caller(&self) -> Caller {
        let context = self.backend.primary();
        match (context.is_64_bit, context.ring) {
            (true, 0) => Caller::Kernel,
            // The depth cannot differ from the launch's without a trip through 32-bit mode.
            (true, 3) if (context.cr4 ^ self.host.controls.cr4) & cr4::LA57 == 0 => {
                let paging = Paging {
                    root: context.cr3 & FRAME_MASK,
                    levels: if context.cr4 & cr4::LA57 != 0 { 5 } else { 4 },
                    pkru: if self.host.controls.cr4 & cr4::PKE != 0 {
                        x86::read_pkru()
                    } else {
                        0
                    },
                };
                Caller::Application(Application {
                    paging,
                    xcr0: x86::read_xcr0(),
                })
            }
            _ => Caller::Other,
        }
    }

    /// [`Application::translate`] for writing. Like a TLB it remembers the last walk, but it
    /// reads each entry of that walk again.
    #[inline(always)]
    pub fn translate_tcs(&mut self, application: &Application, address: u64) -> Result<u64, Miss> {
        match &self.last_tcs {
            Some(last)
                if (last.address, last.paging) == (address, application.paging)
                    && last.translation.still_holds() =>
            {
                Ok(last.translation.frame)
            }
            _ => self.walk_to_tcs(application.paging, address),
        }
    }

    #[cold]
    #[inline(never)]
    fn walk_to_tcs(&mut self, paging: Paging, address: u64) -> Result<u64, Miss> {
        let translation = paging.walk(&Machine::get().ram, address, Access::Write)?;
        self.last_tcs = Some(KnownTcs {
            paging,
            address,
            translation,
        });
        Ok(translation.frame)
    }

    /// Linux gets the exception when it next runs.
    pub fn inject(&mut self, exception: Exception) {
        self.backend.inject(exception);
    }

    /// Steps Linux over the instruction that exited, whose usual length is `length`.
    pub fn skip(&mut self, length: u64) {
        self.registers.rip = self
            .registers
            .rip
            .wrapping_add(self.backend.retire().unwrap_or(length));
        self.registers.rflags &= !rflags::RF;
        if self.registers.rflags & rflags::TF != 0 {
            self.inject(Exception::new(vector::DB));
        }
    }

    /// RDMSR on behalf of Linux.
    pub fn read_msr(&mut self, msr: u32) -> Result<u64, Exception> {
        self.backend
            .read_msr(msr)
            .unwrap_or_else(|| events::try_read_msr(msr).ok_or(Exception::GP))
    }

    /// WRMSR on behalf of Linux, for an MSR that the monitor's policy leaves to it.
    pub fn write_msr(&mut self, msr: u32, value: u64) -> Result<(), Exception> {
        // SAFETY: the policy is trusted to keep back the MSRs that host mode depends on.
        self.backend
            .write_msr(msr, value)
            .unwrap_or_else(|| unsafe { events::try_write_msr(msr, value) }.ok_or(Exception::GP))
    }

    /// The registers, and a function that loads an enclave's vector state from an XSAVE area
    /// unless that is malformed.
    pub fn for_resume(&mut self) -> (&mut Registers, impl FnOnce(&Frame, u64) -> bool) {
        (&mut self.registers, |area: &Frame, features: u64| {
            self.vectors.load(area, features)
        })
    }
}
