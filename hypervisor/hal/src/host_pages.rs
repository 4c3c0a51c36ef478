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
    /// Oldest first, and `None` from `count` on.
    recent: [Option<HostPage>; RECENT],
    count: usize,
    /// The view maps pages that are not in `recent`.
    overflowed: bool,
    /// How many more entries may keep the pages.
    lifetime: u32,
}

impl HostPages {
    /// `paging` is that of the current entry, and so of every page in the list.
    pub fn remember(&mut self, paging: Paging, page: HostPage) {
        self.paging = paging;
        if self.count == 0 {
            self.lifetime = LIFETIME;
        }
        self.retain(|known| known.address != page.address);
        if self.count == RECENT {
            self.recent.rotate_left(1);
            self.count -= 1;
            self.overflowed = true;
        }
        self.recent[self.count] = Some(page);
        self.count += 1;
    }

    /// Counts an entry, and tells whether every mapping is still what Linux would give it.
    #[inline(always)]
    pub fn still_hold(&mut self, paging: Paging) -> bool {
        // An overflow leaves the list full.
        if self.count == 0 {
            return true;
        }
        // It never passes 0, since `prune` then empties the list.
        self.lifetime = self.lifetime.wrapping_sub(1);
        if !self.may_keep(paging) || self.overflowed {
            return false;
        }
        // The list ends at its first `None`.
        for page in &self.recent {
            match page {
                Some(page) if page.translation.still_holds() => {}
                _ => return page.is_none(),
            }
        }
        true
    }

    #[inline(always)]
    fn may_keep(&self, paging: Paging) -> bool {
        self.lifetime != 0 && self.paging.is(paging)
    }

    /// Unmaps whatever Linux may have taken back since the last entry. Returns whether the view
    /// must start afresh and map what is left in the list, rather than only flush.
    pub fn prune(&mut self, paging: Paging) -> bool {
        let keep = self.may_keep(paging);
        self.retain(|page| {
            let kept = keep && page.translation.still_holds();
            if !kept {
                page.leaf.store(0, Relaxed);
            }
            kept
        });
        self.overflowed
    }

    /// Empties the list, for a view that starts afresh.
    pub fn drain(&mut self) -> impl Iterator<Item = HostPage> + use<> {
        (self.count, self.overflowed) = (0, false);
        core::mem::take(&mut self.recent).into_iter().flatten()
    }

    /// Overwrites every entry, which emptying the list does not.
    pub fn wipe(&mut self) {
        // SAFETY: each entry is given a valid value again before it is read.
        unsafe { (&raw mut self.recent).write_bytes(0, 1) };
        core::hint::black_box(&raw const self.recent);
        self.recent.fill(None);
        self.count = 0;
        core::hint::black_box(self);
    }

    fn retain(&mut self, keep: impl Fn(&HostPage) -> bool) {
        for index in 0..core::mem::take(&mut self.count) {
            if self.recent[index].as_ref().is_some_and(&keep) {
                self.recent.swap(self.count, index);
                self.count += 1;
            } else {
                self.recent[index] = None;
            }
        }
    }
}
