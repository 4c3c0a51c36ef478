//! Filling the page table from the areas.

use core::ops::Range;

use libos_core::{Access, Frame, OutOfMemory, PAGE, Rights};
use libos_task::Errno;

use crate::space::containing;
use crate::{AddressSpace, Area, AreaFlags, Mapping, frames, page_start};

/// A read of a file's page also maps the cached ones in this aligned range.
const FAULT_AROUND: u64 = 32 * PAGE;
/// A stack does not grow closer than this to the area below.
const STACK_GAP: u64 = 256 * PAGE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unmapped,
    Forbidden,
    /// Past the end of its file, or the file cannot be read, or its volume is full.
    Unreadable,
    OutOfMemory,
}

impl From<OutOfMemory> for Fault {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl From<Fault> for Errno {
    fn from(fault: Fault) -> Self {
        if fault == Fault::OutOfMemory {
            Self::ENOMEM
        } else {
            Self::EFAULT
        }
    }
}

fn copy_of(frame: &Frame) -> Result<Frame, OutOfMemory> {
    frames::recycled().inspect(|copy| _ = copy.bytes().copy_from(frame.bytes().read_only()))
}

impl AddressSpace {
    /// Makes the page table allow the access, if the areas do.
    pub fn handle_fault(&self, address: u64, access: Access) -> Result<(), Fault> {
        let (areas, page) = (self.areas.borrow(), page_start(address));
        let Some(area) = containing(&areas, page) else {
            drop(areas);
            self.grow_stack(page)?;
            return self.handle_fault(address, access);
        };
        let rights = area.effective_rights();
        if !rights.contains(access.needs()) {
            return Err(Fault::Forbidden);
        }
        let (is_write, read_only) = (access == Access::Write, rights - Rights::WRITE);
        let (frame, rights) = match (self.table.lookup(page), &area.mapping) {
            // The TLB was behind, or another thread was first.
            (Some(old), _) if old.rights.contains(access.needs()) => return Ok(()),
            (Some(_), Some(mapping)) if mapping.is_shared && mapping.object.is_stored() => {
                (Self::object_page(area, mapping, page, is_write)?, rights)
            }
            // The two references are the entry and `old`.
            (Some(old), _) if area.is_shared() || old.frame.references() == 2 => {
                (old.frame, rights)
            }
            (Some(old), _) => (copy_of(&old.frame)?, rights),
            (None, None) if is_write => (frames::zeroed()?, rights),
            (None, None) => (frames::zeros()?.clone(), read_only),
            (None, Some(mapping)) => {
                let frame = Self::object_page(area, mapping, page, is_write)?;
                match (mapping.is_shared, is_write) {
                    (true, _) if is_write || area.on_write().is_none() => (frame, rights),
                    (false, true) => (copy_of(&frame)?, rights),
                    _ => (frame, read_only),
                }
            }
        };
        frames::reclaiming(|| self.table.map(page, &frame, rights))?;
        if let Some(on_write) = area.on_write().filter(|_| rights.contains(Rights::WRITE)) {
            on_write();
        }
        if let Some(mapping) = area
            .mapping
            .as_ref()
            .filter(|mapping| !is_write && !mapping.may_write())
        {
            self.map_around(area, mapping, page, read_only);
        }
        Ok(())
    }

    fn object_page(
        area: &Area,
        mapping: &Mapping,
        page: u64,
        is_write: bool,
    ) -> Result<Frame, Fault> {
        let index = area.page_index(page);
        if index >= mapping.object.size().div_ceil(PAGE) {
            return Err(Fault::Unreadable);
        }
        // A stored page faults again when it is written, since its mappings have `on_write`.
        let may_write = mapping.may_write() && (is_write || !mapping.object.is_stored());
        mapping
            .object
            .page(index, may_write)
            .map_err(|error| match error {
                Errno::ENOMEM => Fault::OutOfMemory,
                _ => Fault::Unreadable,
            })
    }

    /// They share their table with `page`, so this allocates nothing.
    fn map_around(&self, area: &Area, mapping: &Mapping, page: u64, rights: Rights) {
        let first = page - page % FAULT_AROUND;
        let (start, end) = (first.max(area.start), (first + FAULT_AROUND).min(area.end));
        let indexes = area.page_index(start)
            ..area
                .page_index(end)
                .min(mapping.object.size().div_ceil(PAGE));
        mapping
            .object
            .for_each_cached(indexes.clone(), |index, frame| {
                let address = start + (index - indexes.start) * PAGE;
                if !self.table.is_mapped(address) {
                    let _ = self.table.map(address, frame, rights);
                }
            });
    }

    #[cold]
    fn grow_stack(&self, page: u64) -> Result<(), Fault> {
        let stack = self
            .next_area(page)
            .filter(|area| area.flags.contains(AreaFlags::GROWS_DOWN))
            .ok_or(Fault::Unmapped)?;
        let may_grow = stack.end - page <= self.stack_limit.get()
            && self.is_free(&(page.saturating_sub(STACK_GAP)..stack.start))
            && self.check_limits(stack.start - page).is_ok();
        may_grow
            .then(|| {
                self.insert(Area {
                    start: page,
                    end: stack.start,
                    ..stack
                })
            })
            .ok_or(Fault::Unmapped)
    }

    /// Faults in each page of `range`, up to the size of the memory. Pages that are only read can share a
    /// frame, so nothing else would stop a call that keeps the kernel's lock for minutes.
    pub fn populate(&self, range: Range<u64>, access: Access) -> Result<(), Fault> {
        range
            .step_by(PAGE as usize)
            .take(libos_core::pool::total_and_free().0)
            .try_for_each(|page| self.handle_fault(page, access))
    }

    /// Whether touching the page would find it in memory.
    pub fn is_resident(&self, page: u64) -> bool {
        let is_cached = |area: Area| {
            area.mapping
                .as_ref()
                .is_some_and(|mapping| mapping.object.is_cached(area.page_index(page)))
        };
        self.table.is_mapped(page) || self.area_at(page).is_some_and(is_cached)
    }
}
