//! What a CPU can do by itself: single instructions, its local APIC and its ports, and what CPUID
//! and the MSRs say about its features and its flaws.

mod apic;
mod encryption;
mod extended_state;
mod failure;
#[cfg(test)]
mod fake;
mod flaws;
mod page_cipher;
mod ports;
mod sha256;
pub(crate) mod speculation;

use core::arch::asm;
pub use core::arch::x86_64::{__cpuid_count as cpuid, CpuidResult};

pub(crate) use motte_x86::msr::wrmsr as write_msr;
use motte_x86::{SegmentBases, cr4};

pub(crate) use apic::Apic;
pub use encryption::Cipher;
pub(crate) use encryption::address_bits;
pub use extended_state::ExtendedState;
pub(crate) use failure::report;
pub use failure::{Serial, halt, reset};
pub use flaws::Flaws;
pub use page_cipher::{decrypt_page, encrypt_page};
pub use ports::Port;
pub use sha256::sha256_in_hardware;

pub(crate) const fn bit(value: u32, index: u32) -> bool {
    value >> index & 1 != 0
}

/// Those of CR4's SMEP, SMAP and PCIDE that the CPU has, whether or not Linux uses them.
pub fn paging_features() -> u64 {
    let (basic, extended) = (cpuid(1, 0).ecx, cpuid(7, 0).ebx);
    (cr4::SMEP * u64::from(bit(extended, 7)))
        | (cr4::SMAP * u64::from(bit(extended, 20)))
        | (cr4::PCIDE * u64::from(bit(basic, 17)))
}

/// A word from RDRAND, or `None` if it keeps failing. Some AMD processors report success
/// with all ones after a firmware fault, so that counts as a failure.
pub fn random() -> Option<u64> {
    (0..100).find_map(|_| {
        let (value, ready): (u64, u8);
        // SAFETY: RDRAND has no effect but its result, and the launch checked that it exists.
        unsafe { asm!("rdrand {}", "setc {}", out(reg) value, out(reg_byte) ready, options(nomem, nostack)) };
        (ready != 0 && value != u64::MAX).then_some(value)
    })
}

macro_rules! registers {
    ($($read:ident, $write:ident: $load:literal, $store:literal;)*) => {$(
        pub(crate) fn $read() -> u64 {
            let value;
            // SAFETY: reading the register has no effect.
            unsafe { asm!($load, out(reg) value, options(nomem, nostack, preserves_flags)) };
            value
        }

        /// # Safety
        /// The CPU must accept the value, and the monitor must be able to run on with it.
        pub(crate) unsafe fn $write(value: u64) {
            // SAFETY: the caller's promise.
            unsafe { asm!($store, in(reg) value, options(nostack)) };
        }
    )*};
}

registers! {
read_cr0, write_cr0: "mov {}, cr0", "mov cr0, {}";
read_cr2, write_cr2: "mov {}, cr2", "mov cr2, {}";
read_cr3, write_cr3: "mov {}, cr3", "mov cr3, {}";
read_cr4, write_cr4: "mov {}, cr4", "mov cr4, {}";
read_dr6, write_dr6: "mov {}, dr6", "mov dr6, {}";
read_dr7, write_dr7: "mov {}, dr7", "mov dr7, {}";
}

pub(crate) fn read_bases() -> SegmentBases {
    let (fs, gs);
    // SAFETY: reading the bases has no effect.
    unsafe {
        asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs, options(nomem, nostack))
    };
    SegmentBases { fs, gs }
}

/// They must be canonical, or the monitor fails.
pub(crate) fn write_bases(SegmentBases { fs, gs }: SegmentBases) {
    // SAFETY: the monitor uses neither base.
    unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs, in(reg) gs, options(nomem, nostack)) };
}

pub(crate) fn read_rsp() -> u64 {
    let value;
    // SAFETY: reading RSP has no effect.
    unsafe { asm!("mov {}, rsp", out(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

/// Until this, RAM may still hold what was overwritten, and would show it after INVD or a reset.
pub fn write_back_caches() {
    // SAFETY: it loses no write.
    unsafe { asm!("wbinvd", options(nostack, preserves_flags)) };
}

/// Drops all of the host's translations, global ones too.
pub(crate) fn flush_host_tlb() {
    let value = read_cr4();
    // SAFETY: PGE only affects caching, and it ends as it began.
    unsafe {
        write_cr4(value ^ cr4::PGE);
        write_cr4(value);
    }
}

/// The MSR must exist, or the monitor fails.
pub(crate) fn read_msr(msr: u32) -> u64 {
    // SAFETY: reading an MSR changes nothing that the monitor relies on.
    unsafe { motte_x86::msr::rdmsr(msr) }
}

/// Assembly that loads every general register but RAX and RSP from the `Gprs` at RDI.
macro_rules! load_gprs {
    () => {
        "mov rcx, [rdi + 8]; mov rdx, [rdi + 16]; mov rbx, [rdi + 24]; mov rbp, [rdi + 40]
         mov rsi, [rdi + 48]; mov r8, [rdi + 64]; mov r9, [rdi + 72]; mov r10, [rdi + 80]
         mov r11, [rdi + 88]; mov r12, [rdi + 96]; mov r13, [rdi + 104]; mov r14, [rdi + 112]
         mov r15, [rdi + 120]; mov rdi, [rdi + 56]"
    };
}

/// Assembly that stores the same registers to the `Gprs` at RAX.
macro_rules! store_gprs {
    () => {
        "mov [rax + 8], rcx; mov [rax + 16], rdx; mov [rax + 24], rbx; mov [rax + 40], rbp
         mov [rax + 48], rsi; mov [rax + 56], rdi; mov [rax + 64], r8; mov [rax + 72], r9
         mov [rax + 80], r10; mov [rax + 88], r11; mov [rax + 96], r12; mov [rax + 104], r13
         mov [rax + 112], r14; mov [rax + 120], r15"
    };
}

pub(crate) use {load_gprs, store_gprs};

/// Code that judges a CPU takes these two, so that tests can give it any CPU.
pub(crate) type Cpuid<'a> = &'a dyn Fn(u32, u32) -> CpuidResult;
pub(crate) type ReadMsr<'a> = &'a dyn Fn(u32) -> u64;
