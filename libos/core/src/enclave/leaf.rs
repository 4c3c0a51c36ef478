//! Calls to the monitor.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::leaf::CPUID;

use super::{MACHINE, vcpu};

/// Executes a leaf with RBX, RCX and RDX, and returns RAX and those three.
///
/// # Safety
/// The caller answers for what the leaf does.
pub unsafe fn leaf(number: u32, [rbx, rcx, rdx]: [u64; 3]) -> [u64; 4] {
    let mut result = [number.into(), rbx, rcx, rdx];
    // SAFETY: the caller's promise. The compiler keeps RBX for itself.
    unsafe {
        asm!(
            "xchg rbx, {rbx}",
            "test {is_vmx}, {is_vmx}", "jz 2f", "vmcall", "jmp 3f", "2: vmmcall", "3:",
            "xchg rbx, {rbx}",
            is_vmx = in(reg_byte) u8::from(vcpu::current().is_vmx),
            rbx = inout(reg) result[1],
            inout("rax") result[0], inout("rcx") result[2], inout("rdx") result[3],
            options(nostack),
        );
    }
    result
}

/// The address by which a leaf knows this offset.
pub fn operand(offset: u64) -> u64 {
    MACHINE.base.load(Relaxed) + offset
}

/// The CPU's own answer, in which the host has no say.
pub fn cpuid(number: u32, subleaf: u32) -> [u32; 4] {
    // SAFETY: it changes nothing.
    unsafe { leaf(CPUID, [number.into(), subleaf.into(), 0]) }.map(|register| register as u32)
}
