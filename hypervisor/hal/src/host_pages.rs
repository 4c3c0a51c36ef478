//! The pages of `shared` host memory that a view maps: a TLB in software.
//!
//! Linux flushes a TLB by interrupting its CPU, which ends enclave mode. So it is enough to
//! check these mappings at each entry.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::walk::{Paging, Translation};

/// How many mappings outlive an exit. Checking one costs far less than faulting it in again.
const RECENT: usize = 12;

/// After this many entries all are dropped, so that unused ones stop costing.
const LIFETIME: u32 = 4096;

#[derive(Clone, Copy)]
pub(crate) struct HostPage {
    pub address: u64,
    pub translation: Translation,
    /// The view's entry for it.
    pub leaf: &'static AtomicU64,
}

#[derive(Default)]
pub(crate) struct HostPages {
    paging: Paging,
    /// Oldest first.
    recent: [Option<HostPage>; RECENT],
    count: usize,
    /// The view maps pages that are not in `recent`.
    overflowed: bool,
    entries: u32,
}

/// What a view must do before it is used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repair {
    Nothing,
    Flush,
    /// Start afresh, and map what is left in the list.
    Rebuild,
}

impl HostPages {
    pub fn remember(&mut self, page: HostPage) {
        self.retain(|known| known.address != page.address);
        if self.count == RECENT {
            self.recent.rotate_left(1);
            self.count -= 1;
            self.overflowed = true;
        }
        self.recent[self.count] = Some(page);
        self.count += 1;
    }

    /// Unmaps whatever Linux may have taken back since the last entry.
    #[inline(always)]
    pub fn revalidate(&mut self, paging: Paging) -> Repair {
        self.entries += 1;
        let keep = self.paging == paging && self.entries < LIFETIME;
        let holds = |page: &HostPage| page.translation.still_holds();
        if keep && !self.overflowed && self.recent[..self.count].iter().flatten().all(holds) {
            return Repair::Nothing;
        }
        self.prune(paging, keep)
    }

    #[cold]
    #[inline(never)]
    fn prune(&mut self, paging: Paging, keep: bool) -> Repair {
        if !keep {
            (self.paging, self.entries) = (paging, 0);
        }
        self.retain(|page| {
            let kept = keep && page.translation.still_holds();
            if !kept {
                page.leaf.store(0, Relaxed);
            }
            kept
        });
        if self.overflowed {
            Repair::Rebuild
        } else {
            Repair::Flush
        }
    }

    /// Empties the list, for a view that starts afresh.
    pub fn drain(&mut self) -> impl Iterator<Item = HostPage> + use<> {
        let count = core::mem::take(&mut self.count);
        self.overflowed = false;
        self.recent.into_iter().take(count).flatten()
    }

    /// Overwrites every entry, which emptying the list does not.
    pub fn wipe(&mut self) {
        static NOTHING: AtomicU64 = AtomicU64::new(0);
        self.recent.fill(Some(HostPage {
            address: 0,
            translation: Translation::default(),
            leaf: &NOTHING,
        }));
        self.count = 0;
        core::hint::black_box(self);
    }

    fn retain(&mut self, keep: impl Fn(&HostPage) -> bool) {
        for index in 0..core::mem::take(&mut self.count) {
            if self.recent[index].as_ref().is_some_and(&keep) {
                self.recent.swap(self.count, index);
                self.count += 1;
            }
        }
    }
}
