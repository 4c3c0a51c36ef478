//! How software finds SGX (SDM volume 3D, "Discovering Support for Intel SGX").

use std::arch::x86_64::{__cpuid_count as cpuid, CpuidResult};

use motte_abi::sgx::{Attributes, Secs};
use motte_bare_enclave::monitor_status;

pub const SGX_LEAF: u32 = 0x12;

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The XSAVE features that an enclave may have.
pub fn allowed_xfrm() -> u64 {
    let CpuidResult { ecx, edx, .. } = cpuid(SGX_LEAF, 1);
    join(ecx, edx)
}

pub fn check() {
    const SGX: u32 = 1 << 2;
    const LAUNCH_CONTROL: u32 = 1 << 30;
    const SGX1: u32 = 1;
    const ATTRIBUTES: u64 = Attributes::DEBUG | Attributes::MODE64BIT | Attributes::PROVISION_KEY;
    assert!(cpuid(0, 0).eax >= SGX_LEAF);
    assert_eq!(cpuid(7, 0).ebx & SGX, SGX);
    assert_eq!(cpuid(7, 0).ecx & LAUNCH_CONTROL, LAUNCH_CONTROL);

    let capabilities = cpuid(SGX_LEAF, 0);
    assert_eq!(capabilities.eax & SGX1, SGX1);
    assert_eq!(capabilities.ebx, Secs::MISC_EXINFO);
    assert_eq!(capabilities.edx >> 8, Secs::MAX_SIZE_LOG2);
    assert_eq!(u64::from(cpuid(SGX_LEAF, 1).eax) & ATTRIBUTES, ATTRIBUTES);
    assert_eq!(allowed_xfrm() & 0b11, Attributes::XFRM_LEGACY);

    let (section, epc) = (cpuid(SGX_LEAF, 2), monitor_status().epc);
    assert_eq!(join(section.eax, section.ebx), epc.start | 1);
    assert_eq!(join(section.ecx, section.edx), epc.size | 1);
    let end = cpuid(SGX_LEAF, 3);
    assert_eq!([end.eax, end.ebx, end.ecx, end.edx], [0; 4]);
}
