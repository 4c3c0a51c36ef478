//! The VMCS that GU- and P-enclaves take turns in.

use motte_x86::descriptors::{Segment, SystemRegisters, TrapFrame};
use motte_x86::vmcs::{control, guest};
use motte_x86::{SegmentBases, cr0, cr4, msr};

use super::vmcs::{SegmentRegister::*, Vmcs};
use crate::cpu;

/// Any change to CR0 or CR4 exits.
pub fn fix_control_registers(vmcs: Vmcs) {
    vmcs.write(guest::CR0, cr0::LONG_MODE);
    vmcs.write(control::CR0_READ_SHADOW, cr0::LONG_MODE);
    vmcs.write(control::CR0_GUEST_HOST_MASK, u64::MAX);
    vmcs.write(control::CR4_GUEST_HOST_MASK, u64::MAX);
}

/// Leaves nothing of the last enclave in the VMCS. CR2, KernelGSBase and SYSCALL's MSRs are not part of it.
pub fn load(
    vmcs: Vmcs,
    secondary_controls: u32,
    owned: u32,
    enclave_cr4: u64,
    system: &SystemRegisters,
    frame: &TrapFrame,
) {
    vmcs.write(
        control::SECONDARY_PROCBASED_EXEC_CONTROLS,
        secondary_controls,
    );
    vmcs.write(control::EXCEPTION_BITMAP, !owned);
    vmcs.write(guest::CR3, system.cr3);
    vmcs.write(guest::CR4, enclave_cr4 | cr4::VMXE);
    vmcs.write(control::CR4_READ_SHADOW, enclave_cr4);
    vmcs.set_table(Gdtr, system.gdtr);
    vmcs.set_table(Idtr, system.idtr);
    vmcs.set_segment(Ldtr, system.ldtr);
    vmcs.set_segment(Tr, system.tr);
    vmcs.set_segment(Cs, frame.cs);
    vmcs.set_segment(Ss, frame.ss);
    for register in [Ds, Es, Fs, Gs] {
        vmcs.set_segment(register, Segment::default());
    }
}

/// Without descriptor tables an enclave can load only null selectors, but there are four of those.
pub fn load_data_segments(vmcs: Vmcs, bases: SegmentBases) {
    for register in [Ds, Es, Fs, Gs] {
        vmcs.write(guest::ES_SELECTOR + register as u32, 0u16);
    }
    vmcs.write(guest::FS_BASE, bases.fs);
    vmcs.write(guest::GS_BASE, bases.gs);
}

/// VMX does not switch KernelGSBase, so the CPU still holds the enclave's.
pub fn system_registers(vmcs: Vmcs) -> SystemRegisters {
    SystemRegisters {
        cr3: vmcs.read(guest::CR3),
        kernel_gs_base: cpu::read_msr(msr::IA32_KERNEL_GSBASE),
        gdtr: vmcs.table(Gdtr),
        idtr: vmcs.table(Idtr),
        ldtr: vmcs.segment(Ldtr),
        tr: vmcs.segment(Tr),
    }
}

/// Nor does it switch CR2.
pub fn trap_frame(vmcs: Vmcs) -> TrapFrame {
    let (cr2, cs, ss) = (cpu::read_cr2(), vmcs.segment(Cs), vmcs.segment(Ss));
    TrapFrame { cr2, cs, ss }
}
