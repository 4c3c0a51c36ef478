//! The run loop of an enclave, and the exits after which it may go on: leaves and exceptions.
//!
//! An exception goes to the first of these that wants it: a P-enclave's own IDT, the handler that the
//! thread has set for in-enclave delivery, and Linux, through an asynchronous exit.

use motte_abi::leaf::{self, HypercallInstruction};
use motte_abi::settings::Mode;
use motte_hal::vcpu::{Exit, Guest, Vcpu};
use motte_sgx::{Keys, Origin, Outcome, Thread};
use motte_x86::{
    Access, Address, Exception, LinearAddr, PAGE, Registers, page_fault, rflags, vector,
};

use super::ExtendedState;
use super::instruction::{Instruction, classify};
use crate::diagnostics::counters::{CpuCounters, Event};
use crate::memory::{AddressSpace, Paging, WalkError};
use crate::state::Monitor;

/// Why a thread goes back to its application.
#[derive(Clone, Copy)]
pub enum EnclaveExit {
    Eexit,
    /// For an exception, or else for an interrupt.
    Asynchronous(Option<Exception>),
}

impl From<Exception> for EnclaveExit {
    fn from(exception: Exception) -> Self {
        Self::Asynchronous(Some(exception))
    }
}

/// `Ok` if the enclave goes on.
type Handled = Result<(), EnclaveExit>;

/// A CPU in enclave mode.
pub struct EnclaveLoop<'a, V> {
    pub monitor: &'a Monitor,
    pub vcpu: &'a mut V,
    pub registers: &'a mut Registers,
    pub extended_state: &'a ExtendedState,
    pub thread: &'a Thread<'a, 'static>,
    pub space: &'a mut AddressSpace,
    /// The application's.
    pub paging: Paging,
    /// Linux reads the counters, and must not learn what an enclave does between entry and exit.
    /// So this becomes `None` after the first run, unless it is a debug enclave.
    pub counters: Option<&'a CpuCounters>,
}

impl<V: Vcpu> EnclaveLoop<'_, V> {
    pub fn run(&mut self) -> EnclaveExit {
        loop {
            let exit = self.run_once();
            let handled = if !self.is_leaf(&exit) {
                self.handle_exit(&exit)
            } else if self.try_eexit() {
                return EnclaveExit::Eexit;
            } else {
                self.handle_leaf()
            };
            if let Err(exit) = handled {
                return exit;
            }
            if self.thread.mode == Mode::Privileged {
                self.space.heed_flush_request(self.thread);
            }
            self.counters = self.counters.filter(|_| self.thread.is_debug());
        }
    }

    /// A guest asks for a leaf with a hypercall, and a HU-enclave with ENCLU, which raises #UD. The
    /// rarer combinations are left to `exception`.
    fn is_leaf(&self, exit: &Exit) -> bool {
        match exit {
            Exit::Exception(raised) if raised.vector == vector::UD => {
                self.thread.is_at_enclu(LinearAddr(self.registers.rip))
            }
            _ => matches!(exit, Exit::Hypercall),
        }
    }

    /// The common way out. An EEXIT that faults is left to `leaf`.
    fn try_eexit(&mut self) -> bool {
        let is_eexit = self.registers.gprs.rax as u32 == leaf::EEXIT;
        is_eexit && !self.is_confined() && self.thread.eexit(self.registers).is_ok()
    }

    fn run_once(&mut self) -> Exit {
        let (thread, mode) = (self.thread, self.thread.mode);
        self.count(if mode == Mode::HostUser {
            Event::RingSwitch
        } else {
            Event::VmExit
        });
        if self.space.tables.needs_flush && thread.is_debug() {
            self.count(Event::TlbFlush);
        }
        let exit = self
            .vcpu
            .run_enclave(self.registers, &mut self.space.tables);
        // Not every SVM intercepts XSETBV.
        if mode == Mode::Privileged && self.extended_state.xcr0() != thread.layout.xfrm {
            self.extended_state.set_xcr0(thread.layout.xfrm);
            return Exit::Shutdown;
        }
        exit
    }

    fn count(&self, event: Event) {
        self.counters.map(|counters| counters.count(event));
    }

    #[inline(never)]
    fn handle_leaf(&mut self) -> Handled {
        self.leaf().or_else(|exit| self.route(exit, Origin::Leaf))
    }

    #[inline(never)]
    fn handle_exit(&mut self, exit: &Exit) -> Handled {
        let (handled, origin) = match *exit {
            Exit::Hypercall => return self.handle_leaf(),
            Exit::Interrupt => return Err(EnclaveExit::Asynchronous(None)),
            Exit::Handled => return self.keep_upcall(),
            Exit::Exception(raised) => match raised.vector {
                // A P-enclave's IDT is broken.
                vector::DF => return Err(Exception::GP.into()),
                vector::PF => (self.page_fault(raised), Origin::Instruction),
                _ => (self.exception(raised), Origin::Leaf),
            },
            Exit::Cpuid | Exit::Io(_) => (Err(Exception::UD.into()), Origin::Instruction),
            Exit::ReadMsr | Exit::WriteMsr | Exit::Xsetbv => {
                (Err(Exception::GP.into()), Origin::Instruction)
            }
            // A P-enclave's own IDT cannot help with these two.
            Exit::NestedPageFault(address, access) => {
                let address = self.space.locate(&self.monitor.shared_tables, address);
                return match self.exception_for(address.ok_or(Exception::GP)?, access) {
                    Some(exception) => self.deliver(exception, Origin::Instruction),
                    None => self.rebuild().and_then(|()| self.keep_upcall()),
                };
            }
            Exit::Shutdown => {
                // An entry that the CPU rejected has flushed nothing.
                self.space.tables.needs_flush = true;
                return Err(Exception::GP.into());
            }
        };
        handled.or_else(|exit| self.route(exit, origin))
    }

    /// If the exit cut an upcall short, the thread leaves, and its next ERESUME brings another. To try
    /// again here could hold the CPU for ever, since no interrupt can come before a delivery.
    fn keep_upcall(&self) -> Handled {
        match self.thread.mode == Mode::Privileged && self.vcpu.missed_interrupt() {
            true => Err(EnclaveExit::Asynchronous(None)),
            false => Ok(()),
        }
    }

    /// Keeps the thread inside after all, if it would leave for an exception that it handles itself.
    fn route(&mut self, exit: EnclaveExit, origin: Origin) -> Handled {
        let EnclaveExit::Asynchronous(Some(exception)) = exit else {
            return Err(exit);
        };
        // Only Linux can supply a page that a leaf misses.
        let is_linuxs =
            exception.vector == vector::PF && exception.error_code & page_fault::SGX == 0;
        if self.thread.owned_exceptions() >> exception.vector & 1 == 0 || is_linuxs {
            return self.deliver(exception, origin);
        }
        self.vcpu.inject(Guest::Enclave, exception);
        Ok(())
    }

    /// Hands the exception straight to the thread's handler if it has asked for that, or else to Linux.
    fn deliver(&mut self, exception: Exception, origin: Origin) -> Handled {
        if self.is_confined() {
            return Err(exception.into());
        }
        let fs_base = self.untrusted_fs_base();
        let delivered = (self.thread).deliver(self.registers, fs_base, exception, origin);
        delivered.ok_or(exception.into())
    }

    /// Whether the code that exited is confined by a P-enclave, rather than part of its kernel.
    fn is_confined(&self) -> bool {
        self.thread.mode == Mode::Privileged && !self.vcpu.context(Guest::Enclave).is_kernel()
    }

    /// Only in mode P can code that the enclave does not trust have set it.
    fn untrusted_fs_base(&self) -> u64 {
        match self.thread.mode {
            Mode::Privileged => self.vcpu.enclave_bases().fs,
            Mode::GuestUser | Mode::HostUser => 0,
        }
    }

    /// The exception for an access that the address space refused, or `None` if the page allows it.
    fn exception_for(&self, address: LinearAddr, access: Access) -> Option<Exception> {
        match access {
            _ if self.thread.layout.contains(address) => self.thread.explain_fault(address, access),
            Access::Fetch => Some(Exception::GP),
            _ => Some(Exception::refused_by_sgx(address, access)),
        }
    }

    /// The enclave page table has changed since this CPU's address space was built from it.
    fn rebuild(&mut self) -> Handled {
        self.space.rebuild(&self.monitor.shared_tables);
        Ok(())
    }

    /// #UD and #GP may stand for a leaf, or for an instruction that SGX treats otherwise.
    fn exception(&mut self, exception: Exception) -> Handled {
        // The enclave's own page table says what lies at that RIP, and the monitor does not walk it.
        if self.is_confined() {
            return Err(exception.into());
        }
        let rip = LinearAddr(self.registers.rip);
        let byte = |at| self.thread.code_byte(rip.wrapping_add(at)).ok_or(());
        let instruction = match exception.vector {
            vector::UD | vector::GP => classify(byte).unwrap_or(Instruction::Other),
            _ => Instruction::Other,
        };
        match instruction {
            Instruction::Hypercall => self.leaf(),
            Instruction::Int3 => {
                self.registers.rip += 1;
                Err(Exception::new(vector::BP).into())
            }
            Instruction::Illegal => Err(Exception::UD.into()),
            Instruction::Other => Err(exception.into()),
        }
    }

    fn page_fault(&mut self, fault: Exception) -> Handled {
        let (address, access) = (fault.address, Access::from_error_code(fault.error_code));
        let (mode, has) = (self.thread.mode, |bit| fault.error_code & bit != 0);
        // The CPU's own access to a TSS or a descriptor table, which a GU-enclave does not have.
        if mode == Mode::GuestUser && !has(page_fault::USER) {
            return self.exception(Exception::GP);
        }
        if access != Access::Fetch && !self.thread.layout.contains(address) {
            return self.host_page_fault(address, access);
        }
        match self.exception_for(address, access) {
            Some(exception) => Err(exception.into()),
            // Only in mode HU is the enclave page table part of the linear one.
            None if mode == Mode::HostUser && !has(page_fault::PROTECTION_KEY) => self.rebuild(),
            None => Err(Exception::refused_by_sgx(address, access).into()),
        }
    }

    /// Maps the page of `shared` host memory that a read or write needs.
    fn host_page_fault(&mut self, address: LinearAddr, access: Access) -> Handled {
        if self.thread.is_debug() {
            self.count(Event::HostPageFault);
        }
        let (ram, table) = (&self.monitor.machine.ram, self.monitor.process_table.get());
        let refused = Exception::refused_by_sgx(address, access);
        if self.thread.layout.has_buffer()
            || !self
                .space
                .subscribe(ram, *table.ok_or(refused)?, self.paging)
        {
            return Err(refused.into());
        }
        let translation = match self.paging.walk(ram, address, access) {
            Ok(translation) => translation,
            Err(WalkError::Fault(exception)) => return Err(exception.into()),
            Err(WalkError::Raced) => return Ok(()),
        };
        ram.locate(translation.frame, PAGE as usize)
            .ok_or(refused)?;
        (self.space).map_host_page(&self.monitor.shared_tables, address, translation);
        Ok(())
    }

    fn leaf(&mut self) -> Handled {
        // Otherwise code that a P-enclave confines could ask for its keys.
        if self.is_confined() {
            return Err(Exception::UD.into());
        }
        if self.registers.gprs.rax as u32 == leaf::EEXIT {
            self.thread.eexit(self.registers)?;
            return Err(EnclaveExit::Eexit);
        }
        match self.inner_leaf()? {
            Outcome::Done => {}
            Outcome::Restricted => self.space.drop_old_rights(&self.monitor.shared_tables),
            Outcome::Retry => return self.rebuild(),
        }
        self.registers.rip = self
            .registers
            .rip
            .wrapping_add(HypercallInstruction::LENGTH);
        self.registers.rflags &= !rflags::RF;
        Ok(())
    }

    /// The leaves after which the enclave goes on.
    fn inner_leaf(&mut self) -> Result<Outcome, Exception> {
        let (monitor, thread, fs_base) = (self.monitor, self.thread, self.untrusted_fs_base());
        let registers = &mut *self.registers;
        let gprs = &mut registers.gprs;
        match gprs.rax as u32 {
            leaf::EREPORT => {
                let ereport = |keys: &Keys| thread.ereport(keys, registers);
                monitor.secrets.with_keys(ereport).ok_or(Exception::GP)??;
            }
            leaf::EGETKEY => {
                let egetkey = |keys: &Keys| thread.egetkey(keys, registers);
                monitor.secrets.with_keys(egetkey).ok_or(Exception::GP)??;
            }
            leaf::EACCEPT => return thread.eaccept(registers),
            leaf::EMODPE => return thread.emodpe(registers),
            leaf::EACCEPTCOPY => return thread.eacceptcopy(registers),
            leaf::ACCEPT_PAGES => return thread.accept_pages(registers),
            leaf::PROTECT => return thread.protect(registers),
            leaf::SETTINGS => {
                let fastest = match thread.mode {
                    Mode::HostUser => HypercallInstruction::Enclu,
                    Mode::GuestUser | Mode::Privileged => monitor.machine.extension.hypercall,
                };
                let settings: u32 = zerocopy::transmute!(thread.layout.settings);
                (gprs.rax, gprs.rbx) = (fastest as u64, settings.into());
                (gprs.rcx, gprs.rdx) = (thread.layout.buffer.0, thread.layout.buffer_size);
            }
            leaf::DELIVER_EXCEPTIONS => thread.set_handler(registers, fs_base)?,
            _ if thread.mode == Mode::Privileged => self.privileged_leaf()?,
            _ => return Err(Exception::GP),
        }
        Ok(Outcome::Done)
    }
}
