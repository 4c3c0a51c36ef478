//! A thread's stay in an enclave, from EENTER or ERESUME to its exit.

use motte_abi::PAGE_SIZE;
use motte_abi::leaf::{self, Gate, PF_SGX};
use motte_abi::settings::Mode;
use motte_abi::x86::{Access, Exception, page_fault, rflags, vector};
use motte_hal::{Application, Cpu, EnclaveMode, Exit, Miss, Privileged, Space};
use motte_sgx::{Denied, Origin, Outcome, Thread};

use crate::Monitor;
use crate::counters::{Event, Tally};
use crate::instruction::{Instruction, classify};

/// Serves an application's ENCLU, and returns when the application is to run again.
#[inline(never)]
pub fn call(
    monitor: &Monitor,
    cpu: &mut Cpu,
    tally: &Tally,
    application: Application,
) -> Result<(), Miss> {
    let (leaf, tcs) = (cpu.registers.gprs.rax as u32, cpu.registers.gprs.rbx);
    if !matches!(leaf, leaf::EENTER | leaf::ERESUME) || !tcs.is_multiple_of(PAGE_SIZE as u64) {
        return Err(Exception::GP.into());
    }
    let frame = cpu.translate_tcs(&application, tcs)?;
    if leaf == leaf::ERESUME {
        return resume(monitor, cpu, tally, &application, frame);
    }
    let entered = (monitor.sgx).eenter(frame, application.xcr0, &mut cpu.registers);
    let thread = entered.map_err(miss)?;
    tally.count(Event::Eenter);
    stay(monitor, cpu, tally, &application, thread, false)
}

/// Apart from `call`, whose code is much shorter if it has one way to make a thread.
#[inline(never)]
fn resume(
    monitor: &Monitor,
    cpu: &mut Cpu,
    tally: &Tally,
    application: &Application,
    frame: u64,
) -> Result<(), Miss> {
    let (registers, load_vectors) = cpu.for_resume();
    let entered = (monitor.sgx).eresume(frame, application.xcr0, registers, load_vectors);
    let thread = entered.map_err(miss)?;
    tally.count(Event::Eresume);
    stay(monitor, cpu, tally, application, thread, true)
}

fn miss(denied: Denied) -> Miss {
    match denied {
        Denied::Fault(exception) => Miss::Fault(exception),
        Denied::Retry => Miss::Raced,
    }
}

/// Runs a thread that has been let in, until it leaves.
#[inline(always)]
fn stay(
    monitor: &Monitor,
    cpu: &mut Cpu,
    tally: &Tally,
    application: &Application,
    thread: Thread,
    is_resumed: bool,
) -> Result<(), Miss> {
    let space = space_of(&thread);
    let mut cpu = cpu.enter(*application, &space, thread.shape.xfrm, thread.bases);
    let mut state;
    let privileged = if space.mode == Mode::Privileged {
        state = thread.note();
        let interrupted = is_resumed.then(|| thread.frame_note());
        cpu.load_privileged(thread.bases, &mut state, interrupted);
        Some(&mut state)
    } else {
        None
    };
    let mut stay = Stay {
        monitor,
        thread: &thread,
        cpu: &mut cpu,
        tally,
        privileged,
    };
    let departure = stay.run();
    if let Some(state) = stay.privileged {
        thread.set_frame_note(&stay.cpu.save_privileged(state));
        thread.set_note(state);
    }
    tally.add(Event::TlbFlush, cpu.flushes);

    let exception = match departure {
        Departure::Eexit => {
            tally.count(Event::Eexit);
            return Ok(());
        }
        Departure::Interrupt => None,
        Departure::Exception(exception) => Some(exception),
    };
    tally.count(Event::AsynchronousExit);
    cpu.save_vectors(thread.xsave_area(), exception);
    let bases = cpu.bases();
    thread
        .aex(cpu.registers, bases, exception)
        .map_or(Ok(()), |exception| Err(exception.into()))
}

#[inline(always)]
fn space_of(thread: &Thread) -> Space {
    let shape = &thread.shape;
    Space {
        id: shape.id,
        generation: thread.generation(),
        mode: thread.settings.mode,
        page_map: thread.page_map(),
        base: shape.base,
        size: shape.size,
        buffer: shape.buffer,
        buffer_offset: shape.buffer_offset(),
        buffer_size: shape.buffer_size,
    }
}

/// Why a thread goes back to its application.
enum Departure {
    Eexit,
    Interrupt,
    Exception(Exception),
}

impl From<Exception> for Departure {
    fn from(exception: Exception) -> Self {
        Self::Exception(exception)
    }
}

struct Stay<'a, 'cpu> {
    monitor: &'a Monitor,
    thread: &'a Thread<'a>,
    cpu: &'a mut EnclaveMode<'cpu>,
    tally: &'a Tally,
    /// Only in mode P.
    privileged: Option<&'a mut Privileged>,
}

impl Stay<'_, '_> {
    #[inline(always)]
    fn run(&mut self) -> Departure {
        let switch = if self.thread.settings.mode == Mode::HostUser {
            Event::RingSwitch
        } else {
            Event::VmExit
        };
        loop {
            let mut exit = self.cpu.run();
            self.tally.count(switch);
            if matches!(exit, Exit::Exception(raised) if raised.vector == vector::UD)
                && self.thread.is_at_gate(self.cpu.registers.rip)
            {
                exit = Exit::Hypercall;
            }
            // Most stays end so. If EEXIT faults, it has changed nothing, and faults again below.
            if matches!(exit, Exit::Hypercall)
                && self.cpu.registers.gprs.rax as u32 == leaf::EEXIT
                && !self.is_confined()
                && self.thread.eexit(self.cpu.registers).is_ok()
            {
                return Departure::Eexit;
            }
            if let Err(departure) = self.serve(exit) {
                return departure;
            }
        }
    }

    /// Succeeds if the enclave goes on.
    #[inline(never)]
    fn serve(&mut self, exit: Exit) -> Result<(), Departure> {
        let outcome = match exit {
            Exit::Hypercall => self.leaf(),
            Exit::Interrupt => return Err(Departure::Interrupt),
            Exit::Handled => Ok(()),
            // A P-enclave's IDT is broken. Linux would take a #DF for its own, and panic.
            Exit::Exception(exception) if exception.vector == vector::DF => {
                return Err(Exception::GP.into());
            }
            Exit::Exception(exception) => self.exception(exception),
            Exit::Cpuid | Exit::Port(_) => Err(Exception::UD.into()),
            Exit::ReadMsr | Exit::WriteMsr => Err(Exception::GP.into()),
            // A P-enclave's own IDT cannot help with these two.
            Exit::NestedFault { address, access } => match self.refused(address, access) {
                Some(exception) if self.lands(exception, exit) => Ok(()),
                Some(exception) => return Err(exception.into()),
                None => self.refresh(),
            },
            Exit::Shutdown => return Err(Exception::GP.into()),
        };
        match outcome {
            Err(Departure::Exception(exception)) if self.owns(exception) => {
                self.cpu.reflect(exception);
                Ok(())
            }
            Err(Departure::Exception(exception)) if self.lands(exception, exit) => Ok(()),
            outcome => outcome,
        }
    }

    /// Hands the exception that `exit` led to straight to the enclave, if it has asked for that.
    #[inline(never)]
    fn lands(&mut self, exception: Exception, exit: Exit) -> bool {
        let origin = match exit {
            Exit::NestedFault { .. } => Origin::Instruction,
            Exit::Exception(raised) if raised.vector == vector::PF => Origin::Instruction,
            _ => Origin::Leaf,
        };
        let fs_base = self.untrusted_fs_base();
        !self.is_confined()
            && (self.thread)
                .land(self.cpu.registers, fs_base, exception, origin)
                .is_some()
    }

    /// Only in mode P can code that the enclave does not trust have set it.
    fn untrusted_fs_base(&self) -> u64 {
        self.privileged.as_ref().map_or(0, |_| self.cpu.bases().fs)
    }

    /// Whether the code that exited is confined by a P-enclave, rather than part of its kernel.
    #[inline(always)]
    fn is_confined(&self) -> bool {
        self.privileged.is_some() && !self.cpu.is_in_ring_0()
    }

    fn owns(&self, exception: Exception) -> bool {
        // Only Linux can supply a page that a leaf misses.
        let is_linuxs = exception.vector == vector::PF && exception.error_code & PF_SGX == 0;
        self.privileged
            .as_ref()
            .is_some_and(|state| state.owned_exceptions >> exception.vector & 1 != 0 && !is_linuxs)
    }

    /// The exception for an access that this CPU's view refused, or `None` if the page allows it.
    fn refused(&self, address: u64, access: Access) -> Option<Exception> {
        match self.thread.shape.offset(address) {
            Some(_) => self.thread.explain_fault(address, access),
            None if access == Access::Fetch => Some(Exception::GP),
            None => Some(Exception::refused_by_sgx(address, access)),
        }
    }

    /// The page map has changed since this CPU's view was made from it.
    fn refresh(&mut self) -> Result<(), Departure> {
        self.cpu.refresh();
        Ok(())
    }

    fn exception(&mut self, exception: Exception) -> Result<(), Departure> {
        match exception.vector {
            vector::PF => self.page_fault(exception),
            vector::UD | vector::GP => {
                let rip = self.cpu.registers.rip;
                match classify(|at| self.thread.code_byte(rip.wrapping_add(at)).ok_or(())) {
                    Ok(Instruction::Gate) => self.leaf(),
                    Ok(Instruction::Int3) => {
                        self.cpu.registers.rip += 1;
                        Err(Exception::new(vector::BP).into())
                    }
                    Ok(Instruction::Illegal) => Err(Exception::UD.into()),
                    Ok(Instruction::Other) | Err(()) => Err(exception.into()),
                }
            }
            _ => Err(exception.into()),
        }
    }

    fn page_fault(&mut self, fault: Exception) -> Result<(), Departure> {
        let (address, access) = (fault.address, Access::from_error_code(fault.error_code));
        if access == Access::Fetch || self.thread.shape.offset(address).is_some() {
            // Only in mode HU is the page map the linear table too.
            let is_the_page_maps = self.thread.settings.mode == Mode::HostUser
                && fault.error_code & page_fault::PROTECTION_KEY == 0;
            return match self.refused(address, access) {
                Some(exception) => Err(exception.into()),
                None if is_the_page_maps => self.refresh(),
                None => Err(Exception::refused_by_sgx(address, access).into()),
            };
        }
        self.tally.count(Event::HostPageFault);
        match self.cpu.map_host_page(address, access) {
            Ok(()) | Err(Miss::Raced) => Ok(()),
            Err(Miss::Fault(exception)) => Err(exception.into()),
        }
    }

    #[inline]
    fn leaf(&mut self) -> Result<(), Departure> {
        // Otherwise code that a P-enclave confines could ask for its keys.
        if self.is_confined() {
            return Err(Exception::UD.into());
        }
        if self.cpu.registers.gprs.rax as u32 == leaf::EEXIT {
            self.thread.eexit(self.cpu.registers)?;
            return Err(Departure::Eexit);
        }
        match self.inner_leaf()? {
            Outcome::Done => {}
            Outcome::Narrowed => self.cpu.narrow(),
            Outcome::Retry => return self.refresh(),
        }
        self.cpu.registers.rip = self.cpu.registers.rip.wrapping_add(Gate::LENGTH);
        self.cpu.registers.rflags &= !rflags::RF;
        Ok(())
    }

    /// The leaves after which the enclave goes on.
    #[inline(never)]
    fn inner_leaf(&mut self) -> Result<Outcome, Exception> {
        let (thread, machine, secrets) = (self.thread, self.monitor.machine, &self.monitor.secrets);
        let registers = &mut *self.cpu.registers;
        let gprs = &mut registers.gprs;
        match (gprs.rax as u32, &mut self.privileged) {
            (leaf::EREPORT, _) => secrets
                .with_keys(|keys| thread.ereport(keys, registers))
                .ok_or(Exception::GP)??,
            (leaf::EGETKEY, _) => secrets
                .with_keys(|keys| thread.egetkey(keys, registers))
                .ok_or(Exception::GP)??,
            (leaf::EACCEPT, _) => return thread.eaccept(registers),
            (leaf::EMODPE, _) => return thread.emodpe(registers),
            (leaf::EACCEPTCOPY, _) => return thread.eacceptcopy(registers),
            (leaf::PROTECT, _) => return thread.protect(registers),
            (leaf::SETTINGS, _) => {
                let gate = if thread.settings.mode == Mode::HostUser {
                    Gate::Enclu
                } else {
                    machine.gate()
                };
                let settings: u32 = zerocopy::transmute!(thread.shape.settings);
                (gprs.rax, gprs.rbx) = (gate as u64, settings.into());
                (gprs.rcx, gprs.rdx) = (thread.shape.buffer, thread.shape.buffer_size);
            }
            (leaf::LAND_EXCEPTIONS, _) => {
                let fs_base = self.untrusted_fs_base();
                thread.land_exceptions(self.cpu.registers, fs_base)?;
            }
            (leaf::PRIVILEGED_INFO, Some(_)) => {
                gprs.rbx = machine.enclave_window();
                gprs.rcx = machine.enclave_window() + thread.shape.buffer_offset();
                gprs.rdx = thread.asynchronous_exits();
            }
            (leaf::OWN_EXCEPTIONS, Some(state))
                if gprs.rbx as u32 & !leaf::OWNABLE_EXCEPTIONS == 0 =>
            {
                state.owned_exceptions = (gprs.rbx as u32).into();
                let (interrupted, bases) = (self.cpu.save_privileged(state), self.cpu.bases());
                self.cpu.load_privileged(bases, state, Some(interrupted));
            }
            _ => return Err(Exception::GP),
        }
        Ok(Outcome::Done)
    }
}
