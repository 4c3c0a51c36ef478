//! Linux's vDSO, and its entry to enclaves.

use std::ffi::CStr;
use std::sync::LazyLock;

/// `struct sgx_enclave_run` in Linux's `asm/sgx.h`.
#[derive(Default)]
#[repr(C)]
pub struct Run {
    tcs: u64,
    /// The leaf in EAX when the call ended.
    pub function: u32,
    pub vector: u16,
    pub error_code: u16,
    pub address: u64,
    handler_data_and_reserved: [u64; 29],
}

/// The address of a function in a shared library.
pub fn symbol(library: &CStr, name: &CStr) -> *const () {
    // SAFETY: both names are C strings, and the libraries are trusted.
    let address = unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "cannot load {library:?}");
        libc::dlsym(handle, name.as_ptr())
    };
    assert!(!address.is_null(), "{library:?} lacks {name:?}");
    address.cast()
}

pub fn function(name: &CStr) -> usize {
    symbol(c"linux-vdso.so.1", name) as usize
}

/// EENTER or ERESUME, with RDI and RSI for the enclave. A resumed thread returns on the stack of
/// the call that it entered by, so make both calls from one function.
#[inline(never)]
pub fn enter(leaf: u32, tcs: u64, rdi: u64, rsi: u64) -> Run {
    static ENTRY: LazyLock<usize> = LazyLock::new(|| function(c"__vdso_sgx_enter_enclave"));
    let mut run = Run {
        tcs,
        ..Run::default()
    };
    // SAFETY: the seventh argument goes on the stack. An exception clears R12 to R15, which the
    // vDSO leaves to its caller.
    unsafe {
        std::arch::asm!(
            "push rax", "push rax", "call r10", "add rsp, 16",
            inout("rax") &raw mut run => _, in("r10") *ENTRY,
            in("rdi") rdi, in("rsi") rsi, in("ecx") leaf,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("sysv64"),
        );
    }
    run
}
