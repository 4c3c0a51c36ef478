//! What CPUID tells Linux and its applications: no virtualization, and SGX.

use motte_abi::leaf::{CPUID_LEAF, CPUID_SIGNATURE};
use motte_abi::sgx::Secs;
use motte_hal::{CpuidResult, Machine};
use motte_sgx::Capabilities;

const SGX_LEAF: u32 = 0x12;
const NOTHING: CpuidResult = CpuidResult {
    eax: 0,
    ebx: 0,
    ecx: 0,
    edx: 0,
};

pub fn answer(machine: &Machine, leaf: u32, subleaf: u32) -> CpuidResult {
    const VMX_AND_SMX: u32 = 0b11 << 5;
    const SVM_AND_SKINIT: u32 = 1 << 2 | 1 << 12;
    const SGX: u32 = 1 << 2;
    const SGX_LAUNCH_CONTROL: u32 = 1 << 30;
    const SGX_KEYS: u32 = 1 << 1;
    let mut result = motte_hal::cpuid(leaf, subleaf);
    match (leaf, subleaf) {
        (0, _) => result.eax = result.eax.max(SGX_LEAF),
        (1, _) => result.ecx &= !VMX_AND_SMX,
        (7, 0) => {
            result.ebx |= SGX;
            result.ecx |= SGX_LAUNCH_CONTROL;
            // A CPU that has SGX of its own would vouch for Intel's attestation services.
            result.edx &= !SGX_KEYS;
        }
        // Leaves that exist only because the maximum was raised. Every CPU with XSAVE has 0xd.
        (0xe..SGX_LEAF, _) if leaf > motte_hal::cpuid(0, 0).eax => result = NOTHING,
        (SGX_LEAF, _) => result = sgx_leaf(machine, subleaf),
        (0x8000_0001, _) => result.ecx &= !SVM_AND_SKINIT,
        (CPUID_LEAF, _) => {
            let [ebx, ecx, edx]: [u32; 3] = zerocopy::transmute!(CPUID_SIGNATURE);
            result = CpuidResult {
                eax: machine.gate() as u32,
                ebx,
                ecx,
                edx,
            };
        }
        _ => {}
    }
    result
}

fn sgx_leaf(machine: &Machine, subleaf: u32) -> CpuidResult {
    const SGX1_AND_SGX2: u32 = 0b11;
    const VALID: u64 = 1;
    let pair = |low: u64, high: u64| CpuidResult {
        eax: low as u32,
        ebx: (low >> 32) as u32,
        ecx: high as u32,
        edx: (high >> 32) as u32,
    };
    match subleaf {
        0 => CpuidResult {
            eax: SGX1_AND_SGX2,
            ebx: Capabilities::MISC_SELECT,
            ecx: 0,
            edx: Secs::MAX_SIZE_LOG2 << 8,
        },
        1 => pair(Capabilities::ATTRIBUTES, machine.xfrm),
        2 => pair(machine.epc.start | VALID, machine.epc.size | VALID),
        _ => NOTHING,
    }
}
