//! Domains: code whose panic is an error for its caller, and not the kernel's end.
//!
//! A domain gets and returns only values that own nothing, and captures nothing. So when its frames are
//! abandoned, the caller's state is as it was before the call.

use core::arch::asm;
use core::cell::Cell;

use crate::{Panicked, kernel_local};

kernel_local! {
    /// The stack pointer of the innermost call, with the address to go on at on top; or 0.
    static CONTINUATION: Cell<u64> = Cell::new(0);
}

struct Call<A, R> {
    function: fn(A) -> R,
    argument: A,
    result: Result<R, Panicked>,
}

extern "C" fn enter<A: Copy, R>(call: &mut Call<A, R>) {
    call.result = Ok((call.function)(call.argument));
}

/// `function` must not release the kernel's lock.
#[inline]
pub fn call<A: Copy, R: Copy>(function: fn(A) -> R, argument: A) -> Result<R, Panicked> {
    let mut call = Call {
        function,
        argument,
        result: Err(Panicked),
    };
    let outer = CONTINUATION.get();
    // SAFETY: both ways to the label leave the stack as it was, and all other registers are declared lost.
    unsafe {
        asm!(
            "push rbx", "push rbp", "lea rax, [rip + 2f]", "push rax", "push rax",
            "mov [rsi], rsp",
            "call {enter}",
            "2:",
            "add rsp, 16", "pop rbp", "pop rbx",
            enter = sym enter::<A, R>,
            inout("rdi") &raw mut call => _, inout("rsi") CONTINUATION.as_ptr() => _,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    CONTINUATION.set(outer);
    call.result
}

/// Returns only if no domain runs.
pub(super) fn abandon() {
    let rsp = CONTINUATION.get();
    // Another vCPU's continuation would lead to a stack that is in use.
    let this_stack = core::ptr::from_ref(super::vcpu::current()) as u64;
    if this_stack.wrapping_sub(rsp) < libos_abi::layout::VCPU_SIZE / 2 {
        // SAFETY: `call` is still running on this stack. The frames above it are leaked, not dropped.
        unsafe { asm!("mov rsp, {}", "jmp [rsp]", in(reg) rsp, options(noreturn)) };
    }
}
