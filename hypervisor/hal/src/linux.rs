//! The system state of the running Linux, which the launch takes over and unloading restores.

use core::arch::asm;

use crate::x86::{self, TablePointer, msr};

/// What both back ends must move. Each handles FS, GS, TR, LDTR and the system-call MSRs
/// in its own way.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinuxState {
    pub cr0: u64,
    pub cr2: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub dr6: u64,
    pub dr7: u64,
    pub efer: u64,
    pub pat: u64,
    pub gdt: TablePointer,
    pub idt: TablePointer,
    pub cs: u16,
    pub ss: u16,
    pub ds: u16,
    pub es: u16,
}

impl LinuxState {
    /// `cr4` is from before the entry changed it.
    pub fn capture(cr4: u64) -> Self {
        let mut state = Self {
            cr0: x86::read_cr0(),
            cr2: x86::read_cr2(),
            cr3: x86::read_cr3(),
            cr4,
            dr6: x86::read_dr6(),
            dr7: x86::read_dr7(),
            efer: x86::read_msr(msr::EFER),
            pat: x86::read_msr(msr::PAT),
            ..Self::default()
        };
        // SAFETY: these only store registers, to fields of the right size.
        unsafe {
            asm!("sgdt [{}]", "sidt [{}]", in(reg) &raw mut state.gdt, in(reg) &raw mut state.idt, options(nostack));
            asm!(
                "mov {:x}, cs", "mov {:x}, ss", "mov {:x}, ds", "mov {:x}, es",
                out(reg) state.cs, out(reg) state.ss, out(reg) state.ds, out(reg) state.es,
                options(nomem, nostack),
            );
        }
        state
    }

    /// Loads all but CR4, EFER, CS and SS.
    ///
    /// # Safety
    /// No secret is left, since Linux chose these values. Its page table maps the monitor.
    pub unsafe fn restore(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            x86::write_cr3(self.cr3);
            x86::flush_host_tlb();
            asm!("lgdt [{}]", "lidt [{}]", in(reg) &self.gdt, in(reg) &self.idt, options(nostack));
            asm!("mov ds, {:x}", "mov es, {:x}", in(reg) self.ds, in(reg) self.es, options(nostack));
            x86::write_msr(msr::PAT, self.pat);
            x86::write_cr0(self.cr0);
            x86::write_cr2(self.cr2);
            x86::write_dr6(self.dr6);
            x86::write_dr7(self.dr7);
        }
    }
}
