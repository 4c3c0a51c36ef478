//! When the host lies, and with which numbers.
//!
//! Each run lies about a few subjects only, each with odds of its own. Many lies end a run or a channel, so
//! a host that told all at once would never get the kernel into its deeper states.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The counts and headers of the rings.
    Rings,
    /// Completions that do not fit a channel, its state or its credit.
    Completions,
    Addresses,
    /// The counts and error numbers with which requests are answered.
    Replies,
    Files,
    Startup,
    Clocks,
    WakeUps,
    Signals,
    Image,
    Volumes,
    Quotes,
    /// A thread changes the buffer while the kernel reads it.
    Races,
}

impl Subject {
    pub const ALL: [Self; 13] = [
        Self::Rings,
        Self::Completions,
        Self::Addresses,
        Self::Replies,
        Self::Files,
        Self::Startup,
        Self::Clocks,
        Self::WakeUps,
        Self::Signals,
        Self::Image,
        Self::Volumes,
        Self::Quotes,
        Self::Races,
    ];
}

pub struct Liar {
    pub random: Rng,
    /// For each subject, one in so many answers is a lie; or none, if it is 0.
    odds: [u32; Subject::ALL.len()],
    pub told: [u64; Subject::ALL.len()],
    /// Until the program has its greeting, only the startup block and the disks may lie, and these only in some runs.
    pub has_greeted: bool,
    lies_early: bool,
}

impl Liar {
    pub fn honest(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            odds: [0; _],
            told: [0; _],
            has_greeted: false,
            lies_early: false,
        }
    }

    pub fn choose_subjects(&mut self) {
        let share = self.one_of([2, 4, 4, 8]);
        for subject in Subject::ALL {
            if self.one_in(share) {
                self.odds[subject as usize] = self.one_of([2, 5, 20, 100]);
            }
        }
        self.lies_early = self.one_in(4);
    }

    pub fn lie_about(&mut self, subject: Subject, odds: u32) {
        self.odds[subject as usize] = odds;
    }

    pub fn is_subject(&self, subject: Subject) -> bool {
        self.odds[subject as usize] != 0
    }

    pub fn may_lie_about(&self, subject: Subject) -> bool {
        use Subject::{Clocks, Files, Image, Replies, Startup, Volumes};
        let is_time = match subject {
            Startup => true,
            Image | Volumes | Replies | Files | Clocks => self.has_greeted || self.lies_early,
            _ => self.has_greeted,
        };
        is_time && self.is_subject(subject)
    }

    /// Whether this answer is a lie. It is counted if so.
    pub fn lies(&mut self, subject: Subject) -> bool {
        let lies = self.may_lie_about(subject) && self.one_in(self.odds[subject as usize]);
        self.told[subject as usize] += u64::from(lies);
        lies
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    pub fn one_of<T: Copy, const N: usize>(&mut self, values: [T; N]) -> T {
        values[self.random.usize(..N)]
    }

    /// Up to `most`, and more often small than large.
    pub fn length(&mut self, most: usize) -> usize {
        let limit = self.one_of([4, 100, 5000, most]).min(most);
        self.random.usize(..=limit)
    }

    /// A number near `truth`, or near an edge of some type.
    pub fn number(&mut self, truth: u64) -> u64 {
        let (any, shift) = (self.random.u64(..), self.random.u32(..64));
        let edge = self.one_of([
            truth,
            truth,
            truth ^ 1 << shift,
            0,
            1 << shift,
            any >> shift,
            1 << 31,
            1 << 63,
        ]);
        edge.wrapping_add_signed(self.one_of([0, 0, 1, -1, -1, 16, -16, 4096]))
    }

    /// Mostly one that Linux has, or that the kernel uses within itself.
    pub fn error_number(&mut self) -> u32 {
        let numbers = [
            self.random.u32(..135),
            self.random.u32(..135),
            self.random.u32(510..520),
            self.number(4095) as u32,
        ];
        self.one_of(numbers)
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut pattern = [0; 64];
        self.random.fill(&mut pattern);
        let mut bytes = pattern.repeat(length.div_ceil(pattern.len()));
        bytes.truncate(length);
        bytes
    }

    /// Changes a bit, a byte or a field.
    pub fn spoil(&mut self, bytes: &mut [u8]) {
        if bytes.is_empty() {
            return;
        }
        let (index, width) = (self.random.usize(..bytes.len()), self.one_of([0, 1, 4, 8]));
        if width == 0 {
            bytes[index] ^= 1 << self.random.u32(..8);
            return;
        }
        let mut field = bytes.chunks_mut(width).nth(index / width);
        let (field, mut value) = (field.as_mut().expect("it holds that index"), [0; 8]);
        value[..field.len()].copy_from_slice(field);
        value = self.number(u64::from_le_bytes(value)).to_le_bytes();
        field.copy_from_slice(&value[..field.len()]);
    }
}
