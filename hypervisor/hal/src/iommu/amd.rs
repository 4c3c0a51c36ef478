//! AMD-Vi (AMD I/O Virtualization Technology Specification, document 48882).

use core::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::Refusal;

use super::unit::{Command, Registers, Unit, wait_until};
use super::{Driver, root};
use crate::arena::Arena;
use crate::paging::{PAGE, PRESENT, Tree};

const DEVICE_TABLE: u64 = 0x00;
const COMMAND_BUFFER: u64 = 0x08;
const EVENT_LOG: u64 = 0x10;
const CONTROL: u64 = 0x18;
const EXCLUSION_BASE: u64 = 0x20;
const FEATURES: u64 = 0x30;
const COMMAND_HEAD: u64 = 0x2000;
const COMMAND_TAIL: u64 = 0x2008;
const EVENT_HEAD: u64 = 0x2010;
const EVENT_TAIL: u64 = 0x2018;
const STATUS: u64 = 0x2020;

const IOMMU_ON: u64 = 1 << 0;
const EVENTS_ON: u64 = 1 << 2;
const COHERENT: u64 = 1 << 10;
const COMMANDS_ON: u64 = 1 << 12;
const HAS_INVALIDATE_ALL: u64 = 1 << 6;
const EVENTS_OVERFLOWED: u64 = 1 << 0;
const COMMANDS_RUNNING: u64 = 1 << 4;

/// HtTunEn, PassPW, ResPassPW and Isoc: the bit with which the IVHD asks for each, and its
/// bit in `CONTROL`.
const FIRMWARE_WISHES: [(u32, u32); 4] = [(0, 1), (1, 8), (2, 9), (3, 11)];
/// 2^8 entries of 16 bytes.
const ONE_PAGE: u64 = 8 << 56;
const ENTRY_SIZE: u64 = 16;
/// 32 bytes for each of the 65,536 device ids.
const DEVICE_TABLE_FRAMES: usize = 512;
const READ_WRITE: u64 = 0b11 << 61;

const INVALIDATE_ALL: Command = [8 << 60, 0];
const WAIT_AND_STORE: u64 = 1 << 60 | 1;

pub struct Amd;

fn link(level: u32) -> u64 {
    PRESENT | READ_WRITE | u64::from(level - 1) << 9
}

/// The fields left zero refuse ATS, the exclusion range and port I/O, and let interrupts pass.
pub(super) fn device_entry(tree: Tree) -> [u64; 4] {
    const DEPTH: u32 = 4;
    const TRANSLATION_VALID: u64 = 1 << 1;
    const DOMAIN: u64 = 1;
    /// As with the IOMMU off. A southbridge needs them, and INTx is among them.
    const FORWARD_SYSTEM_MESSAGES: u64 = 1 << 40;
    [
        root(tree, DEPTH) | link(DEPTH + 1) | TRANSLATION_VALID,
        DOMAIN | FORWARD_SYSTEM_MESSAGES,
        0,
        0,
    ]
}

impl Driver for Amd {
    fn check(&self, registers: Registers) -> Result<(), Refusal> {
        if registers.read::<u64>(CONTROL) & IOMMU_ON != 0 {
            Err(Refusal::IommuInUse)
        } else if registers.read::<u64>(FEATURES) & HAS_INVALIDATE_ALL == 0 {
            Err(Refusal::IommuTooOld)
        } else {
            Ok(())
        }
    }

    fn page(&self) -> u64 {
        PRESENT | READ_WRITE
    }

    fn link(&self) -> fn(u32) -> u64 {
        link
    }

    /// An id without a valid entry would not be translated at all, so each has one.
    fn device_table(&self, arena: &mut Arena, tree: Tree) -> Result<u64, Refusal> {
        let table = arena.unwiped_frames(DEVICE_TABLE_FRAMES)?;
        let values = device_entry(tree).into_iter().cycle();
        for (word, value) in table.frames.as_flattened().iter().zip(values) {
            word.store(value, Relaxed);
        }
        Ok(table.base)
    }

    fn enable(&self, unit: &Unit, device_table: u64) -> Option<()> {
        let registers = unit.registers;
        self.disable(unit)?;
        registers.write(
            DEVICE_TABLE,
            device_table | (DEVICE_TABLE_FRAMES as u64 - 1),
        );
        registers.write(COMMAND_BUFFER, unit.queue() | ONE_PAGE);
        registers.write(EVENT_LOG, unit.event_log() | ONE_PAGE);
        // The exclusion range would let requests past the tables.
        for register in [
            EXCLUSION_BASE,
            COMMAND_HEAD,
            COMMAND_TAIL,
            EVENT_HEAD,
            EVENT_TAIL,
        ] {
            registers.write(register, 0u64);
        }
        let control = FIRMWARE_WISHES
            .iter()
            .fold(COHERENT, |control, (wish, bit)| {
                control | u64::from(unit.flags >> wish & 1) << bit
            });
        registers.write(CONTROL, control);
        registers.write(CONTROL, control | IOMMU_ON | EVENTS_ON | COMMANDS_ON);
        unit.run(
            &[INVALIDATE_ALL, [WAIT_AND_STORE | unit.completion(), 1]],
            COMMAND_TAIL,
        )
    }

    fn disable(&self, unit: &Unit) -> Option<()> {
        let registers = unit.registers;
        let control = registers.read::<u64>(CONTROL) & !(EVENTS_ON | COMMANDS_ON);
        registers.write(CONTROL, control);
        registers.write(CONTROL, control & !IOMMU_ON);
        wait_until(|| registers.read::<u64>(STATUS) & COMMANDS_RUNNING == 0)
    }

    fn take_faults(&self, unit: &Unit) -> u64 {
        let registers = unit.registers;
        let (head, tail) = (
            registers.read::<u64>(EVENT_HEAD),
            registers.read::<u64>(EVENT_TAIL),
        );
        registers.write(EVENT_HEAD, tail);
        if registers.read::<u64>(STATUS) & EVENTS_OVERFLOWED != 0 {
            let control = registers.read::<u64>(CONTROL);
            registers.write(CONTROL, control & !EVENTS_ON);
            registers.write(STATUS, EVENTS_OVERFLOWED);
            registers.write(CONTROL, control);
        }
        tail.wrapping_sub(head) % PAGE / ENTRY_SIZE
    }
}
