//! Objects whose changes go back to their backing: the files of volumes.
//!
//! Room is reserved for a page before it becomes dirty, so writing it back never runs out of space. Only
//! a dirty page is ever mapped writable, and it is unmapped before it is written back.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use libos_core::{Frame, PAGE, kernel_local};
use libos_task::Result;

use super::{Backing, CACHED, MemoryObject, Page, make_room_in_list};
use crate::{AddressSpace, Buffer, frames};

/// To unmap fewer pages than this would only make a process thrash that is out of memory.
const MIN_UNMAPPED: usize = 64;

/// What a backing needs besides, to keep changes.
pub trait Storage {
    /// The page is about to become dirty. This may write others back.
    fn reserve(&self, index: u64) -> Result;

    /// So many pages are no longer dirty. It is called from anywhere, and must only take note.
    fn unreserve(&self, count: usize);

    fn resize(&self, size: u64) -> Result;

    fn allocate(&self, indexes: Range<u64>) -> Result;

    /// It first writes the object back.
    fn punch_hole(&self, range: Range<u64>) -> Result;

    /// The first page from `index` on that has data, or that has none. It first writes the object back.
    fn seek(&self, index: u64, for_data: bool) -> Result<Option<u64>>;

    fn allocated_pages(&self) -> Result<u64>;
}

pub(super) struct Stored {
    pub storage: Box<dyn Storage>,
    dirty: RefCell<BTreeSet<u64>>,
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.storage.unreserve(self.dirty.get_mut().len());
    }
}

/// From where pages are written back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The kernel is not in the middle of writing to a page, or of mapping one.
    Call,
    /// Any allocation. Pages that the kernel holds are left alone.
    Reclaim,
}

kernel_local! {
    static WRITE_BACK: Cell<Option<fn() -> bool>> = Cell::new(None);
}

/// `write_back` is called when few clean pages are left, and returns whether it has made more.
pub fn set_write_back(write_back: fn() -> bool) {
    WRITE_BACK.set(Some(write_back));
}

/// Returns whether an eviction would now find more. With `may_unmap` it takes mapped pages too.
pub(super) fn make_pages_evictable(may_unmap: bool) -> bool {
    // It is taken, since writing back allocates too.
    let Some(write_back) = WRITE_BACK.take() else {
        return false;
    };
    let has_cleaned = write_back();
    WRITE_BACK.set(Some(write_back));
    if has_cleaned || !may_unmap {
        return has_cleaned;
    }
    let mut unmapped = 0;
    for object in CACHED.borrow().iter().filter_map(Weak::upgrade) {
        if object.stored().is_some() && object.is_mapped() {
            object.unmap(&(0..u64::MAX));
            let pages = object.pages.borrow();
            unmapped += pages.values().filter(|page| page.is_evictable()).count();
        }
    }
    unmapped >= MIN_UNMAPPED
}

impl MemoryObject {
    pub fn with_storage(
        size: u64,
        backing: Box<dyn Backing>,
        storage: Box<dyn Storage>,
    ) -> Rc<Self> {
        let dirty = RefCell::default();
        Rc::new(Self {
            size: Cell::new(size),
            backed_size: Cell::new(size),
            backing: Some(backing),
            stored: Some(Box::new(Stored { storage, dirty })),
            ..Self::default()
        })
    }

    /// Without the feature, the compiler drops all that depends on this.
    #[inline(always)]
    pub(super) fn stored(&self) -> Option<&Stored> {
        self.stored.as_deref().filter(|_| cfg!(feature = "volumes"))
    }

    #[inline(always)]
    pub(crate) fn is_stored(&self) -> bool {
        self.stored().is_some()
    }

    fn unmap(self: &Rc<Self>, indexes: &Range<u64>) {
        AddressSpace::for_each(|space| space.unmap_object(self, indexes, false));
    }

    /// `make_room_in_list` has been called.
    fn insert(self: &Rc<Self>, stored: &Stored, index: u64, frame: Frame, is_clean: bool) {
        if !is_clean {
            stored.dirty.borrow_mut().insert(index);
        }
        let page = Page { frame, is_clean };
        self.pages.borrow_mut().insert(index, page);
        self.list();
    }

    pub(super) fn stored_page(
        self: &Rc<Self>,
        stored: &Stored,
        index: u64,
        may_write: bool,
    ) -> Result<Frame> {
        let frame = match self.page_to_read(index)? {
            Some(frame) => frame,
            None => {
                let frame = make_room_in_list().and_then(|()| Ok(frames::zeroed()?))?;
                self.insert(stored, index, frame.clone(), true);
                frame
            }
        };
        if may_write && !stored.dirty.borrow().contains(&index) {
            frames::reserve(0)?;
            stored.storage.reserve(index)?;
            self.insert(stored, index, frame.clone(), false);
        }
        Ok(frame)
    }

    /// Fills a page that is not in memory from `buffer`, without reading it first.
    pub(super) fn overwrite_page(
        self: &Rc<Self>,
        stored: &Stored,
        index: u64,
        buffer: &mut Buffer,
    ) -> Result<usize> {
        let mut frame = make_room_in_list().and_then(|()| Ok(frames::recycled()?))?;
        stored.storage.reserve(index)?;
        let taken = buffer.take(frame.bytes());
        let taken = taken.inspect_err(|_| stored.storage.unreserve(1))?;
        // The buffer may be a mapping of this very page.
        if let Some(page) = self.pages.borrow().get(&index) {
            page.frame.bytes().copy_from(frame.bytes().read_only());
            frame = page.frame.clone();
        }
        self.insert(stored, index, frame, false);
        Ok(taken)
    }

    fn forget_dirty(stored: &Stored, indexes: Range<u64>) {
        let mut dirty = stored.dirty.borrow_mut();
        let count = dirty.extract_if(indexes, |_| true).count();
        stored.storage.unreserve(count);
    }

    pub(super) fn resize_stored(self: &Rc<Self>, stored: &Stored, size: u64) -> Result {
        stored.storage.resize(size)?;
        let (kept, cut) = (size.min(self.size()), size.div_ceil(PAGE)..u64::MAX);
        // The storage has done the same, so a clean page stays clean.
        if let Some(page) = self.pages.borrow().get(&(kept / PAGE)) {
            page.frame.bytes().skip((kept % PAGE) as usize).zero();
        }
        if size <= self.size() {
            Self::forget_dirty(stored, cut.clone());
            self.remove_pages(cut, true);
        }
        self.backed_size.update(|backed| backed.min(size));
        self.size.set(size);
        Ok(())
    }

    pub(super) fn punch_stored(self: &Rc<Self>, stored: &Stored, range: Range<u64>) -> Result {
        let result = stored.storage.punch_hole(range.clone());
        // The storage has it all now, even if it has failed halfway.
        if !self.is_dirty() {
            self.remove_pages(range.start / PAGE..range.end.div_ceil(PAGE), false);
        }
        result
    }

    pub(super) fn allocated_stored_pages(&self, stored: &Stored) -> u64 {
        let all = self.size().div_ceil(PAGE);
        let written = stored.storage.allocated_pages().unwrap_or(all);
        (written + stored.dirty.borrow().len() as u64).min(written.max(all))
    }

    pub fn is_dirty(&self) -> bool {
        self.stored()
            .is_some_and(|stored| !stored.dirty.borrow().is_empty())
    }

    /// Passes the dirty pages to `write` in order, in runs of at most `longest` with the first one's index.
    pub fn write_back(
        self: &Rc<Self>,
        occasion: Occasion,
        longest: usize,
        write: &mut dyn FnMut(u64, &[Frame]) -> Result,
    ) -> Result {
        let Some(stored) = self.stored() else {
            return Ok(());
        };
        let (mut next, end) = (0, self.size().div_ceil(PAGE));
        if occasion == Occasion::Call {
            // A write that has failed can leave one there.
            Self::forget_dirty(stored, end..u64::MAX);
            self.remove_pages(end..u64::MAX, false);
        }
        while let Some(run) = stored.next_run(next..end, longest) {
            if self.is_mapped() {
                self.unmap(&run);
            }
            let frames: Vec<_> = (self.pages.borrow().range(run.clone()))
                .map(|(_, page)| &page.frame)
                .take_while(|frame| occasion == Occasion::Call || frame.references() == 1)
                .cloned()
                .collect();
            let written = run.start..run.start + frames.len() as u64;
            next = written.end.max(run.start + 1);
            if !frames.is_empty() {
                write(run.start, &frames)?;
                let reach = self.size().min(written.end * PAGE);
                self.backed_size.update(|backed| backed.max(reach));
                let mut pages = self.pages.borrow_mut();
                (pages.range_mut(written.clone())).for_each(|(_, page)| page.is_clean = true);
                Self::forget_dirty(stored, written);
            }
        }
        Ok(())
    }
}

impl Stored {
    /// The first consecutive dirty pages among `indexes`.
    fn next_run(&self, indexes: Range<u64>, longest: usize) -> Option<Range<u64>> {
        let dirty = self.dirty.borrow();
        let mut found = dirty.range(indexes).take(longest).peekable();
        let first = **found.peek()?;
        let run = found
            .zip(first..)
            .take_while(|(found, next)| *found == next);
        Some(first..first + run.count() as u64)
    }
}
