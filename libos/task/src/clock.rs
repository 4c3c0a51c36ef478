//! The clocks, in nanoseconds.
//!
//! They are the host's word: it gives a sample of its own clocks now and then, and it can set the TSC,
//! by which they run on from there. But the monotonic clock never goes back, and never overflows. The real
//! time is the monotonic one plus an offset, which changes only if the host's differs noticeably.

use core::cell::{Cell, OnceCell};

use libos_abi::request::ClockSample;
use libos_core::{Frame, OutOfMemory, cpu, kernel_local};

use crate::{Events, WaitQueue};

pub const SECOND: u64 = 1_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const MICROSECOND: u64 = 1_000;
/// No clock gets this far, and two such times can be added.
pub const NEVER: u64 = i64::MAX as u64;
const LATEST: u64 = NEVER / 4 * 3;

struct Clocks {
    /// The time at one value of the TSC, with `adjustment`.
    base: Cell<ClockSample>,
    /// The latest monotonic time that was read.
    latest: Cell<u64>,
    /// What `set_realtime` has added to the host's time.
    adjustment: Cell<u64>,
    page: OnceCell<Frame>,
}

kernel_local! {
    static CLOCKS: Clocks = Clocks {
        base: Cell::new(ClockSample { tsc: 0, monotonic: 0, realtime: 0, scale: 0 }),
        latest: Cell::new(1),
        adjustment: Cell::new(0),
        page: OnceCell::new(),
    };
    /// Woken when the real time jumps.
    pub static REALTIME_SET: WaitQueue = WaitQueue::new();
}

#[inline]
fn elapsed(sample: &ClockSample, tsc: u64) -> u64 {
    ((u128::from(tsc.saturating_sub(sample.tsc)) * u128::from(sample.scale)) >> 32) as u64
}

#[inline]
fn monotonic_at(tsc: u64) -> u64 {
    let base = CLOCKS.base.get();
    let now = base
        .monotonic
        .saturating_add(elapsed(&base, tsc))
        .min(LATEST);
    CLOCKS.latest.update(|latest| latest.max(now));
    CLOCKS.latest.get()
}

#[inline]
pub fn monotonic() -> u64 {
    monotonic_at(cpu::tsc())
}

/// The monotonic time when it was last read.
#[inline]
pub fn recent() -> u64 {
    CLOCKS.latest.get()
}

#[inline]
fn offset() -> u64 {
    let base = CLOCKS.base.get();
    base.realtime.wrapping_sub(base.monotonic)
}

#[inline]
pub fn realtime() -> u64 {
    monotonic().wrapping_add(offset()).min(LATEST)
}

/// In hertz, as the host has measured it.
pub fn tsc_frequency() -> u64 {
    (SECOND << 32)
        .checked_div(CLOCKS.base.get().scale)
        .unwrap_or(0)
}

/// The monotonic time after `duration`.
#[inline]
pub fn after(duration: u64) -> u64 {
    monotonic().saturating_add(duration).min(NEVER)
}

/// The page from which the vDSO computes the real time: a sequence count that is odd during a change, and
/// the base.
pub fn page() -> Result<&'static Frame, OutOfMemory> {
    if CLOCKS.page.get().is_none() {
        let _ = CLOCKS.page.set(Frame::zeroed()?);
        set_base(CLOCKS.base.get());
    }
    CLOCKS.page.get().ok_or(OutOfMemory)
}

fn set_base(base: ClockSample) {
    use core::sync::atomic::Ordering::SeqCst;
    let old_offset = offset();
    CLOCKS.base.set(base);
    if let Some(page) = CLOCKS.page.get() {
        page.word(0).fetch_add(1, SeqCst);
        page.bytes().skip(8).write(&base);
        page.word(0).fetch_add(1, SeqCst);
    }
    if offset() != old_offset {
        REALTIME_SET.wake(Events::all());
    }
}

/// Only inside the enclave.
pub fn set_realtime(time: u64) {
    let (step, base) = (time.wrapping_sub(realtime()), CLOCKS.base.get());
    CLOCKS
        .adjustment
        .update(|adjustment| adjustment.wrapping_add(step));
    set_base(ClockSample {
        realtime: base.realtime.wrapping_add(step),
        ..base
    });
}

#[inline]
pub fn synchronize(sample: ClockSample) {
    let base = CLOCKS.base.get();
    if !(1..MILLISECOND).contains(&elapsed(&base, sample.tsc)) {
        adopt(sample);
    }
}

fn adopt(sample: ClockSample) {
    let tsc = cpu::tsc();
    let since_sample = elapsed(&sample, tsc);
    let monotonic =
        monotonic_at(tsc).max(sample.monotonic.saturating_add(since_sample).min(LATEST));
    let (own, hosts) = (
        monotonic.wrapping_add(offset()),
        sample
            .realtime
            .wrapping_add(since_sample)
            .wrapping_add(CLOCKS.adjustment.get()),
    );
    let realtime = if own.abs_diff(hosts) > 20 * MILLISECOND {
        hosts
    } else {
        own
    };
    set_base(ClockSample {
        tsc,
        monotonic,
        realtime,
        scale: sample.scale,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sample_turns_the_monotonic_clock_back() {
        let mut last = 0;
        for (time, tsc, scale) in [
            (SECOND, 0, 0),
            (5, 0, 0),
            (0, u64::MAX, u64::MAX),
            (u64::MAX, 0, u64::MAX),
            (0, 0, 0),
        ] {
            synchronize(ClockSample {
                tsc,
                monotonic: time,
                realtime: u64::MAX,
                scale,
            });
            let now = monotonic();
            assert!(now >= last.max(SECOND) && now < NEVER && realtime() < NEVER);
            last = now;
        }
    }
}
