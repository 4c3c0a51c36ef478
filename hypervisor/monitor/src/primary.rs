//! The exits of the primary VM.

use core::ops::ControlFlow::{self, Break, Continue};

use motte_abi::PAGE_SIZE;
use motte_abi::x86::{Access, Exception, vector};
use motte_hal::{Application, Caller, Cpu, Exit, Miss};

use crate::counters::{Event, Tally};
use crate::instruction::{Instruction, classify};
use crate::shutdown::{self, Duty};
use crate::{Monitor, cpuid, enclave, hypercall, msrs, ports};

/// CPUID, RDMSR and WRMSR.
const TWO_BYTES: u64 = 2;

/// Runs Linux until it may leave.
pub fn run(monitor: &Monitor, cpu: &mut Cpu) {
    let (tally, duty) = (Tally::of(cpu.index()), Duty::of(cpu.index()));
    loop {
        let exit = cpu.run_primary();
        tally.count(Event::VmExit);
        match duty.during(|| handle(monitor, cpu, tally, exit)) {
            Ok(Continue(())) | Err(Miss::Raced) => {}
            Ok(Break(())) => return,
            Err(Miss::Fault(exception)) => cpu.inject(exception),
        }
    }
}

fn handle(
    monitor: &Monitor,
    cpu: &mut Cpu,
    tally: &Tally,
    exit: Exit,
) -> Result<ControlFlow<()>, Miss> {
    match exit {
        Exit::Hypercall
        | Exit::Exception(Exception {
            vector: vector::UD, ..
        }) => match cpu.caller() {
            Caller::Application(application)
                if exit == Exit::Hypercall || is_at_gate(monitor, cpu, &application)? =>
            {
                enclave::call(monitor, cpu, tally, application)?;
            }
            Caller::Kernel if exit == Exit::Hypercall => {
                tally.count(Event::Hypercall);
                return Ok(hypercall::serve(monitor, cpu)?);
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
        Exit::ReadMsr => msrs::read(cpu).map(|()| cpu.skip(TWO_BYTES))?,
        Exit::WriteMsr => msrs::write(cpu).map(|()| cpu.skip(TWO_BYTES))?,
        Exit::Port(access) => ports::serve(cpu, access),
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
        Exit::Shutdown => shutdown::reset(),
        Exit::Interrupt | Exit::Handled => {}
    }
    Ok(Continue(()))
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
