//! What exits mean, and the events that guests are given (SDM volume 3D, appendix C).

use core::sync::atomic::Ordering::Relaxed;

use motte_x86::vmcs::{control, ro};
use motte_x86::{Access, DR6_SINGLE_STEP, Exception, GuestPhysAddr, LinearAddr, Registers};
use motte_x86::{pte, vector};

use super::vmcs::Vmcs;
use crate::cpu::{self, Port};
use crate::percpu::interrupts::HandlerState;
use crate::vcpu::{Exit, IoInstruction};

pub mod reason {
    pub const EXCEPTION_OR_NMI: u32 = 0;
    pub const EXTERNAL_INTERRUPT: u32 = 1;
    pub const TRIPLE_FAULT: u32 = 2;
    pub const INIT: u32 = 3;
    pub const SIPI: u32 = 4;
    pub const NMI_WINDOW: u32 = 8;
    pub const TASK_SWITCH: u32 = 9;
    pub const CPUID: u32 = 10;
    pub const HLT: u32 = 12;
    pub const INVD: u32 = 13;
    pub const VMCALL: u32 = 18;
    pub const CR_ACCESS: u32 = 28;
    pub const DR_ACCESS: u32 = 29;
    pub const IO: u32 = 30;
    pub const RDMSR: u32 = 31;
    pub const WRMSR: u32 = 32;
    pub const EPT_VIOLATION: u32 = 48;
    pub const EPT_MISCONFIGURATION: u32 = 49;
    pub const WBINVD: u32 = 54;
    pub const XSETBV: u32 = 55;
    pub const XSAVES: u32 = 63;
    pub const XRSTORS: u32 = 64;
    /// Set in the reason when the guest has not run at all.
    pub const ENTRY_FAILURE: u32 = 1 << 31;
}

/// The format of the entry's, the exit's and the IDT-vectoring event.
pub mod event {
    pub const VECTOR: u64 = 0xff;
    pub const TYPE: u64 = 7 << 8;
    pub const INTERRUPT: u64 = 0;
    pub const NMI: u64 = 2 << 8;
    pub const EXCEPTION: u64 = 3 << 8;
    pub const INT1: u64 = 5 << 8;
    pub const HAS_ERROR_CODE: u64 = 1 << 11;
    pub const VALID: u64 = 1 << 31;
}

/// Every exception goes in as the hardware's own, #BP too: RIP is already where the handler
/// is to return, and no gate's DPL should be checked.
pub fn inject(vmcs: Vmcs, exception: Exception) {
    // SAFETY: the monitor uses neither register. VMX does not switch them, so they are the guest's.
    unsafe {
        match exception.vector {
            vector::PF => cpu::write_cr2(exception.address.0),
            vector::DB => cpu::write_dr6(cpu::read_dr6() | DR6_SINGLE_STEP),
            _ => {}
        }
    }
    let mut event = event::VALID | event::EXCEPTION | u64::from(exception.vector);
    if exception.has_error_code() {
        event |= event::HAS_ERROR_CODE;
        vmcs.write(control::VMENTRY_EXCEPTION_ERR_CODE, exception.error_code);
    }
    vmcs.inject(event);
}

/// What an exit means for either guest.
pub fn decode(vmcs: Vmcs, reason: u32, registers: &mut Registers, handlers: &HandlerState) -> Exit {
    use reason::*;
    match reason {
        VMCALL => Exit::Hypercall,
        EXTERNAL_INTERRUPT | NMI_WINDOW => Exit::Interrupt,
        EXCEPTION_OR_NMI => decode_event(vmcs, registers, handlers),
        CPUID => Exit::Cpuid,
        RDMSR => Exit::ReadMsr,
        WRMSR => Exit::WriteMsr,
        IO => decode_io(vmcs),
        XSETBV => Exit::Xsetbv,
        EPT_VIOLATION => {
            let access = match vmcs.read(ro::EXIT_QUALIFICATION) {
                bits if bits & pte::EPT_EXECUTE != 0 => Access::Fetch,
                bits if bits & pte::WRITABLE != 0 => Access::Write,
                _ => Access::Read,
            };
            let address = GuestPhysAddr(vmcs.read(ro::GUEST_PHYSICAL_ADDR_FULL));
            Exit::NestedPageFault(address, access)
        }
        // They would restart the CPU outside the monitor.
        INIT | SIPI => Exit::Handled,
        TRIPLE_FAULT | EPT_MISCONFIGURATION | ENTRY_FAILURE.. => Exit::Shutdown,
        CR_ACCESS | DR_ACCESS | HLT | INVD | WBINVD | XSAVES | XRSTORS | TASK_SWITCH => {
            Exit::Exception(Exception::GP)
        }
        // GETSEC and VMX's own instructions among them.
        _ => Exit::Exception(Exception::UD),
    }
}

fn decode_io(vmcs: Vmcs) -> Exit {
    const IS_READ: u64 = 1 << 3;
    const IS_STRING: u64 = 1 << 4;
    let access = vmcs.read(ro::EXIT_QUALIFICATION);
    if access & IS_STRING != 0 {
        return Exit::Exception(Exception::GP);
    }
    Exit::Io(IoInstruction {
        port: Port {
            number: (access >> 16) as u16,
            size: (access & 7) as u8 + 1,
        },
        is_write: access & IS_READ == 0,
        length: vmcs.read(ro::VMEXIT_INSTRUCTION_LEN) as u8,
    })
}

/// Whether the exit cut short the delivery of an event of this type.
pub fn was_delivering(vmcs: Vmcs, kind: u64) -> bool {
    vmcs.read(ro::IDT_VECTORING_INFO) & (event::VALID | event::TYPE) == event::VALID | kind
}

fn decode_event(vmcs: Vmcs, registers: &mut Registers, handlers: &HandlerState) -> Exit {
    let event = vmcs.read(ro::VMEXIT_INTERRUPTION_INFO);
    match event & event::TYPE {
        event::NMI => {
            handlers.nmi.store(true, Relaxed);
            return Exit::Interrupt;
        }
        // A trap, but its exit comes before RIP has moved on.
        event::INT1 => {
            let length = vmcs.read(ro::VMEXIT_INSTRUCTION_LEN);
            registers.rip = registers.rip.wrapping_add(length);
        }
        _ => {}
    }
    let mut exception = Exception::new(event as u8);
    if event & event::HAS_ERROR_CODE != 0 {
        exception.error_code = vmcs.read(ro::VMEXIT_INTERRUPTION_ERR_CODE) as u32;
    }
    match exception.vector {
        vector::PF => exception.address = LinearAddr(vmcs.read(ro::EXIT_QUALIFICATION)),
        vector::BP => exception = Exception::UD,
        vector::GP if was_delivering(vmcs, event::EXCEPTION) => return Exit::Shutdown,
        _ => {}
    }
    Exit::Exception(exception)
}
