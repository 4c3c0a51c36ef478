//! The CPU that this code runs on.

use core::arch::asm;
use core::arch::x86_64::_rdtsc;

use motte_x86::xsave::VECTOR_FEATURES;

pub use crate::back_end::{cpuid, index, spin_unlocked, take_interrupt, was_interrupted};

/// The host can set it to any value.
#[inline]
pub fn tsc() -> u64 {
    // SAFETY: it only reads a register.
    unsafe { _rdtsc() }
}

/// From RDRAND, which the host can neither see nor choose.
pub fn random() -> u64 {
    // The generator runs dry for a moment while other cores draw on it. After a fault in their firmware, some
    // AMD processors report success with all ones.
    let tries = (0..1000).map(|_| {
        let (value, is_valid): (u64, u8);
        // SAFETY: it changes only its outputs.
        unsafe { asm!("rdrand {}", "setc {}", out(reg) value, out(reg_byte) is_valid, options(nostack, nomem)) };
        (is_valid != 0 && value != u64::MAX).then_some(value)
    });
    tries
        .flatten()
        .next()
        .expect("the CPU gives random numbers")
}

/// The bits of XCR0 that processes have.
pub fn vector_features() -> u64 {
    let low: u32;
    // SAFETY: it only reads a register.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nostack, nomem)) };
    u64::from(low) & VECTOR_FEATURES
}
