//! Shows that each mode is what it says, and that an enclave which misbehaves in it only ends
//! its own call. It runs under the monitor.
//!
//! `hostile-enclaves kernel LSTAR` tries the leaves for a kernel instead, given Linux's value of that MSR.

mod enclave;
mod kernel;
mod payload;

use std::fmt::Debug;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::{IMAGE_BASE, PHYSICAL_BASE};
use motte_abi::settings::Mode;
use motte_bare_enclave::monitor_status as status;
use motte_x86::vector::{DB, GP, PF, UD};

use enclave::Outcome::{self, Faulted, Returned};
use enclave::{BASE, Enclave, SECRET, SECRET_OFFSET, TCS_OFFSET, word_set_by_timer};
use payload::*;

const NEIGHBOUR: u64 = 0x2000_0000;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// A wrong outcome does not end the run, so that each missing defence shows.
fn expect_equal<T: Debug + PartialEq>(what: &str, outcome: T, expected: T) {
    if outcome != expected {
        eprintln!("{what}: {outcome:x?}, not {expected:x?}");
        HAS_FAILED.store(true, Relaxed);
    }
}

fn try_on(enclave: &Enclave, mode: Mode, routine: Routine, argument: u64, expected: Outcome) {
    let what = format!("{mode} {} {argument:#x}", routine.name);
    expect_equal(&what, enclave.call(routine, argument), expected);
}

/// Each deed gets an enclave of its own.
fn expect(mode: Mode, routine: fn() -> Routine, argument: u64, outcome: Outcome) {
    let enclave = Enclave::new(mode, BASE);
    try_on(&enclave, mode, routine(), argument, outcome);
}

/// The enclave spins until a signal handler has run on its own thread.
fn expect_preemption(mode: Mode, routine: fn() -> Routine) {
    let enclave = Enclave::new(mode, BASE);
    try_on(&enclave, mode, routine(), word_set_by_timer(), Returned(0));
}

fn gs_base() -> u64 {
    let base;
    // SAFETY: it only reads the register.
    unsafe { std::arch::asm!("rdgsbase {}", out(reg) base) };
    base
}

/// QEMU 10 and 11 do not check INVD's privilege. Of QEMU's CPUs, only theirs have RDSEED.
fn is_newer_qemu() -> bool {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").expect("/proc is mounted");
    cpus.contains("QEMU TCG") && is_x86_feature_detected!("rdseed")
}

fn is_what_it_says(mode: Mode) {
    const CALLS: u64 = 100;
    expect(
        mode,
        ring,
        0,
        Returned(if mode == Mode::Privileged { 0 } else { 3 }),
    );
    // Only code outside every guest can see the CPU's own CPUID.
    let seen = Enclave::new(mode, BASE).call(cpuid(), 0);
    assert!(
        if mode == Mode::HostUser {
            matches!(seen, Returned(1..))
        } else {
            seen == Faulted(UD)
        },
        "{mode}: {seen:?}"
    );

    let enclave = Enclave::new(mode, BASE);
    enclave.call(ring(), 0);
    let before = status().counters;
    (0..CALLS).for_each(|_| assert!(matches!(enclave.call(ring(), 0), Returned(_))));
    let after = status().counters;
    let unrelated = after.cpuid_exits + after.hypercalls - before.cpuid_exits - before.hypercalls;
    // An interrupt and its ERESUME cost what a call does.
    let round_trips = CALLS + after.eresumes - before.eresumes;
    let each = if mode == Mode::HostUser { 1 } else { 2 };
    assert_eq!(
        after.vm_exits - before.vm_exits - unrelated,
        each * round_trips,
        "VM exits in mode {mode}"
    );
    assert_eq!(
        after.ring_switches - before.ring_switches,
        (2 - each) * round_trips,
        "ring switches in mode {mode}"
    );
    println!("{mode}: {each} VM exits a call");
}

fn reaches_no_other_memory(mode: Mode) {
    expect(mode, read_own_secret, 0, Returned(SECRET));
    let host = &raw const CODE as u64;
    let first_word = u64::from_le_bytes(*CODE.first_chunk().unwrap());
    expect(
        mode,
        read,
        host,
        if mode == Mode::Privileged {
            Faulted(PF)
        } else {
            Returned(first_word)
        },
    );
    expect(mode, write, host, Faulted(PF));
    expect(mode, write, BASE, Faulted(PF));
    expect(mode, jump, BASE + SECRET_OFFSET, Faulted(PF));
    expect(mode, jump, host, Faulted(GP));
    let status = status();
    let monitor = [
        IMAGE_BASE,
        PHYSICAL_BASE + status.monitor_memory.end() - 4096,
        PHYSICAL_BASE + status.epc.start,
    ];
    for address in [
        BASE + TCS_OFFSET,
        NEIGHBOUR + SECRET_OFFSET,
        NEIGHBOUR + TCS_OFFSET,
    ]
    .into_iter()
    .chain(monitor)
    {
        expect(mode, read, address, Faulted(PF));
    }
    expect(mode, write, NEIGHBOUR + SECRET_OFFSET, Faulted(PF));
}

fn cannot_upset_the_monitor(mode: Mode) {
    for routine in [syscall, sysenter, interrupt_2, interrupt_128] {
        expect(mode, routine, 0, Faulted(UD));
    }
    expect(mode, single_step, 0, Faulted(DB));
    // With a buffer, the return address is not the enclave's to choose.
    expect(
        mode,
        return_to,
        1 << 63,
        if mode == Mode::Privileged {
            Returned(0)
        } else {
            Faulted(GP)
        },
    );
    for routine in [
        wait_with_bad_flags,
        wait_with_bad_stack,
        wait_with_bad_segments,
    ] {
        expect_preemption(mode, routine);
    }
    for routine in [halt, write_cr0, write_cr4, write_cr8, write_dr0, write_xcr0] {
        expect(mode, routine, 0, Faulted(GP));
    }
    if mode == Mode::HostUser && is_newer_qemu() {
        println!("{mode}: INVD is skipped, since this QEMU runs it in ring 3");
    } else {
        expect(mode, drop_caches, 0, Faulted(GP));
    }
    expect(mode, write_port, 0, Faulted(UD));
    // APIC_BASE, EFER, LSTAR and VM_HSAVE_PA.
    for msr in [0x1b, 0xc000_0080, 0xc000_0082, 0xc001_0117] {
        expect(mode, read_msr, msr, Faulted(GP));
        expect(mode, write_msr, msr, Faulted(GP));
    }
}

fn ring_0_stays_confined() {
    let mode = Mode::Privileged;
    expect_preemption(mode, wait_without_interrupts);
    for routine in [triple_fault, out_of_bounds_in_32_bit_code, undeliverable] {
        expect(mode, routine, 0, Faulted(GP));
    }
    expect(mode, swap_gs, 0xbad_0000, Returned(0));

    let Returned(own) = Enclave::new(mode, BASE).call(own_physical_base(), 0) else {
        panic!("no PRIVILEGED_INFO")
    };
    expect(mode, read_physical, own + SECRET_OFFSET, Returned(SECRET));
    expect(mode, read_physical, own + TCS_OFFSET, Faulted(PF));
    let status = status();
    let apic = 0xfee0_0000;
    for frame in [
        status.monitor_memory.start,
        status.epc.start,
        0x10_0000,
        apic,
        own + (1 << 30),
    ] {
        expect(mode, read_physical, frame, Faulted(GP));
    }
}

fn misbehave() {
    let (neighbour, own_gs_base) = (Enclave::new(Mode::GuestUser, NEIGHBOUR), gs_base());
    for &mode in Mode::ALL {
        is_what_it_says(mode);
        reaches_no_other_memory(mode);
        cannot_upset_the_monitor(mode);
    }
    ring_0_stays_confined();
    assert_eq!(gs_base(), own_gs_base);
    assert_eq!(neighbour.call(read_own_secret(), 0), Returned(SECRET));
}

fn main() {
    enclave::catch_signals();
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [] => misbehave(),
        [kernel, lstar] if kernel == "kernel" => {
            let lstar = u64::from_str_radix(lstar.trim_start_matches("0x"), 16);
            kernel::run(lstar.expect("LSTAR is a hexadecimal number"));
        }
        _ => panic!("usage: hostile-enclaves [kernel LSTAR]"),
    }
    assert!(!HAS_FAILED.load(Relaxed), "see above");
}
