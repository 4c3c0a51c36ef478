//! The exits of the primary VM.

use motte_abi::PAGE_SIZE;
use motte_abi::hypercall::Call;
use motte_abi::x86::{Access, Exception, vector};
use motte_hal::{Application, Caller, Cpu, Exit, Miss};

use crate::counters::{Event, Tally};
use crate::instruction::{Instruction, classify};
use crate::{Monitor, cpuid, enclave, hypercall, msrs, ports, shutdown};

/// CPUID, RDMSR and WRMSR.
const TWO_BYTES: u64 = 2;

/// What a CPU does after an exit, when it is off duty again.
#[derive(Clone, Copy)]
enum Next {
    Run,
    Leave,
    /// The instruction then runs again.
    Wipe,
    Reset,
}

/// Runs Linux until it may leave.
pub fn run(monitor: &Monitor, cpu: &mut Cpu) {
    let (tally, mut msrs) = (Tally::of(cpu.index()), msrs::Guard::new(cpu));
    loop {
        let (exit, mut next) = (cpu.run_primary(), Next::Run);
        tally.count(Event::VmExit);
        cpu.on_duty(|cpu| match handle(monitor, cpu, tally, &mut msrs, exit) {
            Ok(wanted) => next = wanted,
            Err(Miss::Raced) => {}
            Err(Miss::Fault(exception)) => cpu.inject(exception),
        });
        match next {
            Next::Run => {}
            Next::Leave => return,
            Next::Wipe => {
                shutdown::wipe();
                log::warn!("Linux ends the machine's run: every enclave and key is wiped");
            }
            Next::Reset => shutdown::reset(),
        }
    }
}

fn handle(
    monitor: &Monitor,
    cpu: &mut Cpu,
    tally: &Tally,
    msrs: &mut msrs::Guard,
    exit: Exit,
) -> Result<Next, Miss> {
    match exit {
        Exit::Hypercall
        | Exit::Exception(Exception {
            vector: vector::UD, ..
        }) => match cpu.caller() {
            Caller::Application(application)
                if exit == Exit::Hypercall || is_at_gate(monitor, cpu, &application)? =>
            {
                msrs.unobserved(cpu, |cpu| enclave::call(monitor, cpu, tally, application))?;
            }
            Caller::Kernel if exit == Exit::Hypercall => {
                tally.count(Event::Hypercall);
                if cpu.registers.gprs.rax == Call::Abandon as u64 && !shutdown::is_wiped() {
                    return Ok(Next::Wipe);
                }
                if msrs
                    .unobserved(cpu, |cpu| hypercall::serve(monitor, cpu))?
                    .is_break()
                {
                    return Ok(Next::Leave);
                }
            }
            _ => return Err(Exception::UD.into()),
        },
        Exit::Exception(exception) => return Err(exception.into()),
        Exit::Cpuid => {
            tally.count(Event::Cpuid);
            let gprs = &mut cpu.registers.gprs;
            let result = cpuid::answer(monitor.machine, gprs.rax as u32, gprs.rcx as u32);
            [gprs.rax, gprs.rbx, gprs.rcx, gprs.rdx] =
                [result.eax, result.ebx, result.ecx, result.edx].map(u64::from);
            cpu.skip(TWO_BYTES);
        }
        Exit::ReadMsr => {
            let value = cpu.read_msr(cpu.registers.gprs.rcx as u32)?;
            (cpu.registers.gprs.rdx, cpu.registers.gprs.rax) = (value >> 32, value & 0xffff_ffff);
            cpu.skip(TWO_BYTES);
        }
        Exit::WriteMsr => {
            let gprs = &cpu.registers.gprs;
            let (msr, value) = (gprs.rcx as u32, gprs.rdx << 32 | gprs.rax & 0xffff_ffff);
            msrs.write(cpu, msr, value)?;
            cpu.skip(TWO_BYTES);
        }
        Exit::Port(access)
            if !shutdown::is_wiped() && ports::is_fatal(monitor.machine, cpu, access) =>
        {
            return Ok(Next::Wipe);
        }
        Exit::Port(access) if ports::is_dropped(monitor.machine, cpu, access) => {
            cpu.skip(access.length.into());
        }
        Exit::Port(access) => ports::serve(monitor.machine, cpu, access),
        Exit::NestedFault { address, access } => {
            // Ever more rarely, so that a scan of memory does not flood the log.
            if tally.add(Event::BlockedAccess, 1).is_power_of_two() {
                log::warn!(
                    "CPU {}: blocked {access:?} at {address:#x} from {:#x}",
                    cpu.index(),
                    cpu.registers.rip
                );
            }
            if !cpu.divert(address, access) {
                return Err(Exception::GP.into());
            }
        }
        Exit::Shutdown => return Ok(Next::Reset),
        Exit::Interrupt | Exit::Handled => {}
    }
    Ok(Next::Run)
}

fn is_at_gate(monitor: &Monitor, cpu: &Cpu, application: &Application) -> Result<bool, Miss> {
    const PAGE: u64 = PAGE_SIZE as u64;
    let mut frame = None;
    let instruction = classify(|at| {
        let address = cpu.registers.rip.wrapping_add(at);
        let known = frame.filter(|_| !address.is_multiple_of(PAGE));
        let frame =
            *frame.insert(known.map_or_else(|| application.translate(address, Access::Fetch), Ok)?);
        monitor
            .machine
            .ram
            .read(frame + address % PAGE)
            .ok_or(Miss::Fault(Exception::UD))
    })?;
    Ok(instruction == Instruction::Gate)
}
