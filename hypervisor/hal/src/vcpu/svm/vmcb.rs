//! The Virtual Machine Control Block (AMD APM volume 2, appendices B and C).

use core::mem::offset_of;

use motte_x86::descriptors::{Segment, SystemRegisters, TrapFrame};
use motte_x86::{Access, DR6_SINGLE_STEP, Exception, GuestPhysAddr, LinearAddr, PhysAddr};
use motte_x86::{efer, vector};
use zerocopy::FromBytes;

use crate::cpu::{self, Port};
use crate::vcpu::{Context, Exit, IoInstruction};

/// Exit codes. From `INTR` on, each also names its intercept.
pub mod exit {
    pub const EXCEPTION: u32 = 0x40;
    pub const INTR: u32 = 0x60;
    pub const NMI: u32 = 0x61;
    pub const IDTR_READ: u32 = 0x66;
    pub const GDTR_READ: u32 = 0x67;
    pub const LDTR_READ: u32 = 0x68;
    pub const TR_READ: u32 = 0x69;
    pub const RDPMC: u32 = 0x6f;
    pub const CPUID: u32 = 0x72;
    pub const RSM: u32 = 0x73;
    pub const INVD: u32 = 0x76;
    pub const HLT: u32 = 0x78;
    pub const INVLPGA: u32 = 0x7a;
    pub const IOIO: u32 = 0x7b;
    pub const MSR: u32 = 0x7c;
    pub const TASK_SWITCH: u32 = 0x7d;
    pub const SHUTDOWN: u32 = 0x7f;
    pub const VMRUN: u32 = 0x80;
    pub const VMMCALL: u32 = 0x81;
    pub const VMLOAD: u32 = 0x82;
    pub const VMSAVE: u32 = 0x83;
    pub const STGI: u32 = 0x84;
    pub const CLGI: u32 = 0x85;
    pub const SKINIT: u32 = 0x86;
    pub const WBINVD: u32 = 0x89;
    pub const MONITOR: u32 = 0x8a;
    pub const MWAIT: u32 = 0x8b;
    pub const XSETBV: u32 = 0x8d;
    pub const RDPRU: u32 = 0x8e;
    pub const NPF: u32 = 0x400;

    pub const INVALID: u32 = u32::MAX;
}

pub const fn intercepts(codes: &[u32]) -> u64 {
    match codes {
        [] => 0,
        [code, rest @ ..] => 1 << (*code - exit::INTR) | intercepts(rest),
    }
}

/// EVENTINJ and EXITINTINFO.
pub mod event {
    pub const TYPE: u64 = 7 << 8;
    pub const INTERRUPT: u64 = 0;
    pub const EXCEPTION: u64 = 3 << 8;
    pub const SOFTWARE: u64 = 4 << 8;
    pub const HAS_ERROR_CODE: u64 = 1 << 11;
    pub const VALID: u64 = 1 << 31;
}

/// The host's RFLAGS.IF, not the guest's, masks physical interrupts.
pub const V_INTR_MASKING: u64 = 1 << 24;
/// A virtual interrupt is pending.
pub const V_IRQ: u64 = 1 << 8;
pub const V_IGN_TPR: u64 = 1 << 20;
pub const V_INTR_VECTOR_SHIFT: u32 = 32;
pub const NP_ENABLE: u64 = 1;
pub const INVLPGB_ENABLE: u64 = 1 << 7;

const IO_IS_READ: u64 = 1 << 0;
const IO_IS_STRING: u64 = 1 << 2;

#[derive(FromBytes)]
#[repr(C, align(4096))]
pub(crate) struct Vmcb {
    pub intercept_cr_reads: u16,
    pub intercept_cr_writes: u16,
    pub intercept_dr: u32,
    pub intercept_exceptions: u32,
    intercept_instructions: [u32; 2],
    reserved1: [u32; 11],
    pub iopm_base_pa: PhysAddr,
    pub msrpm_base_pa: PhysAddr,
    tsc_offset: u64,
    pub guest_asid: u32,
    pub tlb_control: u32,
    pub v_intr: u64,
    pub interrupt_shadow: u64,
    /// Only the low half is compared, because QEMU does not sign-extend `INVALID`.
    pub exitcode: u32,
    exitcode_high: u32,
    pub exitinfo1: u64,
    pub exitinfo2: u64,
    pub exitintinfo: u64,
    pub nested_control: u64,
    reserved2: [u64; 2],
    pub eventinj: u64,
    pub n_cr3: PhysAddr,
    reserved3: [u64; 2],
    pub nrip: u64,
    reserved4: [u64; 102],

    pub es: Segment,
    pub cs: Segment,
    pub ss: Segment,
    pub ds: Segment,
    pub fs: Segment,
    pub gs: Segment,
    pub gdtr: Segment,
    pub ldtr: Segment,
    pub idtr: Segment,
    pub tr: Segment,
    reserved5: [u8; 43],
    pub cpl: u8,
    reserved6: u32,
    pub efer: u64,
    reserved7: [u64; 14],
    pub cr4: u64,
    pub cr3: u64,
    pub cr0: u64,
    pub dr7: u64,
    pub dr6: u64,
    pub rflags: u64,
    pub rip: u64,
    reserved8: [u64; 11],
    pub rsp: u64,
    reserved9: [u64; 3],
    pub rax: u64,
    /// STAR, LSTAR, CSTAR and SFMASK.
    pub syscall_msrs: [u64; 4],
    pub kernel_gs_base: u64,
    pub sysenter_cs: u64,
    sysenter_pointers: [u64; 2],
    pub cr2: u64,
    reserved10: [u64; 4],
    pub g_pat: u64,
    reserved11: [u64; 14],
    pub spec_ctrl: u64,
}

const _: () = {
    assert!(offset_of!(Vmcb, iopm_base_pa) == 0x40 && offset_of!(Vmcb, exitcode) == 0x70);
    assert!(offset_of!(Vmcb, eventinj) == 0xa8 && offset_of!(Vmcb, nrip) == 0xc8);
    assert!(offset_of!(Vmcb, es) == 0x400 && offset_of!(Vmcb, cpl) == 0x4cb);
    assert!(offset_of!(Vmcb, cr4) == 0x548 && offset_of!(Vmcb, rsp) == 0x5d8);
    assert!(offset_of!(Vmcb, rax) == 0x5f8 && offset_of!(Vmcb, cr2) == 0x640);
    assert!(offset_of!(Vmcb, g_pat) == 0x668 && offset_of!(Vmcb, spec_ctrl) == 0x6e0);
    assert!(size_of::<Vmcb>() == 4096);
};

impl Vmcb {
    pub fn intercept(&mut self, set: u64) {
        self.intercept_instructions = [set as u32, (set >> 32) as u32];
    }

    pub fn context(&self) -> Context {
        Context {
            cpl: self.cpl,
            is_64_bit: self.efer & efer::LMA != 0 && self.cs.is_64_bit(),
            cr3: self.cr3,
            cr4: self.cr4,
        }
    }

    /// Leaves nothing of the last enclave, but for its data segments. The exceptions in `owned` do not exit.
    pub fn load(
        &mut self,
        intercepts: u64,
        owned: u32,
        system: &SystemRegisters,
        frame: &TrapFrame,
    ) {
        self.intercept(intercepts);
        self.intercept_exceptions = !owned;
        (self.cr3, self.kernel_gs_base) = (system.cr3, system.kernel_gs_base);
        (self.gdtr, self.idtr) = (system.gdtr, system.idtr);
        (self.ldtr, self.tr) = (system.ldtr, system.tr);
        (self.cs, self.ss, self.cpl) = (frame.cs, frame.ss, frame.ss.dpl());
        self.set_cr2(frame.cr2);
    }

    /// Sets the register too, because Bochs's VMRUN does not load it.
    fn set_cr2(&mut self, address: u64) {
        self.cr2 = address;
        // SAFETY: the monitor does not use CR2.
        unsafe { cpu::write_cr2(address) };
    }

    pub fn inject(&mut self, exception: Exception) {
        match exception.vector {
            vector::PF => self.set_cr2(exception.address.0),
            vector::DB => self.dr6 |= DR6_SINGLE_STEP,
            _ => {}
        }
        self.eventinj = event::VALID | event::EXCEPTION | u64::from(exception.vector);
        if exception.has_error_code() {
            self.eventinj |= event::HAS_ERROR_CODE | u64::from(exception.error_code) << 32;
        }
    }

    /// Whether the exit is for a #GP in the delivery of an exception.
    pub fn could_not_deliver(&self) -> bool {
        self.exitcode == exit::EXCEPTION + u32::from(vector::GP)
            && self.exitintinfo & (event::VALID | event::TYPE) == event::VALID | event::EXCEPTION
    }

    /// Whether the exit came before a virtual interrupt's delivery, or during that of any interrupt.
    pub fn missed_interrupt(&self) -> bool {
        self.v_intr & V_IRQ != 0
            || self.exitintinfo & (event::VALID | event::TYPE) == event::VALID | event::INTERRUPT
    }

    /// The interrupted event, unless running the instruction again will raise it.
    pub fn event_to_repeat(&self) -> u64 {
        let (event, kind) = (self.exitintinfo, self.exitintinfo & event::TYPE);
        if event & event::VALID == 0 {
            return 0;
        }
        let is_from_instruction =
            kind == event::SOFTWARE || (kind == event::EXCEPTION && matches!(event as u8, 3 | 4));
        if is_from_instruction { 0 } else { event }
    }

    /// Every call of an enclave ends in VMMCALL, so that needs no call of a function.
    #[inline]
    pub fn exit_reason(&self) -> Exit {
        match self.exitcode {
            exit::VMMCALL => Exit::Hypercall,
            _ => self.other_exit_reason(),
        }
    }

    #[inline(never)]
    fn other_exit_reason(&self) -> Exit {
        match self.exitcode {
            exit::INTR | exit::NMI => Exit::Interrupt,
            exit::CPUID => Exit::Cpuid,
            exit::XSETBV => Exit::Xsetbv,
            exit::MSR if self.exitinfo1 == 0 => Exit::ReadMsr,
            exit::MSR => Exit::WriteMsr,
            exit::IOIO if self.exitinfo1 & IO_IS_STRING == 0 => Exit::Io(IoInstruction {
                port: Port {
                    number: (self.exitinfo1 >> 16) as u16,
                    size: (self.exitinfo1 >> 4 & 7) as u8,
                },
                is_write: self.exitinfo1 & IO_IS_READ == 0,
                length: self.exitinfo2.wrapping_sub(self.rip) as u8,
            }),
            exit::NPF => {
                let access = Access::from_error_code(self.exitinfo1 as u32);
                Exit::NestedPageFault(GuestPhysAddr(self.exitinfo2), access)
            }
            exit::SHUTDOWN | exit::INVALID => Exit::Shutdown,
            code @ exit::EXCEPTION..exit::INTR => match (code - exit::EXCEPTION) as u8 {
                // An INIT, which VM_CR.R_INIT made harmless.
                vector::SX => Exit::Handled,
                vector::BP => Exit::Exception(Exception::UD),
                vector => {
                    let mut exception = Exception::new(vector);
                    if exception.has_error_code() {
                        exception.error_code = self.exitinfo1 as u32;
                    }
                    if vector == vector::PF {
                        exception.address = LinearAddr(self.exitinfo2);
                    }
                    Exit::Exception(exception)
                }
            },
            // Control and debug registers come first among the codes.
            ..exit::EXCEPTION
            | exit::HLT
            | exit::IOIO
            | exit::INVD
            | exit::WBINVD
            | exit::TASK_SWITCH => Exit::Exception(Exception::GP),
            _ => Exit::Exception(Exception::UD),
        }
    }
}
