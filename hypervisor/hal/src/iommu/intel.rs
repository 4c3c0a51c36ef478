//! VT-d in legacy mode (Intel Virtualization Technology for Directed I/O, chapters 9 and 11).

use core::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::Refusal;
use motte_abi::x86::Frame;

use super::unit::{Command, Registers, Unit, wait_until};
use super::{Driver, root};
use crate::arena::Arena;
use crate::paging::{PAGE, PRESENT, Tree, WRITABLE};

const CAPABILITIES: u64 = 0x08;
const EXTENDED_CAPABILITIES: u64 = 0x10;
const COMMAND: u64 = 0x18;
const STATUS: u64 = 0x1c;
const ROOT_TABLE: u64 = 0x20;
const FAULT_STATUS: u64 = 0x34;
const FAULT_CONTROL: u64 = 0x38;
const QUEUE_TAIL: u64 = 0x88;
const QUEUE: u64 = 0x90;

const TRANSLATE: u32 = 1 << 31;
const SET_ROOT: u32 = 1 << 30;
const FLUSH_WRITES: u32 = 1 << 27;
const QUEUE_ON: u32 = 1 << 26;
const REMAP_INTERRUPTS: u32 = 1 << 25;
/// The bits of `STATUS` that are settings, which each command must repeat.
const LASTING: u32 = 0x96ff_ffff;

const NEEDS_WRITE_FLUSH: u64 = 1 << 4;
const HAS_LARGE_PAGES: u64 = 0b11 << 34;
const HAS_QUEUE: u64 = 1 << 1;
const MASKED: u32 = 1 << 31;

const INVALIDATE_CONTEXTS: Command = [0x11, 0];
/// Globally, and draining reads and writes.
const INVALIDATE_TRANSLATIONS: Command = [0xd2, 0];
const WAIT_AND_STORE: u64 = 1 << 32 | 0x25;

pub struct Intel;

/// Best first. Four levels cover all that is mapped, and three only the first 512 GiB.
pub(super) const DEPTHS: [u32; 3] = [4, 5, 3];

/// The unit's place in [`DEPTHS`].
pub(super) fn choose_depth(capabilities: u64) -> Option<usize> {
    DEPTHS
        .iter()
        .position(|depth| capabilities >> (6 + depth) & 1 != 0)
}

/// Translation type 0 refuses ATS, with which a device could name any address as translated.
pub(super) fn context_entry(tree: Tree, depth: u32) -> [u64; 2] {
    const DOMAIN: u64 = 1 << 8;
    [root(tree, depth) | PRESENT, DOMAIN | u64::from(depth - 2)]
}

fn repeat(table: &Frame, entry: [u64; 2]) {
    for (word, value) in table.iter().zip(entry.into_iter().cycle()) {
        word.store(value, Relaxed);
    }
}

/// Sets or clears one bit of `COMMAND`, and waits until the unit has done it.
fn command(registers: Registers, bit: u32, on: bool) -> Option<()> {
    let wanted = if on { bit } else { 0 };
    registers.write(
        COMMAND,
        registers.read::<u32>(STATUS) & LASTING & !bit | wanted,
    );
    let done = wanted & !FLUSH_WRITES;
    wait_until(|| registers.read::<u32>(STATUS) & bit == done)
}

impl Driver for Intel {
    fn check(&self, registers: Registers) -> Result<(), Refusal> {
        let capabilities = registers.read::<u64>(CAPABILITIES);
        let is_capable = capabilities & HAS_LARGE_PAGES == HAS_LARGE_PAGES
            && choose_depth(capabilities).is_some()
            && registers.read::<u64>(EXTENDED_CAPABILITIES) & HAS_QUEUE != 0;
        // A table of interrupts that Linux can write would post them to any address.
        if registers.read::<u32>(STATUS) & (TRANSLATE | REMAP_INTERRUPTS) != 0 {
            Err(Refusal::IommuInUse)
        } else if !is_capable {
            Err(Refusal::IommuTooOld)
        } else {
            Ok(())
        }
    }

    fn page(&self) -> u64 {
        PRESENT | WRITABLE
    }

    fn link(&self) -> fn(u32) -> u64 {
        |_| PRESENT | WRITABLE
    }

    /// For each depth, a root table and the one context table that all of its buses share.
    fn device_table(&self, arena: &mut Arena, tree: Tree) -> Result<u64, Refusal> {
        let tables = arena.unwiped_frames(2 * DEPTHS.len())?;
        for (pair, depth) in DEPTHS.into_iter().enumerate() {
            let contexts = tables.base + (2 * pair as u64 + 1) * PAGE;
            repeat(&tables.frames[2 * pair], [contexts | PRESENT, 0]);
            repeat(&tables.frames[2 * pair + 1], context_entry(tree, depth));
        }
        Ok(tables.base)
    }

    fn enable(&self, unit: &Unit, device_table: u64) -> Option<()> {
        let registers = unit.registers;
        let capabilities = registers.read::<u64>(CAPABILITIES);
        self.disable(unit)?;
        registers.write(FAULT_CONTROL, MASKED);
        self.take_faults(unit);
        if capabilities & NEEDS_WRITE_FLUSH != 0 {
            command(registers, FLUSH_WRITES, true)?;
        }
        registers.write(QUEUE_TAIL, 0u64);
        registers.write(QUEUE, unit.queue());
        command(registers, QUEUE_ON, true)?;
        let pair = choose_depth(capabilities)? as u64;
        registers.write(ROOT_TABLE, device_table + pair * 2 * PAGE);
        command(registers, SET_ROOT, true)?;
        let wait = [WAIT_AND_STORE, unit.completion()];
        unit.run(
            &[INVALIDATE_CONTEXTS, INVALIDATE_TRANSLATIONS, wait],
            QUEUE_TAIL,
        )?;
        command(registers, TRANSLATE, true)
    }

    fn disable(&self, unit: &Unit) -> Option<()> {
        command(unit.registers, TRANSLATE, false)?;
        command(unit.registers, QUEUE_ON, false)
    }

    fn take_faults(&self, unit: &Unit) -> u64 {
        const RECORD_SIZE: u64 = 16;
        const RECORDED: u32 = 1 << 31;
        let registers = unit.registers;
        let capabilities = registers.read::<u64>(CAPABILITIES);
        let (first, last) = (capabilities >> 24 & 0x3ff, capabilities >> 40 & 0xff);
        let mut count = 0;
        for record in first..=first + last {
            let flags = record * RECORD_SIZE + 12;
            // Writing a one clears it, here and in `FAULT_STATUS`.
            if flags < registers.size && registers.read::<u32>(flags) & RECORDED != 0 {
                registers.write(flags, RECORDED);
                count += 1;
            }
        }
        registers.write(FAULT_STATUS, registers.read::<u32>(FAULT_STATUS));
        count
    }
}
