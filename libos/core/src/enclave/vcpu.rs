//! The page that each vCPU has to itself, and that GS points to in ring 0.

use core::arch::asm;
use core::cell::Cell;
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use libos_abi::layout::{LINK_ADDRESS, PAGE, VCPU_DATA, VCPU_SIZE, VCPU_SSA, VCPUS, vcpu_area};
use motte_abi::leaf::{ENABLE_SYSCALL, OWN_EXCEPTIONS, OWNABLE_EXCEPTIONS, SET_UPCALL};
use motte_abi::sgx::GprSgx;
use motte_x86::descriptors::{
    self, Gate, Gdt, TablePointer, TaskStateSegment, interrupt_gate, task_state,
};
use motte_x86::{cr4, vector};

use super::leaf::leaf;
use super::mmu::PCIDS;
use super::switch::{self, UPCALL};
use crate::cpu;
use crate::user::State;

/// All zero at first. Only its own vCPU touches it, apart from its two atomic fields.
#[repr(C)]
pub struct Vcpu {
    /// The thread whose vector registers and segment bases the CPU holds, or null. While another vCPU
    /// has the kernel's lock, that can only be the thread that this one runs.
    pub loaded: Cell<*mut State>,
    /// Where `run` goes on after a trap.
    pub rsp_in_kernel: Cell<u64>,
    /// A process's, for the first instructions of a system call.
    pub scratch: Cell<u64>,
    /// Where the vCPU goes on when the host enters it again.
    pub rsp_at_exit: Cell<u64>,
    /// The state of the page table in CR3, or 0 for the kernel's own.
    pub stamp: Cell<u64>,
    /// Names the process's page table in CR3, or is 0. While another vCPU has the kernel's lock, that can
    /// only be the table of the thread that this one runs.
    pub table: AtomicU64,
    /// Asks it to change to the kernel's table while it waits for the lock.
    pub must_unload: AtomicBool,
    /// The state of the page table that each PCID was last used for.
    pub stamps: [Cell<u64>; PCIDS],
    /// The stack pointer of the innermost call of a domain, with the address to go on at on top; or 0.
    pub continuation: Cell<u64>,
    pub kernel_cr3: u64,
    pub has_pcids: bool,
    pub is_vmx: bool,
    /// Whether a process has used the vector registers since they were cleared.
    pub has_used_vectors: Cell<bool>,
    pub vector_features: u64,
    /// The entry code sets it.
    pub this: *const Self,
    index: usize,
    gdt: Gdt,
    tss: TaskStateSegment,
    idt: [Gate; UPCALL as usize + 1],
    /// Holds only the frame that the CPU pushes, and three words more.
    trap_stack: TrapStack,
}

#[repr(C, align(16))]
struct TrapStack([u64; 32]);

const _: () = assert!(size_of::<Vcpu>() <= PAGE as usize);

/// From a vCPU's page to the registers that an asynchronous exit saves.
const GPRSGX: usize = (VCPU_SSA - VCPU_DATA + PAGE) as usize - size_of::<GprSgx>();
/// A saved RFLAGS is never 0. So where the kernel has cleared it, it shows an interrupt in any ring.
const INTERRUPT_MARK: usize = GPRSGX + offset_of!(GprSgx, rflags);

#[inline(always)]
pub fn current() -> &'static Vcpu {
    let this: *const Vcpu;
    // SAFETY: in ring 0, GS points to the vCPU's page, and kernel code never changes its vCPU.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) this, const offset_of!(Vcpu, this), options(pure, nomem, nostack, preserves_flags));
        &*this
    }
}

/// The `table` and `must_unload` of any vCPU in the manifest.
pub fn shared_fields(index: usize) -> (&'static AtomicU64, &'static AtomicBool) {
    assert!(index < super::manifest().vcpus as usize);
    let vcpu = (LINK_ADDRESS + vcpu_area(index) + VCPU_DATA) as *const Vcpu;
    // SAFETY: that vCPU has a page there, and these fields are atomic.
    unsafe { (&(*vcpu).table, &(*vcpu).must_unload) }
}

/// This vCPU's number, from 0.
#[inline]
pub fn index() -> usize {
    current().index
}

#[inline(always)]
fn saved_word(offset: usize) -> &'static AtomicU64 {
    // SAFETY: the SSA frame follows the vCPU's page. The monitor uses it only while this vCPU is outside.
    unsafe { &*current().this.byte_add(offset).cast() }
}

/// Whether the host has interrupted this vCPU since `take_interrupt`, or the heap is short.
#[inline(always)]
pub fn was_interrupted() -> bool {
    let mark: u64;
    // SAFETY: it reads what `saved_word` gives, with one instruction, since each system call asks.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) mark, const INTERRUPT_MARK, options(readonly, nostack, preserves_flags));
    }
    mark != 0
}

pub fn take_interrupt() -> bool {
    saved_word(INTERRUPT_MARK).swap(0, Relaxed) != 0
}

pub fn feign_interrupt() {
    saved_word(INTERRUPT_MARK).store(1, Relaxed);
}

/// Whether the last asynchronous exit was for a debug trap, which only the monitor hears of.
pub fn take_debug_trap() -> bool {
    let exit_info = saved_word(GPRSGX + offset_of!(GprSgx, exit_info)).swap(0, Relaxed);
    exit_info as u32 == GprSgx::exit_info(vector::DB)
}

/// # Safety
/// `vcpu` is this vCPU's page, GS points to it, and this is the first call.
pub unsafe fn set_up(vcpu: *mut Vcpu, is_vmx: bool, kernel_cr3: u64) {
    // SAFETY: the caller's promise. No reference is made before the fields are valid, the atomic ones are
    // not written, and the tables never move.
    unsafe {
        (*vcpu).index = ((vcpu as u64 - LINK_ADDRESS - VCPUS) / VCPU_SIZE) as usize;
        ((*vcpu).is_vmx, (*vcpu).kernel_cr3) = (is_vmx, kernel_cr3);
        (*vcpu).vector_features = cpu::vector_features();
        let trap_stack = (&raw const (*vcpu).trap_stack).add(1) as u64;
        ptr::write(
            &raw mut (*vcpu).tss,
            task_state(trap_stack, [trap_stack; 7]),
        );
        ptr::write(&raw mut (*vcpu).gdt, Gdt::new(&raw const (*vcpu).tss));
        let gate = |vector: usize| {
            let ring = if vector == vector::BP.into() { 3 } else { 0 };
            interrupt_gate(switch::trap_entry(vector), 1, ring)
        };
        ptr::write(&raw mut (*vcpu).idt, core::array::from_fn(gate));
        descriptors::load(
            TablePointer::to(&raw const (*vcpu).gdt),
            TablePointer::to(&raw const (*vcpu).idt),
        );

        leaf(OWN_EXCEPTIONS, [OWNABLE_EXCEPTIONS.into(), 0, 0]);
        leaf(ENABLE_SYSCALL, [switch::system_call_entry(), 0, 0]);
        leaf(SET_UPCALL, [UPCALL.into(), 0, 0]);
        (*vcpu).has_pcids = read_cr4() & cr4::PCIDE != 0;
    }
}

pub fn read_cr4() -> u64 {
    let value;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, cr4", out(reg) value, options(nostack, nomem, preserves_flags)) };
    value
}
