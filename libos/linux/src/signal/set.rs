//! Signal numbers, and sets of them.

use core::ops::{BitAnd, BitOr, Sub};

use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general;

/// From 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident = $number:ident,)*) => {
        impl Signal {
            $(pub const $name: Self = Self(general::$number as u8);)*
        }
    };
}

signals! {
    HUP = SIGHUP, INT = SIGINT, QUIT = SIGQUIT, ILL = SIGILL, TRAP = SIGTRAP, BUS = SIGBUS, FPE = SIGFPE, KILL = SIGKILL,
    SEGV = SIGSEGV, PIPE = SIGPIPE, ALRM = SIGALRM, CHLD = SIGCHLD, CONT = SIGCONT, STOP = SIGSTOP, TSTP = SIGTSTP,
    TTIN = SIGTTIN, TTOU = SIGTTOU, URG = SIGURG, XCPU = SIGXCPU, XFSZ = SIGXFSZ, VTALRM = SIGVTALRM, PROF = SIGPROF,
    WINCH = SIGWINCH, IO = SIGIO, SYS = SIGSYS,
}

impl Signal {
    pub const COUNT: usize = 64;

    pub fn new(number: i32) -> Result<Self> {
        ensure((1..=Self::COUNT as i32).contains(&number), Errno::EINVAL)
            .map(|()| Self(number as u8))
    }

    /// 0 is none.
    pub fn optional(number: i32) -> Result<Option<Self>> {
        (number != 0).then(|| Self::new(number)).transpose()
    }

    pub fn number(self) -> i32 {
        self.0.into()
    }

    pub(super) const fn index(self) -> usize {
        self.0 as usize - 1
    }

    /// Several of it can be pending.
    pub fn is_realtime(self) -> bool {
        u32::from(self.0) >= general::SIGRTMIN
    }
}

libos_abi::plain_data! {
    #[derive(Debug, Default, PartialEq, Eq)]
    pub struct SignalSet {
        bits: u64,
    }
}

impl SignalSet {
    pub const NONE: Self = Self::from_bits(0);
    pub const ALL: Self = Self::from_bits(u64::MAX);
    pub const UNBLOCKABLE: Self = Self::of(&[Signal::KILL, Signal::STOP]);
    pub const STOPPING: Self = Self::of(&[Signal::STOP, Signal::TSTP, Signal::TTIN, Signal::TTOU]);
    pub const IGNORED_BY_DEFAULT: Self =
        Self::of(&[Signal::CHLD, Signal::CONT, Signal::URG, Signal::WINCH]);
    /// They come before others, so that a handler sees the instruction that has faulted.
    pub const SYNCHRONOUS: Self = Self::of(&[
        Signal::SEGV,
        Signal::BUS,
        Signal::ILL,
        Signal::TRAP,
        Signal::FPE,
        Signal::SYS,
    ]);

    pub const fn from_bits(bits: u64) -> Self {
        Self { bits }
    }

    const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self::NONE,
            [first, rest @ ..] => Self::from_bits(1 << first.index() | Self::of(rest).bits),
        }
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.bits == 0
    }

    pub fn contains(self, signal: Signal) -> bool {
        !(self & signal.into()).is_empty()
    }

    pub fn first(self) -> Option<Signal> {
        (!self.is_empty()).then(|| Signal(self.bits.trailing_zeros() as u8 + 1))
    }

    pub fn iter(self) -> impl Iterator<Item = Signal> {
        (1..=Signal::COUNT as u8)
            .map(Signal)
            .filter(move |&signal| self.contains(signal))
    }
}

impl From<Signal> for SignalSet {
    fn from(signal: Signal) -> Self {
        Self::from_bits(1 << signal.index())
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::from_bits(self.bits | other.bits)
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::from_bits(self.bits & other.bits)
    }
}

impl Sub for SignalSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::from_bits(self.bits & !other.bits)
    }
}
