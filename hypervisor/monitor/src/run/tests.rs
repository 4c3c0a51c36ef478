//! The run loops, with the real rules and page tables, on a mock vCPU whose guests are scripts.

mod kernel;

use std::sync::atomic::Ordering::Relaxed;

use motte_abi::hypercall::{Call, Error};
use motte_abi::launch::{LaunchError, Parameters, Range};
use motte_abi::leaf::{self, HypercallInstruction};
use motte_abi::settings::{Mode, SignedSettings};
use motte_abi::sgx::{Gprs, Rights};
use motte_hal::boot::Machine;
use motte_hal::cpu::Port;
use motte_hal::memory::Ram;
use motte_hal::vcpu::{Extension, Guest, IoInstruction};
use motte_x86::descriptors::TrapFrame;
use motte_x86::{Access, Exception, Format, Frames, GuestPhysAddr, LinearAddr, PAGE, PageTable};
use motte_x86::{PhysAddr, Pool, PoolTable, page_fault, rflags, vector};
use zerocopy::FromZeros;

use super::*;
use crate::launch;
use crate::mock::rig::{AEP, CODE, DATA, Enclave, Rig, SSA, TCS, caller, secs};
use crate::mock::{self, MockVcpu, Script};

/// Linux's RAM: the application's page table, its code, and a page of data.
const RAM: u64 = 1 << 20;
const APPLICATION_CODE: u64 = RAM + 14 * PAGE;
const APPLICATION_DATA: u64 = RAM + 15 * PAGE;
const REGION: Range = Range {
    start: 1 << 32,
    size: 6 << 20,
};
const SECRET: u64 = 0x5ec2e7;

/// A launched monitor with one CPU and one enclave, which an application has mapped.
struct Server {
    monitor: &'static Monitor,
    enclave: Enclave<'static>,
    application: PoolTable<LinearAddr, PhysAddr>,
    vcpu: MockVcpu,
    registers: Registers,
}

fn machine(ram: Frames) -> Machine {
    let pool = Pool::new(mock::frames(0, 1));
    Machine {
        ram: Ram::from_frames(ram),
        cpus: 1,
        address_bits: 40,
        extension: Extension {
            name: "mock",
            hypercall: HypercallInstruction::Vmmcall,
            asids: 4,
            nested_format: Format::X86,
            nested_levels: 4,
            primary_page: |_| Some(Format::X86.page(Rights::all())),
        },
        page_table: PageTable::new(pool, 4, Format::X86).unwrap(),
        cr4: 0,
        xsave_features: ExtendedState::XCR0,
        devices: Box::leak(Box::new(FromZeros::new_zeroed())),
        iommus: Err(LaunchError::NoIommu),
        cipher: None,
        flaws: Default::default(),
    }
}

impl Server {
    fn with_enclave(mode: Mode) -> Self {
        let (ram, mut parameters) = (mock::frames(RAM, 16), Parameters::new_zeroed());
        (parameters.region, parameters.config.modes) = (REGION, 0b1110);
        let (machine, arena) = (
            Box::leak(Box::new(machine(ram))),
            mock::arena(REGION.start, 6),
        );
        let monitor = launch::prepare(machine, arena, &parameters).unwrap();
        let monitor: &Monitor = Box::leak(Box::new(monitor));
        let epc = monitor.shared_tables.epc;
        let rig = Box::leak(Box::new(Rig::over(&monitor.sgx, epc.base.0, epc.frames)));
        let mut enclave = rig.build(&secs());
        if mode == Mode::Privileged {
            enclave.add_buffer(0x10_0000, APPLICATION_DATA).unwrap();
        }
        let signed = SignedSettings {
            mode: Some(mode),
            ..SignedSettings::default()
        };
        enclave.init(&enclave.sigstruct(signed)).unwrap();
        // The enclave's code is ENCLU, and so is the application's.
        let enclu = u32::from_le_bytes([0x0f, 0x01, 0xd7, 0]).into();
        rig.frame(enclave.at(CODE))[2].store(enclu, Relaxed);
        ram.frames[14][0].store(enclu, Relaxed);

        let mut application = PageTable::new(Pool::new(ram), 4, Format::X86).unwrap();
        for (address, frame) in [(TCS, enclave.at(TCS)), (caller().rip, APPLICATION_CODE)] {
            let bits = Format::X86.page(Rights::all());
            (application.map(LinearAddr(address), PhysAddr(frame), PAGE, bits)).unwrap();
        }
        let mut vcpu = MockVcpu::with_msrs(&[(0x186, 1 << 22)]);
        (vcpu.primary.cpl, vcpu.primary.cr3) = (3, RAM);
        let registers = Registers::default();
        Self {
            monitor,
            enclave,
            application,
            vcpu,
            registers,
        }
    }

    /// Plays every script, and returns what `inspect` finds after the last exit of Linux.
    fn play<T>(
        &mut self,
        scripts: Vec<Script>,
        inspect: impl FnOnce(&Cpu<MockVcpu>, Next) -> T,
    ) -> T {
        let left = std::rc::Rc::new(());
        for script in scripts {
            let token = left.clone();
            self.vcpu
                .scripts
                .push_back(Box::new(move |vcpu, registers| {
                    drop(token);
                    script(vcpu, registers)
                }));
        }
        let mut caches = self.monitor.caches[0].lock();
        let caches = caches.as_mut().unwrap();
        let mut cpu = Cpu::new(self.monitor, 0, &mut self.vcpu, &mut self.registers, caches);
        cpu.extended_state.pkru.set(0b1100);
        cpu.extended_state.vectors.set(SECRET);
        loop {
            let exit = cpu.run_primary();
            let next = cpu.handle_exit(&exit);
            if std::rc::Rc::strong_count(&left) == 1 {
                return inspect(&cpu, next);
            }
        }
    }

    fn run(&mut self, scripts: Vec<Script>) -> Next {
        self.play(scripts, |_, next| next)
    }

    fn injected(&mut self) -> Vec<(Guest, Exception)> {
        std::mem::take(&mut self.vcpu.injected)
    }
}

fn exit(exit: Exit) -> Script {
    Box::new(move |_, _| exit)
}

/// A guest that sets RAX, RBX and RCX, and exits.
fn with([rax, rbx, rcx]: [u64; 3], exit: Exit) -> Script {
    Box::new(move |_, registers| {
        (registers.gprs.rax, registers.gprs.rbx, registers.gprs.rcx) = (rax, rbx, rcx);
        exit
    })
}

fn enclu(leaf: u32, exit: Exit) -> Script {
    Box::new(move |_, registers| {
        *registers = caller();
        registers.gprs.rax = leaf.into();
        exit
    })
}

fn eenter() -> Script {
    enclu(leaf::EENTER, Exit::Hypercall)
}

fn eexit() -> Script {
    with([leaf::EEXIT.into(), caller().rip + 3, 0], Exit::Hypercall)
}

const UD: Exit = Exit::Exception(Exception::UD);

#[test]
fn a_call_runs_the_enclave_in_its_mode_and_returns_to_the_caller() {
    for &mode in Mode::ALL {
        for instruction in [Exit::Hypercall, UD] {
            let mut server = Server::with_enclave(mode);
            let leave = with([leaf::EEXIT.into(), caller().rip + 3, 0], instruction);
            let state =
                |cpu: &Cpu<MockVcpu>, _| (cpu.extended_state.xcr0(), cpu.extended_state.pkru());
            let after = server.play(vec![enclu(leaf::EENTER, instruction), leave], state);
            let run = server.vcpu.runs[0];
            assert_eq!((run.mode, run.registers.rip), (mode, CODE + 0x10));
            assert_eq!(server.registers.rip, caller().rip + 3);
            assert_eq!(server.registers.gprs.rcx, AEP);
            assert_eq!(
                (after, server.injected()),
                ((ExtendedState::XCR0, 0b1100), vec![])
            );
        }
    }
}

#[test]
fn only_an_application_enters_and_only_through_a_tcs_that_it_can_write() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    server.run(vec![eenter(), eexit()]);
    // The walk is cached by now.
    server.application.set_page(LinearAddr(TCS), 0).unwrap();
    server.run(vec![eenter()]);
    let missing = Exception::page_fault(LinearAddr(TCS), Access::Write, 0);
    assert_eq!(server.injected(), [(Guest::Primary, missing)]);
    server.run(vec![enclu(leaf::EREPORT, Exit::Hypercall)]);
    assert_eq!(server.injected(), [(Guest::Primary, Exception::GP)]);
    for (cpl, is_64_bit) in [(0, true), (1, true), (3, false)] {
        (server.vcpu.primary.cpl, server.vcpu.primary.is_64_bit) = (cpl, is_64_bit);
        server.run(vec![eenter()]);
        assert_eq!(server.injected(), [(Guest::Primary, Exception::UD)]);
    }
    assert_eq!(server.vcpu.runs.len(), 1);
}

#[test]
fn an_interrupt_shows_linux_no_register_and_eresume_brings_all_back() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    let vectors = |cpu: &Cpu<MockVcpu>, _| cpu.extended_state.vectors.get();
    let interrupted = with([SECRET; 3], Exit::Interrupt);
    assert_eq!(server.play(vec![eenter(), interrupted], vectors), 0x037f);
    let Gprs { rsp, rbp, .. } = caller().gprs;
    let (rax, rbx, rcx) = (leaf::ERESUME.into(), TCS, AEP);
    let synthetic = Gprs {
        rax,
        rbx,
        rcx,
        rsp,
        rbp,
        ..Gprs::default()
    };
    assert_eq!(
        (server.registers.gprs, server.registers.rip),
        (synthetic, AEP)
    );

    let ssa = server.enclave.rig.frame(server.enclave.at(SSA));
    assert_eq!(ssa[0].swap(SECRET + 1, Relaxed), SECRET);
    assert_eq!(
        server.play(vec![exit(Exit::Hypercall), eexit()], vectors),
        SECRET + 1
    );
    assert_eq!(server.vcpu.runs[1].registers.gprs.rbx, SECRET);
}

#[test]
fn the_tlb_is_flushed_only_after_the_enclave_has_lost_something() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    server.run(vec![eenter(), eexit(), eenter(), eexit()]);
    let (sgx, page) = (&server.enclave.rig.sgx, server.enclave.at(DATA));
    sgx.emodpr(page, Rights::READ).unwrap();
    server.run(vec![eenter(), eexit(), eenter(), eexit()]);
    let flushes = Vec::from_iter(server.vcpu.runs.iter().map(|run| run.tables.needs_flush));
    assert_eq!(flushes, [true, false, true, false]);
}

#[test]
fn linux_learns_the_page_of_a_fault_and_no_more() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    let hole = server.monitor.shared_tables.window + (DATA - CODE + PAGE + 0x123);
    server.run(vec![
        eenter(),
        exit(Exit::NestedPageFault(hole, Access::Write)),
    ]);
    let fault = Exception::page_fault(LinearAddr(DATA + PAGE), Access::Write, 0);
    assert_eq!(server.injected(), [(Guest::Primary, fault)]);
}

#[test]
fn a_process_that_the_module_has_not_registered_gets_no_host_page() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    let address = LinearAddr(caller().rip);
    let fault = Exception::page_fault(address, Access::Read, 0);
    server.run(vec![eenter(), exit(Exit::Exception(fault))]);
    let refused =
        Exception::page_fault(address, Access::Read, page_fault::PRESENT | page_fault::SGX);
    assert_eq!(server.injected(), [(Guest::Primary, refused)]);
}

#[test]
fn a_privileged_enclave_gets_the_exceptions_that_it_owns_and_its_ring_3_no_leaf() {
    let mut server = Server::with_enclave(Mode::Privileged);
    let own = with(
        [leaf::OWN_EXCEPTIONS.into(), 1 << vector::UD, 0],
        Exit::Hypercall,
    );
    let from_ring_3: Script = Box::new(|vcpu, registers| {
        (vcpu.enclave_cpl, registers.gprs.rax) = (3, leaf::EEXIT.into());
        Exit::Hypercall
    });
    let interrupted: Script = Box::new(|vcpu, _| {
        let (state, _) = vcpu.privileged.as_mut().unwrap();
        (state.0.cr3, state.1) = (SECRET, TrapFrame::USER);
        Exit::Interrupt
    });
    server.run(vec![eenter(), own, from_ring_3, interrupted]);
    assert_eq!(server.injected(), [(Guest::Enclave, Exception::UD)]);

    // A handler starts in ring 0, and the interrupted code goes on in its own ring.
    for (enter, frame) in [
        (vec![eenter(), eexit()], TrapFrame::KERNEL),
        (
            vec![enclu(leaf::ERESUME, Exit::Hypercall), exit(Exit::Interrupt)],
            TrapFrame::USER,
        ),
    ] {
        server.vcpu.privileged = None;
        server.run(enter);
        let (state, owned) = server.vcpu.privileged.unwrap();
        assert_eq!(
            (state.0.cr3, state.1, owned),
            (SECRET, frame, 1 << vector::UD)
        );
    }
}

#[test]
fn performance_counters_pause_while_an_enclave_runs() {
    let mut server = Server::with_enclave(Mode::HostUser);
    let inside: Script = Box::new(|vcpu, _| {
        assert_eq!(vcpu.msrs[&0x186], 0);
        Exit::Interrupt
    });
    server.run(vec![eenter(), inside]);
    assert_eq!(server.vcpu.msrs[&0x186], 1 << 22);
}

#[test]
fn a_touch_of_the_region_gets_a_dummy_page_until_the_instruction_has_finished() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    let address = GuestPhysAddr(server.enclave.at(DATA));
    let table = server.monitor.primary_memory.table;
    let retried: Script = Box::new(move |_, _| {
        let frame = table.translate(address);
        assert!(
            table.entry(address, 2).unwrap().load(Relaxed) != 0
                && frame != Some(PhysAddr(address.0))
        );
        Exit::Interrupt
    });
    let (touch, idle) = (
        Exit::NestedPageFault(address, Access::Read),
        Exit::Interrupt,
    );
    server.run(vec![
        exit(idle),
        exit(touch),
        retried,
        exit(idle),
        exit(idle),
    ]);
    assert_eq!(table.entry(address, 2).unwrap().load(Relaxed), 0);
    assert_eq!(
        server.vcpu.primary_flushes,
        [true, false, true, true, false]
    );
}

#[test]
fn a_reset_waits_for_a_wipe_and_no_cpu_leaves_while_an_enclave_lives() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    server.vcpu.primary.cpl = 0;
    let out = Exit::Io(IoInstruction {
        port: Port::byte(0xcf9),
        is_write: true,
        length: 1,
    });
    assert_eq!(server.run(vec![with([6, 0, 0], out)]), Next::Wipe);
    assert_eq!(server.registers.rip, 0, "the instruction runs again");
    assert_eq!(server.run(vec![exit(Exit::Shutdown)]), Next::Reset);
    for (call, error) in [
        (Call::Leave, Error::Busy),
        (Call::Create, Error::WrongState),
    ] {
        let next = server.run(vec![with([call as u64, 0, 0], Exit::Hypercall)]);
        assert_eq!((next, server.registers.gprs.rax), (Next::Run, error as u64));
    }
}

#[test]
fn xsetbv_is_checked_and_a_stepped_instruction_traps() {
    let mut server = Server::with_enclave(Mode::GuestUser);
    let xcr0 = |cpu: &Cpu<MockVcpu>, _| cpu.extended_state.xcr0();
    for (cpl, value, register) in [(3, 3, 0), (0, 2, 0), (0, 3, 1)] {
        server.vcpu.primary.cpl = cpl;
        let after = server.play(vec![with([value, 0, register], Exit::Xsetbv)], xcr0);
        assert_eq!(after, ExtendedState::XCR0);
        assert_eq!(server.injected(), [(Guest::Primary, Exception::GP)]);
    }
    server.registers.rflags = rflags::TF;
    assert_eq!(server.play(vec![with([3, 0, 0], Exit::Xsetbv)], xcr0), 3);
    assert_eq!(server.registers.rip, 3);
    assert_eq!(
        server.injected(),
        [(Guest::Primary, Exception::new(vector::DB))]
    );
}
