//! The GDT, the TSS and the IDT, and the segment registers that are loaded from them.
//!
//! The monitor and a P-enclave need the same tables: flat code and data for rings 0 and 3, and a TSS
//! that names the stacks for exceptions. The selectors are Linux's, so that CS and SS stay valid
//! while a CPU passes between Linux's tables and the monitor's.

use core::arch::asm;
use core::sync::atomic::AtomicU64;

use x86_64::structures::gdt::{DescriptorFlags, SegmentSelector};
pub use x86_64::structures::tss::TaskStateSegment;
use x86_64::{PrivilegeLevel, VirtAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const KERNEL_CS: u16 = 0x10;
pub const KERNEL_SS: u16 = 0x18;
pub const USER_SS: u16 = 0x2b;
pub const USER_CS: u16 = 0x33;
pub const TSS_SELECTOR: u16 = 0x40;
/// The value of STAR with which SYSCALL and SYSRET load those selectors. AMD's SYSRET takes the
/// RPL of SS from here.
pub const STAR: u64 = (USER_SS as u64 - 8) << 48 | (KERNEL_CS as u64) << 32;
const _: () = assert!(KERNEL_SS == KERNEL_CS + 8 && USER_CS == USER_SS + 8);

/// A TSS with these tops of stacks, for ring 0 and for IST 1 to 7. It gives ring 3 no port.
pub fn task_state(rsp0: u64, ist: [u64; 7]) -> TaskStateSegment {
    let mut tss = TaskStateSegment::new();
    tss.privilege_stack_table = [rsp0, 0, 0].map(VirtAddr::new);
    tss.interrupt_stack_table = ist.map(VirtAddr::new);
    tss.iomap_base = u16::MAX;
    tss
}

/// The descriptors of the five selectors. They are atomic because LTR marks the TSS busy.
#[repr(C)]
pub struct Gdt([AtomicU64; 10]);

impl Gdt {
    /// The TSS must stay where it is for as long as this table is loaded.
    pub fn new(tss: *const TaskStateSegment) -> Self {
        let mut entries = [0; 10];
        let index = |selector: u16| usize::from(selector / 8);
        entries[index(KERNEL_CS)] = DescriptorFlags::KERNEL_CODE64.bits();
        entries[index(KERNEL_SS)] = DescriptorFlags::KERNEL_DATA.bits();
        entries[index(USER_SS)] = DescriptorFlags::USER_DATA.bits();
        entries[index(USER_CS)] = DescriptorFlags::USER_CODE64.bits();
        // The `x86_64` crate would stretch the limit over the I/O bitmap, which must lie beyond it.
        const AVAILABLE_TSS: u64 = 0x89 << 40;
        let (base, limit) = (tss as u64, size_of::<TaskStateSegment>() as u64 - 1);
        let low = limit | (base & 0xff_ffff) << 16 | AVAILABLE_TSS | (base >> 24) << 56;
        entries[index(TSS_SELECTOR)..].copy_from_slice(&[low, base >> 32]);
        Self(entries.map(AtomicU64::new))
    }
}

/// An entry of an IDT.
pub type Gate = x86_64::structures::idt::Entry<()>;

/// An interrupt gate to `handler` in ring 0, which code up to ring `dpl` may invoke with INT. It
/// switches to the stack `ist` of the TSS, from 1 to 7, unless that is 0.
pub fn interrupt_gate(handler: u64, ist: u16, dpl: u16) -> Gate {
    let mut gate = Gate::missing();
    // SAFETY: a gate does nothing until it is loaded, and whoever loads it answers for it.
    unsafe {
        let options = gate.set_handler_addr(VirtAddr::new(handler));
        options.set_code_selector(SegmentSelector(KERNEL_CS));
        options.set_privilege_level(PrivilegeLevel::from_u16(dpl));
        if ist != 0 {
            options.set_stack_index(ist - 1);
        }
    }
    gate
}

/// The operand of LGDT and LIDT.
#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
pub struct TablePointer {
    pub limit: u16,
    pub base: u64,
}

impl TablePointer {
    pub fn to<T>(table: *const T) -> Self {
        let (limit, base) = (size_of::<T>() as u16 - 1, table as u64);
        Self { limit, base }
    }
}

/// Loads GDTR, TR and IDTR.
///
/// # Safety
/// This is ring 0. `gdt` is a [`Gdt`] that was not loaded before, and the tables, the TSS, its
/// stacks and the handlers stay valid for as long as they are loaded.
pub unsafe fn load(gdt: TablePointer, idt: TablePointer) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("lgdt [{}]", "ltr {:x}", "lidt [{}]", in(reg) &gdt, in(reg) TSS_SELECTOR, in(reg) &idt, options(nostack));
    }
}

/// A segment register with its hidden part, as a VMCB holds it. GDTR and IDTR have only a limit
/// and a base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    pub selector: u16,
    /// Bits 40 to 47 and 52 to 55 of the descriptor, packed.
    pub attributes: u16,
    pub limit: u32,
    pub base: u64,
}

impl Segment {
    pub const PRESENT: u16 = 1 << 7;
    pub const BUSY_TSS: u16 = 0x8b;

    pub const fn new(selector: u16, attributes: u16, limit: u32, base: u64) -> Self {
        Self {
            selector,
            attributes,
            limit,
            base,
        }
    }

    /// Flat 64-bit code, for the ring in the selector's low bits.
    pub const fn code(selector: u16) -> Self {
        Self::new(selector, 0xa9b | (selector & 3) << 5, u32::MAX, 0)
    }

    pub const fn stack(selector: u16) -> Self {
        Self::new(selector, 0xc93 | (selector & 3) << 5, u32::MAX, 0)
    }

    pub const fn is_64_bit(self) -> bool {
        self.attributes & 1 << 9 != 0
    }

    pub const fn dpl(self) -> u8 {
        (self.attributes >> 5 & 3) as u8
    }

    /// For GDTR or IDTR.
    pub const fn pointer(self) -> TablePointer {
        let (limit, base) = (self.limit as u16, self.base);
        TablePointer { limit, base }
    }
}

/// The registers with which ring 0 sets up its paging and its descriptor tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SystemRegisters {
    pub cr3: u64,
    pub kernel_gs_base: u64,
    pub gdtr: Segment,
    pub idtr: Segment,
    pub ldtr: Segment,
    pub tr: Segment,
}

impl SystemRegisters {
    /// VMX enters a guest only with a busy TSS in TR, so there is one, too short to be used.
    pub fn without_descriptor_tables(cr3: u64) -> Self {
        Self {
            cr3,
            tr: Segment::new(0, Segment::BUSY_TSS, 0, 0),
            ..Self::default()
        }
    }
}

/// What must be kept of interrupted code, beside its [`Registers`](crate::Registers), to resume it
/// in any ring and even inside a page-fault handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TrapFrame {
    pub cr2: u64,
    pub cs: Segment,
    /// Its DPL is the CPL, even if the selector is null.
    pub ss: Segment,
}

impl TrapFrame {
    pub const KERNEL: Self = Self::flat(KERNEL_CS, KERNEL_SS);
    pub const USER: Self = Self::flat(USER_CS, USER_SS);

    const fn flat(cs: u16, ss: u16) -> Self {
        let (cs, ss) = (Segment::code(cs), Segment::stack(ss));
        Self { cr2: 0, cs, ss }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected words follow the figures of SDM volume 3A, chapters 3, 7 and 9.
    #[test]
    fn the_tables_have_the_manuals_layout() {
        let gdt = Gdt::new(0xffff_8123_4567_89a0u64 as *const _);
        let expected = [
            0,
            0,
            0x00af_9b00_0000_ffff,
            0x00cf_9300_0000_ffff,
            0,
            0x00cf_f300_0000_ffff,
            0x00af_fb00_0000_ffff,
            0,
            0x4500_8967_89a0_0067,
            0xffff_8123,
        ];
        assert_eq!(gdt.0.map(AtomicU64::into_inner), expected);
        for (ist, dpl, options) in [(0, 0, 0x8e00), (1, 3, 0xee01), (7, 0, 0x8e07)] {
            let gate = interrupt_gate(0xffff_8123_4567_89a0, ist, dpl);
            // SAFETY: a gate is sixteen bytes without padding.
            let words: [u64; 2] = unsafe { core::mem::transmute(gate) };
            assert_eq!(words, [0x4567_0000_0010_89a0 | options << 32, 0xffff_8123]);
        }
    }
}
