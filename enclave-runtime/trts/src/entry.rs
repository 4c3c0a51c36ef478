//! The first and last instructions inside the enclave. [`motte_abi::call`] describes the registers.
//!
//! A thread that enters with CSSA 0 is either idle or parked in an OCALL. One that enters with
//! CSSA 1 has been interrupted at some instruction, possibly one of these, so that path shares no
//! variable with the first.

use core::arch::global_asm;
use core::mem::offset_of;

use motte_abi::call::{Status, command, exit};
use motte_abi::layout::{CONTROL_PAGE_BELOW_TCS, GlobalData};
use motte_abi::leaf::{EEXIT, Gate};
use motte_abi::x86::rflags;

use crate::leaf::GATE;
use crate::{address_of, ecall, exception, start, thread::Thread};

/// The direction and alignment-check flags, which compiled code takes to be clear.
pub const CLEAR_FLAGS: u64 = rflags::DF | rflags::AC;
/// The low half of an XSAVE mask for all state but PKRU, which holds rights and no data.
pub const SCRUBBED_STATE: u32 = !(1 << 9);
pub static DEFAULT_MXCSR: u32 = 0x1f80;

/// An XSAVE area that puts every register in its initial state.
#[repr(C, align(64))]
pub struct InitialState([u32; 144]);

pub static INITIAL_STATE: InitialState = {
    let mut words = [0; 144];
    words[6] = DEFAULT_MXCSR;
    InitialState(words)
};

unsafe extern "C" {
    /// Parks the thread and leaves the enclave, until the host answers with OCALL_RETURN.
    #[link_name = "motte_call_host"]
    pub safe fn call_host(request: i64, argument: usize) -> usize;

    /// Returns from the innermost entry, dropping every stack frame since.
    pub fn motte_unwind_to_entry(status: Status) -> !;
}

/// The code that may run with the host's RSP, or while the thread is parked.
pub fn switching_stacks() -> core::ops::Range<usize> {
    address_of!("motte_entry_start")..address_of!("motte_entry_end")
}

global_asm!(
    r#"
    .macro sanitise
    pushfq
    and qword ptr [rsp], ~{clear_flags}
    popfq
    fninit
    .endm

    .text
    .global enclave_entry, motte_call_host, motte_unwind_to_entry, motte_entry_start, motte_entry_end
    .hidden motte_call_host, motte_unwind_to_entry, motte_entry_start, motte_entry_end

    .type motte_call_host, @function
motte_call_host:
    push rbx
    push rbp
    push r12
    push r13
    push r14
    push r15
    push rax
    // The entry code may push this far, and cannot wait for the stack to grow.
    test [rsp - 64], eax
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    // No handler may run from here on: an OCALL of its own would be parked over this one.
motte_entry_start:
    mov fs:[{parked}], rsp
    jmp .Lleave

    // RAX: CSSA, RBX: TCS, RCX: where to leave to.
    .type enclave_entry, @function
enclave_entry:
    .cfi_startproc
    .cfi_undefined rip
    test eax, eax
    jnz .Linterrupted
    mov fs:[{host_rip}], rcx
    mov fs:[{host_rsp}], rsp
    mov fs:[{host_rbp}], rbp
    cmp byte ptr [rip + {state}], {crashed}
    je .Lcrashed
    mov rax, fs:[{parked}]
    test rax, rax
    jz .Lidle
    mov rsp, rax
    cmp rdi, {ocall_return}
    jne .Lcall

    sanitise
    ldmxcsr [rsp]
    fldcw [rsp + 4]
    pop rax
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbp
    pop rbx
    mov rax, rsi
    ret

.Lidle:
    mov rcx, rbx
    sub rcx, [rip + g_global_data + {stack_top_below_tcs}]
    mov rsp, rcx
.Lcall:
    sanitise
    ldmxcsr [rip + {mxcsr}]
    push rax
    push qword ptr fs:[{entered}]
    mov fs:[{entered}], rsp
    lea rcx, [rbx - {control_page}]
    xor ebp, ebp
    call {ecall}
.Lreturn:
    pop qword ptr fs:[{entered}]
    pop qword ptr fs:[{parked}]
.Lleave_with_status:
    mov esi, eax
    mov rdi, {exit_return}
.Lleave:
    mov rbx, fs:[{host_rip}]
    mov rbp, fs:[{host_rbp}]
    mov rsp, fs:[{host_rsp}]

    // RBX, RSP and RBP are the host's; RDI and RSI are the message. Nothing else may leave.
.Lscrub:
    mov eax, {scrubbed_state}
    mov edx, -1
    xrstor64 [rip + {initial_state}]
    mov eax, {eexit}
    .irp register, ecx, edx, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
    xor \register, \register
    .endr
    .if {simulation}
    jmp rbx
    .endif
    cmp byte ptr [rip + {gate}], {gate_vmmcall}
    jne .Lother_gate
    vmmcall
    ud2
.Lother_gate:
    jb .Lenclu
    vmcall
    ud2
.Lenclu:
    enclu
    ud2

.Lcrashed:
    mov eax, {status_crashed}
    jmp .Lleave_with_status

.Linterrupted:
    mov r12, rsp
    mov r13, rcx
    mov r14d, eax
    mov eax, {status_crashed}
    cmp r14d, 1
    jne .Lleave_interrupted
    // The rest of the control page, just below the TCS, is this path's stack.
    mov rsp, rbx
    sanitise
    ldmxcsr [rip + {mxcsr}]
    lea rcx, [rbx - {control_page}]
    call {exception}
.Lleave_interrupted:
    mov esi, eax
    mov rdi, {exit_return}
    mov rbx, r13
    mov rsp, r12
    jmp .Lscrub
motte_entry_end:
    .cfi_endproc
    .size enclave_entry, . - enclave_entry

    .type motte_unwind_to_entry, @function
motte_unwind_to_entry:
    mov eax, edi
    mov rsp, fs:[{entered}]
    jmp .Lreturn
    "#,
    clear_flags = const CLEAR_FLAGS,
    scrubbed_state = const SCRUBBED_STATE,
    host_rip = const offset_of!(Thread, host_rip),
    host_rsp = const offset_of!(Thread, host_rsp),
    host_rbp = const offset_of!(Thread, host_rbp),
    parked = const offset_of!(Thread, parked),
    entered = const offset_of!(Thread, entered),
    stack_top_below_tcs = const offset_of!(GlobalData, layout.threads.stack_top_below_tcs),
    control_page = const CONTROL_PAGE_BELOW_TCS,
    ocall_return = const command::OCALL_RETURN,
    exit_return = const exit::RETURN,
    status_crashed = const Status::ENCLAVE_CRASHED.0,
    crashed = const start::CRASHED,
    eexit = const EEXIT,
    simulation = const crate::SIMULATION as u8,
    gate_vmmcall = const Gate::Vmmcall as u8,
    gate = sym GATE,
    state = sym start::STATE,
    mxcsr = sym DEFAULT_MXCSR,
    initial_state = sym INITIAL_STATE,
    ecall = sym ecall::dispatch,
    exception = sym exception::redirect::dispatch,
);
