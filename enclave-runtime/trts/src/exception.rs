//! The way from an exception to the enclave's handlers, and back.
//!
//! It starts with a [`Delivery`] record and a jump to `motte_exception_entry`. The monitor does
//! both itself where it can. Otherwise the host enters with CSSA 1, and [`redirect`] arranges them
//! for ERESUME. The entry saves all registers on the thread's own stack, runs the handlers and
//! continues at the context that they leave. Handlers thus run with CSSA 0: they can make OCALLs
//! and raise exceptions of their own.

use core::arch::global_asm;
use core::cell::Cell;
use core::mem::offset_of;

use motte_abi::call::{CpuContext, Status, command};
use motte_abi::delivery::{CLEARED_FLAGS, Delivery};
use motte_abi::sgx::{ExInfo, GprSgx};
use motte_abi::x86::vector::{GP, PF};

use crate::entry::{self, DEFAULT_MXCSR, SCRUBBED_STATE};
use crate::{address_of, crash, handlers, image, leaf, start, thread::Thread};

const RED_ZONE: usize = 128;
/// Below the red zone, `motte_resume_context` parks RIP, RFLAGS and RDI.
const PARKING: usize = 24;
/// What aligning the context and reaching a handler may take.
const DISPATCH_STACK: usize = 320;
/// The header of an XSAVE area.
const XSAVE_HEADER: usize = 512;

/// `sgx_exception_info_t`. An XSAVE area follows it.
#[repr(C, align(64))]
pub struct ExceptionInfo {
    pub context: CpuContext,
    pub vector: u32,
    kind: u32,
    pub details: ExInfo,
    valid: u32,
    aex_mitigation: u32,
    xsave_size: u64,
    reserved: u64,
}

/// What `motte_exception_entry` needs before it has a register or a stack to compute with.
#[repr(C)]
pub struct Landing {
    delivery: Cell<*mut Delivery>,
    /// The values of RSP that leave room on this thread's stack.
    lowest_rsp: Cell<usize>,
    highest_rsp: Cell<usize>,
    /// How far below RSP the [`ExceptionInfo`] goes.
    depth: Cell<usize>,
    entry_code: [Cell<usize>; 2],
    rax: Cell<usize>,
}

const ABOVE_XSAVE: usize = RED_ZONE + PARKING;

impl Landing {
    pub fn prepare(&self, thread: &Thread) {
        let (stack, code) = (thread.stack(), entry::switching_stacks());
        self.depth
            .set(ABOVE_XSAVE + xsave_size() + size_of::<ExceptionInfo>());
        self.lowest_rsp
            .set(stack.start + self.depth.get() + DISPATCH_STACK);
        self.highest_rsp.set(stack.end);
        self.entry_code[0].set(code.start);
        self.entry_code[1].set(code.end);
        let delivery = (thread.saved_state_end() - Delivery::FROM_FRAME_END) as *mut Delivery;
        self.delivery.set(delivery);
        // SAFETY: the record is in this thread's SSA frame.
        unsafe {
            (*delivery).handler = address_of!("motte_exception_entry") as u64;
            (&raw mut (*delivery).armed).write_volatile(Delivery::ARMED);
        }
    }
}

/// Enough for XSAVE's standard form. CPUID would say exactly, but only the host can ask it.
fn xsave_size() -> usize {
    match leaf::enabled_state() & u64::from(SCRUBBED_STATE) {
        0..8 => 832,
        8..256 => 2688,
        _ => image::ssa_frame_size(),
    }
}

/// Runs a command that arrived with CSSA 1, on the small stack in the thread's control page.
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
    let landing = &thread.landing;
    // SAFETY: the pointer is null or to this thread's record, and the thread is stopped.
    let delivery = unsafe { landing.delivery.get().as_mut() }.ok_or(Status::ENCLAVE_CRASHED)?;
    if saved.rip == address_of!("motte_exception_refused") as u64 {
        // For the crash report.
        saved.rip = delivery.rip;
    }
    if !thread.unhandled.get().is_null() {
        return Err(Status::UNHANDLED);
    }
    if !start::is_running() || entry::switching_stacks().contains(&(saved.rip as usize)) {
        return Err(Status::ENCLAVE_CRASHED);
    }
    if !(landing.lowest_rsp.get()..=landing.highest_rsp.get()).contains(&(saved.gprs.rsp as usize))
    {
        return Err(Status::STACK_OVERRUN);
    }
    // An interrupt leaves EXITINFO invalid, so the host cannot make up an exception.
    if saved.exit_info & GprSgx::EXIT_VALID == 0 || delivery.armed != Delivery::ARMED {
        return Err(Status::ENCLAVE_CRASHED);
    }
    let details = match saved.exit_info as u8 {
        // SAFETY: EXINFO follows the record. These two are valid only where MISCSELECT has it.
        GP | PF => unsafe { landing.delivery.get().add(1).cast::<ExInfo>().read() },
        _ => ExInfo::default(),
    };
    let (rflags, rip, exit_info) = (saved.rflags, saved.rip, saved.exit_info.into());
    *delivery = Delivery {
        armed: 0,
        handler: delivery.handler,
        rflags,
        rip,
        exit_info,
        details,
    };
    saved.rip = delivery.handler;
    saved.rflags &= !CLEARED_FLAGS;
    // One exception is handled once.
    saved.exit_info = 0;
    Ok(())
}

/// Completes `info`, which has its general registers and XSAVE area. Returns only if a handler has
/// dealt with the exception.
unsafe extern "C" fn handle(info: *mut ExceptionInfo) {
    let thread = Thread::current();
    let record = thread.landing.delivery.get();
    let xsave_size = thread
        .landing
        .depth
        .get()
        .wrapping_sub(ABOVE_XSAVE + size_of::<ExceptionInfo>());
    // SAFETY: the record is this thread's, and stays as it is until it is armed again. The entry
    // code has made room for `info`.
    let is_handled = unsafe {
        let Delivery {
            rflags,
            rip,
            exit_info,
            details,
            ..
        } = record.read_volatile();
        (&raw mut (*record).armed).write_volatile(Delivery::ARMED);
        info.write(ExceptionInfo {
            context: CpuContext {
                gprs: (*info).context.gprs,
                rflags,
                rip,
            },
            vector: exit_info as u32 & 0xff,
            kind: exit_info as u32 >> 8 & 7,
            details,
            valid: 1,
            aex_mitigation: 0,
            xsave_size: xsave_size as u64,
            reserved: 0,
        });
        handlers::motte_run_exception_handlers(info)
    };
    if !is_handled {
        thread.unhandled.set(info);
        crash::abort();
    }
}

global_asm!(
    r#"
    // Runs `action` on each register that is named, with its offset in the context.
    .macro for_context action, registers:vararg
    .set .Loffset, 0
    .irp register, \registers
    .ifnc \register, -
    \action \register
    .endif
    .set .Loffset, .Loffset + 8
    .endr
    .endm
    .macro save register
    mov [rax + .Loffset], \register
    .endm
    .macro restore register
    mov \register, [rdi + .Loffset]
    .endm

    .text
    .global motte_exception_entry, motte_exception_refused, motte_resume_context
    .hidden motte_exception_entry, motte_exception_refused, motte_resume_context

    // The record is disarmed, so this fault goes to the host and ends in `redirect`.
.Lrefuse:
    mov rax, fs:[{rax}]
motte_exception_refused:
    ud2

    .type motte_exception_entry, @function
motte_exception_entry:
    .cfi_startproc
    .cfi_signal_frame
    .cfi_undefined rip
    mov fs:[{rax}], rax
    cmp byte ptr [rip + {state}], {running}
    jne .Lrefuse
    cmp rsp, fs:[{lowest_rsp}]
    jb .Lrefuse
    cmp rsp, fs:[{highest_rsp}]
    ja .Lrefuse
    // In the entry code RSP may be the host's choice, even if it points into this stack.
    mov rax, fs:[{delivery}]
    mov rax, [rax + {delivered_rip}]
    cmp rax, fs:[{entry_code}]
    jb .Lland
    cmp rax, fs:[{entry_code} + 8]
    jb .Lrefuse
.Lland:
    mov rax, rsp
    sub rax, fs:[{depth}]
    and rax, -64
    // RSP moves first: in simulation a signal may come at any time, and use the stack below it.
    xchg rax, rsp
    mov [rsp + 4 * 8], rax
    mov rax, rsp
    for_context save, -, rcx, rdx, rbx, -, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    mov rax, fs:[{rax}]
    mov [rsp], rax
    .cfi_escape 0x0f, 3, 0x77, 32, 0x06         // CFA = the context's RSP
    .cfi_escape 0x10, 16, 3, 0x77, 0x88, 0x01   // RIP is at RSP + 136

    // XSAVE leaves most of the header as it finds it, and XRSTOR insists on zeros.
    .irp offset, 0, 8, 16, 24, 32, 40, 48, 56
    mov qword ptr [rsp + {xsave} + {xsave_header} + \offset], 0
    .endr
    mov eax, {vector_state}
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
    mov eax, {vector_state}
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
    for_context restore, rax, rcx, rdx, rbx, -, rbp, rsi, -, r8, r9, r10, r11, r12, r13, r14, r15
    mov rsp, [rdi + 4 * 8]
    pop rdi
    popfq
    ret {red_zone}
    "#,
    delivery = const offset_of!(Thread, landing.delivery),
    lowest_rsp = const offset_of!(Thread, landing.lowest_rsp),
    highest_rsp = const offset_of!(Thread, landing.highest_rsp),
    depth = const offset_of!(Thread, landing.depth),
    entry_code = const offset_of!(Thread, landing.entry_code),
    rax = const offset_of!(Thread, landing.rax),
    delivered_rip = const offset_of!(Delivery, rip),
    vector_state = const SCRUBBED_STATE,
    xsave = const size_of::<ExceptionInfo>(),
    xsave_header = const XSAVE_HEADER,
    rflags = const offset_of!(CpuContext, rflags),
    rip = const offset_of!(CpuContext, rip),
    red_zone = const RED_ZONE,
    parking = const PARKING,
    running = const start::RUNNING,
    state = sym start::STATE,
    mxcsr = sym DEFAULT_MXCSR,
    handle = sym handle,
);
