//! A thread's way through an enclave, from EENTER or ERESUME to its exit.
//!
//! This file steers the whole entry. `motte_sgx` checks it and rewrites the registers, `memory`
//! supplies the address space, and the vCPU runs it.

use motte_abi::launch::MAX_CPUS;
use motte_abi::leaf::{EENTER, ERESUME};
use motte_abi::settings::Mode;
use motte_hal::vcpu::Vcpu;
use motte_sgx::{EnterError, Thread, synthetic_state};
use motte_x86::descriptors::{SystemRegisters, TrapFrame};
use motte_x86::{Address, Exception, LinearAddr, PAGE, PhysAddr};

use super::Cpu;
use super::enclave_exits::{EnclaveExit, EnclaveLoop};
use crate::diagnostics::counters::Event;
use crate::memory::{Paging, SharedTables};

/// In PKRU: no access, and no writes.
const KEY_0_DENIED: u32 = 0b11;

impl<V: Vcpu> Cpu<'_, V> {
    /// Serves an application's ENCLU, and returns when the application is to run again. An error is
    /// why the thread did not get in, or the exception that made it leave.
    pub(super) fn enclu(&mut self, paging: Paging) -> Result<(), EnterError> {
        let (monitor, registers, extended) =
            (self.monitor, &mut *self.registers, &self.extended_state);
        let (leaf, tcs) = (registers.gprs.rax as u32, LinearAddr(registers.gprs.rbx));
        if !tcs.is_aligned(PAGE) || !matches!(leaf, EENTER | ERESUME) {
            return Err(Exception::GP.into());
        }

        // Find the TCS and lock it. The application maps the EPC at its physical addresses.
        let (walk, context) = self.caches.threads.get(tcs.0);
        let frame = PhysAddr(paging.walk_again(&monitor.machine.ram, tcs, walk)?.0);
        let (sgx, xcr0) = (&monitor.sgx, extended.xcr0());
        let (thread, event) = if leaf == EENTER {
            (sgx.eenter(context, frame, xcr0, registers)?, Event::Eenter)
        } else {
            let xrstor = |area: &_, features| extended.restore(area, features);
            (
                sgx.eresume(context, frame, xcr0, registers, xrstor)?,
                Event::Eresume,
            )
        };
        self.counters.count(event);

        // Give the CPU the enclave's address space and state.
        let (shared, xfrm) = (&monitor.shared_tables, thread.layout.xfrm);
        let enclave = (&thread.layout, thread.generation);
        let space = self.caches.address_spaces.select(shared, enclave, paging);
        if thread.mode == Mode::Privileged {
            self.last_run += u64::from(MAX_CPUS);
            let previous = thread.replace_last_run(self.last_run);
            space.continue_thread(previous, self.last_run);
            space.heed_flush_request(&thread);
            if previous == 0 {
                let cr3 = SharedTables::guest_cr3(shared.window).0;
                thread.set_system_registers(&SystemRegisters::without_descriptor_tables(cr3));
            }
            // A thread starts in ring 0, and resumes wherever it was interrupted.
            match leaf {
                EENTER => load_privileged(self.vcpu, &thread, &TrapFrame::KERNEL),
                _ => resume_privileged(self.vcpu, &thread),
            }
        } else {
            self.vcpu.load_user(thread.mode, thread.bases);
        }
        if xfrm != xcr0 {
            extended.set_xcr0(xfrm);
        }
        // Every page of an enclave has key 0. Denying it would show Linux each page that is touched.
        // ERESUME may have loaded PKRU, so the application's value does not tell.
        extended.update_pkru(|pkru| pkru & !KEY_0_DENIED);

        let mut enclave_loop = EnclaveLoop {
            monitor,
            vcpu: self.vcpu,
            registers,
            extended_state: extended,
            thread: &thread,
            space,
            paging,
            counters: Some(self.counters),
        };
        let exit = enclave_loop.run();

        // Put the enclave's state away, unlock the TCS, and give the application its own back.
        if thread.mode == Mode::Privileged {
            thread.set_system_registers(&self.vcpu.system_registers());
            if let EnclaveExit::Asynchronous(_) = exit {
                thread.set_trap_frame(&self.vcpu.trap_frame());
            }
        }
        let mut for_linux = None;
        if let EnclaveExit::Asynchronous(exception) = exit {
            self.counters.count(Event::AsynchronousExit);
            extended.swap(thread.xsave_area, xfrm, synthetic_state(exception));
            for_linux = thread.aex(registers, self.vcpu.enclave_bases(), exception);
        } else {
            self.counters.count(Event::Eexit);
        }
        if xfrm != xcr0 {
            extended.set_xcr0(xcr0);
        }
        extended.update_pkru(|_| paging.pkru);
        for_linux.map_or(Ok(()), |exception| Err(exception.into()))
    }
}

#[inline(always)]
fn load_privileged(vcpu: &mut impl Vcpu, thread: &Thread, frame: &TrapFrame) {
    let (system, owned) = (thread.system_registers(), thread.owned_exceptions());
    vcpu.load_privileged(&system, frame, owned, thread.syscall_entry(), thread.bases);
}

#[inline(never)]
fn resume_privileged(vcpu: &mut impl Vcpu, thread: &Thread) {
    load_privileged(vcpu, thread, &thread.trap_frame());
    if let Some(vector) = thread.upcall() {
        vcpu.inject_interrupt(vector.get());
    }
}
