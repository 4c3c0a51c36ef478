//! The kernel module's requests. Each copies its input once, before it looks at it.

use core::ops::ControlFlow::{self, Break, Continue};

use motte_abi::PAGE_SIZE;
use motte_abi::attestation::{QuoteRequest, ReceiptRequest};
use motte_abi::hypercall::{ADD_BATCH, AddPages, Call};
use motte_abi::leaf::Gate;
use motte_abi::settings::{HostMemory, Mode};
use motte_abi::status::{LogChunk, Status};
use motte_abi::x86::Exception;
use motte_hal::Cpu;
use motte_sgx::{Failure, Wishes};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Monitor, counters, journal, quote};

/// Breaks when this CPU is to leave the monitor.
#[inline(never)]
pub fn serve(monitor: &Monitor, cpu: &mut Cpu) -> Result<ControlFlow<()>, Exception> {
    let gprs = &mut cpu.registers.gprs;
    let call = Call::from_number(gprs.rax).ok_or(Exception::UD)?;
    let result = monitor.carry_out(call, [gprs.rdi, gprs.rsi, gprs.rdx]);
    gprs.rax = result.map_or_else(Failure::number, |()| 0);
    cpu.skip(Gate::LENGTH);
    Ok(if call == Call::Leave && result.is_ok() {
        Break(())
    } else {
        Continue(())
    })
}

fn in_state(condition: bool) -> Result<(), Failure> {
    condition.then_some(()).ok_or(Failure::WRONG_STATE)
}

impl Monitor {
    fn carry_out(&self, call: Call, [first, second, third]: [u64; 3]) -> Result<(), Failure> {
        let sgx = &self.sgx;
        match call {
            Call::Activate => {
                in_state(self.machine.is_complete()).map(|()| self.secrets.mark_guarded())
            }
            Call::Stop => sgx.shut_down().map(|()| self.secrets.wipe()),
            // The keys are wiped only after the last enclave, or on the way to a reset.
            Call::Leave => in_state(self.secrets.is_wiped()).and_then(|()| sgx.shut_down()),
            Call::Status => self.write(first, &self.status()),
            Call::Log => {
                let mut chunk = LogChunk {
                    position: self.read(first)?,
                    ..LogChunk::new_zeroed()
                };
                journal::read(&mut chunk);
                self.write(first, &chunk)
            }
            Call::Describe => self.write(second, &sgx.describe(first)?),
            Call::LaunchRecord => self.write(first, self.record.get().ok_or(Failure::WRONG_STATE)?),
            Call::Quote => {
                let mut request: QuoteRequest = self.read(first)?;
                let sign = |keys: &_, key: &_| quote::sign(keys, key, &request);
                request.signature = self
                    .secrets
                    .with_attestation_key(sign)
                    .ok_or(Failure::INVALID)?;
                self.write(first, &request)
            }
            Call::Receipt => {
                let mut request: ReceiptRequest = self.read(first)?;
                let vouch = |keys: &_, key: &_| {
                    quote::receipt(keys, key, &self.machine.ram, second, &request)
                };
                request.report = self
                    .secrets
                    .with_attestation_key(vouch)
                    .ok_or(Failure::INVALID)?;
                self.write(first, &request)
            }
            Call::Create => in_state(self.secrets.is_guarded())
                .and_then(|()| sgx.ecreate(first, &self.read(second)?)),
            Call::Donate => sgx.donate(first, second),
            Call::Add => {
                let mut request: AddPages = self.read(second)?;
                let result = self.add(first, &mut request);
                self.write(second, &request).and(result)
            }
            Call::AddBuffer => {
                let frame = self
                    .machine
                    .ram
                    .check(third, PAGE_SIZE)
                    .ok_or(Failure::INVALID)?;
                sgx.add_buffer(first, second, frame.get())
            }
            Call::Init => {
                let wishes = Wishes {
                    mode: Mode::from_number(third as u8),
                    host_memory: HostMemory::from_number((third >> 8) as u8),
                };
                sgx.einit(first, &self.read(second)?, wishes, |mode, rights| {
                    self.machine.page_bits(mode, rights)
                })
            }
            Call::Remove => sgx.eremove(first),
            Call::DebugRead => self.write(second, &sgx.edbgrd(first)?),
            Call::DebugWrite => sgx.edbgwr(first, second),
        }
    }

    fn add(&self, secs: u64, request: &mut AddPages) -> Result<(), Failure> {
        if request.count as usize > ADD_BATCH {
            return Err(Failure::INVALID);
        }
        while request.done < request.count.into() {
            let index = request.done as usize;
            let address = request
                .address
                .wrapping_add(request.done * PAGE_SIZE as u64);
            let content = self.read(request.sources[index])?;
            self.sgx.eadd(
                secs,
                request.targets[index],
                address,
                &request.secinfo,
                &content,
                request.measure != 0,
            )?;
            request.done += 1;
        }
        Ok(())
    }

    fn status(&self) -> Status {
        let machine = self.machine;
        let mut status = Status {
            running: 1,
            cpus: machine.cpus,
            paging_levels: machine.paging_levels(),
            config: self.config,
            protections: self
                .record
                .get()
                .map_or(0, |record| record.layout.protections),
            monitor_memory: machine.monitor_memory,
            epc: machine.epc,
            free_pages: self.sgx.free_pages(),
            enclaves: self.sgx.enclaves(),
            counters: counters::totals(machine.cpus),
            ..Status::new_zeroed()
        };
        status
            .back_end
            .iter_mut()
            .zip(machine.back_end().bytes())
            .for_each(|(byte, letter)| *byte = letter);
        status
    }

    fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T, Failure> {
        self.machine.ram.read(address).ok_or(Failure::INVALID)
    }

    fn write<T: IntoBytes + Immutable>(&self, address: u64, value: &T) -> Result<(), Failure> {
        self.machine
            .ram
            .write(address, value)
            .ok_or(Failure::INVALID)
    }
}
