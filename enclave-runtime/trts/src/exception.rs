//! Exceptions, in two steps.
//!
//! The host enters with CSSA 1, and [`redirect`] makes SSA frame 0 resume in a trampoline on the
//! thread's own stack. After ERESUME the trampoline saves the vector state, runs the handlers and
//! continues at the context that they leave. Handlers thus run with CSSA 0: they can make OCALLs
//! and raise exceptions of their own.

use core::arch::global_asm;
use core::mem::offset_of;

use motte_abi::call::{CpuContext, Status, command};
use motte_abi::sgx::{ExInfo, GprSgx};
use motte_abi::x86::vector::{GP, PF};

use crate::entry::{self, CLEAR_FLAGS, DEFAULT_MXCSR, SCRUBBED_STATE};
use crate::{address_of, crash, handlers, image, leaf, start, thread::Thread};

const RED_ZONE: usize = 128;
/// Below the red zone, `motte_resume_context` parks RIP, RFLAGS and RDI.
const PARKING: usize = 24;
/// What the runtime itself needs to reach a handler.
const DISPATCH_STACK: usize = 256;
/// The header of an XSAVE area.
const XSAVE_HEADER: usize = 512;

/// `sgx_exception_info_t`. An XSAVE area follows it.
#[repr(C, align(64))]
pub struct ExceptionInfo {
    pub context: CpuContext,
    vector: u32,
    kind: u32,
    details: ExInfo,
    valid: u32,
    aex_mitigation: u32,
    xsave_size: u64,
    reserved: u64,
}

/// Runs a command that arrived with CSSA 1, on the small stack in the thread's data page.
pub extern "C" fn dispatch(
    command: i64,
    argument: usize,
    _area_start: usize,
    thread: &Thread,
    size: usize,
) -> Status {
    // SAFETY: CSSA is 1, so the CPU has filled in frame 0, and only this thread can reach it.
    let saved = unsafe { &mut *(thread.saved_state_end() as *mut GprSgx).sub(1) };
    match command {
        command::EXCEPTION => {
            redirect(thread, saved).map_or_else(crash::mark, |()| Status::SUCCESS)
        }
        command::INSPECT => crash::report(thread, saved, argument, size),
        _ => Status::ECALL_NOT_ALLOWED,
    }
}

fn redirect(thread: &Thread, saved: &mut GprSgx) -> Result<(), Status> {
    if !thread.unhandled.get().is_null() {
        return Err(Status::UNHANDLED);
    }
    // While the entry code runs, RSP may still be the host's choice.
    if !start::is_running() || entry::is_switching_stacks(saved.rip as usize) {
        return Err(Status::ENCLAVE_CRASHED);
    }
    let stack = thread.stack();
    let rsp = saved.gprs.rsp as usize;
    let xsave_size = xsave_size();
    let needed = RED_ZONE + PARKING + xsave_size + size_of::<ExceptionInfo>();
    let address = rsp.saturating_sub(needed) & !63;
    if rsp > stack.end || address < stack.start + DISPATCH_STACK {
        return Err(Status::STACK_OVERRUN);
    }
    // An interrupt leaves EXITINFO invalid, so the host cannot make up an exception.
    if saved.exit_info & GprSgx::EXIT_VALID == 0 {
        return Err(Status::ENCLAVE_CRASHED);
    }
    let vector = saved.exit_info & 0xff;
    let has_details = matches!(vector as u8, GP | PF) && leaf::identity().has_exception_info;
    let details = (thread.saved_state_end() - size_of::<(ExInfo, GprSgx)>()) as *const ExInfo;
    let info = ExceptionInfo {
        context: CpuContext::from(&*saved),
        vector,
        kind: saved.exit_info >> 8 & 7,
        details: if has_details {
            // SAFETY: EXINFO lies just below GPRSGX.

            unsafe { details.read() }
        } else {
            ExInfo::default()
        },
        valid: 1,
        aex_mitigation: 0,
        xsave_size: xsave_size as u64,
        reserved: 0,
    };
    let address = address as *mut ExceptionInfo;
    // SAFETY: this part of the thread's stack is free, as checked above. XSAVE leaves most of the
    // header as it finds it, and XRSTOR insists on zeros.
    unsafe {
        address.write(info);
        address
            .add(1)
            .byte_add(XSAVE_HEADER)
            .cast::<[u64; 8]>()
            .write([0; 8]);
    }
    saved.gprs.rsp = address as u64;
    saved.rip = address_of!("motte_exception_trampoline") as u64;
    saved.rflags &= !CLEAR_FLAGS;
    // One exception is handled once.
    saved.exit_info &= !GprSgx::EXIT_VALID;
    Ok(())
}

/// Enough for XSAVE's standard form. CPUID would say exactly, but only the host can ask it.
fn xsave_size() -> usize {
    match leaf::enabled_state() & u64::from(SCRUBBED_STATE) {
        0..8 => 832,
        8..256 => 2688,
        _ => image::ssa_frame_size(),
    }
}

/// Returns only if a handler has dealt with the exception.
extern "C" fn handle(info: *mut ExceptionInfo) {
    // SAFETY: `redirect` and the trampoline have filled it in.
    if !unsafe { handlers::motte_run_exception_handlers(info) } {
        Thread::current().unhandled.set(info);
        crash::abort();
    }
}

global_asm!(
    r#"
    .text
    .global motte_exception_trampoline, motte_resume_context
    .hidden motte_exception_trampoline, motte_resume_context

    // RSP points to the ExceptionInfo.
    .type motte_exception_trampoline, @function
motte_exception_trampoline:
    .cfi_startproc
    .cfi_signal_frame
    .cfi_escape 0x0f, 3, 0x77, 32, 0x06         // CFA = the context's RSP
    .cfi_escape 0x10, 16, 3, 0x77, 0x88, 0x01   // RIP is at RSP + 136
    mov eax, {state}
    mov edx, -1
    xsave64 [rsp + {xsave}]
    fninit
    ldmxcsr [rip + {mxcsr}]
    mov rdi, rsp
    call {handle}
    mov rdi, rsp
    .cfi_endproc

    // Continues at the ExceptionInfo in RDI, and leaves the red zone of its stack alone.
    .type motte_resume_context, @function
motte_resume_context:
    mov eax, {state}
    mov edx, -1
    xrstor64 [rdi + {xsave}]
    mov rax, [rdi + 4 * 8]
    sub rax, {red_zone} + {parking}
    mov rcx, [rdi + 7 * 8]
    mov [rax], rcx
    mov rcx, [rdi + {rflags}]
    mov [rax + 8], rcx
    mov rcx, [rdi + {rip}]
    mov [rax + 16], rcx
    mov [rdi + 4 * 8], rax
    .set .Loffset, 0
    .irp register, rax, rcx, rdx, rbx, -, rbp, rsi, -, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \register, -
    mov \register, [rdi + .Loffset]
    .endif
    .set .Loffset, .Loffset + 8
    .endr
    mov rsp, [rdi + 4 * 8]
    pop rdi
    popfq
    ret {red_zone}
    "#,
    state = const SCRUBBED_STATE,
    xsave = const size_of::<ExceptionInfo>(),
    rflags = const offset_of!(CpuContext, rflags),
    rip = const offset_of!(CpuContext, rip),
    red_zone = const RED_ZONE,
    parking = const PARKING,
    mxcsr = sym DEFAULT_MXCSR,
    handle = sym handle,
);
