//! A range of addresses with the same rights and source.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::any::Any;
use core::cell::OnceCell;
use core::ops::Range;

use libos_core::{PAGE, Rights};

use crate::MemoryObject;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AreaFlags: u8 {
        const GROWS_DOWN = 1;
        const DONT_FORK = 2;
        const WIPE_ON_FORK = 4;
        /// It changes nothing, since no page is ever swapped.
        const LOCKED = 8;
    }
}

/// One `mmap` of an object. The areas that it is split or forked into share it.
pub struct Mapping {
    pub object: Rc<MemoryObject>,
    pub is_shared: bool,
    /// The most that `mprotect` may grant.
    pub max_rights: Rights,
    /// The file or segment that was mapped, for the layer that has those.
    pub origin: Option<Rc<dyn Any>>,
    /// If it is set, a page becomes writable only with its first write, which calls this.
    pub on_write: OnceCell<Box<dyn Fn()>>,
}

impl Mapping {
    pub fn new(
        object: Rc<MemoryObject>,
        is_shared: bool,
        max_rights: Rights,
        origin: Option<Rc<dyn Any>>,
    ) -> Rc<Self> {
        let mapping = Self {
            object,
            is_shared,
            max_rights,
            origin,
            on_write: OnceCell::new(),
        };
        mapping.object.mappings.update(|count| count + 1);
        mapping
            .object
            .writable_mappings
            .update(|count| count + usize::from(mapping.may_write()));
        Rc::new(mapping)
    }

    /// Whether writes through it could reach the object.
    pub(crate) fn may_write(&self) -> bool {
        self.is_shared && self.max_rights.contains(Rights::WRITE)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.object.mappings.update(|count| count - 1);
        self.object
            .writable_mappings
            .update(|count| count - usize::from(self.may_write()));
    }
}

#[derive(Clone)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    /// As the program asked. See [`Area::effective_rights`].
    pub rights: Rights,
    pub flags: AreaFlags,
    /// `None` for private, anonymous memory.
    pub mapping: Option<Rc<Mapping>>,
    /// Of `start`, in the object.
    pub offset: u64,
}

impl Area {
    pub fn anonymous(range: Range<u64>, rights: Rights) -> Self {
        Self {
            start: range.start,
            end: range.end,
            rights,
            flags: AreaFlags::empty(),
            mapping: None,
            offset: 0,
        }
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    pub fn is_shared(&self) -> bool {
        self.mapping
            .as_ref()
            .is_some_and(|mapping| mapping.is_shared)
    }

    pub(crate) fn on_write(&self) -> Option<&dyn Fn()> {
        self.mapping.as_ref()?.on_write.get().map(Box::as_ref)
    }

    /// Paging lets a program read whatever it may write or execute.
    #[inline]
    pub(crate) fn effective_rights(&self) -> Rights {
        if self.rights.is_empty() {
            self.rights
        } else {
            self.rights | Rights::READ
        }
    }

    /// Of the object's page that `address` shows.
    #[inline]
    pub fn page_index(&self, address: u64) -> u64 {
        (self.offset + (address - self.start)) / PAGE
    }

    /// Cuts off the part below `address`, and returns it.
    pub(crate) fn split_off_front(&mut self, address: u64) -> Self {
        let front = Self {
            end: address,
            ..self.clone()
        };
        self.offset += if self.mapping.is_some() {
            front.size()
        } else {
            0
        };
        self.start = address;
        front
    }

    pub(crate) fn is_continued_by(&self, next: &Self) -> bool {
        let has_same_source = match (&self.mapping, &next.mapping) {
            (None, None) => true,
            (Some(this), Some(other)) => {
                Rc::ptr_eq(this, other) && self.offset + self.size() == next.offset
            }
            _ => false,
        };
        self.end == next.start
            && (self.rights, self.flags) == (next.rights, next.flags)
            && has_same_source
    }
}
