//! Samples of Linux's clocks against the TSC, from which the kernel extrapolates.
//!
//! The TSC's rate is measured over the runner's whole life, so it gets better with age and costs no
//! sleep. A sample is used again while extrapolating from it is nearly exact, since reading Linux's
//! clocks can take system calls.

use libos_abi::request::ClockSample;
use rustix::time::{ClockId, clock_gettime};

/// In nanoseconds. It bounds how late the kernel learns that the host's clock was set.
const MAX_SAMPLE_AGE: u64 = 10_000_000;

#[derive(Clone, Copy)]
struct Reading {
    tsc: u64,
    monotonic: u64,
}

pub struct Clock {
    start: u64,
    /// The rate is measured from here.
    origin: Reading,
    sample: ClockSample,
    /// For so many ticks, `sample` is good.
    lifetime: u64,
}

#[inline]
pub fn tsc() -> u64 {
    // SAFETY: it only reads the counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Reading {
    /// The quickest of a few, since the thread may be interrupted during one.
    fn take() -> Self {
        let attempt = || {
            let (before, monotonic) = (tsc(), nanoseconds(ClockId::Monotonic));
            let duration = tsc().wrapping_sub(before);
            (
                duration,
                Self {
                    tsc: before.wrapping_add(duration / 2),
                    monotonic,
                },
            )
        };
        let quicker =
            |best: (u64, Self), next: (u64, Self)| if next.0 < best.0 { next } else { best };
        [attempt(), attempt()]
            .into_iter()
            .fold(attempt(), quicker)
            .1
    }
}

impl Clock {
    pub fn new() -> Self {
        let origin = Reading::take();
        let sample = ClockSample {
            tsc: origin.tsc,
            monotonic: 0,
            realtime: 0,
            scale: 1 << 32,
        };
        Self {
            start: origin.monotonic,
            origin,
            sample,
            lifetime: 0,
        }
    }

    #[inline]
    pub fn sample(&mut self) -> ClockSample {
        if tsc().wrapping_sub(self.sample.tsc) >= self.lifetime {
            self.refresh();
        }
        self.sample
    }

    pub fn nanoseconds_since(&self, earlier_tsc: u64) -> u64 {
        ((u128::from(tsc().saturating_sub(earlier_tsc)) * u128::from(self.sample.scale)) >> 32)
            as u64
    }

    #[cold]
    fn refresh(&mut self) {
        let (now, realtime) = (Reading::take(), nanoseconds(ClockId::Realtime));
        if now.tsc <= self.origin.tsc {
            // Suspending the machine has reset the TSC.
            self.origin = now;
        }
        let (ticks, elapsed) = (
            now.tsc - self.origin.tsc,
            now.monotonic - self.origin.monotonic,
        );
        let scale = (u128::from(elapsed) << 32).checked_div(ticks.into());
        let scale = scale.map_or(self.sample.scale, |scale| scale as u64).max(1);
        self.sample = ClockSample {
            tsc: now.tsc,
            monotonic: now.monotonic - self.start,
            realtime,
            scale,
        };
        self.lifetime = (ticks / 4).min((MAX_SAMPLE_AGE << 32) / scale);
    }
}
