//! The clocks, in nanoseconds.
//!
//! They are the host's word: it gives a sample of its own clocks now and then, and it can set the TSC,
//! by which they run on from there. But the monotonic clock never goes back, and never overflows.

use core::cell::Cell;

use libos_abi::request::ClockSample;
use libos_core::{cpu, kernel_local};

use crate::{Events, WaitQueue};

pub const SECOND: u64 = 1_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const MICROSECOND: u64 = 1_000;
/// No clock gets this far, and two such times can be added.
pub const NEVER: u64 = i64::MAX as u64;
const LATEST: u64 = NEVER / 4 * 3;

struct Clocks {
    sample: Cell<ClockSample>,
    /// The latest monotonic time that was read.
    latest: Cell<u64>,
    /// What `set_realtime` has added to the host's time.
    adjustment: Cell<u64>,
}

kernel_local! {
    static CLOCKS: Clocks = Clocks {
        sample: Cell::new(ClockSample { tsc: 0, monotonic: 0, realtime: 0, scale: 0 }),
        latest: Cell::new(1),
        adjustment: Cell::new(0),
    };
    /// Woken when a program sets the real-time clock.
    pub static REALTIME_SET: WaitQueue = WaitQueue::new();
}

#[inline]
fn since(sample: &ClockSample) -> u64 {
    let ticks = cpu::tsc().saturating_sub(sample.tsc);
    ((u128::from(ticks) * u128::from(sample.scale)) >> 32) as u64
}

#[inline]
pub fn monotonic() -> u64 {
    let sample = CLOCKS.sample.get();
    let now = sample.monotonic.saturating_add(since(&sample)).min(LATEST);
    CLOCKS.latest.update(|latest| latest.max(now));
    CLOCKS.latest.get()
}

/// The monotonic time when it was last read.
#[inline]
pub fn recent() -> u64 {
    CLOCKS.latest.get()
}

/// From which the real time is computed.
pub fn sample() -> ClockSample {
    let sample = CLOCKS.sample.get();
    ClockSample {
        realtime: sample.realtime.wrapping_add(CLOCKS.adjustment.get()),
        ..sample
    }
}

pub fn realtime() -> u64 {
    let sample = sample();
    sample.realtime.wrapping_add(since(&sample)).min(LATEST)
}

/// The monotonic time at which the real time will be `time`, unless that is set meanwhile.
pub fn from_realtime(time: u64) -> u64 {
    let now = realtime();
    monotonic()
        .saturating_add(time)
        .saturating_sub(now)
        .min(NEVER)
}

/// The monotonic time after `duration`.
#[inline]
pub fn after(duration: u64) -> u64 {
    monotonic().saturating_add(duration).min(NEVER)
}

/// Only inside the enclave.
pub fn set_realtime(time: u64) {
    CLOCKS
        .adjustment
        .update(|adjustment| adjustment.wrapping_add(time.wrapping_sub(realtime())));
    REALTIME_SET.wake(Events::all());
}

#[inline]
pub fn synchronize(sample: ClockSample) {
    CLOCKS.sample.set(sample);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sample_turns_the_monotonic_clock_back() {
        let mut last = 0;
        for (monotonic_time, tsc, scale) in [
            (SECOND, 0, 0),
            (5, 0, 0),
            (0, u64::MAX, u64::MAX),
            (u64::MAX, 0, u64::MAX),
            (0, 0, 0),
        ] {
            synchronize(ClockSample {
                tsc,
                monotonic: monotonic_time,
                realtime: u64::MAX,
                scale,
            });
            let now = monotonic();
            assert!(now >= last.max(SECOND) && now < NEVER && realtime() < NEVER);
            last = now;
        }
    }
}
