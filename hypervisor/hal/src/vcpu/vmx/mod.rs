//! Intel's VMX, with EPT (Intel SDM volume 3C).
//!
//! Unlike SVM, VMX cannot hold NMIs back while the monitor runs, and it switches less state.
//! `switch` makes up for the first, and `unswitched` for the second.

mod controls;
mod enclave;
mod exits;
mod mtrr;
mod primary;
mod segments;
mod switch;
mod unswitched;
mod vcpu;
mod vmcs;

use motte_abi::launch::{LaunchError, Range};
use motte_abi::leaf::HypercallInstruction;
use motte_x86::msr::IA32_FEATURE_CONTROL;
use motte_x86::{Format, PhysAddr, cr4, pte};

use super::Extension;
use crate::cpu::{self, bit, cpuid};
use controls::Controls;
use mtrr::{Mtrrs, WRITE_BACK};
pub(crate) use primary::msr_bitmap;
pub use vcpu::VmxVcpu;

// In IA32_FEATURE_CONTROL.
const LOCKED: u64 = 1 << 0;
const VMX_INSIDE_SMX: u64 = 1 << 1;
const VMX_OUTSIDE_SMX: u64 = 1 << 2;
const SGX_ENABLED: u64 = 1 << 18;

/// VPID 0 is the host's.
const PRIMARY_VPID: u32 = 1;
pub const FIRST_ENCLAVE_VPID: u32 = 2;

pub(crate) fn is_present() -> bool {
    bit(cpuid(1, 0).ecx, 5)
}

/// Where the CPU reports SGX1, ENCLU raises #GP or runs, instead of the #UD that we rely on.
fn has_real_sgx() -> bool {
    const SGX_LEAF: u32 = 0x12;
    cpuid(0, 0).eax >= SGX_LEAF && bit(cpuid(7, 0).ebx, 2) && bit(cpuid(SGX_LEAF, 0).eax, 0)
}

/// This CPU's controls, if it can be taken over now.
fn check() -> Result<Controls, LaunchError> {
    let features = cpu::read_msr(IA32_FEATURE_CONTROL);
    if features & (LOCKED | VMX_OUTSIDE_SMX) == LOCKED {
        Err(LaunchError::VirtualizationLocked)
    } else if features & SGX_ENABLED != 0 || has_real_sgx() {
        Err(LaunchError::SgxEnabled)
    } else if cpu::read_cr4() & cr4::VMXE != 0 {
        Err(LaunchError::VirtualizationInUse)
    } else if cpu::read_cr4() & cr4::SMXE != 0 {
        log::error!("Linux was started through Intel TXT, which the monitor cannot follow");
        Err(LaunchError::VirtualizationInUse)
    } else {
        Controls::of_this_cpu()
    }
}

pub(crate) fn probe(host_levels: u32, address_bits: u32) -> Result<Extension, LaunchError> {
    // Four levels reach 256 TiB, which is more than a Linux with four levels uses.
    let is_deep = check()?.has_five_level_ept && host_levels == 5 && address_bits > 48;
    Ok(Extension {
        name: "VMX",
        hypercall: HypercallInstruction::Vmcall,
        asids: (1 << 16) - FIRST_ENCLAVE_VPID,
        nested_format: Format::Ept,
        nested_levels: if is_deep { 5 } else { 4 },
        primary_page,
    })
}

/// EPT's memory type replaces that of the MTRRs, and is combined with the guest's PAT.
fn primary_page(range: Range) -> Option<u64> {
    /// The monitor's policy keeps Linux from changing them after the launch.
    static MTRRS: spin::Once<Mtrrs> = spin::Once::new();
    let mtrrs = MTRRS.call_once(|| Mtrrs::read(cpu::read_msr));
    let memory_type = u64::from(mtrrs.uniform_type(range)?);
    Some(pte::PRESENT | pte::WRITABLE | pte::EPT_EXECUTE | memory_type << 3)
}

fn ept_pointer(root: PhysAddr, levels: u32) -> u64 {
    root.0 | u64::from(levels - 1) << 3 | u64::from(WRITE_BACK)
}
