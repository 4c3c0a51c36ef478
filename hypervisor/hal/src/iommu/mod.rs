//! Keeps devices out of the reserved region.
//!
//! Every device id of every IOMMU gets the same table, which maps each address to itself. So
//! Linux's drivers need not know, and what the firmware has set aside for devices (RMRR, IVMD)
//! stays in reach. The table never changes, and the caches are invalidated just once.

mod amd;
mod intel;
mod unit;

use core::sync::atomic::Ordering::Relaxed;

use motte_abi::devices::{Devices, IommuKind};
use motte_abi::launch::{Range, Refusal};
use motte_abi::x86::FRAME_MASK;

use crate::arena::Arena;
use crate::paging::{Builder, Frames, Tree, span};
use crate::{chipset, x86};
pub(crate) use unit::Registers;
use unit::{UNIT_FRAMES, Unit};

/// The deepest table that VT-d can ask for. A unit that walks fewer levels starts lower.
const LEVELS: u32 = 5;
/// Writes here are interrupts, and VT-d faults on a page that holds any of it.
const INTERRUPTS: Range = Range {
    start: 0xfee0_0000,
    size: 1 << 20,
};

/// One vendor's IOMMU.
trait Driver: Sync {
    /// Whether the monitor can take this unit.
    fn check(&self, registers: Registers) -> Result<(), Refusal>;

    /// The bits of an entry that maps a page for reading and writing.
    fn page(&self) -> u64;

    fn link(&self) -> fn(u32) -> u64;

    /// Builds what leads every device id to `tree`, for all units, and returns its address.
    fn device_table(&self, arena: &mut Arena, tree: Tree) -> Result<u64, Refusal>;

    /// `None` if the unit does not answer.
    fn enable(&self, unit: &Unit, device_table: u64) -> Option<()>;

    fn disable(&self, unit: &Unit) -> Option<()>;

    /// Empties the unit's record of blocked requests, and says how many it held.
    fn take_faults(&self, unit: &Unit) -> u64;
}

pub struct Iommus {
    kind: IommuKind,
    devices: &'static Devices,
    device_table: u64,
    unit_frames: Frames,
    faults: spin::Mutex<u64>,
}

fn driver(kind: IommuKind) -> &'static dyn Driver {
    match kind {
        IommuKind::Amd => &amd::Amd,
        IommuKind::Intel => &intel::Intel,
    }
}

/// The kind of the IOMMUs, if each PCI segment has one.
fn covering_kind(devices: &Devices) -> Option<IommuKind> {
    let is_covered = |segment| devices.iommus().iter().any(|unit| unit.segment == segment);
    let mut segments = devices.chipset().iter().map(|function| function.segment);
    IommuKind::from_number(devices.iommu_kind)
        .filter(|_| devices.iommu_count != 0 && segments.all(is_covered))
}

/// Whether the monitor can put every device behind an IOMMU. The loader's table must be in force.
pub(crate) fn find(devices: &Devices) -> Result<IommuKind, Refusal> {
    let kind = covering_kind(devices).ok_or(Refusal::NoIommu)?;
    let mut units = devices.iommus().iter().enumerate();
    units.try_for_each(|(index, unit)| {
        let checked = driver(kind).check(Registers::of(index, unit));
        checked.inspect_err(|_| {
            log::warn!(
                "the {kind} unit at {:#x} is of no use",
                unit.registers.start
            )
        })
    })?;
    Ok(kind)
}

/// The pages of all IOMMUs' registers.
pub(crate) fn pages(devices: &Devices) -> impl Iterator<Item = u64> {
    devices
        .iommus()
        .iter()
        .flat_map(|unit| unit.registers.pages())
}

/// A device can write to another's registers, so it is denied all that Linux is.
fn map(
    builder: &mut Builder,
    driver: &dyn Driver,
    devices: &Devices,
    region: Range,
    address_bits: u32,
) -> Option<()> {
    builder.link = driver.link();
    let end = span(LEVELS).min(1 << address_bits);
    builder.map(0, 0, region.start, 3, driver.page())?;
    builder.map(
        region.end(),
        region.end(),
        end - region.end(),
        3,
        driver.page(),
    )?;
    let holes = pages(devices)
        .chain(chipset::pages(devices))
        .chain(chipset::mailbox_pages(devices))
        .chain(INTERRUPTS.pages());
    holes
        .filter(|&page| page < end)
        .try_for_each(|page| builder.split(page).map(|entry| entry.store(0, Relaxed)))
}

/// Where a walk of `depth` levels starts.
fn root(tree: Tree, depth: u32) -> u64 {
    let link = tree.find(0, depth + 1).filter(|_| depth < tree.levels);
    link.map_or(tree.root, |link| link.load(Relaxed) & FRAME_MASK)
}

impl Iommus {
    /// Builds the tables, and leaves the hardware alone.
    pub(crate) fn new(
        arena: &mut Arena,
        kind: IommuKind,
        devices: &'static Devices,
        region: Range,
        address_bits: u32,
    ) -> Result<Self, Refusal> {
        let driver = driver(kind);
        let tree = arena.tree(LEVELS, |builder| {
            map(builder, driver, devices, region, address_bits)
        })?;
        Ok(Self {
            kind,
            devices,
            device_table: driver.device_table(arena, tree)?,
            unit_frames: arena.frames(devices.iommus().len() * UNIT_FRAMES, 0)?,
            faults: spin::Mutex::new(0),
        })
    }

    fn units(&self) -> impl Iterator<Item = Unit> {
        let units = self.devices.iommus().iter().enumerate();
        units.map(|(index, unit)| Unit::new(index, unit, self.unit_frames))
    }

    pub(crate) fn enable(&self) -> Result<(), Refusal> {
        // Some units read their tables without looking in the CPUs' caches.
        x86::write_back_caches();
        self.units()
            .try_for_each(|unit| driver(self.kind).enable(&unit, self.device_table))
            .ok_or(Refusal::IommuFailed)
    }

    /// Also after an `enable` that failed. No secret may be left.
    pub(crate) fn disable(&self) {
        for unit in self.units() {
            if driver(self.kind).disable(&unit).is_none() {
                log::error!("an IOMMU does not turn off");
            }
        }
    }

    pub fn kind(&self) -> IommuKind {
        self.kind
    }

    pub fn count(&self) -> u32 {
        self.devices.iommu_count
    }

    /// The blocked requests since the launch, less those that a unit had no room to record.
    pub fn faults(&self) -> u64 {
        let mut faults = self.faults.lock();
        for unit in self.units() {
            *faults += driver(self.kind).take_faults(&unit);
        }
        *faults
    }
}

#[cfg(test)]
mod tests;
