//! What the run loops do for a P-enclave that runs programs in its ring 3.

use std::num::NonZeroU64;

use super::*;
use crate::mock::Run;

const ENTRY: u64 = 0xffff_8000_0000_1000;
const UPCALL: u8 = 0x40;

fn ask(leaf: u32, rbx: u64, rcx: u64) -> Script {
    with([leaf.into(), rbx, rcx], Exit::Hypercall)
}

fn eresume() -> Script {
    enclu(leaf::ERESUME, Exit::Hypercall)
}

/// The enclave goes to the ring of `frame`, and then plays `script`.
fn in_ring(frame: TrapFrame, script: Script) -> Script {
    Box::new(move |vcpu, registers| {
        vcpu.privileged.as_mut().unwrap().0.1 = frame;
        vcpu.enclave_cpl = frame.ss.dpl();
        script(vcpu, registers)
    })
}

impl Server {
    fn each_run<T>(&self, field: impl Fn(&Run) -> T) -> Vec<T> {
        self.vcpu.runs.iter().map(field).collect()
    }
}

#[test]
fn only_ring_0_of_a_privileged_enclave_has_the_leaves_of_a_kernel() {
    for (leaf, rbx) in [
        (leaf::CPUID, 0),
        (leaf::ENABLE_SYSCALL, ENTRY),
        (leaf::SET_UPCALL, UPCALL.into()),
        (leaf::FLUSH_TLB, TCS),
    ] {
        let request = || ask(leaf, rbx, 0);
        for (mode, scripts, refusal) in [
            (Mode::Privileged, vec![request(), eexit()], None),
            (Mode::GuestUser, vec![request()], Some(Exception::GP)),
            (Mode::HostUser, vec![request()], Some(Exception::GP)),
            (
                Mode::Privileged,
                vec![in_ring(TrapFrame::USER, request())],
                Some(Exception::UD),
            ),
        ] {
            let mut server = Server::with_enclave(mode);
            server.run([eenter()].into_iter().chain(scripts).collect());
            let expected = Vec::from_iter(refusal.map(|exception| (Guest::Primary, exception)));
            assert_eq!(server.injected(), expected, "{leaf:#x} in mode {mode}");
        }
    }
}

#[test]
fn cpuid_is_the_cpus_own_but_for_the_threads_cr4() {
    let mut server = Server::with_enclave(Mode::Privileged);
    let requests = [(0xd, 2), (7, 0)];
    let [first, second] = requests.map(|(eax, ecx)| ask(leaf::CPUID, 1 << 32 | eax, ecx));
    server.run(vec![eenter(), first, second, eexit()]);
    for ((leaf, subleaf), run) in requests.into_iter().zip(&server.vcpu.runs[1..]) {
        let real = motte_hal::cpu::cpuid(leaf as u32, subleaf as u32);
        let ospke = u32::from(leaf == 7) << 4;
        let Gprs {
            rax, rbx, rcx, rdx, ..
        } = run.registers.gprs;
        let expected = [real.eax, real.ebx, real.ecx & !ospke, real.edx];
        assert_eq!([rax, rbx, rcx, rdx], expected.map(u64::from));
    }
}

#[test]
fn syscall_is_on_from_the_leaf_onwards_and_over_every_exit() {
    let mut server = Server::with_enclave(Mode::Privileged);
    let (enable, own) = (
        ask(leaf::ENABLE_SYSCALL, ENTRY, 0),
        ask(leaf::OWN_EXCEPTIONS, 1, 0),
    );
    server.run(vec![eenter(), enable, own, eexit()]);
    for scripts in [[eenter(), exit(Exit::Interrupt)], [eresume(), eexit()]] {
        server.vcpu.syscall_entry = None;
        server.run(scripts.into());
    }
    let entries = server.each_run(|run| run.syscall_entry.map_or(0, NonZeroU64::get));
    assert_eq!(entries, [0, ENTRY, ENTRY, ENTRY, ENTRY]);
    let flushes = server.each_run(|run| run.tables.needs_flush);
    assert_eq!(flushes, [true, true, false, false, false], "CR4 changed");
}

#[test]
fn an_upcall_comes_with_each_eresume_into_ring_3_and_with_nothing_else() {
    let mut server = Server::with_enclave(Mode::Privileged);
    let interrupted = |frame| in_ring(frame, exit(Exit::Interrupt));
    let (user, kernel) = (TrapFrame::USER, TrapFrame::KERNEL);
    let set = |vector| in_ring(kernel, ask(leaf::SET_UPCALL, vector, 0));
    let mut starts_with_upcall = |scripts| {
        server.vcpu.runs.clear();
        server.run(scripts);
        let upcalls = server.each_run(|run| run.interrupt);
        assert!(upcalls[1..].iter().all(Option::is_none));
        upcalls[0].is_some_and(|vector| vector == UPCALL)
    };
    assert!(!starts_with_upcall(vec![eenter(), interrupted(user)]));
    assert!(!starts_with_upcall(vec![
        eresume(),
        set(UPCALL.into()),
        interrupted(user)
    ]));
    assert!(!starts_with_upcall(vec![eenter(), eexit()]), "a handler");
    assert!(starts_with_upcall(vec![eresume(), interrupted(kernel)]));
    assert!(
        !starts_with_upcall(vec![eresume(), interrupted(user)]),
        "ring 0"
    );
    assert!(starts_with_upcall(vec![
        eresume(),
        set(0),
        interrupted(user)
    ]));
    assert!(!starts_with_upcall(vec![eresume(), interrupted(user)]));
}

#[test]
fn an_upcall_that_an_exit_cuts_short_comes_again() {
    let mut server = Server::with_enclave(Mode::Privileged);
    let stack = server.monitor.shared_tables.window + (DATA - CODE);
    let interrupted = || in_ring(TrapFrame::USER, exit(Exit::Interrupt));
    server.run(vec![
        eenter(),
        ask(leaf::SET_UPCALL, UPCALL.into(), 0),
        interrupted(),
    ]);
    for cause in [Exit::NestedPageFault(stack, Access::Write), Exit::Handled] {
        let cut_short: Script = Box::new(move |vcpu, _| {
            vcpu.missed_interrupt = true;
            cause
        });
        server.vcpu.runs.clear();
        // The same exit is no reason to leave once the upcall has arrived.
        server.run(vec![
            eresume(),
            cut_short,
            eresume(),
            exit(cause),
            interrupted(),
        ]);
        let upcalls = server.each_run(|run| run.interrupt);
        assert_eq!(upcalls, [Some(UPCALL), Some(UPCALL), None]);
        assert_eq!(server.injected(), []);
    }
}

#[test]
fn a_requested_flush_comes_before_the_next_run_and_only_once() {
    let mut server = Server::with_enclave(Mode::Privileged);
    let flush = |operation| ask(leaf::FLUSH_TLB, TCS, operation);
    let (query, request) = (leaf::FLUSH_QUERY, leaf::FLUSH_REQUEST);
    server.run(vec![
        eenter(),
        flush(query),
        flush(request),
        flush(query),
        eexit(),
    ]);
    // One that comes too late for a run waits for the next entry.
    mock::rig::flush_tlb(&server.enclave.enter(), TCS, request).unwrap();
    server.run(vec![eenter(), eexit(), eenter(), eexit()]);
    let flushes = server.each_run(|run| run.tables.needs_flush);
    assert_eq!(flushes, [true, false, true, false, true, false]);
}

/// Ring 3 may run anything at an address where the enclave was loaded with something else.
#[test]
fn the_enclaves_code_says_nothing_about_an_exception_of_its_ring_3() {
    const INT3: u64 = 0xcc;
    const CPUID: u64 = 0xa20f;
    let breakpoint = Exception::new(vector::BP);
    for (code, raised, in_ring_0) in [
        (INT3, Exception::UD, (breakpoint, 1)),
        (CPUID, Exception::GP, (Exception::UD, 0)),
    ] {
        for (frame, (expected, skipped)) in [
            (TrapFrame::KERNEL, in_ring_0),
            (TrapFrame::USER, (raised, 0)),
        ] {
            let mut server = Server::with_enclave(Mode::Privileged);
            server.enclave.rig.frame(server.enclave.at(CODE))[2].store(code, Relaxed);
            server.run(vec![
                eenter(),
                in_ring(frame, exit(Exit::Exception(raised))),
            ]);
            assert_eq!(server.injected(), [(Guest::Primary, expected)], "misread");
            server.run(vec![eresume(), exit(Exit::Interrupt)]);
            assert_eq!(server.vcpu.runs[1].registers.rip, CODE + 0x10 + skipped);
        }
    }
}
