//! Answers the kernel's requests, except for those about the process or the enclave itself.

use std::os::fd::OwnedFd;
use std::sync::{Condvar, Mutex};

use anyhow::Result;
use libos_abi::layout::{MAX_VCPUS, TRANSFER};
use libos_abi::request::{ClockSample, FOREVER, Request, Words};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::files::Files;
use crate::reactor::{Reactor, timespec};
use crate::stdio::Streams;
use crate::{Buffer, Disk, Publication, lock, reply_word};

pub struct Runner {
    buffer: Buffer,
    pub(crate) reactor: Reactor,
    files: Mutex<Files>,
    startup: Vec<u8>,
    disks: Vec<Disk>,
    /// For each vCPU, whether it has been unparked.
    parking: [(Mutex<bool>, Condvar); MAX_VCPUS],
}

/// What the thread of one vCPU keeps.
pub struct Vcpu {
    index: usize,
    /// Nobody reads it. It interrupts the CPU on which it was armed.
    timer: OwnedFd,
}

pub enum Outcome {
    Reply(Words),
    /// It is for the caller to serve.
    Unserved(Request),
}

impl Vcpu {
    pub fn new(index: usize) -> Result<Self> {
        Ok(Self {
            index,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
        })
    }

    fn interrupt_after(&self, nanoseconds: u64) {
        // Zero would disarm it.
        let time = Itimerspec {
            it_interval: timespec(0),
            it_value: timespec(nanoseconds.max(1)),
        };
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time);
    }
}

fn clock_reply(
    ClockSample {
        tsc,
        monotonic,
        realtime,
        scale,
    }: ClockSample,
) -> Outcome {
    Outcome::Reply([tsc, monotonic, realtime, scale])
}

impl Runner {
    /// Binds the published ports. `startup` is the block for [`Request::Startup`].
    pub fn new(publications: &[Publication], streams: Streams, startup: Vec<u8>) -> Result<Self> {
        let (reactor, buffer) = Reactor::new(publications, streams)?;
        let parking = [const { (Mutex::new(false), Condvar::new()) }; MAX_VCPUS];
        Ok(Self {
            buffer,
            reactor,
            files: Mutex::new(Files::new()),
            startup,
            disks: Vec::new(),
            parking,
        })
    }

    /// For a built application, which gets these and none of the host's files.
    pub fn with_disks(self, disks: Vec<Disk>) -> Self {
        Self { disks, ..self }
    }

    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    #[inline]
    pub fn serve(&self, vcpu: &Vcpu, [number, first, second, third]: Words) -> Outcome {
        let result = match Request::from_number(number as u32) {
            Some(Request::Wait) => return clock_reply(self.reactor.wait(first)),
            Some(Request::Poll) => {
                let sample = self.reactor.poll(second != 0);
                if first != FOREVER {
                    vcpu.interrupt_after(first);
                }
                return clock_reply(sample);
            }
            Some(
                request @ (Request::EndWait | Request::Yield | Request::Park | Request::Unpark),
            ) => {
                self.schedule(vcpu, request, first);
                Ok(0)
            }
            Some(Request::Startup) => self.with_transfer(|_, transfer| {
                let rest = self.startup.get(first as usize..).unwrap_or_default();
                std::io::Read::read(&mut &*rest, transfer)
            }),
            Some(
                request @ (Request::ReadBlocks
                | Request::WriteBlocks
                | Request::FlushBlocks
                | Request::CountBlocks
                | Request::CountFreeBlocks
                | Request::AllocateBlocks),
            ) => match self.disks.get(first as usize) {
                Some(disk) => {
                    self.with_transfer(|_, transfer| disk.serve(request, [second, third], transfer))
                }
                None => Err(Errno::NXIO.into()),
            },
            Some(Request::Lookup | Request::List | Request::Read | Request::ReadLink)
                if !self.disks.is_empty() =>
            {
                Err(Errno::ACCESS.into())
            }
            Some(Request::Lookup) => {
                self.with_transfer(|files, transfer| files.lookup(first, second, transfer))
            }
            Some(Request::List) => {
                self.with_transfer(|files, transfer| files.list(first, second, transfer))
            }
            Some(Request::Read) => {
                self.with_transfer(|files, transfer| files.read(first, second, third, transfer))
            }
            Some(Request::ReadLink) => {
                self.with_transfer(|files, transfer| files.read_link(first, transfer))
            }
            Some(Request::Quote) => {
                self.with_transfer(|_, transfer| crate::quotes::serve(transfer))
            }
            Some(request) => return Outcome::Unserved(request),
            None => Err(Errno::NOSYS.into()),
        };
        Outcome::Reply([reply_word(result), 0, 0, 0])
    }

    fn schedule(&self, vcpu: &Vcpu, request: Request, target: u64) {
        match request {
            Request::EndWait => self.reactor.end_wait(),
            Request::Park => {
                let (is_unparked, change) = &self.parking[vcpu.index];
                if let Ok(mut is_unparked) =
                    change.wait_while(lock(is_unparked), |is_unparked| !*is_unparked)
                {
                    *is_unparked = false;
                }
            }
            Request::Unpark => {
                if let Some((is_unparked, change)) = self.parking.get(target as usize) {
                    *lock(is_unparked) = true;
                    change.notify_one();
                }
            }
            _ => std::thread::yield_now(),
        }
    }

    fn with_transfer<T>(&self, work: impl FnOnce(&mut Files, &mut [u8]) -> T) -> T {
        let mut files = lock(&self.files);
        // SAFETY: the kernel leaves the area alone during a request that has data, and the lock keeps
        // the runner's other threads out.
        work(&mut files, unsafe { self.buffer.bytes(TRANSFER) })
    }

    /// A copy of the request's data.
    pub(crate) fn data(&self, length: u64) -> Vec<u8> {
        self.with_transfer(|_, transfer| transfer[..transfer.len().min(length as usize)].to_vec())
    }

    /// Serves what is left in the ring, and writes all out. Fails if some of stdout or stderr is lost.
    pub fn finish(&self) -> std::io::Result<()> {
        self.reactor.flush_sockets();
        self.reactor.flush_output()
    }
}
