//! The frame in which a handler finds the interrupted thread, laid out as Linux does on x86-64.

use core::mem::offset_of;

use libos_core::{Gprs, Registers, VectorState, cpu, rflags};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{
    MINSIGSTKSZ, SA_ONSTACK, SA_RESTORER, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK,
};
use zerocopy::IntoBytes;

use super::{Action, SignalInfo, SignalSet};
use crate::call::Call;
use crate::cpuid;
use crate::process::Thread;

const RED_ZONE: u64 = 128;
/// UC_FP_XSTATE, UC_SIGCONTEXT_SS and UC_STRICT_RESTORE_SS.
const CONTEXT_FLAGS: u64 = 0b111;
/// CS, GS, FS and SS.
const SELECTORS: u64 = 0x002b_0000_0000_0033;

// The words of an XSAVE area that tell of its size, and the two marks that say that they do.
const SOFTWARE_WORDS: core::ops::Range<usize> = 58..64;
const FIRST_MARK: u32 = 0x4650_5853;
const LAST_MARK: u32 = 0x4650_5845;
const LEGACY_SIZE: usize = 512;
const XSAVE_HEADER: usize = LEGACY_SIZE / 8;

libos_abi::plain_data! {
    /// A `stack_t`. Its size is 0 while it is disabled.
    #[derive(Default)]
    pub struct AlternateStack {
        start: u64,
        flags: u32,
        padding: u32,
        size: u64,
    }

    struct Context {
        flags: u64,
        link: u64,
        stack: AlternateStack,
        /// See [`in_frame_order`].
        registers: [u64; 18],
        selectors: u64,
        error_code: u64,
        vector: u64,
        old_mask: SignalSet,
        fault_address: u64,
        vector_state: u64,
        reserved: [u64; 8],
        mask: SignalSet,
    }

    struct Frame {
        return_address: u64,
        context: Context,
        info: [u64; 16],
    }
}

fn in_frame_order(registers: &mut Registers) -> [&mut u64; 18] {
    let Registers { gprs, rip, rflags } = registers;
    let Gprs {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
    } = gprs;
    [
        r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags,
    ]
}

impl AlternateStack {
    fn holds(&self, rsp: u64) -> bool {
        rsp > self.start && rsp - self.start <= self.size
    }

    fn is_in_use(&self, rsp: u64) -> bool {
        self.flags & SS_AUTODISARM == 0 && self.holds(rsp)
    }

    /// As a thread with this stack pointer sees it.
    pub fn status(self, rsp: u64) -> Self {
        let state = match self.size {
            0 => SS_DISABLE,
            _ => SS_ONSTACK * u32::from(self.is_in_use(rsp)),
        };
        Self {
            flags: self.flags | state,
            ..self
        }
    }

    pub fn install(self, thread: &Thread, rsp: u64) -> Result {
        ensure(
            !thread.signals.alternate_stack.get().is_in_use(rsp),
            Errno::EPERM,
        )?;
        let stack = match self.flags & !SS_AUTODISARM {
            SS_DISABLE => Self::default(),
            0 | SS_ONSTACK if self.size < MINSIGSTKSZ.into() => return Err(Errno::ENOMEM),
            0 | SS_ONSTACK => Self {
                flags: self.flags & SS_AUTODISARM,
                padding: 0,
                ..self
            },
            _ => return Err(Errno::EINVAL),
        };
        thread.signals.alternate_stack.set(stack);
        Ok(())
    }
}

/// The bytes of a [`VectorState`] that the CPU's features use.
fn vector_size() -> usize {
    let end_of = |feature| {
        let [size, offset, ..] = cpuid::answer(0xd, feature);
        (offset + size) as usize
    };
    let size = match cpu::vector_features().ilog2() {
        0 | 1 => 0,
        last_feature => end_of(last_feature),
    };
    size.clamp(LEGACY_SIZE + 64, size_of::<VectorState>())
}

/// Saves the thread on its stack, and makes it enter the handler.
pub(super) fn push(call: &mut Call, info: &SignalInfo, action: &Action, mask: SignalSet) -> Result {
    let (signals, mut registers, size) = (
        &call.thread.signals,
        call.context.registers(),
        vector_size(),
    );
    let (stack, rsp, has) = (
        signals.alternate_stack.get(),
        registers.gprs.rsp,
        |flag: u32| action.flags & u64::from(flag) != 0,
    );
    let switches = has(SA_ONSTACK) && stack.size != 0 && !stack.is_in_use(rsp);
    let top = if switches {
        stack.start.wrapping_add(stack.size)
    } else {
        rsp.wrapping_sub(RED_ZONE)
    };
    let vector_state = top.wrapping_sub(size as u64 + 4) & !63;
    let address = (vector_state.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    ensure(
        has(SA_RESTORER) && (stack.holds(address) || !(switches || stack.is_in_use(rsp))),
        Errno::EFAULT,
    )?;

    call.memory
        .write(vector_state, &call.context.vectors().as_bytes()[..size])?;
    let software_words = [
        u64::from(FIRST_MARK) | (size as u64 + 4) << 32,
        cpu::vector_features(),
        size as u64,
        0,
        0,
        0,
    ];
    call.memory.write(
        vector_state + 8 * SOFTWARE_WORDS.start as u64,
        &software_words,
    )?;
    call.memory.write(vector_state + size as u64, &LAST_MARK)?;
    let [vector, error_code, fault_address] = signals.last_fault.get();
    let context = Context {
        flags: CONTEXT_FLAGS,
        link: 0,
        stack: stack.status(rsp),
        registers: in_frame_order(&mut registers).map(|register| *register),
        selectors: SELECTORS,
        error_code,
        vector,
        old_mask: mask,
        fault_address,
        vector_state,
        reserved: [0; 8],
        mask,
    };
    call.memory.write(
        address,
        &Frame {
            return_address: action.restorer,
            context,
            info: info.encode(),
        },
    )?;

    if stack.flags & SS_AUTODISARM != 0 {
        signals.alternate_stack.take();
    }
    let gprs = &mut registers.gprs;
    (gprs.rdi, gprs.rax, gprs.rsp) = (info.signal.number() as u64, 0, address);
    (gprs.rsi, gprs.rdx) = (
        address + offset_of!(Frame, info) as u64,
        address + offset_of!(Frame, context) as u64,
    );
    registers.rip = action.handler;
    registers.rflags &= !(rflags::DF | rflags::TF | rflags::RF);
    call.context.set_registers(&registers);
    ensure(
        call.context.set_vectors(&VectorState::INITIAL),
        Errno::EFAULT,
    )
}

fn read_vectors(call: &Call, address: u64) -> Result<VectorState> {
    let mut vectors = VectorState::INITIAL;
    if address != 0 {
        call.memory
            .read_bytes(address, &mut vectors.as_mut_bytes()[..LEGACY_SIZE])?;
        if vectors.0[SOFTWARE_WORDS.start] as u32 == FIRST_MARK {
            call.memory.read_bytes(
                address + LEGACY_SIZE as u64,
                &mut vectors.as_mut_bytes()[LEGACY_SIZE..vector_size()],
            )?;
            vectors.0[XSAVE_HEADER] &= cpu::vector_features();
        }
    }
    Ok(vectors)
}

/// Restores the thread from the frame that its handler has returned from.
pub fn return_from_handler(call: &mut Call) -> Result {
    let mut registers = call.context.registers();
    let context: Context = call.memory.read(registers.gprs.rsp)?;
    ensure(
        call.context
            .set_vectors(&read_vectors(call, context.vector_state)?),
        Errno::EFAULT,
    )?;
    for (register, value) in in_frame_order(&mut registers)
        .into_iter()
        .zip(context.registers)
    {
        *register = value;
    }
    call.context.set_registers(&registers);
    call.thread.block_signals(context.mask);
    // Linux ignores a stack that cannot be set.
    let _ = context.stack.install(call.thread, registers.gprs.rsp);
    Ok(())
}
