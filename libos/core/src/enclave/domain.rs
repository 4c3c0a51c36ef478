//! Domains: code whose panic is an error for its caller, and not the kernel's end.
//!
//! A domain gets and returns only values that own nothing, and captures nothing. So when its frames are
//! abandoned, the caller's state is as it was before the call.

use core::arch::asm;

use super::vcpu;
use crate::Panicked;

struct Call<A, R> {
    function: fn(A) -> R,
    argument: A,
    result: Result<R, Panicked>,
}

extern "C" fn enter<A: Copy, R>(call: &mut Call<A, R>) {
    call.result = Ok((call.function)(call.argument));
}

#[inline]
pub fn call<A: Copy, R: Copy>(function: fn(A) -> R, argument: A) -> Result<R, Panicked> {
    let mut call = Call {
        function,
        argument,
        result: Err(Panicked),
    };
    let continuation = &vcpu::current().continuation;
    let outer = continuation.get();
    // SAFETY: both ways to the label leave the stack as it was, and all other registers are declared lost.
    unsafe {
        asm!(
            "push rbx", "push rbp", "lea rax, [rip + 2f]", "push rax", "push rax",
            "mov [rsi], rsp",
            "call {enter}",
            "2:",
            "add rsp, 16", "pop rbp", "pop rbx",
            enter = sym enter::<A, R>,
            inout("rdi") &raw mut call => _, inout("rsi") continuation.as_ptr() => _,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    continuation.set(outer);
    call.result
}

/// Returns only if no domain runs.
pub(super) fn abandon() {
    let rsp = vcpu::current().continuation.get();
    if rsp != 0 {
        // SAFETY: `call` is still running on this stack. The frames above it are leaked, not dropped.
        unsafe { asm!("mov rsp, {}", "jmp [rsp]", in(reg) rsp, options(noreturn)) };
    }
}
