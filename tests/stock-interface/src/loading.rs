//! The ways in which runtimes build their enclaves, and the state that they then start in.

use std::io::ErrorKind::PermissionDenied;

use motte_abi::sgx::{Attributes, Secs};
use zerocopy::IntoBytes;

use crate::cpuid::allowed_xfrm;
use crate::enclave::{DATA, Enclave, READ_ONLY, READ_WRITE, SIZE, TCS, code, secs};

pub fn check() {
    gramine_starts_at_address_0();
    mappings_cannot_exceed_the_pages();
    xcr0_equals_xfrm();
    harmless_instructions_run();
}

fn gramine_starts_at_address_0() {
    let secs = Secs { base: 0, ..secs() };
    let enclave = Enclave::open(&secs);
    enclave.map(0..SIZE, READ_WRITE | libc::PROT_EXEC).unwrap();
    let builder = enclave.build(&secs, code!("mov rdx, [rax]"), 7u64.as_bytes());
    enclave.map_pages();
    builder.init(0).unwrap();
    assert_eq!(enclave.call(DATA).unwrap(), 7);
}

fn mappings_cannot_exceed_the_pages() {
    let enclave = Enclave::new(&[]);
    for (offsets, rights) in [(0..TCS, READ_WRITE), (DATA..READ_ONLY, libc::PROT_EXEC)] {
        let refusal = enclave.map(offsets, rights).unwrap_err();
        assert_eq!(refusal.kind(), PermissionDenied);
    }
}

/// Fortanix asks for all that XCR0 holds, PKRU included.
fn xcr0_equals_xfrm() {
    const AMX: u64 = 0b11 << 17;
    // SAFETY: the monitor is launched only on CPUs with XSAVE.
    let xcr0 = || unsafe { std::arch::x86_64::_xgetbv(0) };
    let outside = xcr0();
    assert_eq!(allowed_xfrm(), outside & !AMX);
    for xfrm in [Attributes::XFRM_LEGACY, allowed_xfrm()] {
        let mut secs = secs();
        secs.attributes.xfrm = xfrm;
        let enclave = Enclave::with(&secs, code!("xgetbv" "mov edx, eax"), &[]);
        assert_eq!(enclave.call(0).unwrap(), xfrm);
        assert_eq!(xcr0(), outside);
    }
}

fn harmless_instructions_run() {
    for code in [code!("rdfsbase rdx"), code!("wrgsbase rax" "rdfsbase rdx")] {
        let enclave = Enclave::new(code);
        assert_eq!(enclave.call(0).unwrap(), enclave.base + DATA);
    }
    for code in [
        code!("2: rdrand rdx" "jnc 2b"),
        code!("aesenc xmm0, xmm0" "inc edx"),
        code!("rdtsc" "or edx, eax"),
        code!("rdtscp" "or edx, eax"),
        code!("pause" "inc edx"),
    ] {
        assert_ne!(Enclave::new(code).call(0).unwrap(), 0, "{code:x?}");
    }
}
