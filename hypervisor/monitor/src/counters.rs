//! Counts of events, kept for each CPU so that entry and exit share no cache line.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::MAX_CPUS;
use motte_abi::status::Counters;

const COUNT: usize = size_of::<Counters>() / 8;

/// Each is the offset of its field.
#[derive(Clone, Copy)]
#[repr(usize)]
pub enum Event {
    VmExit = offset_of!(Counters, vm_exits),
    Cpuid = offset_of!(Counters, cpuid_exits),
    Hypercall = offset_of!(Counters, hypercalls),
    RingSwitch = offset_of!(Counters, ring_switches),
    Eenter = offset_of!(Counters, eenters),
    Eresume = offset_of!(Counters, eresumes),
    Eexit = offset_of!(Counters, eexits),
    AsynchronousExit = offset_of!(Counters, asynchronous_exits),
    HostPageFault = offset_of!(Counters, host_page_faults),
    BlockedAccess = offset_of!(Counters, blocked_accesses),
    TlbFlush = offset_of!(Counters, tlb_flushes),
}

#[repr(align(128))]
pub struct Tally([AtomicU64; COUNT]);

static TALLIES: [Tally; MAX_CPUS as usize] =
    [const { Tally([const { AtomicU64::new(0) }; COUNT]) }; MAX_CPUS as usize];

impl Tally {
    pub fn of(cpu: usize) -> &'static Self {
        &TALLIES[cpu]
    }

    /// Only the tally's own CPU counts, so this needs no locked instruction.
    #[inline]
    pub fn add(&self, event: Event, amount: u64) -> u64 {
        let counter = &self.0[event as usize / 8];
        let count = counter.load(Relaxed).wrapping_add(amount);
        counter.store(count, Relaxed);
        count
    }

    #[inline]
    pub fn count(&self, event: Event) {
        self.add(event, 1);
    }
}

pub fn totals(cpus: u32) -> Counters {
    let sum = |index: usize| {
        TALLIES[..cpus as usize].iter().fold(0, |sum: u64, tally| {
            sum.wrapping_add(tally.0[index].load(Relaxed))
        })
    };
    zerocopy::transmute!(core::array::from_fn::<u64, COUNT, _>(sum))
}
