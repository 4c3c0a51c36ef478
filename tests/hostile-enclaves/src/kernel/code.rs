//! The code of a tiny kernel and of its ring 3, which the test steers from outside.
//!
//! RDI is the address of the routine to run. RSI and R8 to R11 hold its arguments and its results, and
//! RDX says how it ended: with 0, with [`SYSCALL`], or with the vector that reached the IDT.

use motte_abi::leaf;

pub const SYSCALL: u64 = 256;
/// The vector of an upcall that returns to ring 3, and counts itself in R8.
pub const TICK: u64 = 0x40;
/// The vectors of two that end the routine.
pub const UPCALLS: [u64; 2] = [0x41, 0x42];

// In a thread's page, at which GS starts. Its stack is the other end.
pub const GDT_POINTER: usize = 0x100;
pub const IDT_POINTER: usize = 0x110;
const SYSCALLS: usize = 0x120;

/// Gives each label a function of the same name, for its offset in [`CODE`].
macro_rules! labels {
    ($($name:ident),*) => {$(
        pub fn $name() -> u64 {
            unsafe extern "C" {
                #[link_name = concat!("kernel_", stringify!($name))]
                safe static LABEL: u8;
            }
            &raw const LABEL as u64 - CODE.as_ptr() as u64
        }
    )*};
}

labels!(
    hypercall,
    leaf,
    boot,
    read_cr4,
    read,
    write,
    call,
    watch,
    await_exits
);
labels!(run_user, on_syscall, on_tick, on_vectors);
labels!(
    user_return,
    user_cpuid,
    user_selectors,
    user_await_exit,
    user_syscalls
);

unsafe extern "C" {
    #[link_name = "kernel_code"]
    pub safe static CODE: [u8; 4096];
}

std::arch::global_asm!(
    ".pushsection .rodata.kernel, \"a\"",
    ".macro label name; .global kernel_\\name; kernel_\\name: ; .endm",
    ".balign 4096",
    "label code",
    "    rdgsbase rsp; add rsp, 4096",
    "    call rdi",
    "    xor edx, edx",
    "kernel_leave:",
    "    mov rax, cr3; and rax, -4096; mov cr3, rax",
    "    mov eax, {eexit}",
    // The host puts the fastest instruction here.
    "label hypercall; enclu; ret",
    // Takes and returns RAX to RDX in R8 to R11, and returns its time-stamp counts in RSI.
    "label leaf",
    "    rdtsc; mov esi, eax",
    "    mov rax, r8; mov rbx, r9; mov rcx, r10; mov rdx, r11",
    "    call kernel_hypercall",
    "    mov r8, rax; mov r9, rbx; mov r10, rcx; mov r11, rdx",
    "    rdtsc; sub eax, esi; mov esi, eax",
    "    ret",
    "label boot",
    "    mov cr3, r8; lgdt gs:[{gdt}]; lidt gs:[{idt}]",
    "    mov eax, {tss}; ltr ax",
    "    ret",
    "label read_cr4; mov r8, cr4; ret",
    "label read; mov r8, [r8]; ret",
    "label write; mov [r8], r9; ret",
    "label call; jmp r8",
    // Reads the word at R8 until the one at R9 is 2, which it first sets to 1.
    "label watch",
    "    mov rax, [r8]; mov qword ptr [r9], 1",
    "2:  cmp qword ptr [r9], 2; mov rax, [r8]; jne 2b",
    "    mov r8, rax",
    "    ret",
    // Waits until the marker at R8 has been overwritten R9 times.
    "label await_exits",
    "3:  mov qword ptr [r8], 1",
    "2:  cmp qword ptr [r8], 1; je 2b",
    "    dec r9; jnz 3b",
    "    ret",
    // Starts ring 3 at RSI. Where it can, it takes PCID 5, and does not flush that.
    "label run_user",
    "    mov rax, cr4; bt eax, 17; jnc 2f",
    "    mov rax, cr3; or rax, 5; bts rax, 63; mov cr3, rax",
    "2:  mov qword ptr gs:[{syscalls}], 0",
    "    push {user_ss}; push 0; push 0x202; push {user_cs}; push rsi",
    "    swapgs; iretq",
    // Counts the call and returns, unless RAX is 0. Then R9 gets CS, R10 RFLAGS and R11 the count.
    "label on_syscall",
    "    swapgs",
    "    test eax, eax; jz 2f",
    "    inc qword ptr gs:[{syscalls}]",
    "    swapgs; sysretq",
    "2:  rdgsbase rsp; lea rsp, [rsp + 4096]",
    "    mov r9d, cs; pushfq; pop r10; mov r11, gs:[{syscalls}]",
    "    mov edx, {syscall}; jmp kernel_leave",
    "label on_tick",
    "    mov edx, {tick}; test byte ptr [rsp + 8], 3; jz 3f",
    "    inc r8; iretq",
    // Sixteen bytes for each vector. R9 gets the interrupted CS, and R10 CR2.
    ".balign 16",
    "label on_vectors",
    ".set kernel_vector, 0",
    ".rept 0x43",
    "    .byte 0xba; .long kernel_vector", // mov edx, kernel_vector
    "    jmp 3f; .balign 16",
    "    .set kernel_vector, kernel_vector + 1",
    ".endr",
    // The frame ends at the top of a page, whether or not it has an error code.
    "3:  or rsp, 4095; mov r9, [rsp + 1 - 4 * 8]; mov r10, cr2",
    "    test r9b, 3; jz kernel_leave",
    "    swapgs; jmp kernel_leave",
    // Ring 3, which has no stack.
    "label user_cpuid; cpuid",
    "label user_return; std; xor eax, eax; syscall",
    "label user_selectors",
    "    mov eax, 1; syscall",
    "    mov esi, cs; shl esi, 16; mov eax, ss; or esi, eax; jmp kernel_user_return",
    // Returns once the marker at R8 has been overwritten.
    "label user_await_exit",
    "    mov qword ptr [r8], 1",
    "2:  cmp qword ptr [r8], 1; je 2b",
    "    jmp kernel_user_return",
    // Makes system calls until R9 ticks have come, and counts them in RSI.
    "label user_syscalls",
    "    xor esi, esi",
    "2:  mov eax, 1; syscall; inc rsi",
    "    cmp r8, r9; jb 2b",
    "    jmp kernel_user_return",
    ".balign 4096",
    ".purgem label",
    ".popsection",
    eexit = const leaf::EEXIT,
    gdt = const GDT_POINTER,
    idt = const IDT_POINTER,
    syscalls = const SYSCALLS,
    syscall = const SYSCALL,
    tick = const TICK,
    tss = const motte_x86::descriptors::TSS_SELECTOR,
    user_cs = const motte_x86::descriptors::USER_CS,
    user_ss = const motte_x86::descriptors::USER_SS,
);
