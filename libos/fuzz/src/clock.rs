//! The host's clocks. They skip the time for which the kernel would wait, so a timeout costs nothing.

use libos_abi::request::Words;
use libos_core::cpu;

use crate::liar::{Liar, Subject};

const SECOND: u64 = 1_000_000_000;
/// As if the TSC ran at 2 GHz.
const SCALE: u64 = 1 << 31;

pub struct Clock {
    start: u64,
    skipped: u64,
    realtime: u64,
}

impl Clock {
    pub fn new() -> Self {
        Self {
            start: cpu::tsc(),
            skipped: 0,
            realtime: 1_800_000_000 * SECOND,
        }
    }

    pub fn skip(&mut self, nanoseconds: u64) {
        self.skipped = self.skipped.saturating_add(nanoseconds);
    }

    /// The kernel takes every sample that is this old.
    pub fn sample(&mut self, liar: &mut Liar) -> Words {
        let realtime = self.realtime.wrapping_add(self.skipped);
        let mut sample = [self.start, self.skipped, realtime, SCALE];
        if liar.lies(Subject::Clocks) {
            let step = liar.random.u64(..100 * SECOND) >> liar.random.u32(..20);
            // A wild sample may leave the monotonic clock at its end, after which no timer fires.
            match liar.random.u32(..40) {
                0 => sample = sample.map(|word| liar.number(word)),
                1..5 => {
                    let index = liar.random.usize(..4);
                    sample[index] = liar.number(sample[index]);
                }
                5..15 => self.realtime = liar.number(self.realtime),
                15..25 => sample[1] = sample[1].saturating_sub(step),
                25..30 => (sample[0], sample[3]) = (cpu::tsc() + step, liar.one_of([0, 1, SCALE])),
                _ => self.skip(step),
            }
        }
        sample
    }
}
