//! Where EENTER arrives, and a vCPU's first steps.
//!
//! The host may enter the vCPUs in any order and at once, with any registers and flags, and has chosen
//! what their stacks hold. It can rely on only this: RBX is the TCS, and a vCPU has been here before
//! if it has saved a stack pointer.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libos_abi::Manifest;
use libos_abi::layout::{
    BUFFER_SIZE, CHUNK, FRAMES, LINK_ADDRESS, MAX_MEMORY, MAX_VCPUS, VCPU_DATA, VCPU_STACK,
    VCPU_TCS,
};
use motte_abi::leaf::{self, HypercallInstruction};
use motte_x86::cr4;
use motte_x86::pte::{ACCESSED, DIRTY, LARGE, NO_EXECUTE, PRESENT, WRITABLE, index, span};

use super::vcpu::{self, Vcpu};
use super::{DIRECT_MAP, MACHINE, heap, lock, manifest};
use crate::page_table::Table;

/// The kernel's own page table.
#[repr(C, align(4096))]
pub struct Tables {
    /// Used only if the host has chosen five levels.
    pub fifth: Table,
    pub fourth: Table,
    /// The last 512 GiB.
    kernel: Table,
    /// The 512 GiB around the enclave's base.
    entry: Table,
    /// The enclave up to its frames, for both.
    image: Table,
}

pub static TABLES: Tables = Tables {
    fifth: [const { AtomicU64::new(0) }; _],
    fourth: [const { AtomicU64::new(0) }; _],
    kernel: [const { AtomicU64::new(0) }; _],
    entry: [const { AtomicU64::new(0) }; _],
    image: [const { AtomicU64::new(0) }; _],
};

const LINK: u64 = PRESENT | WRITABLE | ACCESSED;
const LARGE_PAGE: u64 = LINK | LARGE | DIRTY;

global_asm!(
    r#"
    .section .text.entry, "ax"
    .global _start
_start:
    // R9 is the enclave's base, and R10 this vCPU's data at its linked address.
    lea r9, [rip + _start]
    lea r10, [rbx - {tcs} + {data}]
    mov r11, [r10 + {saved_rsp}]
    sub r10, r9
    add r10, {link_address}
    test r11, r11
    jz 1f
    mov rax, offset libos_return_from_host
    jmp rax

1:  mov eax, {settings}
    enclu
    mov r12, rax
    mov r13, rdx
    mov eax, {privileged_info}
    enclu
    mov r14, rcx

    // Each vCPU writes the same entries. RSI points to the tables, and RDI is their physical address.
    lea rsi, [rip + {tables}]
    mov rdi, rsi
    sub rdi, r9
    add rdi, rbx
    xor ecx, ecx
    lea rax, [rbx + {large_page}]
2:  mov [rsi + {image} + 8 * rcx], rax
    add rax, {chunk}
    inc ecx
    cmp ecx, {image_entries}
    jb 2b
    lea rax, [rdi + {image} + {link}]
    mov [rsi + {kernel} + 8 * {image_index}], rax
    mov rcx, r9
    shr rcx, 30
    and ecx, 511
    mov [rsi + {entry} + 8 * rcx], rax
    lea rax, [rdi + {entry} + {link}]
    mov rcx, r9
    shr rcx, 39
    mov [rsi + {fourth} + 8 * rcx], rax
    lea rax, [rdi + {kernel} + {link}]
    mov [rsi + {fourth} + 8 * 511], rax
    lea rax, [rdi + {fourth} + {link}]
    mov [rsi + {fifth}], rax
    mov [rsi + {fifth} + 8 * 511], rax
    lea r15, [rdi + {fifth}]
    mov rax, cr4
    test eax, {la57}
    jnz 3f
    lea r15, [rdi + {fourth}]
3:  mov cr3, r15
    mov rax, offset libos_first_entry
    jmp rax

libos_first_entry:
    mov rsp, r10
    push 0
    popfq
    lea rdi, [r10 - {stack_size}]
    mov ecx, {stack_size} / 8
    xor eax, eax
    rep stosq
    wrgsbase r10
    mov [r10 + {this}], r10
    .irp register, r15, r14, r13, r12, rbx, r9
    push \register
    .endr
    mov rdi, r10
    mov rsi, rsp
    call {start}
    ud2
    "#,
    tcs = const VCPU_TCS,
    data = const VCPU_DATA,
    stack_size = const VCPU_STACK.end - VCPU_STACK.start,
    saved_rsp = const offset_of!(Vcpu, rsp_at_exit),
    this = const offset_of!(Vcpu, this),
    link_address = const LINK_ADDRESS as i64,
    settings = const leaf::SETTINGS,
    privileged_info = const leaf::PRIVILEGED_INFO,
    tables = sym TABLES,
    fifth = const offset_of!(Tables, fifth),
    fourth = const offset_of!(Tables, fourth),
    kernel = const offset_of!(Tables, kernel),
    entry = const offset_of!(Tables, entry),
    image = const offset_of!(Tables, image),
    image_index = const index(LINK_ADDRESS, 3),
    image_entries = const FRAMES / CHUNK,
    chunk = const CHUNK,
    link = const LINK,
    large_page = const LARGE_PAGE,
    la57 = const cr4::LA57,
    start = sym start,
);

/// What the code above has found out, none of it from the host.
#[repr(C)]
struct Facts {
    base: u64,
    window: u64,
    hypercall: u64,
    buffer_size: u64,
    /// Guest-physical.
    buffer: u64,
    cr3: u64,
}

unsafe extern "Rust" {
    /// From [`entry!`](crate::entry).
    safe fn libos_main() -> !;
}

extern "C" fn start(data: *mut Vcpu, facts: &Facts) -> ! {
    let is_vmx = facts.hypercall == HypercallInstruction::Vmcall as u64;
    // SAFETY: this is the vCPU's own page, which GS points to, and its first entry.
    unsafe { vcpu::set_up(data, is_vmx, facts.cr3) };
    lock::acquire();
    if MACHINE.window.load(Relaxed) == 0 {
        set_up_machine(facts);
    }
    libos_main()
}

fn set_up_machine(facts: &Facts) {
    MACHINE.base.store(facts.base, Relaxed);
    MACHINE.window.store(facts.window, Relaxed);
    let [address_sizes, ..] = super::cpuid(0x8000_0008, 0);
    MACHINE
        .highest_address
        .store((1 << (address_sizes & 0xff)) - 1, Relaxed);
    for (index, entry) in TABLES.kernel[..index(heap::START, 3)].iter().enumerate() {
        entry.store(
            (facts.window + index as u64 * span(3)) | LARGE_PAGE | NO_EXECUTE,
            Relaxed,
        );
    }
    assert!(facts.buffer_size >= BUFFER_SIZE as u64 && facts.window.is_multiple_of(span(4)));
    MACHINE
        .buffer
        .store(DIRECT_MAP + (facts.buffer - facts.window), Relaxed);
    let Manifest {
        version,
        vcpus,
        memory,
        ..
    } = *manifest();
    assert!(version == Manifest::VERSION && vcpus as usize <= MAX_VCPUS && memory <= MAX_MEMORY);
    heap::set_up();
}
