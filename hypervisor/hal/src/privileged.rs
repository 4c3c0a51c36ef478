//! What the monitor keeps of a P-enclave's thread. CR0, CR4 and EFER are fixed, and MSRs are denied.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::backend::Segment;
use crate::host::{KERNEL_CS, KERNEL_SS, USER_CS, USER_SS};

/// The system registers, which last from one call to the next.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct System {
    pub cr3: u64,
    pub kernel_gs_base: u64,
    pub gdt: Segment,
    pub idt: Segment,
    pub ldt: Segment,
    pub tr: Segment,
}

impl System {
    /// Those of a GU-enclave, and of a P-enclave's thread at first: no descriptor tables.
    pub fn bare(cr3: u64) -> Self {
        Self {
            cr3,
            tr: Segment::NO_TASK,
            ..Self::default()
        }
    }
}

/// What an asynchronous exit must keep, beside the SSA frame.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Interrupted {
    pub(crate) cr2: u64,
    pub(crate) cs: Segment,
    /// Its DPL is the CPL, even if the selector is null.
    pub(crate) ss: Segment,
}

impl Interrupted {
    pub(crate) const KERNEL: Self = Self::start(KERNEL_CS, KERNEL_SS);
    pub(crate) const USER: Self = Self::start(USER_CS, USER_SS);

    const fn start(cs: u16, ss: u16) -> Self {
        Self {
            cr2: 0,
            cs: Segment::code(cs),
            ss: Segment::stack(ss),
        }
    }
}

const SYSTEM_WORDS: usize = size_of::<System>() / 8;
const OWNED_EXCEPTIONS: usize = SYSTEM_WORDS;
const LAST_RUN: usize = SYSTEM_WORDS + 1;

/// The words in which a thread's state is kept, out of the enclave's reach. They are zero at first,
/// and only the CPU that runs the thread uses them.
#[derive(Clone, Copy)]
pub struct Notes<'a>(pub &'a [AtomicU64; LAST_RUN + 1]);

impl Notes<'_> {
    /// The exceptions that go to the thread's own IDT.
    #[inline]
    pub fn owned_exceptions(self) -> u32 {
        self.0[OWNED_EXCEPTIONS].load(Relaxed) as u32
    }

    pub(crate) fn own_exceptions(self, vectors: u32) {
        self.0[OWNED_EXCEPTIONS].store(vectors.into(), Relaxed);
    }

    /// `run` names this run among all runs on all CPUs. Returns the one before, or 0.
    #[inline]
    pub(crate) fn start_run(self, run: u64) -> u64 {
        let last = self.0[LAST_RUN].load(Relaxed);
        self.0[LAST_RUN].store(run, Relaxed);
        last
    }

    #[inline(always)]
    pub(crate) fn system(self) -> System {
        let words: [u64; SYSTEM_WORDS] = core::array::from_fn(|index| self.0[index].load(Relaxed));
        zerocopy::transmute!(words)
    }

    #[inline(always)]
    pub(crate) fn set_system(self, system: System) {
        let words: [u64; SYSTEM_WORDS] = zerocopy::transmute!(system);
        for (note, word) in self.0.iter().zip(words) {
            note.store(word, Relaxed);
        }
    }
}
