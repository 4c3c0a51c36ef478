//! The run loops. Each CPU runs Linux, handles its exit, and runs it again.
//!
//! `primary` answers Linux's exits. One of them is an application's ENCLU, for which `enclave` runs an
//! enclave in a loop of its own until that leaves; `enclave_exits` answers the exits in between. All
//! of this happens inside one critical section, which is what a wipe waits for.

mod decode;
mod enclave;
mod enclave_exits;
mod hypercall;
mod instruction;
mod mmio;
mod primary;
mod privileged_leaves;
#[cfg(test)]
mod tests;

use motte_abi::launch::MAX_CPUS;
#[cfg(not(test))]
use motte_hal::cpu::ExtendedState;
use motte_hal::percpu::PerCpu;
use motte_hal::vcpu::{Exit, Vcpu};
use motte_x86::Registers;

use crate::diagnostics::counters::CpuCounters;
use crate::memory::{CpuCaches, DummyMappings};
#[cfg(test)]
use crate::mock::ExtendedState;
use crate::policy::msrs::MsrGuard;
use crate::state::Monitor;
use crate::wipe;

/// What a CPU does after an exit, once it has left its critical section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Run,
    Leave,
    /// The instruction then runs again.
    Wipe,
    Reset,
}

/// One CPU while it runs Linux.
struct Cpu<'a, V> {
    monitor: &'static Monitor,
    index: usize,
    vcpu: &'a mut V,
    /// Linux's, or in enclave mode the enclave's.
    registers: &'a mut Registers,
    extended_state: ExtendedState,
    caches: &'a mut CpuCaches,
    counters: &'a CpuCounters,
    msrs: MsrGuard,
    dummy_mappings: DummyMappings,
    /// Whether the TLB may hold a translation that Linux must not use.
    needs_flush: bool,
    /// Names this CPU's last entry to a P-enclave, among those of all CPUs. Never 0.
    last_run: u64,
}

impl<'a, V: Vcpu> Cpu<'a, V> {
    fn new(
        monitor: &'static Monitor,
        index: usize,
        vcpu: &'a mut V,
        registers: &'a mut Registers,
        caches: &'a mut CpuCaches,
    ) -> Self {
        Self {
            monitor,
            index,
            msrs: MsrGuard::new(vcpu),
            vcpu,
            registers,
            extended_state: ExtendedState::new(monitor.machine.cr4),
            caches,
            counters: CpuCounters::of(index),
            dummy_mappings: DummyMappings::default(),
            needs_flush: true,
            last_run: u64::from(MAX_CPUS) + index as u64,
        }
    }

    fn run_primary(&mut self) -> Exit {
        let exit = self.vcpu.run_primary(self.registers, self.needs_flush);
        // One instruction may need several dummy pages. Any other exit shows that it has finished.
        self.needs_flush = self.dummy_mappings.count != 0;
        if self.needs_flush && !matches!(exit, Exit::NestedPageFault(..)) {
            (self.monitor.primary_memory).unmap_dummies(&mut self.dummy_mappings);
        }
        exit
    }
}

/// Runs Linux until it may leave.
pub fn run(
    monitor: &'static Monitor,
    percpu: &PerCpu,
    vcpu: &mut impl Vcpu,
    registers: &mut Registers,
) {
    let mut caches = monitor.caches[percpu.index].lock();
    let caches = caches.as_mut().expect("the launch made them");
    let mut cpu = Cpu::new(monitor, percpu.index, vcpu, registers, caches);
    loop {
        let exit = cpu.run_primary();
        let mut next = Next::Run;
        percpu.critical_section(|| next = cpu.handle_exit(&exit));
        match next {
            Next::Run => {}
            Next::Leave => return cpu.caches.wipe(),
            Next::Wipe => {
                wipe::wipe();
                log::warn!("Linux ends the machine's run: every enclave and key is wiped");
            }
            Next::Reset => wipe::reset(),
        }
    }
}
