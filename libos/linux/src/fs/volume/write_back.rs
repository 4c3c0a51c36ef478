//! What has changed in memory, and when it goes to the volume.
//!
//! A page or an inode stays dirty until it has been written, so a sync after a failure tries again.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};

use libos_core::{PAGE_SIZE, pool};
use libos_memory::Occasion;
use libos_task::Result;
use libos_task::clock::{self, SECOND};
use libos_task::timers::{Expire, Timer};
use libos_vfs::Inode;
use libos_volume::{MAX_WRITE_BLOCKS, Volume};

use super::mount::Mount;
use super::platform;

/// A change that nobody syncs is durable after this long.
const SYNC_DELAY: u64 = 5 * SECOND;
/// Of one volume. It is also at most a sixteenth of the memory.
const MAX_DIRTY_PAGES: usize = 2048;
const MAX_DIRTY_INODES: usize = 512;

#[derive(Default)]
pub struct Pending {
    /// The inodes with dirty pages or times. One that has a name is kept in memory from here. Another
    /// is not, so that a temporary file is never written once it is closed.
    inodes: RefCell<BTreeMap<u64, Option<Rc<Inode>>>>,
    dirty_pages: Cell<usize>,
    /// Pages that are no longer dirty, and whose room the volume still holds.
    cleaned_pages: Cell<usize>,
    /// Inodes that have neither a name nor a user.
    deleted: RefCell<BTreeSet<u64>>,
    syncer: OnceCell<Rc<Syncer>>,
}

impl Pending {
    pub fn has_dirty_pages(&self) -> bool {
        self.dirty_pages.get() > 0
    }

    pub fn has_many_inodes(&self) -> bool {
        self.inodes.borrow().len() >= MAX_DIRTY_INODES
    }

    pub fn note_clean(&self, count: usize) {
        self.dirty_pages.update(|dirty| dirty - count);
        self.cleaned_pages.update(|cleaned| cleaned + count);
    }

    pub fn return_reservations(&self, volume: &mut Volume) {
        volume.unreserve(self.cleaned_pages.take() as u64);
    }
}

struct Syncer {
    mount: &'static Mount,
    timer: Timer,
    is_armed: Cell<bool>,
}

impl Expire for Syncer {
    fn expire(self: Rc<Self>, _now: u64) {
        let result = self.mount.sync_all();
        self.is_armed.set(false);
        if result.is_err() && self.mount.volume.borrow().check_writable().is_ok() {
            self.mount.sync_soon();
        }
    }
}

impl Mount {
    pub fn sync_soon(&self) {
        let syncer = self.pending.syncer.get_or_init(|| {
            Rc::new(Syncer {
                mount: self.this(),
                timer: Timer::new(),
                is_armed: Cell::new(false),
            })
        });
        if !syncer.is_armed.replace(true) {
            (syncer.timer).arm(clock::after(SYNC_DELAY), Rc::downgrade(syncer) as _);
        }
    }

    pub fn note_dirty(&self, number: u64) {
        let inode = self.inode_in_memory(number);
        let kept = inode.filter(|inode| inode.attributes().links > 0);
        // The caller holds the inode too, so this drops none.
        self.pending.inodes.borrow_mut().insert(number, kept);
        self.sync_soon();
    }

    pub fn note_deleted(&self, number: u64) {
        self.pending.inodes.borrow_mut().remove(&number);
        self.pending.deleted.borrow_mut().insert(number);
        self.sync_soon();
    }

    /// One that cannot be deleted now is deleted by the next mount.
    pub fn delete_forgotten(&self) {
        let next = || self.pending.deleted.borrow_mut().pop_first();
        while let Some(number) = next() {
            let _ = self.with(|volume| volume.release(number));
        }
    }

    pub fn reserve_page(&self, number: u64, index: u64) -> Result {
        let limit = MAX_DIRTY_PAGES.min(pool::total_and_free().0 / 16);
        let is_at_limit = || self.pending.dirty_pages.get() >= limit;
        if is_at_limit() {
            // One file's failure is no reason to refuse others.
            let result = self.write_back_all(Occasion::Call);
            if is_at_limit() {
                result?;
            }
        }
        self.change(|volume| volume.reserve(number, index))?;
        self.pending.dirty_pages.update(|dirty| dirty + 1);
        self.note_dirty(number);
        Ok(())
    }

    /// Writes the inode's dirty pages.
    pub fn write_back(&self, inode: &Inode, occasion: Occasion) -> Result {
        let Some(object) = inode.object().filter(|object| object.is_dirty()) else {
            return Ok(());
        };
        object.write_back(occasion, MAX_WRITE_BLOCKS, &mut |first, frames| {
            self.with(|volume| {
                let blocks = &mut self.buffer.borrow_mut()[..frames.len() * PAGE_SIZE];
                for (block, frame) in blocks.chunks_mut(PAGE_SIZE).zip(frames) {
                    libos_core::VolatileMut::from(block).copy_from(frame.bytes().read_only());
                }
                volume.write(inode.number, first, blocks, object.size())
            })
        })
    }

    /// Writes the inode's pages and times.
    pub fn save(&self, inode: &Inode) -> Result {
        self.write_back(inode, Occasion::Call)?;
        let metadata = platform::metadata(inode.kind, &inode.attributes());
        if self.pending.inodes.borrow().contains_key(&inode.number) {
            self.with(|volume| volume.set_metadata(inode.number, &metadata))?;
            // The caller holds the inode too.
            self.pending.inodes.borrow_mut().remove(&inode.number);
        }
        Ok(())
    }

    /// It goes on after an error, and returns the first.
    pub fn write_back_all(&self, occasion: Occasion) -> Result {
        let from = |first: u64| Some(*self.pending.inodes.borrow().range(first..).next()?.0);
        let numbers = core::iter::successors(from(0), |number| from(number + 1));
        let inodes = numbers.filter_map(|number| self.inode_in_memory(number));
        let results = inodes.map(|inode| match occasion {
            Occasion::Call => self.save(&inode),
            Occasion::Reclaim => self.write_back(&inode, occasion),
        });
        results.fold(Ok(()), Result::and)
    }

    pub fn sync_all(&self) -> Result {
        let written = self.write_back_all(Occasion::Call);
        self.delete_forgotten();
        written.and(self.with(Volume::sync))
    }

    /// For an allocation that has found no frame. Returns whether any page has become clean.
    pub fn reclaim(&self) -> bool {
        let before = self.pending.dirty_pages.get();
        // The allocation may be this volume's own.
        if before > 0 && self.volume.try_borrow_mut().is_ok() {
            let _ = self.write_back_all(Occasion::Reclaim);
        }
        self.pending.dirty_pages.get() < before
    }
}
