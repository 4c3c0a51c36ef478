//! The entries of a directory, over those of its source.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_memory::frames;
use libos_task::{Errno, Result};

use crate::{Inode, Kind};

pub type Name = Rc<[u8]>;

/// Of names that the source lacks, in one directory.
const MAX_MISSING: usize = 256;

pub struct DirectoryEntry {
    pub name: Name,
    pub number: u64,
    pub kind: Option<Kind>,
}

pub trait DirectorySource: Any {
    fn lookup(&self, name: &[u8]) -> Result<Rc<Inode>>;

    fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result;

    /// Whether its entries come and go, so that they must not be cached.
    fn is_volatile(&self) -> bool {
        false
    }
}

enum Entry {
    /// With true if it hides an entry of the source.
    Present(Rc<Inode>, bool),
    /// From the source, and unchanged.
    Cached(Rc<Inode>),
    /// The source lacks it.
    Missing,
    /// It hides the source's entry.
    Whiteout,
}

impl Entry {
    fn is_in_source(&self) -> bool {
        matches!(
            self,
            Self::Present(_, true) | Self::Cached(_) | Self::Whiteout
        )
    }

    fn inode(&self) -> Option<&Rc<Inode>> {
        match self {
            Self::Present(inode, _) | Self::Cached(inode) => Some(inode),
            Self::Missing | Self::Whiteout => None,
        }
    }
}

pub struct Directory {
    entries: RefCell<BTreeMap<Name, Entry>>,
    source: Option<Box<dyn DirectorySource>>,
    missing: Cell<usize>,
}

kernel_local! {
    /// How many entries have been cached since the last pruning.
    static NEWLY_CACHED: Cell<usize> = Cell::new(0);
}

/// Adds to a list that may grow past a call's bound.
pub(crate) fn push_reserving<T>(list: &mut Vec<T>, item: T) -> Result {
    frames::reserve(if list.len() == list.capacity() {
        2 * size_of_val(&list[..])
    } else {
        0
    })?;
    list.push(item);
    Ok(())
}

impl Directory {
    pub fn new(source: Option<Box<dyn DirectorySource>>) -> Self {
        Self {
            entries: RefCell::default(),
            source,
            missing: Cell::new(0),
        }
    }

    /// Its source, if that is a `T`.
    pub fn source_as<T: DirectorySource>(&self) -> Option<&T> {
        (self.source.as_deref()? as &dyn Any).downcast_ref()
    }

    fn remove(&self, name: &[u8], is_stored: bool) {
        let mut entries = self.entries.borrow_mut();
        let removed = match !is_stored && entries.get(name).is_some_and(Entry::is_in_source) {
            true => entries.insert(name.into(), Entry::Whiteout),
            false => entries.remove(name),
        };
        drop((entries, removed));
    }

    pub fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result {
        if let Some(source) = &self.source {
            let is_hidden = |name: &Name| {
                matches!(
                    self.entries.borrow().get(name),
                    Some(Entry::Present(..) | Entry::Whiteout | Entry::Missing)
                )
            };
            source.list(&mut |entry| {
                if is_hidden(&entry.name) {
                    Ok(())
                } else {
                    visit(entry)
                }
            })?;
        }
        self.entries
            .borrow()
            .iter()
            .try_for_each(|(name, entry)| match entry {
                Entry::Present(inode, _) => visit(DirectoryEntry {
                    name: name.clone(),
                    number: inode.number,
                    kind: Some(inode.kind),
                }),
                _ => Ok(()),
            })
    }

    pub(crate) fn check_empty(&self) -> Result {
        self.list(&mut |_| Err(Errno::ENOTEMPTY))
    }
}

impl Inode {
    /// Without any check of permissions. `name` is neither `.` nor `..`.
    pub fn lookup(self: &Rc<Self>, name: &[u8]) -> Result<Rc<Self>> {
        let directory = self.directory()?;
        if let Some(entry) = directory.entries.borrow().get(name) {
            return entry.inode().cloned().ok_or(Errno::ENOENT);
        }
        let source = directory.source.as_ref().ok_or(Errno::ENOENT)?;
        frames::reserve(0)?;
        let (found, name) = (source.lookup(name), Name::from(name));
        if let Ok(inode) = &found {
            inode.set_place(self, name.clone());
            inode
                .uncached_parent
                .set(source.is_volatile().then(|| self.clone()));
        }
        let entry = match &found {
            _ if source.is_volatile() => return found,
            Ok(inode) => Entry::Cached(inode.clone()),
            Err(Errno::ENOENT)
                if directory.missing.replace(directory.missing.get() + 1) < MAX_MISSING =>
            {
                Entry::Missing
            }
            Err(_) => return found,
        };
        directory.entries.borrow_mut().insert(name, entry);
        NEWLY_CACHED.update(|count| count + 1);
        found
    }

    /// Puts an inode into this directory in place of any other, with no check. One of another file
    /// system is thereby mounted.
    pub fn attach(self: &Rc<Self>, name: &[u8], inode: &Rc<Self>) {
        let (directory, name) = (
            self.directory().expect("it is a directory"),
            Name::from(name),
        );
        if !inode.is_at_its_place() {
            inode.set_place(self, name.clone());
        }
        let hides = directory
            .entries
            .borrow()
            .get(&name)
            .is_some_and(Entry::is_in_source);
        let entry = if self.is_stored() && inode.is_on_file_system_of(self) {
            NEWLY_CACHED.update(|count| count + 1);
            Entry::Cached(inode.clone())
        } else {
            Entry::Present(inode.clone(), hides)
        };
        let replaced = directory.entries.borrow_mut().insert(name, entry);
        drop(replaced);
    }

    /// Takes a name out of this directory, with no check.
    pub fn detach(&self, name: &[u8]) {
        self.directory()
            .expect("it is a directory")
            .remove(name, self.is_stored());
    }

    #[inline(always)]
    fn is_stored(&self) -> bool {
        self.file_system.store().is_some()
    }

    /// Whether it is a stored inode whose place is another. Two cached names would keep each other.
    fn has_other_place(&self, parent: &Self, name: &Name) -> bool {
        self.is_stored()
            && !self.has_state_in_memory()
            && self
                .place
                .borrow()
                .as_ref()
                .is_some_and(|place| !core::ptr::eq(place.0.as_ptr(), parent) || place.1 != *name)
    }

    /// Whether its directory still has it under its name.
    pub fn is_at_its_place(self: &Rc<Self>) -> bool {
        let (Some(parent), Some(name)) = (self.parent(), self.name()) else {
            return false;
        };
        parent.directory().is_ok_and(|directory| {
            let is_volatile = || {
                directory
                    .source
                    .as_ref()
                    .is_some_and(|source| source.is_volatile())
            };
            directory
                .entries
                .borrow()
                .get(&name)
                .map_or_else(is_volatile, |entry| {
                    entry.inode().is_some_and(|inode| Rc::ptr_eq(inode, self))
                })
        })
    }

    /// Whether so much has been cached that it is time to [`prune`](Self::prune).
    pub fn has_large_cache() -> bool {
        // The heap does not shrink, and an entry takes up to a fifth of a page.
        NEWLY_CACHED.get() > (libos_core::pool::total_and_free().0 / 2).min(20_000)
    }

    /// Forgets what is cached below this directory and not in use.
    /// Returns whether anything had been cached since the last time.
    pub fn prune(self: &Rc<Self>) -> bool {
        self.prune_levels(64);
        NEWLY_CACHED.take() > 0
    }

    /// Returns whether nothing is left in it. The depth is limited for the stack's sake.
    fn prune_levels(&self, levels: usize) -> bool {
        let Ok(directory) = self.directory() else {
            return true;
        };
        let mut entries = directory.entries.borrow_mut();
        // A volume may be mounted below a directory that has no source.
        if levels > 0 && (directory.source.is_some() || cfg!(feature = "volumes")) {
            directory.missing.set(0);
            entries.retain(|name, entry| {
                let is_empty = entry
                    .inode()
                    .is_none_or(|inode| inode.prune_levels(levels - 1));
                match entry {
                    Entry::Cached(inode) if is_empty && inode.has_other_place(self, name) => false,
                    Entry::Cached(inode) => {
                        !is_empty
                            || Rc::strong_count(inode) > 1
                            || inode.is_modified.get()
                            || inode.has_state_in_memory()
                            || inode.object().is_some_and(|object| object.is_mapped())
                    }
                    Entry::Missing => false,
                    Entry::Present(..) | Entry::Whiteout => true,
                }
            });
        }
        entries.is_empty()
    }
}
