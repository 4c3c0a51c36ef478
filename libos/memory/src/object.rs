//! The pages of a file or of shared memory.

mod stored;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use libos_core::{Frame, PAGE, PAGE_SIZE, kernel_local};
use libos_task::{Errno, Result, ensure};

pub use stored::{Occasion, Storage, set_write_back};

use crate::{AddressSpace, Buffer, frames};
use stored::Stored;

/// The pages that are read together, at first and at most.
const CLUSTER: Range<u64> = 8..64;
/// The least for a volume, where each page must be decrypted.
const STORED_CLUSTER: u64 = 2;
const EVICTION_BATCH: usize = 256;

/// Where an object's first content comes from.
pub trait Backing {
    /// Fills the frames whole with the bytes from `offset`. Past the end they may hold anything but
    /// what was there before.
    fn read(&self, offset: u64, frames: &[Frame]) -> Result;

    /// Whether a request costs so much more than a page that pages should be read before they are needed.
    fn reads_ahead(&self) -> bool {
        true
    }
}

struct Page {
    frame: Frame,
    /// It equals the backing, and so can be evicted.
    is_clean: bool,
}

#[derive(Default)]
pub struct MemoryObject {
    /// By index. One that is missing is in the backing, or else zero. The bytes past `size` are zero.
    pages: RefCell<BTreeMap<u64, Page>>,
    size: Cell<u64>,
    backing: Option<Box<dyn Backing>>,
    stored: Option<Box<Stored>>,
    /// How much of the backing no truncation has cut off.
    backed_size: Cell<u64>,
    /// What was last read from the backing.
    last_cluster: Cell<(u64, u64)>,
    is_listed: Cell<bool>,
    pub(crate) mappings: Cell<usize>,
    pub(crate) writable_mappings: Cell<usize>,
}

kernel_local! {
    /// The objects that may have clean pages, the one that has had them longest first.
    static CACHED: RefCell<VecDeque<Weak<MemoryObject>>> = RefCell::new(VecDeque::new());
}

impl Page {
    fn is_evictable(&self) -> bool {
        self.is_clean && self.frame.references() == 1
    }
}

pub fn evictable_pages() -> usize {
    let count = |object: Rc<MemoryObject>| {
        object
            .pages
            .borrow()
            .values()
            .filter(|page| page.is_evictable())
            .count()
    };
    CACHED
        .borrow()
        .iter()
        .filter_map(Weak::upgrade)
        .map(count)
        .sum()
}

fn make_room_in_list() -> Result {
    let is_full = |cached: &VecDeque<_>| cached.len() == cached.capacity();
    if is_full(&CACHED.borrow()) {
        CACHED
            .borrow_mut()
            .retain(|object| object.strong_count() > 0);
        let length = CACHED.borrow().len();
        frames::reserve(2 * length * size_of::<usize>())?;
        CACHED.borrow_mut().reserve_exact(length.max(1));
    }
    Ok(frames::reserve(0)?)
}

/// Frees some clean pages that no process maps, or makes some. Returns false if it can do neither.
#[cold]
pub(crate) fn evict_cached_pages() -> bool {
    let (mut cached, mut evicted) = (CACHED.borrow_mut(), 0);
    for _ in 0..cached.len() {
        let Some(object) = cached.pop_front().and_then(|object| object.upgrade()) else {
            continue;
        };
        let mut has_clean_pages = true;
        if let Ok(mut pages) = object.pages.try_borrow_mut() {
            has_clean_pages = false;
            pages.retain(|_, page| {
                let is_evicted = page.is_evictable();
                evicted += usize::from(is_evicted);
                has_clean_pages |= (page.is_clean || object.is_stored()) && !is_evicted;
                !is_evicted
            });
        }
        object.is_listed.set(has_clean_pages);
        if has_clean_pages {
            cached.push_back(Rc::downgrade(&object));
        }
        if evicted >= EVICTION_BATCH {
            break;
        }
    }
    drop(cached);
    let is_short = cfg!(feature = "volumes") && evicted < EVICTION_BATCH;
    (is_short && stored::make_pages_evictable(evicted == 0)) || evicted > 0
}

impl MemoryObject {
    pub const MAX_SIZE: u64 = i64::MAX as u64;

    /// It is all zeros.
    pub fn new(size: u64) -> Rc<Self> {
        Rc::new(Self {
            size: Cell::new(size),
            ..Self::default()
        })
    }

    /// For a page that the kernel goes on writing.
    pub fn with_first_page(frame: Frame) -> Rc<Self> {
        let object = Self::new(PAGE);
        object.pages.borrow_mut().insert(
            0,
            Page {
                frame,
                is_clean: false,
            },
        );
        object
    }

    pub fn with_backing(size: u64, backing: Box<dyn Backing>) -> Rc<Self> {
        Rc::new(Self {
            size: Cell::new(size),
            backed_size: Cell::new(size),
            backing: Some(backing),
            ..Self::default()
        })
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.size.get()
    }

    /// How many pages it has or could read, as opposed to holes.
    pub fn allocated_pages(&self) -> u64 {
        if let Some(stored) = self.stored() {
            return self.allocated_stored_pages(stored);
        }
        (self.pages.borrow().len() as u64).max(self.backed_size.get().div_ceil(PAGE))
    }

    pub fn is_mapped(&self) -> bool {
        self.mappings.get() > 0
    }

    /// Whether a process can write to it through a mapping, or could after `mprotect`.
    pub fn is_mapped_writable(&self) -> bool {
        self.writable_mappings.get() > 0
    }

    fn is_backed(&self, index: u64) -> bool {
        index < self.backed_size.get().div_ceil(PAGE)
    }

    fn list(self: &Rc<Self>) {
        if !self.is_listed.replace(true) {
            CACHED.borrow_mut().push_back(Rc::downgrade(self));
        }
    }

    /// Reads a missing page and some after it, more of them if the reads are sequential.
    #[cold]
    fn load(self: &Rc<Self>, index: u64) -> Result<Frame> {
        let (last, last_count) = self.last_cluster.get();
        let backing = self.backing.as_ref().expect("it has a backed size");
        let least = if self.is_stored() {
            STORED_CLUSTER
        } else {
            CLUSTER.start
        };
        let wanted = if !backing.reads_ahead() {
            1
        } else if index == last + last_count {
            (2 * last_count).clamp(least, CLUSTER.end)
        } else {
            least
        };
        let next = self
            .pages
            .borrow()
            .range(index..)
            .next()
            .map_or(u64::MAX, |(next, _)| *next);
        let count = wanted
            .min(next - index)
            .min(self.backed_size.get().div_ceil(PAGE) - index);
        make_room_in_list()?;
        let mut loaded = Vec::with_capacity(count as usize);
        loaded.push(frames::recycled()?);
        loaded.extend((1..count).map_while(|_| frames::recycled().ok()));
        let mut result = backing.read(index * PAGE, &loaded);
        // A damaged page must not take its neighbours with it.
        if self.is_stored() && result.is_err() && loaded.len() > 1 {
            loaded.truncate(1);
            result = backing.read(index * PAGE, &loaded);
        }
        result?;
        let valid = self.backed_size.get() - (index + loaded.len() as u64 - 1) * PAGE;
        loaded[loaded.len() - 1]
            .bytes()
            .skip(valid.min(PAGE) as usize)
            .zero();
        self.last_cluster.set((index, loaded.len() as u64));
        self.list();
        let first = loaded[0].clone();
        let pages = loaded.into_iter().map(|frame| Page {
            frame,
            is_clean: true,
        });
        self.pages.borrow_mut().extend((index..).zip(pages));
        Ok(first)
    }

    /// `None` for a hole.
    #[inline]
    fn page_to_read(self: &Rc<Self>, index: u64) -> Result<Option<Frame>> {
        let cached = self
            .pages
            .borrow()
            .get(&index)
            .map(|page| page.frame.clone());
        match cached {
            None if self.is_backed(index) => self.load(index).map(Some),
            frame => Ok(frame),
        }
    }

    /// Fills a hole. With `may_write` the page is not evicted until it has been written back.
    pub(crate) fn page(self: &Rc<Self>, index: u64, may_write: bool) -> Result<Frame> {
        if let Some(stored) = self.stored() {
            return self.stored_page(stored, index, may_write);
        }
        let frame = match self.page_to_read(index)? {
            Some(frame) if !may_write || self.backing.is_none() => return Ok(frame),
            Some(frame) => frame,
            None => frames::reserve(0).and_then(|()| frames::zeroed())?,
        };
        self.pages.borrow_mut().insert(
            index,
            Page {
                frame: frame.clone(),
                is_clean: false,
            },
        );
        Ok(frame)
    }

    /// Calls `visit` with the pages among `indexes` that are in memory. It must not allocate a frame.
    pub(crate) fn for_each_cached(&self, indexes: Range<u64>, mut visit: impl FnMut(u64, &Frame)) {
        self.pages
            .borrow()
            .range(indexes)
            .for_each(|(index, page)| visit(*index, &page.frame));
    }

    pub(crate) fn is_cached(&self, index: u64) -> bool {
        self.pages.borrow().contains_key(&index)
    }

    pub fn read(self: &Rc<Self>, mut offset: u64, buffer: &mut Buffer) -> Result {
        while offset < self.size() && buffer.remaining() > 0 {
            // The buffer may be a mapping of this very object, so nothing stays borrowed.
            let page = self.page_to_read(offset / PAGE)?;
            let frame = match &page {
                Some(frame) => frame,
                None => frames::zeros()?,
            };
            let bytes = frame.bytes().read_only().skip((offset % PAGE) as usize);
            offset += buffer.put(bytes.take((self.size() - offset).min(PAGE) as usize))? as u64;
        }
        Ok(())
    }

    /// Grows the object where needed. A lack of memory is ENOSPC.
    pub fn write(self: &Rc<Self>, mut offset: u64, buffer: &mut Buffer) -> Result {
        // A mapping may have left bytes past the end, which are about to become part of the file.
        if offset > self.size()
            && let Some(last) = self.pages.borrow().get(&(self.size() / PAGE))
        {
            last.frame
                .bytes()
                .skip((self.size() % PAGE) as usize)
                .zero();
        }
        while buffer.remaining() > 0 {
            ensure(offset < Self::MAX_SIZE, Errno::EFBIG)?;
            if let Some(stored) = self.stored()
                && offset.is_multiple_of(PAGE)
                && buffer.remaining() >= PAGE_SIZE
                && !self.is_cached(offset / PAGE)
            {
                offset += self.overwrite_page(stored, offset / PAGE, buffer)? as u64;
                self.size.update(|size| size.max(offset));
                continue;
            }
            let frame = self.page(offset / PAGE, true).map_err(no_space)?;
            let room = frame
                .bytes()
                .skip((offset % PAGE) as usize)
                .take((Self::MAX_SIZE - offset).min(PAGE) as usize);
            let taken = buffer.take(room);
            if taken.is_err() {
                frame
                    .bytes()
                    .skip(self.size().saturating_sub(offset - offset % PAGE).min(PAGE) as usize)
                    .zero();
            }
            offset += taken? as u64;
            self.size.update(|size| size.max(offset));
        }
        Ok(())
    }

    /// Makes sure that writing to `range` will need no memory, or no room on its volume.
    pub fn allocate(self: &Rc<Self>, range: Range<u64>) -> Result {
        let indexes = range.start / PAGE..range.end.div_ceil(PAGE);
        if let Some(stored) = self.stored() {
            return stored.storage.allocate(indexes);
        }
        let missing = (indexes.end - indexes.start) as usize
            - self.pages.borrow().range(indexes.clone()).count();
        // The pages' entries take memory too.
        let (needed, free) = (missing + missing / 32, libos_core::pool::total_and_free().1);
        ensure(
            needed <= free || needed <= free + evictable_pages(),
            Errno::ENOSPC,
        )?;
        let result = indexes
            .into_iter()
            .try_for_each(|index| self.page(index, true).map(drop).map_err(no_space));
        // The host may have less to give than the manifest allows.
        result.inspect_err(|_| self.remove_pages(self.size().div_ceil(PAGE)..u64::MAX, false))
    }

    /// Zeroes part of one page.
    fn zero(self: &Rc<Self>, range: Range<u64>) -> Result {
        let index = range.start / PAGE;
        if !range.is_empty() && (self.is_cached(index) || self.is_backed(index)) {
            let start = (range.start % PAGE) as usize;
            self.page(index, true)?
                .bytes()
                .slice(start..start + (range.end - range.start) as usize)
                .zero();
        }
        Ok(())
    }

    fn remove_pages(self: &Rc<Self>, indexes: Range<u64>, with_private_copies: bool) {
        if self.is_mapped() {
            AddressSpace::for_each(|space| space.unmap_object(self, &indexes, with_private_copies));
        }
        self.pages
            .borrow_mut()
            .extract_if(indexes, |_, _| true)
            .for_each(drop);
    }

    pub fn resize(self: &Rc<Self>, size: u64) -> Result {
        if let Some(stored) = self.stored() {
            return self.resize_stored(stored, size);
        }
        let kept = size.min(self.size());
        if size < self.size() || self.is_mapped_writable() {
            self.zero(kept..kept.next_multiple_of(PAGE))?;
        }
        if size <= self.size() {
            self.remove_pages(size.div_ceil(PAGE)..u64::MAX, true);
        }
        self.backed_size.update(|backed| backed.min(size));
        self.size.set(size);
        Ok(())
    }

    /// Makes `range` read as zeros, and frees what it can.
    pub fn punch_hole(self: &Rc<Self>, range: Range<u64>) -> Result {
        if let Some(stored) = self.stored() {
            return self.punch_stored(stored, range);
        }
        let end = range.end.min(self.size().next_multiple_of(PAGE));
        let mut offset = range.start.min(end);
        // A hole in the backed part would show the backing.
        while offset < end && (!offset.is_multiple_of(PAGE) || self.is_backed(offset / PAGE)) {
            let next = (offset + 1).next_multiple_of(PAGE).min(end);
            self.zero(offset..next)?;
            offset = next;
        }
        if offset < end {
            self.remove_pages(offset / PAGE..end / PAGE, false);
            self.zero(end - end % PAGE..end)?;
        }
        Ok(())
    }

    /// The first offset from `offset` on that has data, or that has none. The end counts as a hole.
    pub fn seek(&self, offset: u64, for_data: bool) -> Option<u64> {
        let index = match self.stored() {
            _ if offset >= self.size() => return None,
            // What cannot be searched counts as data.
            Some(stored) => {
                (stored.storage.seek(offset / PAGE, for_data)).unwrap_or(Some(if for_data {
                    0
                } else {
                    self.size().div_ceil(PAGE)
                }))?
            }
            None => self.seek_in_memory(offset / PAGE, for_data)?,
        };
        let found = (index * PAGE).max(offset);
        (!for_data || found < self.size()).then_some(found.min(self.size()))
    }

    fn seek_in_memory(&self, index: u64, for_data: bool) -> Option<u64> {
        let pages = self.pages.borrow();
        if !for_data {
            let first = index.max(self.backed_size.get().div_ceil(PAGE));
            let following = pages.range(first..).zip(first..);
            Some(
                first
                    + following
                        .take_while(|((found, _), next)| *found == next)
                        .count() as u64,
            )
        } else if self.is_backed(index) {
            Some(index)
        } else {
            Some(*pages.range(index..).next()?.0)
        }
    }
}

fn no_space(error: Errno) -> Errno {
    if error == Errno::ENOMEM {
        Errno::ENOSPC
    } else {
        error
    }
}

const _: () = assert!(
    CLUSTER.end as usize * PAGE_SIZE
        <= libos_abi::layout::TRANSFER.end - libos_abi::layout::TRANSFER.start
);
