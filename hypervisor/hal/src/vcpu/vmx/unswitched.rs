//! The registers that VMX does not switch, and that Linux and an enclave therefore take turns in.

use core::num::NonZeroU64;

use motte_x86::efer;
use motte_x86::msr::{IA32_CSTAR, IA32_EFER, IA32_FMASK, IA32_LSTAR};
use motte_x86::msr::{IA32_KERNEL_GSBASE, IA32_STAR};

use crate::cpu;
use crate::vcpu::syscall_msrs;

const SYSCALL_MSRS: [u32; 4] = [IA32_STAR, IA32_LSTAR, IA32_CSTAR, IA32_FMASK];

/// Linux's values, while the CPU may hold an enclave's.
#[derive(Default)]
pub struct Unswitched {
    cr2_and_dr6: Option<(u64, u64)>,
    kernel_gs_base: Option<u64>,
    syscall_msrs: Option<[u64; 4]>,
}

impl Unswitched {
    pub fn save_cr2_and_dr6(&mut self) {
        (self.cr2_and_dr6).get_or_insert_with(|| (cpu::read_cr2(), cpu::read_dr6()));
    }

    /// Gives the CPU a P-enclave's values, of which the last two are canonical. An enclave runs with
    /// the host's EFER, so SYSCALL is on just while the MSRs are the enclave's. Linux writes them
    /// freely, and would otherwise choose where ring 0 is entered.
    pub fn load(&mut self, cr2: u64, kernel_gs_base: u64, syscall_entry: Option<NonZeroU64>) {
        self.save_cr2_and_dr6();
        (self.kernel_gs_base).get_or_insert_with(|| cpu::read_msr(IA32_KERNEL_GSBASE));
        // SAFETY: the monitor uses none of these, and no HU-enclave runs before `restore`.
        unsafe {
            cpu::write_cr2(cr2);
            cpu::write_msr(IA32_KERNEL_GSBASE, kernel_gs_base);
            if let Some(entry) = syscall_entry {
                (self.syscall_msrs).get_or_insert_with(|| SYSCALL_MSRS.map(cpu::read_msr));
                write_syscall_msrs(syscall_msrs(entry), efer::SCE);
            }
        }
    }

    pub fn restore(&mut self) {
        // SAFETY: the monitor uses none of them, and each gets a value that it has held.
        unsafe {
            if let Some((cr2, dr6)) = self.cr2_and_dr6.take() {
                cpu::write_cr2(cr2);
                if cpu::read_dr6() != dr6 {
                    cpu::write_dr6(dr6);
                }
            }
            if let Some(base) = self.kernel_gs_base.take() {
                cpu::write_msr(IA32_KERNEL_GSBASE, base);
            }
            if let Some(values) = self.syscall_msrs.take() {
                write_syscall_msrs(values, 0);
            }
        }
    }
}

/// Also sets the host's EFER, with `sce` for that bit.
///
/// # Safety
/// The MSRs accept the values, and no HU-enclave runs while SCE is set.
unsafe fn write_syscall_msrs(values: [u64; 4], sce: u64) {
    // SAFETY: the caller's promise. Each exit from Linux loads the same EFER, but for SCE.
    unsafe {
        for (msr, value) in SYSCALL_MSRS.into_iter().zip(values) {
            cpu::write_msr(msr, value);
        }
        cpu::write_msr(IA32_EFER, efer::LONG_MODE | sce);
    }
}
