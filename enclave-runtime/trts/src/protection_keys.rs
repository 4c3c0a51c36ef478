//! PKRU, for an enclave whose XFRM has it.

use core::arch::asm;
use core::ffi::c_int;

use crate::identity::identity;

fn are_enabled() -> bool {
    identity().xfrm & 1 << 9 != 0
}

/// For an `action` that may change PKRU, as every exit does.
pub fn keeping<T>(action: impl FnOnce() -> T) -> T {
    let mut rights = 0;
    sgx_rdpkru(Some(&mut rights));
    let result = action();
    // SAFETY: the register gets back the value that it had.
    unsafe { sgx_wrpkru(rights) };
    result
}

#[unsafe(no_mangle)]
extern "C" fn sgx_rdpkru(rights: Option<&mut u32>) -> c_int {
    let Some(rights) = rights.filter(|_| are_enabled()) else {
        return 0;
    };
    // SAFETY: reads a register that the enclave has.
    unsafe { asm!("rdpkru", in("ecx") 0, out("eax") *rights, out("edx") _, options(nostack)) };
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_wrpkru(rights: u32) -> c_int {
    if are_enabled() {
        // SAFETY: the caller answers for the accesses that these rights forbid.
        unsafe { asm!("wrpkru", in("eax") rights, in("ecx") 0, in("edx") 0, options(nostack)) };
    }
    are_enabled().into()
}
