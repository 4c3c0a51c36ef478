//! The leaves for a kernel in a P-enclave: what each gives it, and that nothing else gets the same.

mod code;
mod enclave;

use std::arch::x86_64::{__cpuid_count as cpuid, CpuidResult};
use std::sync::atomic::Ordering::SeqCst;

use motte_abi::ioctl::{self, EnclaveModify, EnclavePages};
use motte_abi::leaf::{self, FLUSH_QUERY, FLUSH_REQUEST, PROTECT_BATCH};
use motte_abi::settings::Mode;
use motte_abi::sgx::{ErrorCode, PageType, Rights, SecInfo};
use motte_bare_enclave::control;
use motte_x86::descriptors::{KERNEL_CS, USER_CS, USER_SS};
use motte_x86::vector::{GP, PF, UD};
use motte_x86::{PAGE, cr4, pte};

use crate::enclave::Outcome::Faulted;
use crate::enclave::Registers;
use crate::{expect_equal, payload};
use code::{SYSCALL, TICK, UPCALLS};
use enclave::{ALIAS, BASE, BUFFER, DATA, HEAP, MARKER, TABLE, UPPER, USER_CODE, USER_MARKER};
use enclave::{Kernel, SHARED, Thread};

const FIRST: Thread = Thread(0);
/// Never asks for SYSCALL or an upcall.
const SECOND: Thread = Thread(1);

/// Returns false if there is no such CPU.
fn move_to(cpu: usize) -> bool {
    // SAFETY: zero is an empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set) == 0
    }
}

/// How a routine ended, and the CS that it had then.
fn ending(registers: Registers) -> (u64, u16) {
    (registers.rdx, registers.r8_to_r11[1] as u16)
}

fn first_result(registers: Registers) -> u64 {
    assert_eq!(registers.rdx, 0, "it trapped: {registers:x?}");
    registers.r8_to_r11[0]
}

fn own_cpuid(leaf: u32, subleaf: u32) -> CpuidResult {
    let answer = FIRST.leaf(leaf::CPUID, &[leaf.into(), subleaf.into()]);
    let [eax, ebx, ecx, edx] = answer.r8_to_r11.map(|register| register as u32);
    CpuidResult { eax, ebx, ecx, edx }
}

fn has_cpuid() {
    const LEGACY_XSAVE_SIZE: u32 = 576;
    expect_equal(
        "the brand",
        own_cpuid(0x8000_0002, 0),
        cpuid(0x8000_0002, 0),
    );
    expect_equal("the XSAVE size", own_cpuid(0xd, 0).ebx, LEGACY_XSAVE_SIZE);
    assert!(
        cpuid(0xd, 0).ebx > LEGACY_XSAVE_SIZE,
        "Linux's XCR0 is the same"
    );
    let in_ring_3 = ending(FIRST.run_user(code::user_cpuid, &[]));
    expect_equal("CPUID in ring 3", in_ring_3, (UD.into(), USER_CS));
    println!("CPUID: {}", FIRST.leaf(leaf::CPUID, &[1]).rsi);
}

fn has_syscall(linuxs_entry: u64) {
    let enable = |entry| FIRST.leaf(leaf::ENABLE_SYSCALL, &[entry]).rdx;
    let syscall = |thread: Thread| thread.run_user(code::user_return, &[]);
    let undefined = (UD.into(), USER_CS);
    for entry in [0, 1 << 63] {
        expect_equal("a bad entry point", enable(entry), GP.into());
    }
    expect_equal("SYSCALL at first", ending(syscall(FIRST)), undefined);

    // The kernel maps nothing at Linux's entry point, so a fault shows that ring 0 has started there.
    let outcome = |ended: Registers| {
        (
            ending(ended),
            (ended.rdx == PF.into()).then_some(ended.r8_to_r11[2]),
        )
    };
    enable(linuxs_entry);
    let hijacked = ((PF.into(), KERNEL_CS), Some(linuxs_entry));
    expect_equal(
        "SYSCALL to Linux's LSTAR",
        outcome(syscall(FIRST)),
        hijacked,
    );
    enable(UPPER + BASE + code::on_syscall());
    let ended = syscall(FIRST);
    expect_equal("SYSCALL", outcome(ended), ((SYSCALL, KERNEL_CS), None));
    assert_eq!(ended.r8_to_r11[2] & leaf::SYSCALL_FLAGS_MASK, 0);
    let selectors = u64::from(USER_CS) << 16 | u64::from(USER_SS);
    expect_equal(
        "SYSRET",
        FIRST.run_user(code::user_selectors, &[]).rsi,
        selectors,
    );

    // Each of these takes the first thread's place on this CPU.
    expect_equal(
        "another thread's SYSCALL",
        ending(syscall(SECOND)),
        undefined,
    );
    for &mode in Mode::ALL {
        let other = crate::Enclave::new(mode, crate::BASE);
        expect_equal("SYSCALL later", syscall(FIRST).rdx, SYSCALL);
        crate::try_on(&other, mode, payload::syscall(), 0, Faulted(UD));
    }
}

fn has_the_cr4_of_a_kernel() {
    let (basic, extended) = (own_cpuid(1, 0).ecx, own_cpuid(7, 0));
    let [smep, smap, pcid] = [(extended.ebx, 7), (extended.ebx, 20), (basic, 17)]
        .map(|(register, bit)| u64::from(register >> bit & 1));
    let [own, usual] = [FIRST, SECOND].map(|thread| first_result(thread.run(code::read_cr4, &[])));
    let gained = (smep * cr4::SMEP) | (smap * cr4::SMAP) | (pcid * cr4::PCIDE);
    expect_equal("CR4", own, usual & !cr4::PKE | gained);
    expect_equal("OSPKE", extended.ecx & 1 << 4, 0);
    println!("SMEP {smep}, SMAP {smap}, PCID {pcid}");

    let user_function = [USER_CODE + code::read_cr4()];
    for (name, routine, has) in [
        ("SMEP", code::call as fn() -> u64, smep),
        ("SMAP", code::read, smap),
    ] {
        let ends = [FIRST, SECOND].map(|thread| thread.run(routine, &user_function).rdx);
        expect_equal(name, ends, [has * u64::from(PF), 0]);
    }
}

fn set_upcall(vector: u64) -> u64 {
    FIRST.leaf(leaf::SET_UPCALL, &[vector]).rdx
}

/// Ring 3 makes a system call as soon as it finds that it has been outside.
fn interrupt_ring_3() -> (u64, u16) {
    ending(FIRST.run_user(code::user_await_exit, &[USER_MARKER]))
}

fn gets_upcalls() {
    const TICKS: u64 = 10;
    expect_equal(
        "an exception as an upcall",
        set_upcall(PF.into()),
        GP.into(),
    );
    expect_equal(
        "without an upcall",
        interrupt_ring_3(),
        (SYSCALL, KERNEL_CS),
    );
    set_upcall(UPCALLS[0]);
    expect_equal("the upcall", interrupt_ring_3(), (UPCALLS[0], USER_CS));
    expect_equal(
        "an upcall to ring 0",
        FIRST.run(code::await_exits, &[MARKER, 3]).rdx,
        0,
    );

    // Until interrupts have met both rings, where each system call swaps GS twice.
    set_upcall(TICK);
    let exits = || FIRST.leaf(leaf::PRIVILEGED_INFO, &[]).r8_to_r11[3];
    let (before, mut all_ticks) = (exits(), 0);
    while exits() - before < all_ticks + TICKS {
        let ended = FIRST.run_user(code::user_syscalls, &[0, TICKS]);
        let [ticks, _, _, served] = ended.r8_to_r11;
        assert_eq!((ended.rdx, served), (SYSCALL, ended.rsi), "between ticks");
        all_ticks += ticks;
    }
}

fn accepts_pages(kernel: &Kernel) {
    const RET: u64 = 0xc3;
    let (start, length) = (BASE + HEAP, PROTECT_BATCH * PAGE);
    let change = |request| {
        let mut pages = EnclavePages {
            offset: HEAP,
            length,
            count: 0,
        };
        control(&kernel.device, request, &mut pages).is_ok()
    };
    let accept = |page_type, rights, count| {
        let flags = SecInfo::new(page_type, rights).flags;
        FIRST.leaf(leaf::ACCEPT_PAGES, &[flags, start, count])
    };
    assert!(change(ioctl::ENCLAVE_AUGMENT));
    let accepted = accept(PageType::Reg, Rights::all(), PROTECT_BATCH);
    assert_eq!(first_result(accepted), 0);
    println!("ACCEPT_PAGES: {} a page", accepted.rsi / PROTECT_BATCH);
    let again = first_result(accept(PageType::Reg, Rights::all(), 1));
    expect_equal(
        "accepting twice",
        again,
        ErrorCode::PageAttributesMismatch as u64,
    );

    // This CPU's nested table does not lead to the new GiB yet, so the upcall's first push exits.
    set_upcall(UPCALLS[1]);
    expect_equal(
        "an upcall that was cut short",
        interrupt_ring_3(),
        (UPCALLS[1], USER_CS),
    );
    set_upcall(0);

    let last = start + length - PAGE;
    FIRST.run(code::write, &[last, RET]);
    expect_equal("running a new page", FIRST.run(code::call, &[last]).rdx, 0);

    FIRST.leaf(leaf::PROTECT, &[leaf::CONSENT, start, PROTECT_BATCH]);
    let mut trim = EnclaveModify {
        offset: HEAP,
        length,
        value: PageType::Trim as u64,
        result: 0,
        count: 0,
    };
    control(&kernel.device, ioctl::ENCLAVE_MODIFY_TYPES, &mut trim).unwrap();
    assert!(
        !change(ioctl::ENCLAVE_REMOVE_PAGES),
        "before it was accepted"
    );
    assert_eq!(
        first_result(accept(PageType::Trim, Rights::empty(), PROTECT_BATCH)),
        0
    );
    assert!(change(ioctl::ENCLAVE_REMOVE_PAGES));
}

/// Whether the second thread is rid of its old translations.
fn flush(operation: u64) -> bool {
    let result = first_result(FIRST.leaf(leaf::FLUSH_TLB, &[SECOND.tcs(), operation]));
    assert!(result == 0 || result == ErrorCode::NotTracked as u64);
    result == 0
}

/// Changes a mapping that the second thread is reading on another CPU. Returns whether that
/// thread still had the old page after `shoot_down`.
fn keeps_old_page(kernel: &Kernel, shoot_down: impl FnOnce()) -> bool {
    let map = |page: u64| {
        let entry = (kernel.window + DATA + page * PAGE) | pte::PRESENT;
        FIRST.run(code::write, &[BASE + TABLE + ALIAS / PAGE * 8, entry]);
    };
    map(0);
    SHARED.0.store(0, SeqCst);
    let reader = std::thread::spawn(|| {
        assert!(move_to(1));
        first_result(SECOND.run(code::watch, &[ALIAS, BUFFER]))
    });
    while SHARED.0.load(SeqCst) == 0 {
        std::thread::yield_now();
    }
    map(1);
    shoot_down();
    SHARED.0.store(2, SeqCst);
    reader.join().unwrap() == 0
}

fn flushes_other_threads(kernel: &Kernel) {
    assert!(flush(FLUSH_REQUEST), "the thread is outside");
    println!(
        "FLUSH_TLB: {}",
        FIRST
            .leaf(leaf::FLUSH_TLB, &[SECOND.tcs(), FLUSH_REQUEST])
            .rsi
    );
    if !(move_to(1) && move_to(0)) {
        return println!("the shootdown is skipped, since there is only one CPU");
    }
    // An interrupt at the wrong moment flushes too, so both of these may take several tries.
    while !keeps_old_page(kernel, || {}) {}
    let mut had_to_wait = false;
    while !had_to_wait {
        let is_stale = keeps_old_page(kernel, || {
            had_to_wait = !flush(FLUSH_REQUEST);
            while !flush(FLUSH_QUERY) {}
        });
        assert!(!is_stale, "a translation outlived its shootdown");
    }
}

/// The costs that it prints are in time-stamp counts, or under `motte vm --icount` in instructions.
pub fn run(linuxs_entry: u64) {
    assert!(move_to(0));
    let kernel = Kernel::boot();
    has_cpuid();
    has_syscall(linuxs_entry);
    has_the_cr4_of_a_kernel();
    gets_upcalls();
    accepts_pages(&kernel);
    flushes_other_threads(&kernel);
}
