//! What the IOMMUs of both vendors have: registers, and a queue of commands.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::fence;

use motte_abi::devices::{IOMMU_BASE, IOMMU_SPAN, Iommu};
use motte_abi::x86::Frame;

use crate::paging::{Frames, PAGE};

/// The queue, the word that tells of its completion, and AMD's event log.
pub const UNIT_FRAMES: usize = 3;
/// A second or so, where a unit needs microseconds.
const POLLS: u32 = 10_000_000;

pub type Command = [u64; 2];

#[derive(Clone, Copy)]
pub struct Registers {
    pub base: u64,
    pub size: u64,
}

impl Registers {
    pub fn of(index: usize, unit: &Iommu) -> Self {
        Self {
            base: IOMMU_BASE + index as u64 * IOMMU_SPAN,
            size: unit.registers.size,
        }
    }

    fn at<T>(self, offset: u64) -> *mut T {
        assert!(offset + size_of::<T>() as u64 <= self.size);
        (self.base + offset) as *mut T
    }

    /// `T` is `u32` or `u64`, and the offset a multiple of its size.
    pub(super) fn read<T: Into<u64>>(self, offset: u64) -> T {
        // SAFETY: the loader's table and the host's both map the registers.
        unsafe { self.at::<T>(offset).read_volatile() }
    }

    pub(super) fn write<T: Into<u64>>(self, offset: u64, value: T) {
        // SAFETY: as in `read`. The drivers let a unit write to no memory but its own frames.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }
}

pub struct Unit {
    pub registers: Registers,
    /// From ACPI.
    pub flags: u32,
    base: u64,
    frames: &'static [Frame],
}

pub fn wait_until(condition: impl Fn() -> bool) -> Option<()> {
    (0..POLLS).find_map(|_| {
        core::hint::spin_loop();
        condition().then_some(())
    })
}

impl Unit {
    /// `all` has the zeroed frames of every unit.
    pub fn new(index: usize, unit: &Iommu, all: Frames) -> Self {
        Self {
            registers: Registers::of(index, unit),
            flags: unit.flags,
            base: all.base + (index * UNIT_FRAMES) as u64 * PAGE,
            frames: &all.frames[index * UNIT_FRAMES..][..UNIT_FRAMES],
        }
    }

    pub fn queue(&self) -> u64 {
        self.base
    }

    pub fn completion(&self) -> u64 {
        self.base + PAGE
    }

    pub fn event_log(&self) -> u64 {
        self.base + 2 * PAGE
    }

    /// Runs the only commands that the queue ever gets. The last one writes to `completion`.
    pub fn run(&self, commands: &[Command], tail_register: u64) -> Option<()> {
        for (word, &value) in self.frames[0].iter().zip(commands.as_flattened()) {
            word.store(value, Relaxed);
        }
        fence(SeqCst);
        self.registers
            .write(tail_register, size_of_val(commands) as u64);
        wait_until(|| self.frames[1][0].load(Acquire) != 0)
    }
}
