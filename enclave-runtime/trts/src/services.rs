//! The small functions of `sgx_trts.h` and `motte_runtime.h`.

use core::arch::asm;
use core::ffi::c_int;

use motte_abi::call::Status;
use motte_abi::layout::RESERVED_EXECUTABLE;

use crate::image::{self, Span};
use crate::{leaf, start, thread::Thread};

#[unsafe(no_mangle)]
static mut g_peak_heap_used: usize = 0;
#[unsafe(no_mangle)]
static mut g_peak_rsrv_mem_committed: usize = 0;

/// Here and in [`is_outside`], an empty range stands for the byte at its address.
#[inline(always)]
pub fn is_within(address: usize, size: usize) -> bool {
    let limit = image::layout().enclave_size as usize;
    let offset = address.wrapping_sub(image::base());
    offset < limit && size <= limit - offset
}

pub fn is_outside(address: usize, size: usize) -> bool {
    let (base, end) = (image::base(), address.wrapping_add(size));
    // The upper half is never the host's. A P-enclave keeps aliases of its own pages there.
    (address | end | size) >> 63 == 0
        && (address >= base.wrapping_add(image::layout().enclave_size as usize)
            || (address < base && end <= base))
}

#[unsafe(no_mangle)]
extern "C" fn sgx_is_within_enclave(address: usize, size: usize) -> c_int {
    is_within(address, size).into()
}

#[unsafe(no_mangle)]
extern "C" fn sgx_is_outside_enclave(address: usize, size: usize) -> c_int {
    is_outside(address, size).into()
}

/// RDRAND, with the ten tries that Intel advises.
pub fn random() -> Option<u64> {
    (0..10).find_map(|_| {
        let (value, valid): (u64, u8);
        // SAFETY: changes only its outputs.
        unsafe {
            asm!("rdrand {}", "setc {}", out(reg) value, out(reg_byte) valid, options(nostack))
        };
        (valid != 0).then_some(value)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_read_rand(target: *mut u8, size: usize) -> Status {
    let address = target as usize;
    if address == 0 || size == 0 || !(is_within(address, size) || is_outside(address, size)) {
        return Status::INVALID_PARAMETER;
    }
    for offset in (0..size).step_by(8) {
        let Some(bytes) = random().map(u64::to_ne_bytes) else {
            return Status::UNEXPECTED;
        };
        // SAFETY: the caller offers `size` bytes.
        unsafe {
            target
                .add(offset)
                .copy_from_nonoverlapping(bytes.as_ptr(), 8.min(size - offset))
        };
    }
    Status::SUCCESS
}

fn has_protection_keys() -> bool {
    leaf::identity().xfrm & 1 << 9 != 0
}

/// For an `action` that may change PKRU, as every exit does.
pub fn keeping_protection_keys<T>(action: impl FnOnce() -> T) -> T {
    let mut rights = 0;
    sgx_rdpkru(Some(&mut rights));
    let result = action();
    // SAFETY: the register gets back the value that it had.
    unsafe { sgx_wrpkru(rights) };
    result
}

#[unsafe(no_mangle)]
extern "C" fn sgx_rdpkru(rights: Option<&mut u32>) -> c_int {
    let Some(rights) = rights.filter(|_| has_protection_keys()) else {
        return 0;
    };
    // SAFETY: reads a register that the enclave has.
    unsafe { asm!("rdpkru", in("ecx") 0, out("eax") *rights, out("edx") _, options(nostack)) };
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_wrpkru(rights: u32) -> c_int {
    if has_protection_keys() {
        // SAFETY: the caller answers for the accesses that these rights forbid.
        unsafe { asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack)) };
    }
    has_protection_keys().into()
}

#[unsafe(no_mangle)]
extern "C" fn motte_enclave_range() -> Span {
    Span {
        base: image::base(),
        size: image::layout().enclave_size as usize,
    }
}

#[unsafe(no_mangle)]
extern "C" fn motte_heap_range() -> Span {
    image::range_of(image::layout().heap)
}

#[unsafe(no_mangle)]
extern "C" fn motte_reserved_range() -> Span {
    image::range_of(image::layout().reserved)
}

#[unsafe(no_mangle)]
extern "C" fn motte_reserved_is_executable() -> c_int {
    (image::layout().flags & RESERVED_EXECUTABLE != 0).into()
}

#[unsafe(no_mangle)]
extern "C" fn motte_stack_range() -> Span {
    let stack = Thread::current().stack();
    Span {
        base: stack.start,
        size: stack.len(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn motte_buffer_range() -> Span {
    let identity = leaf::identity();
    Span {
        base: identity.buffer_base,
        size: identity.buffer_size,
    }
}

#[unsafe(no_mangle)]
extern "C" fn motte_current_tcs() -> usize {
    Thread::current().tcs()
}

#[unsafe(no_mangle)]
extern "C" fn motte_isolation_mode() -> u32 {
    leaf::identity().mode as u32
}

#[unsafe(no_mangle)]
extern "C" fn motte_cpu_features() -> *const u32 {
    start::CPU_FEATURES.as_ptr().cast()
}

// Intel's runtime has these in no header, but programs declare and use them. They are weak because
// other programs have functions of their own with these names.
core::arch::global_asm!(
    r#"
    .macro start_and_size name, range
    .weak get_\name\()_base, get_\name\()_size
    .section .text.get_\name, "ax"
get_\name\()_base:
    jmp \range
get_\name\()_size:
    push rax
    call \range
    pop rax
    mov rax, rdx
    ret
    .endm
    start_and_size enclave, {enclave}
    start_and_size heap, {heap}
    .text
    "#,
    enclave = sym motte_enclave_range,
    heap = sym motte_heap_range,
);
