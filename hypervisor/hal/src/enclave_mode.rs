//! A CPU while it runs an enclave, in any of the three modes.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::MAX_CPUS;
use motte_abi::settings::Mode;
use motte_abi::x86::{
    Access, Exception, Frame, Registers, SegmentBases, is_canonical, page_fault, rflags, vector,
};

use crate::backend::{Backend, Exit, GuestMemory, Interrupted, Privileged, Segment};
use crate::cpu::{Application, Cpu};
use crate::events::{self, Event};
use crate::host::{Host, KERNEL_CS, KERNEL_SS};
use crate::machine::Machine;
use crate::paging::PAGE;
use crate::vectors::Vectors;
use crate::view::{Space, View};
use crate::walk::Miss;
use crate::x86::{self, cr4};

/// In a value for CR3: keep the PCID's translations.
const KEEP_TLB: u64 = 1 << 63;

/// In PKRU: no access, and no writes.
const KEY_0_DENIED: u32 = 0b11;

/// What a HU-enclave's CR3 holds beside its root. PCID 0 is the monitor's.
pub(crate) const fn pcid_bits(tag: u32, flush: bool) -> u64 {
    (tag as u64 + 1) | if flush { 0 } else { KEEP_TLB }
}

/// Dropping it gives the application its XCR0 and PKRU back.
pub struct EnclaveMode<'a> {
    pub registers: &'a mut Registers,
    /// How often its TLB tag was flushed.
    pub flushes: u64,
    backend: &'a mut dyn Backend,
    view: &'a mut View,
    host: &'static Host,
    machine: &'static Machine,
    space: &'a Space,
    application: Application,
    xfrm: u64,
    /// For a P-enclave's own IDT.
    exception: Option<Exception>,
    /// Names this stay of a P-enclave's thread.
    run: u64,
}

impl Cpu {
    /// `xfrm` is a legal value for XCR0. A P-enclave needs [`EnclaveMode::load_privileged`] next.
    #[inline(always)]
    pub fn enter<'a>(
        &'a mut self,
        application: Application,
        space: &'a Space,
        xfrm: u64,
        bases: SegmentBases,
    ) -> EnclaveMode<'a> {
        let machine = Machine::get();
        let mut run = 0;
        match space.mode {
            Mode::GuestUser => self.backend.load_user(bases),
            // SAFETY: the monitor uses no data segment. A bad base is a fault, not a danger.
            Mode::HostUser => unsafe {
                asm!("mov ds, {0:x}", "mov es, {0:x}", in(reg) 0, options(nomem, nostack));
                x86::write_fs_base(bases.fs);
                x86::write_gs_base(bases.gs);
            },
            Mode::Privileged => {
                self.privileged_runs += 1;
                run = self.privileged_runs * u64::from(MAX_CPUS) + self.index as u64;
            }
        }
        if xfrm != application.xcr0 {
            x86::write_xcr0(xfrm);
        }
        // Every page of an enclave has key 0. Denying it would show Linux each page that is touched.
        if self.host.controls.cr4 & cr4::PKE != 0 && x86::read_pkru() & KEY_0_DENIED != 0 {
            x86::write_pkru(x86::read_pkru() & !KEY_0_DENIED);
        }
        EnclaveMode {
            registers: &mut self.registers,
            flushes: 0,
            backend: self.backend,
            view: self
                .views
                .select(&machine.sources, space, application.paging),
            host: self.host,
            machine,
            space,
            application,
            xfrm,
            exception: None,
            run,
        }
    }
}

impl EnclaveMode<'_> {
    /// Runs the enclave. A refused access to its own range or its buffer comes back as a page
    /// fault at the linear address, in every mode.
    #[inline(always)]
    pub fn run(&mut self) -> Exit {
        if self.space.mode == Mode::HostUser {
            return self.run_in_host();
        }
        let flush = self.take_flush();
        let memory = GuestMemory {
            tag: self.view.tag,
            nested_root: self.view.nested_root(),
            flush,
        };
        let exit = self
            .backend
            .run_enclave(self.registers, memory, self.exception.take());
        // An entry that was rejected has flushed nothing.
        if flush && matches!(exit, Exit::Shutdown) {
            self.view.flush_next();
        }
        // Not every SVM intercepts XSETBV.
        if self.space.mode == Mode::Privileged && x86::read_xcr0() != self.xfrm {
            x86::write_xcr0(self.xfrm);
            return Exit::Shutdown;
        }
        match exit {
            Exit::NestedFault { address, access } => self.locate(address, access),
            // The CPU's own access to a TSS or descriptor table, which ring 3 does not have.
            Exit::Exception(Exception {
                vector: vector::PF,
                error_code,
                ..
            }) if self.space.mode == Mode::GuestUser && error_code & page_fault::USER == 0 => {
                Exit::Exception(Exception::GP)
            }
            exit => exit,
        }
    }

    #[inline(always)]
    fn take_flush(&mut self) -> bool {
        let flush = self.view.take_flush();
        if flush {
            self.flushes += 1;
        }
        flush
    }

    /// A nested fault stays one, so that it never goes to a P-enclave's own handler.
    fn locate(&self, address: u64, access: Access) -> Exit {
        let (space, offset) = (
            self.space,
            address.wrapping_sub(self.machine.sources.window),
        );
        let in_buffer = offset.wrapping_sub(space.buffer_offset);
        if offset < space.size {
            Exit::NestedFault {
                address: space.base + offset,
                access,
            }
        } else if in_buffer < space.buffer_size {
            Exit::NestedFault {
                address: space.buffer + in_buffer,
                access,
            }
        } else {
            Exit::Shutdown
        }
    }

    fn run_in_host(&mut self) -> Exit {
        // IRET would fault in ring 0. Only the last bytes of the lower half can lead here.
        if !is_canonical(self.registers.rip, 12 + 9 * self.machine.paging_levels()) {
            return Exit::Exception(Exception::GP);
        }
        let flush = self.take_flush();
        let (controls, apic) = (self.host.controls, self.host.apic);
        let (mut enclave_cr3, mut host_cr3) = (self.view.linear_root(), controls.cr3.load(Relaxed));
        if controls.cr4 & cr4::PCIDE != 0 {
            enclave_cr3 |= pcid_bits(self.view.tag, flush);
            host_cr3 |= KEEP_TLB;
        }
        self.registers.rflags =
            self.registers.rflags & (rflags::USER | rflags::TF) | rflags::IF | rflags::FIXED;
        self.backend.open_host_events();
        // SAFETY: the view has the monitor's upper half, for ring 0 only, and its lower half
        // holds the enclave's pages and Linux's RAM. RIP and RFLAGS were checked just now.
        // The monitor leaves the view at once, so that no walk reaches tables that are freed.
        let (Event { vector, error_code }, address) = unsafe {
            x86::write_cr3(enclave_cr3);
            let event = events::run_ring3(self.registers, &self.host.mailbox);
            x86::write_cr3(host_cr3);
            (event, x86::read_cr2())
        };
        self.backend.close_host_events();
        match vector as u8 {
            vector if apic.is_in_service(vector) => apic.make_pending(vector),
            vector::NMI | vector::SX => {}
            vector @ 32.. => self.backend.inject_interrupt(vector),
            vector => {
                let address = if vector == vector::PF { address } else { 0 };
                return Exit::Exception(Exception {
                    vector,
                    error_code: error_code as u32,
                    address,
                });
            }
        }
        Exit::Interrupt
    }

    /// Maps the page of `shared` host memory that a read or write needs.
    pub fn map_host_page(&mut self, address: u64, access: Access) -> Result<(), Miss> {
        let (ram, space) = (&self.machine.ram, self.space);
        let refused = Miss::Fault(Exception::refused_by_sgx(address, access));
        if space.buffer_size != 0 || address.wrapping_sub(space.base) < space.size {
            return Err(refused);
        }
        let translation = self.application.paging.walk(ram, address, access)?;
        ram.check(translation.frame, PAGE as usize).ok_or(refused)?;
        self.view.map_host_page(
            &self.machine.sources,
            space,
            address & !(PAGE - 1),
            translation,
        );
        Ok(())
    }

    /// A view copies the page map's top entries, and the TLB the rest. This drops both.
    pub fn refresh(&mut self) {
        self.view.start_over(&self.machine.sources, self.space);
    }

    /// Drops the rights that pages have just lost.
    pub fn narrow(&mut self) {
        self.view.narrow(&self.machine.sources, self.space);
    }

    pub fn bases(&self) -> SegmentBases {
        match self.space.mode {
            Mode::HostUser => SegmentBases {
                fs: x86::read_fs_base(),
                gs: x86::read_gs_base(),
            },
            _ => self.backend.enclave_bases(),
        }
    }

    /// Moves the vector state to an SSA frame, and leaves SGX's synthetic state.
    pub fn save_vectors(&mut self, area: &Frame, exception: Option<Exception>) {
        Vectors::save_and_clear(area, self.xfrm, exception);
    }

    /// Starts a P-enclave's thread in ring 0, or where it was `interrupted`.
    pub fn load_privileged(
        &mut self,
        bases: SegmentBases,
        thread: &mut Privileged,
        interrupted: Option<Interrupted>,
    ) {
        if thread.last_run == 0 {
            thread.cr3 = self.machine.sources.guest_root();
            thread.tr = Segment::NO_TASK;
        }
        self.view
            .continue_thread(core::mem::replace(&mut thread.last_run, self.run), self.run);
        let start = Interrupted {
            cr2: 0,
            cs: Segment::code(KERNEL_CS),
            ss: Segment::stack(KERNEL_SS),
        };
        self.backend
            .load_privileged(bases, thread, &interrupted.unwrap_or(start));
    }

    pub fn save_privileged(&self, thread: &mut Privileged) -> Interrupted {
        self.backend.save_privileged(thread)
    }

    /// Whether a P-enclave is in its own kernel, rather than in code that it confines.
    pub fn is_in_ring_0(&self) -> bool {
        let context = self.backend.enclave();
        context.ring == 0 && context.is_64_bit
    }

    /// A P-enclave gets the exception through its own IDT when it next runs.
    pub fn reflect(&mut self, exception: Exception) {
        self.exception = Some(exception);
    }
}

impl Drop for EnclaveMode<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Application { paging, xcr0 } = self.application;
        if self.xfrm != xcr0 {
            x86::write_xcr0(xcr0);
        }
        if self.host.controls.cr4 & cr4::PKE != 0 && x86::read_pkru() != paging.pkru {
            x86::write_pkru(paging.pkru);
        }
        self.backend.retire();
    }
}
