//! The switch to ring 3, and each way back.
//!
//! The kernel uses no vector register and no FS. So those stay loaded from one system call to the next,
//! and are saved only when another thread runs, or the vCPU leaves.

use alloc::boxed::Box;
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ptr;

use motte_x86::descriptors::{USER_CS, USER_SS};
use motte_x86::{vector, xsave};

use super::vcpu::{self, Vcpu};
use super::{lock, panic};
use crate::user::State;
use crate::{Access, Gprs, PageTable, Trap, VectorState};

/// The vector by which the monitor tells of an interrupt in ring 3.
pub const UPCALL: u8 = 32;
/// The vectors for which the CPU pushes an error code.
const WITH_ERROR_CODE: u64 = 0x6022_7d00;
const TRAP_ENTRY_SIZE: u64 = 16;

global_asm!(
    r#"
    // SYSCALL and SYSRET keep these, apart from RDI and RSP.
    .macro kept_registers action, state
    \action rax, \state, {rax}
    \action rdx, \state, {rdx}
    \action rbx, \state, {rbx}
    \action rbp, \state, {rbp}
    \action rsi, \state, {rsi}
    \action r8, \state, {r8}
    \action r9, \state, {r9}
    \action r10, \state, {r10}
    \action r12, \state, {r12}
    \action r13, \state, {r13}
    \action r14, \state, {r14}
    \action r15, \state, {r15}
    .endm
    .macro load register, state, offset
    mov \register, [\state + \offset]
    .endm
    .macro store register, state, offset
    mov [\state + \offset], \register
    .endm

    .text
    .global libos_enter_user, libos_system_call, libos_traps
    // RDI is the thread's state. After a system call, RAX and R11 come back as SYSCALL left them, so R11
    // holds flags, which are never 0. After a trap it is 0.
libos_enter_user:
    push rbx
    push rbp
    mov gs:[{rsp_in_kernel}], rsp
    kept_registers load, rdi
    cmp byte ptr [rdi + {has_all_registers}], 0
    jne 1f
    load rcx, rdi, {rip}
    load r11, rdi, {rflags}
    load rsp, rdi, {rsp}
    load rdi, rdi, {rdi}
    swapgs
    sysretq
1:  mov byte ptr [rdi + {has_all_registers}], 0
    push {user_ss}
    push [rdi + {rsp}]
    push [rdi + {rflags}]
    push {user_cs}
    push [rdi + {rip}]
    load rcx, rdi, {rcx}
    load r11, rdi, {r11}
    load rdi, rdi, {rdi}
    swapgs
    iretq

    // Nothing is ever delivered in ring 0, so RSP need not point to a stack.
libos_system_call:
    swapgs
    mov gs:[{scratch}], rsp
    mov rsp, gs:[{loaded}]
    kept_registers store, rsp
    store rdi, rsp, {rdi}
    store rcx, rsp, {rip}
    store r11, rsp, {rflags}
    mov rcx, gs:[{scratch}]
    store rcx, rsp, {rsp}
    mov rsp, gs:[{rsp_in_kernel}]
    pop rbp
    pop rbx
    ret

    .balign {trap_entry_size}
libos_traps:
    .set trap_vector, 0
    .rept {upcall} + 1
    .balign {trap_entry_size}
    .if ({with_error_code} >> trap_vector) & 1 == 0
    push 0
    .endif
    .byte 0x6a, trap_vector // push
    jmp 2f
    .set trap_vector, trap_vector + 1
    .endr

2:  test byte ptr [rsp + 24], 3
    jz 3f
    swapgs
    lfence
    push rdi
    mov rdi, gs:[{loaded}]
    kept_registers store, rdi
    store rcx, rdi, {rcx}
    store r11, rdi, {r11}
    pop [rdi + {rdi}]
    pop [rdi + {vector}]
    pop [rdi + {error_code}]
    pop [rdi + {rip}]
    pop rax
    pop [rdi + {rflags}]
    pop [rdi + {rsp}]
    mov byte ptr [rdi + {has_all_registers}], 1
    xor r11d, r11d
    mov rsp, gs:[{rsp_in_kernel}]
    // An interrupt gate leaves DF and AC as the process had them.
    push 0
    popfq
    pop rbp
    pop rbx
    ret

    // The cipher's libraries execute CPUID, which faults. It is #GP if Linux has turned on CPUID faulting.
3:  cmp qword ptr [rsp], {ud}
    je 4f
    cmp qword ptr [rsp], {gp}
    jne 7f
4:  push rsi
    mov rsi, [rsp + 24]
    cmp word ptr [rsi], {cpuid_opcode}
    pop rsi
    jne 7f
    mov ebx, eax
    mov ecx, ecx
    mov eax, {cpuid_leaf}
    cmp byte ptr gs:[{is_vmx}], 0
    jne 5f
    vmmcall
    jmp 6f
5:  vmcall
6:  add rsp, 16
    add qword ptr [rsp], 2
    iretq

    // The kernel itself has faulted. Its stack is of no more use.
7:  pop rdi
    pop rax
    pop rsi
    and rsp, -4096
    wrgsbase rsp
    push 0
    popfq
    call {kernel_fault}
    "#,
    rax = const offset_of!(Gprs, rax), rcx = const offset_of!(Gprs, rcx),
    rdx = const offset_of!(Gprs, rdx), rbx = const offset_of!(Gprs, rbx),
    rsp = const offset_of!(Gprs, rsp), rbp = const offset_of!(Gprs, rbp),
    rsi = const offset_of!(Gprs, rsi), rdi = const offset_of!(Gprs, rdi),
    r8 = const offset_of!(Gprs, r8), r9 = const offset_of!(Gprs, r9),
    r10 = const offset_of!(Gprs, r10), r11 = const offset_of!(Gprs, r11),
    r12 = const offset_of!(Gprs, r12), r13 = const offset_of!(Gprs, r13),
    r14 = const offset_of!(Gprs, r14), r15 = const offset_of!(Gprs, r15),
    rip = const offset_of!(State, registers.rip),
    rflags = const offset_of!(State, registers.rflags),
    has_all_registers = const offset_of!(State, has_all_registers),
    vector = const offset_of!(State, vector),
    error_code = const offset_of!(State, error_code),
    loaded = const offset_of!(Vcpu, loaded),
    rsp_in_kernel = const offset_of!(Vcpu, rsp_in_kernel),
    scratch = const offset_of!(Vcpu, scratch),
    is_vmx = const offset_of!(Vcpu, is_vmx),
    ud = const vector::UD,
    gp = const vector::GP,
    cpuid_opcode = const 0xa20f,
    cpuid_leaf = const motte_abi::leaf::CPUID,
    user_cs = const USER_CS,
    user_ss = const USER_SS,
    upcall = const UPCALL,
    with_error_code = const WITH_ERROR_CODE,
    trap_entry_size = const TRAP_ENTRY_SIZE,
    kernel_fault = sym panic::kernel_fault,
);

const _: () = assert!(offset_of!(State, registers.gprs) == 0);

unsafe extern "C" {
    fn libos_system_call();
    fn libos_traps();
}

pub fn system_call_entry() -> u64 {
    libos_system_call as *const () as u64
}

pub fn trap_entry(vector: usize) -> u64 {
    libos_traps as *const () as u64 + vector as u64 * TRAP_ENTRY_SIZE
}

/// Writes back what the CPU holds of a thread, if it holds any.
pub fn save_loaded() {
    let vcpu = vcpu::current();
    let state = vcpu.loaded.replace(ptr::null_mut());
    if state.is_null() {
        return;
    }
    // SAFETY: a thread is saved before it is dropped, and nothing borrows these fields of a loaded one.
    // The features' state fits in the area.
    unsafe {
        xsave::save((&raw mut (*state).vectors).cast(), vcpu.vector_features);
        asm!(
            "rdfsbase {}",
            "swapgs",
            "rdgsbase {}",
            "swapgs",
            out(reg)(*state).bases.fs,
            out(reg)(*state).bases.gs,
            options(nostack, preserves_flags),
        );
    }
}

pub fn save(state: &mut Box<State>) {
    if vcpu::current().loaded.get() == &raw mut **state {
        save_loaded();
    }
}

/// Lets the kernel use them. Loading a thread or leaving the enclave then overwrites all that it leaves there.
#[cfg(feature = "cipher")]
pub fn take_vector_registers() {
    save_loaded();
    vcpu::current().has_used_vectors.set(true);
}

/// Leaves nothing of any process in the vector registers.
pub fn clear_vectors() {
    save_loaded();
    let vcpu = vcpu::current();
    static CLEARED: VectorState = VectorState::INITIAL;
    if vcpu.has_used_vectors.replace(false) {
        // SAFETY: the state is valid, and the kernel keeps nothing in those registers.
        unsafe { xsave::restore((&raw const CLEARED).cast(), vcpu.vector_features) };
    }
}

#[cold]
#[inline(never)]
fn load(state: *mut State) {
    save_loaded();
    let vcpu = vcpu::current();
    vcpu.loaded.set(state);
    vcpu.has_used_vectors.set(true);
    // SAFETY: a `State` is always valid to load.
    unsafe {
        xsave::restore((&raw const (*state).vectors).cast(), vcpu.vector_features);
        asm!(
            // A process could read the selectors that the last one has left.
            "mov ds, {null:e}", "mov es, {null:e}", "mov fs, {null:e}", "wrfsbase {fs}",
            "swapgs", "mov gs, {null:e}", "wrgsbase {gs}", "swapgs",
            null = in(reg) 0, fs = in(reg) (*state).bases.fs, gs = in(reg) (*state).bases.gs, options(nostack, preserves_flags),
        );
    }
}

#[inline(always)]
pub fn run(state: &mut Box<State>, table: &PageTable) -> Trap {
    let (vcpu, state) = (vcpu::current(), &raw mut **state);
    if vcpu.loaded.get() != state {
        load(state);
    }
    table.mmu.activate(vcpu);
    let (number, flags): (u64, u64);
    // SAFETY: the thread is borrowed, so no other vCPU touches it. It runs on a page table that gives
    // ring 3 only frames, and comes back to this stack with all other registers declared lost.
    unsafe {
        lock::release();
        asm!(
            "call libos_enter_user",
            inout("rdi") state => _, lateout("rax") number, lateout("r11") flags,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    if flags == 0 {
        return return_from_trap();
    }
    lock::acquire();
    Trap::SystemCall { number }
}

/// Not inlined, so that it takes no register from the path of a system call.
#[cold]
#[inline(never)]
fn return_from_trap() -> Trap {
    // SAFETY: the thread that `run` has borrowed is still loaded.
    let state = unsafe { &*vcpu::current().loaded.get() };
    // Waiting for the lock may leave the enclave, which loses CR2.
    let trap = decode(state.vector as u8, state.error_code as u32);
    lock::acquire();
    trap
}

fn decode(vector: u8, error_code: u32) -> Trap {
    match vector {
        UPCALL if vcpu::take_debug_trap() => Trap::Exception {
            vector: vector::DB,
            error_code: 0,
        },
        UPCALL => Trap::Interrupt,
        vector::PF => {
            let address;
            // SAFETY: it only reads a register, which the monitor keeps over an asynchronous exit.
            unsafe {
                asm!("mov {}, cr2", out(reg) address, options(nostack, nomem, preserves_flags))
            };
            Trap::PageFault {
                address,
                access: Access::from_error_code(error_code),
            }
        }
        _ => Trap::Exception { vector, error_code },
    }
}
