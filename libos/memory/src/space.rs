//! An address space's areas, and the operations that change them.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use libos_core::{PAGE, PageTable, Rights, USER_END, kernel_local};
use libos_task::{Errno, Result, ensure};

use crate::{Area, AreaFlags, MemoryObject, frames, page_end};

/// Nothing is mapped below this, so that a null pointer faults.
pub const MIN_ADDRESS: u64 = 0x1_0000;
/// Linux's default.
pub const MAX_AREAS: usize = 65_530;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// At the hint if that is free, or else as high as can be.
    Near(u64),
    /// In the second GiB.
    Low,
    /// Replaces what is there.
    Fixed(u64),
    FixedIfFree(u64),
}

/// Where `execve` has put things.
#[derive(Clone, Default)]
pub struct Layout {
    /// Areas are placed below this.
    pub mmap_top: u64,
    /// From its start to the program break.
    pub heap: Range<u64>,
    pub initial_rsp: u64,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary_vector: Range<u64>,
}

/// By their ends.
pub(crate) type Areas = BTreeMap<u64, Area>;

pub struct AddressSpace {
    pub table: PageTable,
    pub layout: RefCell<Layout>,
    /// RLIMIT_STACK and RLIMIT_AS.
    pub stack_limit: Cell<u64>,
    pub size_limit: Cell<u64>,
    /// Never reused.
    pub id: u64,
    pub(crate) areas: RefCell<Areas>,
    size: Cell<u64>,
    /// The search for free addresses starts below this. Gaps above it are tried only as a last resort.
    search_top: Cell<u64>,
}

kernel_local! {
    static SPACES: RefCell<BTreeMap<u64, Weak<AddressSpace>>> = RefCell::new(BTreeMap::new());
    static LAST_ID: Cell<u64> = Cell::new(0);
}

/// The areas that overlap `range`, in order.
pub(crate) fn overlapping<'a>(
    areas: &'a Areas,
    range: &Range<u64>,
) -> impl Iterator<Item = &'a Area> + use<'a> {
    let end = range.end;
    areas
        .range(range.start + 1..)
        .map(|(_, area)| area)
        .take_while(move |area| area.start < end)
}

#[inline]
pub(crate) fn containing(areas: &Areas, address: u64) -> Option<&Area> {
    let (_, area) = areas.range(address.checked_add(1)?..).next()?;
    (area.start <= address).then_some(area)
}

/// Makes `address` a boundary between areas.
fn split(areas: &mut Areas, address: u64) {
    if let Some((_, area)) = areas
        .range_mut(address + 1..)
        .next()
        .filter(|(_, area)| area.start < address)
    {
        let front = area.split_off_front(address);
        areas.insert(address, front);
    }
}

/// Joins the areas on both sides of `address`, if they are alike.
fn merge(areas: &mut Areas, address: u64) {
    let mut neighbours = areas.range_mut(address..).map(|(_, area)| area);
    if let (Some(front), Some(back)) = (neighbours.next(), neighbours.next())
        && front.end == address
        && front.is_continued_by(back)
    {
        (back.start, back.offset) = (front.start, front.offset);
        areas.remove(&address);
    }
}

impl AddressSpace {
    pub fn new() -> Result<Rc<Self>> {
        let layout = Layout {
            mmap_top: USER_END,
            ..Layout::default()
        };
        Ok(Self::with(
            frames::reclaiming(PageTable::new)?,
            layout,
            Areas::new(),
        ))
    }

    fn with(table: PageTable, layout: Layout, areas: Areas) -> Rc<Self> {
        LAST_ID.update(|id| id + 1);
        let space = Rc::new(Self {
            table,
            layout: RefCell::new(layout),
            stack_limit: Cell::new(u64::MAX),
            size_limit: Cell::new(u64::MAX),
            id: LAST_ID.get(),
            size: Cell::new(areas.values().map(Area::size).sum()),
            areas: RefCell::new(areas),
            search_top: Cell::new(USER_END),
        });
        SPACES.borrow_mut().insert(space.id, Rc::downgrade(&space));
        space
    }

    pub fn for_each(visit: impl FnMut(Rc<Self>)) {
        SPACES
            .borrow()
            .values()
            .filter_map(Weak::upgrade)
            .for_each(visit);
    }

    /// Of all areas, in bytes.
    pub fn size(&self) -> u64 {
        self.size.get()
    }

    /// The first area that ends after `address`.
    pub fn next_area(&self, address: u64) -> Option<Area> {
        Some(
            self.areas
                .borrow()
                .range(address.checked_add(1)?..)
                .next()?
                .1
                .clone(),
        )
    }

    pub fn area_at(&self, address: u64) -> Option<Area> {
        containing(&self.areas.borrow(), address).cloned()
    }

    pub fn areas(&self) -> impl Iterator<Item = Area> {
        core::iter::successors(self.next_area(0), |area| self.next_area(area.end))
    }

    pub fn is_free(&self, range: &Range<u64>) -> bool {
        range.start >= MIN_ADDRESS
            && range.end <= USER_END
            && overlapping(&self.areas.borrow(), range).next().is_none()
    }

    /// Whether areas cover all of `range`.
    pub fn is_covered(&self, range: &Range<u64>) -> bool {
        let reach = overlapping(&self.areas.borrow(), range)
            .try_fold(range.start, |reach, area| {
                (area.start <= reach).then_some(area.end)
            });
        reach.is_some_and(|reach| reach >= range.end)
    }

    /// The start of the highest gap of `size` in `bounds`.
    fn highest_gap(&self, size: u64, bounds: Range<u64>) -> Option<u64> {
        let areas = self.areas.borrow();
        let mut top = containing(&areas, bounds.end).map_or(bounds.end, |area| area.start);
        for area in areas.range(..=top).rev().map(|(_, area)| area) {
            if top - area.end >= size {
                break;
            }
            top = area.start;
        }
        top.checked_sub(size).filter(|&start| start >= bounds.start)
    }

    /// Where `size` bytes can go.
    pub fn place(&self, size: u64, placement: Placement) -> Result<Range<u64>> {
        ensure(size <= USER_END, Errno::ENOMEM)?;
        let at = |start: u64| start..start.saturating_add(size);
        let start = match placement {
            Placement::Fixed(start) | Placement::FixedIfFree(start) => {
                ensure(at(start).end <= USER_END, Errno::ENOMEM)?;
                ensure(start >= MIN_ADDRESS, Errno::EPERM)?;
                ensure(
                    placement == Placement::Fixed(start) || self.is_free(&at(start)),
                    Errno::EEXIST,
                )?;
                Some(start)
            }
            Placement::Near(hint) if self.is_free(&at(hint)) => Some(hint),
            Placement::Near(_) => {
                let top = self.layout.borrow().mmap_top;
                let mut tops = [self.search_top.get().min(top), top].into_iter();
                let start = tops.find_map(|top| self.highest_gap(size, MIN_ADDRESS..top));
                start.inspect(|start| self.search_top.set(start + size))
            }
            Placement::Low => self.highest_gap(size, 1 << 30..2 << 30),
        };
        start.map(at).ok_or(Errno::ENOMEM)
    }

    /// Checks that the areas can grow by `size` bytes, and by two in number.
    pub(crate) fn check_limits(&self, size: u64) -> Result {
        ensure(self.areas.borrow().len() < MAX_AREAS, Errno::ENOMEM)?;
        ensure(
            size == 0 || self.size() + size <= self.size_limit.get(),
            Errno::ENOMEM,
        )
    }

    /// Adds an area in place of whatever was there.
    pub fn map(&self, area: Area) -> Result {
        let range = area.range();
        let replaced: u64 = overlapping(&self.areas.borrow(), &range)
            .map(|old| old.end.min(range.end) - old.start.max(range.start))
            .sum();
        self.check_limits(area.size() - replaced)?;
        if replaced > 0 {
            self.remove(range);
        }
        self.insert(area);
        Ok(())
    }

    /// Into free addresses.
    pub(crate) fn insert(&self, area: Area) {
        let (mut areas, range) = (self.areas.borrow_mut(), area.range());
        self.size.update(|size| size + area.size());
        areas.insert(area.end, area);
        merge(&mut areas, range.start);
        merge(&mut areas, range.end);
    }

    pub(crate) fn remove(&self, range: Range<u64>) {
        self.table.unmap(range.clone());
        let mut areas = self.areas.borrow_mut();
        split(&mut areas, range.start);
        split(&mut areas, range.end);
        drop(areas);
        // Dropping an area may close a file, which can do anything.
        let take_next = || {
            self.areas
                .borrow_mut()
                .extract_if(range.start + 1..=range.end, |_, _| true)
                .next()
        };
        while let Some((_, area)) = take_next() {
            self.size.update(|size| size - area.size());
        }
    }

    pub fn unmap(&self, range: Range<u64>) -> Result {
        if self
            .area_at(range.start)
            .is_some_and(|area| area.start < range.start && area.end > range.end)
        {
            self.check_limits(0)?;
        }
        self.search_top.update(|top| top.max(range.end));
        self.remove(range);
        Ok(())
    }

    /// Applies `change` to the areas of `range`, until it fails. A hole is ENOMEM.
    pub fn change_areas(
        &self,
        range: Range<u64>,
        mut change: impl FnMut(&mut Area) -> Result,
    ) -> Result {
        self.check_limits(0)?;
        let mut areas = self.areas.borrow_mut();
        split(&mut areas, range.start);
        split(&mut areas, range.end);
        let (mut address, mut result) = (range.start, Ok(()));
        while address < range.end && result.is_ok() {
            let next = areas
                .range_mut(address + 1..)
                .next()
                .filter(|(_, area)| area.start == address);
            let Some((&end, area)) = next else {
                result = Err(Errno::ENOMEM);
                break;
            };
            result = change(area);
            merge(&mut areas, address);
            address = end;
        }
        merge(&mut areas, address);
        merge(&mut areas, range.end);
        result
    }

    pub fn protect(&self, range: Range<u64>, rights: Rights) -> Result {
        self.change_areas(range, |area| {
            ensure(
                area.mapping
                    .as_ref()
                    .is_none_or(|mapping| mapping.max_rights.contains(rights)),
                Errno::EACCES,
            )?;
            area.rights = rights;
            let defers_writing = !area.is_shared() || area.on_write().is_some();
            self.table
                .protect(area.range(), area.effective_rights(), defers_writing);
            Ok(())
        })
    }

    /// Takes an object's pages out of the page table, so that they fault in again.
    pub(crate) fn unmap_object(
        &self,
        object: &Rc<MemoryObject>,
        indexes: &Range<u64>,
        with_private_copies: bool,
    ) {
        for area in self.areas.borrow().values() {
            let Some(mapping) = area
                .mapping
                .as_ref()
                .filter(|mapping| Rc::ptr_eq(&mapping.object, object))
            else {
                continue;
            };
            let address_of = |index: u64| {
                area.start
                    + index
                        .saturating_mul(PAGE)
                        .saturating_sub(area.offset)
                        .min(area.size())
            };
            if mapping.is_shared || with_private_copies {
                self.table
                    .unmap(address_of(indexes.start)..address_of(indexes.end));
                continue;
            }
            object.for_each_cached(indexes.clone(), |index, frame| {
                let page = address_of(index)..address_of(index + 1);
                if self
                    .table
                    .lookup(page.start)
                    .is_some_and(|mapped| mapped.frame == *frame)
                {
                    self.table.unmap(page);
                }
            });
        }
    }

    /// Moves the program break if it can, and returns where it is.
    pub fn set_break(&self, wanted: u64) -> u64 {
        let heap = self.layout.borrow().heap.clone();
        let is_moved = match (page_end(heap.end), page_end(wanted)) {
            (Some(old), Some(new)) if wanted >= heap.start && new <= old => {
                new == old || self.unmap(new..old).is_ok()
            }
            (Some(old), Some(new)) if wanted >= heap.start && new < USER_END => {
                self.is_free(&(old..new + PAGE))
                    && self
                        .map(Area::anonymous(old..new, Rights::READ | Rights::WRITE))
                        .is_ok()
            }
            _ => false,
        };
        if is_moved {
            self.layout.borrow_mut().heap.end = wanted;
        }
        self.layout.borrow().heap.end
    }

    pub fn fork(&self) -> Result<Rc<Self>> {
        let areas = self.areas.borrow();
        frames::reserve(areas.len() * 4 * size_of::<Area>())?;
        let inherited = || {
            areas
                .values()
                .filter(|area| !area.flags.contains(AreaFlags::DONT_FORK))
        };
        let copied = inherited().filter(|area| !area.flags.contains(AreaFlags::WIPE_ON_FORK));
        // Shared pages fault in again, which costs less than copying what the child may never touch.
        let ranges: Vec<_> = copied
            .filter(|area| !area.is_shared())
            .map(|area| (area.range(), true))
            .collect();
        let table = frames::reclaiming(|| {
            let mut table = PageTable::new()?;
            self.table.fork(&mut table, &ranges).map(|()| table)
        })?;
        let unlocked = |area: &Area| {
            (
                area.end,
                Area {
                    flags: area.flags - AreaFlags::LOCKED,
                    ..area.clone()
                },
            )
        };
        let child = Self::with(
            table,
            self.layout.borrow().clone(),
            inherited().map(unlocked).collect(),
        );
        child.stack_limit.set(self.stack_limit.get());
        child.size_limit.set(self.size_limit.get());
        child.search_top.set(self.search_top.get());
        Ok(child)
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        SPACES.borrow_mut().remove(&self.id);
    }
}
