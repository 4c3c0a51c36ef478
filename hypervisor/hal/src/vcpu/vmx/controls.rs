//! The VMX controls of each guest, from what the CPU offers (SDM volume 3D, appendix A).

use core::ops::RangeInclusive;

use motte_abi::launch::LaunchError;

use motte_x86::msr::{IA32_VMX_BASIC, IA32_VMX_EPT_VPID_CAP};
use motte_x86::msr::{IA32_VMX_PROCBASED_CTLS, IA32_VMX_PROCBASED_CTLS2};
use motte_x86::msr::{IA32_VMX_TRUE_ENTRY_CTLS, IA32_VMX_TRUE_EXIT_CTLS};
use motte_x86::msr::{IA32_VMX_TRUE_PINBASED_CTLS, IA32_VMX_TRUE_PROCBASED_CTLS};

use crate::cpu;

pub const CAPABILITY_MSRS: RangeInclusive<u32> = 0x480..=0x493;
const HAS_TRUE_CONTROLS: u64 = 1 << 55;

/// A bit's number, and its name in the manual.
type Control = (u32, &'static str);

const INTERRUPT_EXITING: Control = (0, "external-interrupt exiting");
const NMI_EXITING: Control = (3, "NMI exiting");
const VIRTUAL_NMIS: Control = (5, "virtual NMIs");

const CR3_EXITING: u32 = 0b11 << 15;
const NMI_WINDOW: Control = (22, "NMI-window exiting");
pub const NMI_WINDOW_EXITING: u32 = 1 << NMI_WINDOW.0;
const IO_BITMAPS: Control = (25, "use I/O bitmaps");
const MSR_BITMAPS: Control = (28, "use MSR bitmaps");
const USE_SECONDARY: Control = (31, "activate secondary controls");
const CONFINED: &[Control] = &[
    (7, "HLT exiting"),
    (10, "MWAIT exiting"),
    (11, "RDPMC exiting"),
    (19, "CR8-load exiting"),
    (20, "CR8-store exiting"),
    (23, "MOV-DR exiting"),
    (24, "unconditional I/O exiting"),
    (29, "MONITOR exiting"),
    USE_SECONDARY,
];

const EPT: Control = (1, "enable EPT");
const TABLES: Control = (2, "descriptor-table exiting");
pub const DESCRIPTOR_TABLE_EXITING: u32 = 1 << TABLES.0;
const VPID: Control = (5, "enable VPID");
const WBINVD_EXITING: Control = (6, "WBINVD exiting");
// Without these, instructions that Linux has already found in CPUID would raise #UD.
const RDTSCP: u32 = 1 << 3;
const INVPCID: u32 = 1 << 12;
pub const XSAVES: u32 = 1 << 20;
const USER_WAIT: u32 = 1 << 26;

const HOST_IS_64_BIT: Control = (9, "host address-space size");
const PRIMARY_EXIT: &[Control] = &[
    (2, "save debug controls"),
    HOST_IS_64_BIT,
    (18, "save IA32_PAT"),
    (19, "load IA32_PAT on exit"),
    (20, "save IA32_EFER"),
    (21, "load IA32_EFER on exit"),
];
/// XRSTORS can start the recording of branches, past the MSR bitmap.
const CLEAR_LBR_CONTROL: u32 = 1 << 26;

const GUEST_IS_64_BIT: Control = (9, "IA-32e mode guest");
const PRIMARY_ENTRY: &[Control] = &[
    (2, "load debug controls"),
    GUEST_IS_64_BIT,
    (14, "load IA32_PAT on entry"),
    (15, "load IA32_EFER on entry"),
];

const FIVE_LEVEL_EPT: u64 = 1 << 7;
const TRANSLATION: &[Control] = &[
    (6, "four-level EPT"),
    (14, "write-back EPT tables"),
    (16, "2 MiB pages in EPT"),
    (17, "1 GiB pages in EPT"),
    (20, "INVEPT"),
    (25, "single-context INVEPT"),
    (32, "INVVPID"),
    (41, "single-context INVVPID"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GuestControls {
    pub pin: u32,
    pub processor: u32,
    pub secondary: u32,
    pub exit: u32,
    pub entry: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Controls {
    pub revision: u32,
    pub has_five_level_ept: bool,
    pub primary: GuestControls,
    /// An enclave has the host's EFER, PAT, DR7 and DEBUGCTL and can change none of them, so
    /// they are not switched. `unswitched` sets EFER.SCE for one that has SYSCALL.
    pub enclave: GuestControls,
}

fn require(offered: u64, controls: &[Control]) -> Result<u64, &'static str> {
    controls.iter().try_fold(0, |bits, &(bit, name)| {
        (offered >> bit & 1 != 0)
            .then_some(bits | 1 << bit)
            .ok_or(name)
    })
}

/// A capability has the bits that must be set in its low half, and those that may in its high.
fn choose(capability: u64, needed: &[Control], wanted: u32) -> Result<u32, &'static str> {
    let offered = capability >> 32;
    Ok((capability | require(offered, needed)?) as u32 | wanted & offered as u32)
}

impl Controls {
    pub fn of_this_cpu() -> Result<Self, LaunchError> {
        Self::derive(cpu::read_msr).map_err(|name| {
            log::error!("this CPU's VMX lacks \"{name}\"");
            if name == EPT.1 {
                LaunchError::NoNestedPaging
            } else {
                LaunchError::MissingControl
            }
        })
    }

    /// Reads an MSR only once another has shown that it exists. An error names what is missing.
    fn derive(msr: impl Fn(u32) -> u64) -> Result<Self, &'static str> {
        choose(msr(IA32_VMX_PROCBASED_CTLS), &[USE_SECONDARY], 0).or(Err(EPT.1))?;
        let (basic, secondary) = (msr(IA32_VMX_BASIC), msr(IA32_VMX_PROCBASED_CTLS2));
        choose(secondary, &[EPT, VPID, TABLES], 0)?;
        let translation = msr(IA32_VMX_EPT_VPID_CAP);
        require(translation, TRANSLATION)?;
        if basic & HAS_TRUE_CONTROLS == 0
            || msr(IA32_VMX_TRUE_PROCBASED_CTLS) as u32 & CR3_EXITING != 0
        {
            return Err("access to CR3 without an exit");
        }
        let (pin, processor) = (
            msr(IA32_VMX_TRUE_PINBASED_CTLS),
            msr(IA32_VMX_TRUE_PROCBASED_CTLS),
        );
        let (exit, entry) = (msr(IA32_VMX_TRUE_EXIT_CTLS), msr(IA32_VMX_TRUE_ENTRY_CTLS));
        choose(processor, &[NMI_WINDOW], 0)?;
        let for_linux = RDTSCP | INVPCID | XSAVES | USER_WAIT;
        Ok(Self {
            revision: basic as u32,
            has_five_level_ept: translation & FIVE_LEVEL_EPT != 0,
            primary: GuestControls {
                pin: choose(pin, &[NMI_EXITING, VIRTUAL_NMIS], 0)?,
                processor: choose(processor, &[IO_BITMAPS, MSR_BITMAPS, USE_SECONDARY], 0)?,
                secondary: choose(secondary, &[EPT, VPID], for_linux)?,
                exit: choose(exit, PRIMARY_EXIT, CLEAR_LBR_CONTROL)?,
                entry: choose(entry, PRIMARY_ENTRY, 0)?,
            },
            enclave: GuestControls {
                pin: choose(pin, &[INTERRUPT_EXITING, NMI_EXITING, VIRTUAL_NMIS], 0)?,
                processor: choose(processor, CONFINED, 0)?,
                secondary: choose(secondary, &[EPT, VPID, WBINVD_EXITING], RDTSCP | INVPCID)?,
                exit: choose(exit, &[HOST_IS_64_BIT], 0)?,
                entry: choose(entry, &[GUEST_IS_64_BIT], 0)?,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A CPU of Skylake's kind, without the bits `removed` of the MSR `from`.
    fn derive(from: u32, removed: u64) -> Result<Controls, &'static str> {
        Controls::derive(|msr| {
            let value = match msr {
                IA32_VMX_BASIC => 0x00da_0400_0000_0004,
                IA32_VMX_PROCBASED_CTLS => 0xfff9_fffe_0401_e172,
                IA32_VMX_PROCBASED_CTLS2 => 0x001f_fcff_0000_0000,
                IA32_VMX_EPT_VPID_CAP => 0x0000_0f01_0673_4141,
                IA32_VMX_TRUE_PINBASED_CTLS => 0x0000_007f_0000_0016,
                IA32_VMX_TRUE_PROCBASED_CTLS => 0xfff9_fffe_0400_6172,
                IA32_VMX_TRUE_EXIT_CTLS => 0x01ff_ffff_0003_6dfb,
                IA32_VMX_TRUE_ENTRY_CTLS => 0x0003_ffff_0000_11fb,
                _ => panic!("MSR {msr:#x} was read"),
            };
            if msr == from { value & !removed } else { value }
        })
    }

    #[test]
    fn controls_keep_the_fixed_bits_and_leave_out_what_is_not_offered() {
        let expected = GuestControls {
            pin: 0x3e,
            processor: 0x9600_6172,
            secondary: 0x0010_102a,
            exit: 0x003f_6fff,
            entry: 0xd3ff,
        };
        assert_eq!(derive(0, 0).map(|all| all.primary), Ok(expected));
    }

    #[test]
    fn a_missing_control_is_named() {
        for (msr, bit, name) in [
            (IA32_VMX_PROCBASED_CTLS, 63, "enable EPT"),
            (IA32_VMX_PROCBASED_CTLS2, 33, "enable EPT"),
            (IA32_VMX_PROCBASED_CTLS2, 34, "descriptor-table exiting"),
            (IA32_VMX_EPT_VPID_CAP, 41, "single-context INVVPID"),
            (IA32_VMX_BASIC, 55, "access to CR3 without an exit"),
            (IA32_VMX_TRUE_PINBASED_CTLS, 37, "virtual NMIs"),
            (IA32_VMX_TRUE_PROCBASED_CTLS, 54, "NMI-window exiting"),
        ] {
            assert_eq!(derive(msr, 1 << bit), Err(name));
        }
    }
}
