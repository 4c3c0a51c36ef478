//! Lays out a resident P-enclave with two threads, and the tables that its kernel runs on.

use std::arch::x86_64::__cpuid;
use std::fs::File;
use std::mem::{offset_of, transmute};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;

use motte_abi::ioctl::{self, EnclaveConfigure};
use motte_abi::leaf::{self, HypercallInstruction};
use motte_abi::settings::{Mode, SignedSettings};
use motte_abi::sgx::{Attributes, GprSgx, PageType, Rights, SecInfo, Secs, Tcs};
use motte_bare_enclave::{Builder, Page, control, open};
use motte_x86::PAGE;
use motte_x86::descriptors::{Gdt, TaskStateSegment, interrupt_gate, task_state};
use motte_x86::pte::{LARGE, PRESENT, USER, WRITABLE};
use zerocopy::{FromZeros, IntoBytes};

use super::code::{self, CODE, GDT_POINTER, IDT_POINTER, TICK, UPCALLS};
use crate::enclave::{Registers, enter};

const GIB: u64 = 1 << 30;
pub const BASE: u64 = 2 * GIB;
const SIZE: u64 = 2 * GIB;
/// Added to an address, gives its alias in the upper half.
pub const UPPER: u64 = 0xffff_ff80_0000_0000;

// Offsets. Each of the first three has a page for each thread.
pub const TCS: u64 = PAGE;
const SSA: u64 = 3 * PAGE;
const THREAD: u64 = 5 * PAGE;
const IDT: u64 = 7 * PAGE;
pub const TABLE: u64 = 8 * PAGE;
/// Two pages, which start with 0 and with 1.
pub const DATA: u64 = 9 * PAGE;
/// Has no page at first. The second of `UPCALLS` has its stack there.
pub const HEAP: u64 = GIB;

// Small pages of the kernel's page table.
pub const USER_CODE: u64 = 16 * PAGE;
const USER_SSA: u64 = 17 * PAGE;
pub const BUFFER: u64 = 18 * PAGE;
pub const ALIAS: u64 = 19 * PAGE;

/// The first thread's saved RIP, for ring 0 and for ring 3.
pub const MARKER: u64 = BASE + SSA + SAVED_RIP;
pub const USER_MARKER: u64 = USER_SSA + SAVED_RIP;
const SAVED_RIP: u64 = PAGE - (size_of::<GprSgx>() - offset_of!(GprSgx, rip)) as u64;

pub static SHARED: Page<AtomicU64> = Page(AtomicU64::new(0));

pub struct Kernel {
    pub device: File,
    /// The physical address of `BASE`, as the kernel's page table names it.
    pub window: u64,
}

#[derive(Clone, Copy)]
pub struct Thread(pub u64);

impl Thread {
    pub fn tcs(self) -> u64 {
        BASE + TCS + self.0 * PAGE
    }

    /// Runs the routine at `address`, with RSI and with R8 onwards.
    pub fn run_at(self, address: u64, rsi: u64, arguments: &[u64]) -> Registers {
        let mut r8_to_r11 = [0; 4];
        r8_to_r11[..arguments.len()].copy_from_slice(arguments);
        let ended = enter(self.tcs(), address, rsi, r8_to_r11);
        ended.unwrap_or_else(|vector| panic!("exception {vector} reached Linux"))
    }

    pub fn run(self, routine: fn() -> u64, arguments: &[u64]) -> Registers {
        self.run_at(UPPER + BASE + routine(), 0, arguments)
    }

    pub fn run_user(self, routine: fn() -> u64, arguments: &[u64]) -> Registers {
        let start = USER_CODE + routine();
        self.run_at(UPPER + BASE + code::run_user(), start, arguments)
    }

    /// With RBX onwards. It works before the thread has booted too.
    pub fn leaf(self, leaf: u32, operands: &[u64]) -> Registers {
        let arguments = [&[leaf.into()], operands].concat();
        self.run_at(BASE + code::leaf(), 0, &arguments)
    }
}

fn code_page() -> [u8; 4096] {
    let is_amd = __cpuid(leaf::CPUID_LEAF).eax == HypercallInstruction::Vmmcall as u32;
    let mut page = CODE;
    page[code::hypercall() as usize + 2] = if is_amd { 0xd9 } else { 0xc1 };
    page
}

/// The GDT, the TSS, and the operands of LGDT and LIDT.
fn thread_page(address: u64) -> Vec<u8> {
    const TSS: usize = 0x80;
    let mut stacks = [address + PAGE; 7];
    stacks[1] = BASE + HEAP + PAGE;
    let (gdt, tss) = (Gdt::new((address + TSS as u64) as _), task_state(0, stacks));
    // SAFETY: neither has padding.
    let (gdt, tss) = unsafe {
        (
            transmute::<Gdt, [u8; 80]>(gdt),
            transmute::<TaskStateSegment, [u8; 104]>(tss),
        )
    };
    let pointer = |limit: u16, base: u64| [limit.as_bytes(), base.as_bytes()].concat();
    let mut page = vec![0; 4096];
    for (at, bytes) in [
        (0, &gdt[..]),
        (TSS, &tss),
        (GDT_POINTER, &pointer(79, address)),
        (IDT_POINTER, &pointer(4095, BASE + IDT)),
    ] {
        page[at..][..bytes.len()].copy_from_slice(bytes);
    }
    page
}

fn idt() -> Vec<[u64; 2]> {
    let gate = |vector| {
        let handler = match vector {
            TICK => code::on_tick(),
            _ => code::on_vectors() + 16 * vector,
        };
        let ist = if vector == UPCALLS[1] { 2 } else { 1 };
        // SAFETY: a gate is sixteen bytes without padding.
        unsafe { transmute(interrupt_gate(UPPER + BASE + handler, ist, 0)) }
    };
    (0..=UPCALLS[1]).map(gate).collect()
}

impl Kernel {
    /// Both threads have loaded their tables, and own their exceptions.
    pub fn boot() -> Self {
        let device = open(ioctl::ENCLAVE_DEVICE);
        build(&device);
        let [_, window, buffer, _] = Thread(0).leaf(leaf::PRIVILEGED_INFO, &[]).r8_to_r11;
        // One table is its own parent, so it serves either depth.
        let (table, data) = (window + TABLE, PRESENT | WRITABLE);
        for (index, entry) in [
            (0, table | data | USER),
            (511, table | data),
            (BASE / GIB, window | data | LARGE),
            (BASE / GIB + 1, (window + GIB) | data | LARGE),
            (USER_CODE / PAGE, window | PRESENT | USER),
            (USER_SSA / PAGE, (window + SSA) | data | USER),
            (BUFFER / PAGE, buffer | data),
        ] {
            Thread(0).run_at(BASE + code::write(), 0, &[BASE + TABLE + 8 * index, entry]);
        }
        for thread in [0, 1].map(Thread) {
            thread.run_at(BASE + code::boot(), 0, &[table]);
            thread.leaf(leaf::OWN_EXCEPTIONS, &[leaf::OWNABLE_EXCEPTIONS.into()]);
        }
        Self { device, window }
    }
}

fn build(device: &File) {
    let attributes = Attributes {
        flags: Attributes::MODE64BIT,
        xfrm: Attributes::XFRM_LEGACY,
    };
    let secs = Secs {
        size: SIZE,
        base: BASE,
        ssa_frame_size: 1,
        attributes,
        ..Secs::new_zeroed()
    };
    let mut builder = Builder::create(device, &secs);
    let mut requested = EnclaveConfigure {
        buffer: SHARED.0.as_ptr() as u64,
        buffer_size: PAGE,
        ..Default::default()
    };
    control(device, ioctl::ENCLAVE_CONFIGURE, &mut requested).unwrap();

    let regular = |rights| SecInfo::new(PageType::Reg, Rights::READ | rights);
    let data = regular(Rights::WRITE);
    builder.add(0, regular(Rights::EXECUTE), &code_page());
    builder.add(IDT, data, idt().as_bytes());
    builder.add(TABLE, data, &[]);
    for index in [0, 1] {
        let [tcs, ossa, thread, word] = [TCS, SSA, THREAD, DATA].map(|at| at + index * PAGE);
        let content = Tcs {
            ossa,
            nssa: 1,
            ogs_base: thread,
            ..Tcs::default()
        };
        builder.add(
            tcs,
            SecInfo::new(PageType::Tcs, Rights::empty()),
            content.as_bytes(),
        );
        builder.add(ossa, data, &[]);
        builder.add(thread, data, &thread_page(BASE + thread));
        builder.add(word, data, index.as_bytes());
    }
    let signed = SignedSettings {
        mode: Some(Mode::Privileged),
        resident: true,
        ..SignedSettings::default()
    };
    builder.init(signed.to_sw_defined()).unwrap();

    let (address, size) = ((BASE + TCS) as *mut libc::c_void, (SIZE - TCS) as usize);
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing.
    let start = unsafe { libc::mmap(address, size, rights, flags, device.as_raw_fd(), 0) };
    assert_eq!(start, address);
}
