//! The leaves that only ring 0 of a P-enclave has.

use motte_abi::leaf;
use motte_hal::cpu::{CpuidResult, cpuid};
use motte_hal::vcpu::{Guest, Vcpu};
use motte_x86::{Exception, cr4};

use super::enclave_exits::EnclaveLoop;

impl<V: Vcpu> EnclaveLoop<'_, V> {
    pub(super) fn privileged_leaf(&mut self) -> Result<(), Exception> {
        let (thread, gprs) = (self.thread, &mut self.registers.gprs);
        match gprs.rax as u32 {
            leaf::PRIVILEGED_INFO => {
                let shared = &self.monitor.shared_tables;
                gprs.rbx = shared.window.0;
                gprs.rcx = shared.in_window(thread.layout.buffer_offset()).0;
                gprs.rdx = thread.asynchronous_exits();
            }
            leaf::OWN_EXCEPTIONS => {
                thread.own_exceptions(gprs.rbx as u32)?;
                self.reload();
            }
            leaf::CPUID => {
                let cr4 = self.vcpu.context(Guest::Enclave).cr4;
                let answer = own_cpuid(gprs.rbx as u32, gprs.rcx as u32, cr4);
                let CpuidResult { eax, ebx, ecx, edx } = answer;
                [gprs.rax, gprs.rbx, gprs.rcx, gprs.rdx] = [eax, ebx, ecx, edx].map(u64::from);
            }
            leaf::ENABLE_SYSCALL => {
                thread.enable_syscall(gprs.rbx, self.vcpu.context(Guest::Enclave).cr3)?;
                self.reload();
                // As a MOV to CR4 would.
                self.space.tables.needs_flush = true;
            }
            leaf::SET_UPCALL => thread.set_upcall(gprs.rbx)?,
            leaf::FLUSH_TLB => thread.flush_tlb(self.registers)?,
            _ => return Err(Exception::GP),
        }
        Ok(())
    }

    /// Gives the vCPU the thread's new settings.
    fn reload(&mut self) {
        let (vcpu, thread) = (&mut *self.vcpu, self.thread);
        let (system, frame) = (vcpu.system_registers(), vcpu.trap_frame());
        let (owned, bases) = (thread.owned_exceptions(), vcpu.enclave_bases());
        vcpu.load_privileged(&system, &frame, owned, thread.syscall_entry(), bases);
    }
}

/// CPUID as an enclave with `enclave_cr4` would execute it. The CPU has its XCR0, but the host's CR4.
fn own_cpuid(leaf: u32, subleaf: u32, enclave_cr4: u64) -> CpuidResult {
    const OSPKE: u32 = 1 << 4;
    let mut result = cpuid(leaf, subleaf);
    if (leaf, subleaf) == (7, 0) && enclave_cr4 & cr4::PKE == 0 {
        result.ecx &= !OSPKE;
    }
    result
}
