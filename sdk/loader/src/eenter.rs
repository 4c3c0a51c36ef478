//! EENTER, and the way back. [`motte_abi::call`] describes the registers.
//!
//! The enclave may leave with any values in the registers, so the code here saves what the caller
//! needs on the stack, and trusts only RSP afterwards.

use std::arch::x86_64::__cpuid;
use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::OnceLock;

use motte_abi::leaf::{CPUID_LEAF, CPUID_SIGNATURE, EENTER, ERESUME, HypercallInstruction};

use crate::{backend::is_simulation, simulation::interrupts};

/// The way into one TCS.
#[repr(C, align(64))]
pub struct TcsEntry {
    pub(crate) tcs: usize,
    /// The code that enters it: the fastest hypercall instruction, or its stand-in for simulation or for a profile.
    code: usize,
    is_simulated: bool,
    /// OENTRY's address, for simulation.
    oentry: usize,
    /// The start and size of its OCALL area.
    pub(crate) area: (usize, usize),
}

/// RDI and RSI at EEXIT.
#[derive(Clone, Copy)]
pub struct Exit {
    pub reason: i64,
    pub value: usize,
}

impl Exit {
    /// The reason with which the signal handler ends a call that has crashed. It is none of the
    /// enclave's own, but from a hostile enclave it only means a return.
    pub const CRASHED: i64 = i64::MIN;
}

impl TcsEntry {
    /// For an enclave under the monitor that has no trusted runtime.
    pub fn bare(tcs: usize) -> Self {
        Self::new(tcs, 0, (0, 0), false)
    }

    /// Enters such an enclave with these RDI, RSI, RDX and R8, and returns theirs at its next EEXIT.
    ///
    /// # Safety
    ///
    /// The caller holds the TCS, and the enclave's host memory is `buffer`.
    #[inline(always)]
    pub unsafe fn exchange(&self, mut words: [u64; 4]) -> [u64; 4] {
        // SAFETY: the caller's promise. With `buffer` memory, the monitor restores R12 to R15.
        unsafe {
            asm!(
                "call motte_enter",
                inout("rdi") words[0],
                inout("rsi") words[1],
                inout("rdx") words[2],
                inout("r8") words[3],
                in("r10") self,
                clobber_abi("C"),
            );
        }
        words
    }

    pub(crate) fn new(tcs: usize, oentry: usize, area: (usize, usize), is_profiled: bool) -> Self {
        Self {
            tcs,
            code: if is_profiled {
                profiling_aep()
            } else {
                plain_aep()
            },
            is_simulated: is_simulation(),
            oentry,
            area,
        }
    }

    /// Enters the enclave, and returns at its next EEXIT.
    ///
    /// # Safety
    ///
    /// The caller holds the TCS, and the arguments suit the command.
    #[inline(always)]
    pub(crate) unsafe fn enter(
        &self,
        command: i64,
        argument: usize,
        area: (usize, usize),
        flags: u64,
    ) -> Exit {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_simulated {
                true => self.enter_simulated(command, argument, area, flags),
                false => self.eenter(command, argument, area, flags),
            }
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn enter_simulated(
        &self,
        command: i64,
        argument: usize,
        area: (usize, usize),
        flags: u64,
    ) -> Exit {
        // SAFETY: the caller's promise.
        interrupts::interruptibly(|| unsafe { self.eenter(command, argument, area, flags) })
    }

    /// The same with CSSA 1, for a command that takes no OCALL area but perhaps a `size`.
    ///
    /// # Safety
    ///
    /// As for [`enter`](Self::enter).
    pub(crate) unsafe fn enter_interrupted(
        &self,
        command: i64,
        argument: usize,
        size: usize,
    ) -> Exit {
        // SAFETY: the caller's promise.
        let enter = || unsafe { self.eenter(command, argument, (0, size), 0) };
        match self.is_simulated {
            true => interrupts::uninterruptibly(enter),
            false => enter(),
        }
    }

    #[inline(always)]
    unsafe fn eenter(
        &self,
        command: i64,
        argument: usize,
        (area, area_size): (usize, usize),
        flags: u64,
    ) -> Exit {
        let (reason, value);
        // SAFETY: the caller's promise. Of the general registers the code keeps only RBX and RBP,
        // so that the compiler saves the others once for a whole ECALL.
        unsafe {
            asm!(
                "call motte_enter",
                inout("rdi") command => reason,
                inout("rsi") argument => value,
                in("rdx") area,
                in("r8") area_size,
                in("r9") flags,
                in("r10") self,
                lateout("r12") _,
                lateout("r13") _,
                lateout("r14") _,
                lateout("r15") _,
                clobber_abi("C"),
            );
        }
        Exit { reason, value }
    }
}

macro_rules! label {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: only computes an address.
        unsafe {
            asm!(concat!("lea {}, [rip + ", $name, "]"), out(reg) address, options(pure, nomem, nostack));
        }
        address
    }};
}

fn aep(instruction: HypercallInstruction) -> usize {
    match instruction {
        HypercallInstruction::Enclu => label!("motte_aep_enclu"),
        HypercallInstruction::Vmmcall => label!("motte_aep_vmmcall"),
        HypercallInstruction::Vmcall => label!("motte_aep_vmcall"),
    }
}

const INSTRUCTIONS: [HypercallInstruction; 3] = [
    HypercallInstruction::Enclu,
    HypercallInstruction::Vmmcall,
    HypercallInstruction::Vmcall,
];

/// The hypercall instruction that enters a TCS, and at which its asynchronous exits arrive.
pub fn plain_aep() -> usize {
    static FASTEST: OnceLock<usize> = OnceLock::new();
    *FASTEST.get_or_init(fastest)
}

fn profiling_aep() -> usize {
    label!("motte_aep_profiling")
}

fn fastest() -> usize {
    if is_simulation() {
        return label!("motte_simulated_eenter");
    }
    let answer = __cpuid(CPUID_LEAF);
    let signature = [answer.ebx, answer.ecx, answer.edx].map(u32::to_le_bytes);
    let is_named = |instruction: &HypercallInstruction| *instruction as u32 == answer.eax;
    let named = INSTRUCTIONS.into_iter().find(is_named);
    aep(named
        .filter(|_| *signature.as_flattened() == CPUID_SIGNATURE)
        .unwrap_or(HypercallInstruction::Enclu))
}

/// Whether `rip` is where asynchronous exits arrive.
pub fn is_aep(rip: usize) -> bool {
    rip == profiling_aep() || INSTRUCTIONS.map(aep).contains(&rip)
}

/// Code that makes [`TcsEntry::enter`] return RDI and RSI, given the RSP that EENTER saw.
pub fn return_address() -> usize {
    if is_simulation() {
        label!("motte_back_simulated")
    } else {
        label!("motte_back")
    }
}

global_asm!(
    r#"
    // Only RSP can be relied on here.
    .macro return_from_enclave
    .cfi_remember_state
    cld
    ldmxcsr [rsp]
    fldcw [rsp + 4]
    .irp register, rcx, rbx, rbp
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
    ret
    .cfi_restore_state
    .endm

    // A hypercall instruction is its own AEP: with RAX = ERESUME it resumes the enclave.
    .macro aep instruction
    .global motte_aep_\instruction
    .hidden motte_aep_\instruction
motte_aep_\instruction:
    \instruction
    return_from_enclave
    .endm

    .text
    .global motte_enter, motte_back, motte_simulated_eenter, motte_back_simulated
    .hidden motte_enter, motte_back, motte_simulated_eenter, motte_back_simulated
    .type motte_enter, @function
motte_enter:
    .cfi_startproc
    .irp register, rbp, rbx
    push \register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
    .endr
    push rax
    .cfi_adjust_cfa_offset 8
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    mov rbx, [r10 + {tcs}]
    mov rcx, [r10 + {code}]
    mov eax, {eenter}
    jmp rcx

    aep enclu
    aep vmmcall
    aep vmcall

    .global motte_aep_profiling
    .hidden motte_aep_profiling
motte_aep_profiling:
    cmp eax, {eresume}
    jne motte_aep_enclu
    cld
    call {sample}
    mov eax, {eresume}
    lea rcx, [rip + motte_aep_profiling]
    jmp motte_aep_enclu

motte_simulated_eenter:
    mov r15, [r10 + {oentry}]
    mov r14, rdi
    mov rdi, rbx
    call {simulate_entry}
    mov rdi, r14
    lea rcx, [rip + motte_back_simulated]
    jmp r15
motte_back_simulated:
    call {simulate_exit}
motte_back:
    return_from_enclave
    .cfi_endproc
    .size motte_enter, . - motte_enter
    "#,
    tcs = const offset_of!(TcsEntry, tcs),
    code = const offset_of!(TcsEntry, code),
    oentry = const offset_of!(TcsEntry, oentry),
    eenter = const EENTER,
    eresume = const ERESUME,
    sample = sym crate::profile::sample,
    simulate_entry = sym crate::simulation::segment::enter,
    simulate_exit = sym crate::simulation::segment::leave,
);
