//! Hardware that is only data, so that the monitor's own code runs in tests on the host.

#[allow(dead_code)]
#[path = "../../sgx/tests/rules/rig.rs"]
pub mod rig;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use motte_abi::settings::Mode;
use motte_hal::memory::Arena;
use motte_hal::vcpu::{Context, EnclaveTables, Exit, Guest, Vcpu};
use motte_x86::descriptors::{SystemRegisters, TrapFrame};
use motte_x86::xsave::XsaveArea;
use motte_x86::{Exception, Frame, Frames, PAGE, PhysAddr, Registers, SegmentBases};

/// Zeroed frames that claim to lie at `base`.
pub fn frames(base: u64, count: usize) -> Frames {
    let frames = Vec::from_iter((0..count).map(|_| [const { AtomicU64::new(0) }; 512]));
    let (base, frames) = (PhysAddr(base), frames.leak());
    Frames { base, frames }
}

/// An arena of so many MiB that claims to lie at `start`.
pub fn arena(start: u64, mib: usize) -> Arena {
    let memory = vec![MaybeUninit::new(0xee); (mib << 20) + PAGE as usize].leak();
    let skipped = memory.as_ptr().align_offset(PAGE as usize);
    Arena::new(&mut memory[skipped..][..mib << 20], start, 0)
}

/// Stands in for the hardware layer's type. One word stands for all vector registers.
pub struct ExtendedState {
    pub xcr0: Cell<u64>,
    pub pkru: Cell<u32>,
    pub vectors: Cell<u64>,
}

impl ExtendedState {
    pub const XCR0: u64 = 0x207;

    pub fn new(_cr4: u64) -> Self {
        let (xcr0, pkru, vectors) = (Self::XCR0.into(), 0.into(), 0.into());
        Self {
            xcr0,
            pkru,
            vectors,
        }
    }

    pub fn xcr0(&self) -> u64 {
        self.xcr0.get()
    }

    pub fn set_xcr0(&self, value: u64) {
        self.xcr0.set(value);
    }

    pub fn pkru(&self) -> u32 {
        self.pkru.get()
    }

    pub fn update_pkru(&self, change: impl FnOnce(u32) -> u32) {
        self.pkru.update(change);
    }

    pub fn restore(&self, area: &Frame, _features: u64) -> bool {
        self.vectors.set(area[0].load(Relaxed));
        true
    }

    pub fn swap(&self, area: &Frame, _features: u64, replacement: &XsaveArea) {
        area[0].store(self.vectors.replace(replacement.0[0]), Relaxed);
    }
}

/// What a guest does in one run, and how that ends.
pub type Script = Box<dyn FnOnce(&mut MockVcpu, &mut Registers) -> Exit>;

/// What the monitor gave the hardware for one run of an enclave.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub mode: Mode,
    pub registers: Registers,
    pub tables: EnclaveTables,
    pub syscall_entry: Option<NonZeroU64>,
    pub interrupt: Option<u8>,
}

/// Plays a script for each run of either guest, and notes what it is asked to do.
pub struct MockVcpu {
    pub scripts: VecDeque<Script>,
    pub primary: Context,
    pub enclave_cpl: u8,
    pub msrs: BTreeMap<u32, u64>,
    pub mode: Mode,
    pub bases: SegmentBases,
    pub privileged: Option<((SystemRegisters, TrapFrame), u32)>,
    pub syscall_entry: Option<NonZeroU64>,
    pub interrupt: Option<u8>,
    /// A script sets it for one exit.
    pub missed_interrupt: bool,
    pub runs: Vec<Run>,
    pub primary_flushes: Vec<bool>,
    pub injected: Vec<(Guest, Exception)>,
}

impl MockVcpu {
    /// Any other MSR raises #GP.
    pub fn with_msrs(msrs: &[(u32, u64)]) -> Self {
        Self {
            scripts: VecDeque::new(),
            primary: Context {
                cpl: 0,
                is_64_bit: true,
                cr3: 0,
                cr4: 0,
            },
            enclave_cpl: 0,
            msrs: msrs.iter().copied().collect(),
            mode: Mode::GuestUser,
            bases: SegmentBases::default(),
            privileged: None,
            syscall_entry: None,
            interrupt: None,
            missed_interrupt: false,
            runs: Vec::new(),
            primary_flushes: Vec::new(),
            injected: Vec::new(),
        }
    }

    fn msr(&mut self, msr: u32) -> Result<&mut u64, Exception> {
        // Some counters' switches have two names.
        let name = match msr {
            0xc001_0000..=0xc001_0003 => 0xc001_0200 + msr % 4 * 2,
            0x1901..0x1928 if msr % 4 == 1 => 0x186 + (msr - 0x1901) / 4,
            _ => msr,
        };
        self.msrs.get_mut(&name).ok_or(Exception::GP)
    }

    fn play(&mut self, registers: &mut Registers) -> Exit {
        let script = self
            .scripts
            .pop_front()
            .expect("a guest ran once too often");
        script(self, registers)
    }
}

impl Vcpu for MockVcpu {
    fn run_primary(&mut self, registers: &mut Registers, flush: bool) -> Exit {
        self.primary_flushes.push(flush);
        self.play(registers)
    }

    fn end_instruction(&mut self) -> Option<u64> {
        None
    }

    fn read_msr(&mut self, msr: u32) -> Result<u64, Exception> {
        self.msr(msr).copied()
    }

    fn write_msr(&mut self, msr: u32, value: u64) -> Result<(), Exception> {
        self.msr(msr).map(|place| *place = value)
    }

    fn context(&self, guest: Guest) -> Context {
        match guest {
            Guest::Primary => self.primary,
            Guest::Enclave => Context {
                cpl: self.enclave_cpl,
                ..self.primary
            },
        }
    }

    fn inject(&mut self, guest: Guest, exception: Exception) {
        self.injected.push((guest, exception));
    }

    fn inject_interrupt(&mut self, vector: u8) {
        self.interrupt = Some(vector);
    }

    fn missed_interrupt(&self) -> bool {
        self.missed_interrupt
    }

    fn load_user(&mut self, mode: Mode, bases: SegmentBases) {
        self.syscall_entry = None;
        (self.mode, self.bases, self.privileged) = (mode, bases, None);
    }

    fn load_privileged(
        &mut self,
        system: &SystemRegisters,
        frame: &TrapFrame,
        owned: u32,
        syscall_entry: Option<NonZeroU64>,
        bases: SegmentBases,
    ) {
        self.syscall_entry = syscall_entry;
        (self.mode, self.bases) = (Mode::Privileged, bases);
        (self.privileged, self.enclave_cpl) = (Some(((*system, *frame), owned)), frame.ss.dpl());
    }

    fn run_enclave(&mut self, registers: &mut Registers, tables: &mut EnclaveTables) -> Exit {
        self.runs.push(Run {
            mode: self.mode,
            registers: *registers,
            tables: *tables,
            syscall_entry: self.syscall_entry,
            interrupt: self.interrupt.take(),
        });
        (tables.needs_flush, self.missed_interrupt) = (false, false);
        self.play(registers)
    }

    fn enclave_bases(&self) -> SegmentBases {
        self.bases
    }

    fn system_registers(&self) -> SystemRegisters {
        self.privileged.expect("a P-enclave is loaded").0.0
    }

    fn trap_frame(&self) -> TrapFrame {
        self.privileged.expect("a P-enclave is loaded").0.1
    }
}
