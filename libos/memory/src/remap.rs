//! `mremap`.

use core::ops::Range;

use libos_core::PAGE;
use libos_task::{Errno, Result, ensure};

use crate::{AddressSpace, Area, Placement, frames};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    InPlace,
    InPlaceOrAnywhere,
    Fixed(u64),
}

impl AddressSpace {
    /// Gives part of one area a new size, and returns where it starts. An empty range of a shared area
    /// makes a second mapping.
    pub fn remap(&self, old: Range<u64>, size: u64, destination: Destination) -> Result<u64> {
        let mut area = self.area_at(old.start).ok_or(Errno::EFAULT)?;
        let (old_size, may_stay) = (
            old.end - old.start,
            !matches!(destination, Destination::Fixed(_)),
        );
        if may_stay && size <= old_size {
            return self.unmap(old.start + size..old.end).map(|()| old.start);
        }
        ensure(old.start + old_size.min(size) <= area.end, Errno::EFAULT)?;
        ensure(old_size > 0 || area.is_shared(), Errno::EINVAL)?;
        self.check_limits(size.saturating_sub(old_size))?;
        area.split_off_front(old.start);
        let growth = old.end..old.start.saturating_add(size);
        if may_stay && old.end == area.end && self.is_free(&growth) {
            area.split_off_front(old.end);
            self.insert(Area {
                end: growth.end,
                ..area
            });
            return Ok(old.start);
        }
        let new = match destination {
            Destination::InPlace => return Err(Errno::ENOMEM),
            Destination::InPlaceOrAnywhere => self.place(size, Placement::Near(0))?,
            Destination::Fixed(start) => self.place(size, Placement::Fixed(start))?,
        };
        ensure(new.end <= old.start || old.end <= new.start, Errno::EINVAL)?;
        self.remove(new.clone());
        if let Err(error) = self.copy_entries(old.start..old.start + old_size.min(size), new.start)
        {
            self.table.unmap(new);
            return Err(error);
        }
        self.remove(old);
        self.insert(Area {
            start: new.start,
            end: new.end,
            ..area
        });
        Ok(new.start)
    }

    fn copy_entries(&self, from: Range<u64>, to: u64) -> Result {
        let mut next = from.start;
        while let Some(address) = self.table.first_mapped(next..from.end) {
            let page = self.table.lookup(address).expect("it is mapped");
            frames::reclaiming(|| {
                self.table
                    .map(to + (address - from.start), &page.frame, page.rights)
            })?;
            next = address + PAGE;
        }
        Ok(())
    }
}
