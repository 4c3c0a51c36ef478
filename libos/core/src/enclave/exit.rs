//! EEXIT with a request, and the way back. The host sees no register but the request's four.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use libos_abi::request::Words;
use motte_abi::leaf::EEXIT;

use super::vcpu::{self, Vcpu};
use super::{mmu, switch};

global_asm!(
    r#"
    .text
    .global libos_leave, libos_return_from_host
libos_leave:
    push rbx
    push rbp
    mov gs:[{rsp_at_exit}], rsp
    // The monitor gives the host back its RBX, RCX, RSP, RBP, R12 to R15 and flags.
    xor r9d, r9d
    xor r10d, r10d
    xor r11d, r11d
    mov eax, {eexit}
    cmp byte ptr gs:[{is_vmx}], 0
    jne 1f
    vmmcall
1:  vmcall

    // From `_start`, with the vCPU in R10 and its stack in R11.
libos_return_from_host:
    wrgsbase r10
    mov rsp, r11
    push 0
    popfq
    pop rbp
    pop rbx
    ret
    "#,
    rsp_at_exit = const offset_of!(Vcpu, rsp_at_exit),
    is_vmx = const offset_of!(Vcpu, is_vmx),
    eexit = const EEXIT,
);

/// It touches only this vCPU's own state, so it works with or without the lock.
pub fn call_host(mut words: Words) -> Words {
    switch::clear_vectors();
    mmu::load_kernel_table(vcpu::current());
    // SAFETY: the vCPU comes back here, with its own stack, GS base and flags, and with all other
    // registers declared lost.
    unsafe {
        asm!(
            "call libos_leave",
            inout("rdi") words[0], inout("rsi") words[1], inout("rdx") words[2], inout("r8") words[3],
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    words
}
