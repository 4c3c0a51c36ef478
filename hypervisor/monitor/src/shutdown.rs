//! Wipes the secrets of a machine that goes down under its enclaves.
//!
//! An enclave that ran on while its pages were zeroed could be made to give away the rest,
//! and Linux can cause a shutdown at will. So the wipe waits until no CPU is in an enclave or
//! in a request. If Linux keeps a thread from ever being interrupted, the machine only hangs.

use core::fmt::{Display, Write};
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use motte_abi::launch::MAX_CPUS;
use motte_hal::Serial;

use crate::MONITOR;

/// Whether a CPU is anywhere but in Linux. Each has a cache line to itself.
#[repr(align(64))]
pub struct Duty(AtomicBool);

static DUTIES: [Duty; MAX_CPUS as usize] =
    [const { Duty(AtomicBool::new(false)) }; MAX_CPUS as usize];
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
/// The CPUs that are on duty, but will never run an enclave or a request again.
static STOPPED: AtomicUsize = AtomicUsize::new(0);

impl Duty {
    pub fn of(cpu: usize) -> &'static Self {
        &DUTIES[cpu]
    }

    /// Halts the CPU instead if a shutdown has begun.
    #[inline]
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.store(true, SeqCst);
        if HAS_BEGUN.load(SeqCst) {
            STOPPED.fetch_add(1, SeqCst);
            motte_hal::halt();
        }
        let result = work();
        self.0.store(false, Release);
        result
    }
}

/// Returns only on the CPU that came first.
fn wipe() {
    let is_first = !HAS_BEGUN.swap(true, SeqCst);
    STOPPED.fetch_add(1, SeqCst);
    if !is_first {
        motte_hal::halt();
    }
    // In this order, every CPU counted as stopped is also counted as on duty.
    while STOPPED.load(SeqCst) < DUTIES.iter().filter(|duty| duty.0.load(SeqCst)).count() {
        core::hint::spin_loop();
    }
    if let Some(monitor) = MONITOR.get() {
        let words = monitor.machine.epc_frames().iter().flatten();
        words.for_each(|word| word.store(0, Relaxed));
        monitor.secrets.wipe();
    }
}

/// After a triple fault of Linux.
pub fn reset() -> ! {
    wipe();
    motte_hal::reset()
}

/// After a fault of the monitor's own.
pub fn fail(reason: &dyn Display) -> ! {
    if !HAS_BEGUN.load(Relaxed) {
        // The port has no errors to report.
        let _ = write!(Serial, "\r\nmotte: the monitor failed: {reason}\r\n");
    }
    wipe();
    motte_hal::halt()
}
