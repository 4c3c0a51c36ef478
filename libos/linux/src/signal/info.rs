//! What comes with a signal.

use libos_memory::AddressSpace;
use libos_task::Result;
use libos_task::clock::SECOND;
use linux_raw_sys::general::{SI_KERNEL, SI_TIMER};

use super::Signal;
use crate::process::{Process, Status, Thread};
use crate::timer::TICKS_PER_SECOND;

/// The part of a `siginfo_t` that Linux uses.
#[derive(Clone, Copy)]
pub struct SignalInfo {
    pub signal: Signal,
    pub errno: i32,
    pub code: i32,
    /// The union, whose meaning depends on the signal and the code.
    pub fields: [u64; 4],
}

libos_abi::plain_data! {
    /// The start of a `sigevent`: how a program wants to be told of something.
    pub struct SignalEvent {
        pub value: u64,
        pub signal: i32,
        pub method: u32,
        pub thread: i32,
        padding: u32,
    }
}

fn pair(low: i32, high: u32) -> u64 {
    u64::from(low as u32) | u64::from(high) << 32
}

impl SignalInfo {
    pub fn new(signal: Signal, code: i32, fields: [u64; 4]) -> Self {
        Self {
            signal,
            errno: 0,
            code,
            fields,
        }
    }

    pub fn from_kernel(signal: Signal) -> Self {
        Self::new(signal, SI_KERNEL as i32, [0; 4])
    }

    pub fn from_user(signal: Signal, code: i32, sender: &Thread) -> Self {
        Self::new(
            signal,
            code,
            [
                pair(sender.process.pid, sender.credentials.borrow().user.real),
                0,
                0,
                0,
            ],
        )
    }

    pub fn from_child(signal: Signal, child: &Process, status: Status) -> Self {
        let ((code, value), ticks) = (
            status.code_and_value(),
            child.cpu_time() / (SECOND / TICKS_PER_SECOND),
        );
        Self::new(
            signal,
            code as i32,
            [
                pair(child.pid, child.credentials.borrow().user.real),
                pair(value, 0),
                ticks,
                0,
            ],
        )
    }

    pub fn from_timer(signal: Signal, timer: i32, overrun: u32, value: u64) -> Self {
        Self::new(signal, SI_TIMER, [pair(timer, overrun), value, 0, 0])
    }

    /// The id of the timer that has sent it, if one has.
    pub fn timer(&self) -> Option<i32> {
        (self.code == SI_TIMER).then_some(self.fields[0] as i32)
    }

    /// As a program has made it up.
    pub fn read(memory: &AddressSpace, address: u64, signal: Signal) -> Result<Self> {
        let [first, second, fields @ ..]: [u64; 6] = memory.read(address)?;
        Ok(Self {
            signal,
            errno: (first >> 32) as i32,
            code: second as i32,
            fields,
        })
    }

    pub fn encode(&self) -> [u64; 16] {
        let mut words = [0; 16];
        (words[0], words[1]) = (
            pair(self.signal.number(), self.errno as u32),
            pair(self.code, 0),
        );
        words[2..6].copy_from_slice(&self.fields);
        words
    }
}
