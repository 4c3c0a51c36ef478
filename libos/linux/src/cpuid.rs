//! CPUID, which a process cannot execute in an enclave. It gets the CPU's own answers, less the features
//! that it cannot use here.

use alloc::collections::BTreeMap;
use core::cell::RefCell;

use libos_core::{cpu, kernel_local};

use crate::call::Call;

const OPCODE: [u8; 2] = [0x0f, 0xa2];
const MAX_CACHED: usize = 256;
/// The leaves that look at ECX.
const WITH_SUBLEAVES: &[u32] = &[
    4,
    7,
    0xb,
    0xd,
    0xf,
    0x10,
    0x12,
    0x14,
    0x17,
    0x18,
    0x1b,
    0x1d,
    0x1e,
    0x1f,
    0x20,
    0x23,
    0x24,
    0x8000_001d,
    0x8000_0020,
    0x8000_0026,
];

kernel_local! {
    /// Each question would cost an exit, and every dynamic program asks dozens.
    static ANSWERS: RefCell<BTreeMap<(u32, u32), [u32; 4]>> = RefCell::new(BTreeMap::new());
}

const fn bits(numbers: &[u32]) -> u32 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

/// For EAX, EBX, ECX and EDX.
fn hidden(leaf: u32, subleaf: u32) -> [u32; 4] {
    let features = cpu::vector_features();
    match (leaf, subleaf) {
        // The APIC id; MONITOR, VMX and SMX.
        (1, _) => [0, 0xff << 24, bits(&[3, 5, 6]), 0],
        // SGX and MPX; PKU, OSPKE, WAITPKG and shadow stacks; user interrupts, IBT and AMX.
        (7, 0) => [
            0,
            bits(&[2, 14]),
            bits(&[3, 4, 5, 7]),
            bits(&[5, 20, 22, 24, 25]),
        ],
        (0xd, 0) => [!features as u32, 0, 0, !0],
        // Only XSAVE and XSAVEOPT, whose sizes the subleaf above gives.
        (0xd, 1) => [!1, 0, !0, !0],
        (0x12, _) | (0x4000_0000..=0x4fff_ffff, _) => [!0; 4],
        // SVM and MONITORX.
        (0x8000_0001, _) => [0, 0, bits(&[2, 29]), 0],
        _ => [0; 4],
    }
}

pub fn answer(leaf: u32, subleaf: u32) -> [u32; 4] {
    let question = (
        leaf,
        if WITH_SUBLEAVES.contains(&leaf) {
            subleaf
        } else {
            0
        },
    );
    let mut answers = ANSWERS.borrow_mut();
    if answers.len() == MAX_CACHED {
        answers.clear();
    }
    *answers.entry(question).or_insert_with(|| {
        let (real, hidden) = (
            cpu::cpuid(question.0, question.1),
            hidden(question.0, question.1),
        );
        core::array::from_fn(|index| real[index] & !hidden[index])
    })
}

/// For an exception. Returns false if the instruction is another.
pub fn emulate(call: &mut Call) -> bool {
    let mut registers = call.context.registers();
    if call.memory.read(registers.rip) != Ok(OPCODE) {
        return false;
    }
    let gprs = &mut registers.gprs;
    [gprs.rax, gprs.rbx, gprs.rcx, gprs.rdx] =
        answer(gprs.rax as u32, gprs.rcx as u32).map(u64::from);
    registers.rip += OPCODE.len() as u64;
    call.context.set_registers(&registers);
    true
}
