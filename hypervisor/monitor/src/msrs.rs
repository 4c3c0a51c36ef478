//! The MSRs through which Linux could reach the monitor or an enclave. It may read them all,
//! and use any other as it likes. The hardware layer guards those of virtualization itself.

use core::ops::RangeInclusive;

use motte_abi::x86::Exception;
use motte_hal::{Cpu, Interception};

#[derive(Clone, Copy)]
enum Write {
    /// Raises #GP, unless it changes nothing.
    Refused,
    /// Seems to succeed, for where Linux does not expect a fault.
    Dropped,
}

const RULES: &[(RangeInclusive<u32>, Write)] = &[
    // What decides where a physical address leads.
    (0x1b..=0x1b, Write::Refused),               // APIC_BASE
    (0xc001_0010..=0xc001_0010, Write::Refused), // SYSCFG
    (0xc001_0016..=0xc001_001d, Write::Refused), // IORRs, TOP_MEM, TOP_MEM2
    (0xc001_0058..=0xc001_0058, Write::Refused), // MMIO_CONF_BASE
    (0xc001_0111..=0xc001_0113, Write::Refused), // SMM_BASE, SMM_ADDR, SMM_MASK
    (0xc001_0115..=0xc001_0116, Write::Refused), // IGNNE, SMM_CTL
    // What makes the CPU write to a physical address, past the nested table.
    (0x17d0..=0x17d1, Write::Dropped), // HW_FEEDBACK_PTR and _CONFIG
    // Memory types.
    (0x200..=0x26f, Write::Dropped), // variable and fixed MTRRs
    (0x2ff..=0x2ff, Write::Dropped), // MTRR_DEF_TYPE
    // Microcode, and the switches of its fixes for faults that expose registers.
    (0xc001_1029..=0xc001_1029, Write::Dropped), // DE_CFG
    (0x79..=0x79, Write::Dropped),               // BIOS_UPDT_TRIG
    (0xc001_0020..=0xc001_0020, Write::Dropped), // PATCH_LOADER
    // What records the addresses or registers of code that runs.
    (0x1d9..=0x1d9, Write::Dropped),   // DEBUGCTL: LBR and BTS
    (0x3f1..=0x3f1, Write::Dropped),   // PEBS_ENABLE
    (0x570..=0x570, Write::Dropped),   // RTIT_CTL
    (0x14ce..=0x14ce, Write::Dropped), // LBR_CTL
    (0xc000_010f..=0xc000_010f, Write::Dropped), // DBG_EXTN_CFG: LBRv2 and BRS
    (0xc001_1030..=0xc001_1030, Write::Dropped), // IBS_FETCH_CTL
    (0xc001_1033..=0xc001_1033, Write::Dropped), // IBS_OP_CTL
];

fn rule(msr: u32) -> Option<Write> {
    RULES
        .iter()
        .find(|(range, _)| range.contains(&msr))
        .map(|&(_, write)| write)
}

pub fn intercepts(msr: u32) -> Interception {
    Interception {
        read: false,
        write: rule(msr).is_some(),
    }
}

pub fn read(cpu: &mut Cpu) -> Result<(), Exception> {
    let value = cpu.read_msr(cpu.registers.gprs.rcx as u32)?;
    (cpu.registers.gprs.rdx, cpu.registers.gprs.rax) = (value >> 32, value & 0xffff_ffff);
    Ok(())
}

pub fn write(cpu: &mut Cpu) -> Result<(), Exception> {
    let gprs = &cpu.registers.gprs;
    let (msr, value) = (gprs.rcx as u32, gprs.rdx << 32 | gprs.rax & 0xffff_ffff);
    match rule(msr) {
        None => cpu.write_msr(msr, value),
        Some(Write::Refused) if cpu.read_msr(msr) != Ok(value) => Err(Exception::GP),
        Some(Write::Refused | Write::Dropped) => Ok(()),
    }
}
