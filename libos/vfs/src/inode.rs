//! A file, whatever names it has.

use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, OnceCell, RefCell};

use libos_core::kernel_local;
use libos_memory::MemoryObject;
use libos_task::{Errno, Result};
use linux_raw_sys::general::{
    F_SEAL_SEAL, S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK,
};

use crate::inotify::Watches;
use crate::locks::Locks;
use crate::pipe::Pipe;
use crate::xattr::ExtendedAttributes;
use crate::{Attributes, Directory, Name, Store};

pub struct FileSystem {
    pub name: &'static str,
    /// For `st_dev` and `f_type`.
    pub device: u64,
    pub magic: u32,
    /// Whether programs can make and remove names, and change owners, modes and times.
    pub has_names: bool,
    pub has_attributes: bool,
    last_number: Cell<u64>,
    pub(crate) store: Cell<Option<&'static dyn Store>>,
}

impl FileSystem {
    /// Its own inode numbers lie above `reserved_numbers`.
    pub fn new(name: &'static str, magic: u32, reserved_numbers: u64) -> Self {
        kernel_local! {
            static LAST_DEVICE: Cell<u64> = Cell::new(0);
        }
        LAST_DEVICE.update(|device| device + 1);
        let (device, last_number) = (LAST_DEVICE.get(), Cell::new(reserved_numbers));
        Self {
            name,
            device,
            magic,
            has_names: true,
            has_attributes: true,
            last_number,
            store: Cell::new(None),
        }
    }

    /// For one whose names only the kernel makes.
    pub fn without_names(mut self, has_attributes: bool) -> Self {
        (self.has_names, self.has_attributes) = (false, has_attributes);
        self
    }

    pub fn new_number(&self) -> u64 {
        self.last_number.update(|number| number + 1);
        self.last_number.get()
    }
}

/// The values are the type's bits of a mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// Such as an eventfd.
    Anonymous = 0,
    Regular = S_IFREG,
    Directory = S_IFDIR,
    Symlink = S_IFLNK,
    Fifo = S_IFIFO,
    Socket = S_IFSOCK,
    CharacterDevice = S_IFCHR,
    BlockDevice = S_IFBLK,
}

impl Kind {
    pub fn from_mode(mode: u32) -> Option<Self> {
        let kinds = [
            Self::Regular,
            Self::Directory,
            Self::Symlink,
            Self::Fifo,
            Self::Socket,
            Self::CharacterDevice,
            Self::BlockDevice,
        ];
        kinds.into_iter().find(|&kind| kind as u32 == mode & S_IFMT)
    }
}

pub enum LinkTarget {
    Path(Name),
    /// Following the link leads straight there, as in `/proc/self/fd`.
    Inode(Rc<Inode>),
}

pub enum Content {
    Regular(Rc<MemoryObject>),
    Directory(Directory),
    Symlink(Name),
    /// The pipe lives while it is open.
    Fifo(RefCell<Weak<Pipe>>),
    /// The socket that is bound to this name, if one is.
    Socket(RefCell<Option<Weak<dyn Any>>>),
    /// Opening it asks the driver of [`Attributes::device`].
    Device,
    /// A file whose text is made when it is read.
    Generated(Box<dyn Fn() -> Result<Vec<u8>>>),
    GeneratedLink(Box<dyn Fn() -> Result<LinkTarget>>),
    /// It cannot be opened by a path. The name is what `/proc` shows.
    Anonymous(&'static str),
    /// For the layer that made it, such as a message queue.
    Other(Rc<dyn Any>),
}

impl Content {
    /// For a kind that needs no more than its name.
    pub fn empty(kind: Kind) -> Self {
        match kind {
            Kind::Regular => Self::Regular(MemoryObject::new(0)),
            Kind::Directory => Self::Directory(Directory::new(None)),
            Kind::Fifo => Self::Fifo(RefCell::default()),
            Kind::Socket => Self::Socket(RefCell::default()),
            Kind::CharacterDevice | Kind::BlockDevice => Self::Device,
            Kind::Symlink | Kind::Anonymous => Self::Anonymous(""),
        }
    }
}

/// What few inodes have.
#[derive(Default)]
pub(crate) struct Extras {
    pub locks: Locks,
    pub watches: Watches,
    pub extended_attributes: ExtendedAttributes,
}

pub struct Inode {
    pub file_system: Rc<FileSystem>,
    pub number: u64,
    pub kind: Kind,
    pub content: Content,
    pub attributes: RefCell<Attributes>,
    /// `F_SEAL_` bits.
    pub seals: Cell<u32>,
    /// How many have it open for writing, or less how many processes run it.
    pub writers: Cell<i32>,
    /// A file from O_TMPFILE may get a link though it has none.
    pub may_link: Cell<bool>,
    /// Its directory and its name there. Of several links, this is the oldest that is known.
    pub(crate) place: RefCell<Option<(Weak<Inode>, Name)>>,
    /// Keeps a directory alive that no other has as an entry, so that `..` leads there.
    pub(crate) uncached_parent: Cell<Option<Rc<Inode>>>,
    /// It differs from its source, and so cannot be forgotten.
    pub(crate) is_modified: Cell<bool>,
    pub(crate) extras: OnceCell<Box<Extras>>,
}

impl Inode {
    pub fn new(
        file_system: &Rc<FileSystem>,
        kind: Kind,
        content: Content,
        attributes: Attributes,
    ) -> Rc<Self> {
        let inode = Self::from_source(
            file_system,
            file_system.new_number(),
            kind,
            content,
            attributes,
        );
        inode.is_modified.set(true);
        inode
    }

    /// For a [`DirectorySource`](crate::DirectorySource), which could make it again.
    pub fn from_source(
        file_system: &Rc<FileSystem>,
        number: u64,
        kind: Kind,
        content: Content,
        attributes: Attributes,
    ) -> Rc<Self> {
        Rc::new(Self {
            file_system: file_system.clone(),
            number,
            kind,
            content,
            attributes: RefCell::new(attributes),
            seals: Cell::new(F_SEAL_SEAL),
            writers: Cell::new(0),
            may_link: Cell::new(false),
            place: RefCell::new(None),
            uncached_parent: Cell::new(None),
            is_modified: Cell::new(false),
            extras: OnceCell::new(),
        })
    }

    /// An inode that is in no directory, for a pipe, a socket, or a kind that has no other.
    pub fn unnamed(kind: Kind, content: Content, attributes: Attributes) -> Rc<Self> {
        kernel_local! {
            static UNNAMED: OnceCell<Rc<FileSystem>> = OnceCell::new();
        }
        let magic = linux_raw_sys::general::ANON_INODE_FS_MAGIC;
        let file_system =
            UNNAMED.get_or_init(|| Rc::new(FileSystem::new("anon_inodefs", magic, 0)));
        Self::new(file_system, kind, content, attributes)
    }

    #[inline]
    pub fn attributes(&self) -> Attributes {
        *self.attributes.borrow()
    }

    #[inline]
    pub fn directory(&self) -> Result<&Directory> {
        match &self.content {
            Content::Directory(directory) => Ok(directory),
            _ => Err(Errno::ENOTDIR),
        }
    }

    #[inline]
    pub fn object(&self) -> Option<&Rc<MemoryObject>> {
        match &self.content {
            Content::Regular(object) => Some(object),
            _ => None,
        }
    }

    pub fn size(&self) -> u64 {
        match &self.content {
            Content::Regular(object) => object.size(),
            Content::Symlink(target) => target.len() as u64,
            Content::Directory(_) => libos_core::PAGE,
            _ => 0,
        }
    }

    pub fn link_target(&self) -> Result<LinkTarget> {
        match &self.content {
            Content::Symlink(target) => Ok(LinkTarget::Path(target.clone())),
            Content::GeneratedLink(generate) => generate(),
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn parent(&self) -> Option<Rc<Self>> {
        self.place.borrow().as_ref()?.0.upgrade()
    }

    pub fn name(&self) -> Option<Name> {
        Some(self.place.borrow().as_ref()?.1.clone())
    }

    /// Gives an inode that is in no directory a path to show.
    pub fn set_place(&self, parent: &Rc<Self>, name: Name) {
        self.place.replace(Some((Rc::downgrade(parent), name)));
    }

    pub fn is_on_file_system_of(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.file_system, &other.file_system)
    }

    /// Whether it has locks, watches, or anything else that its source could not give it again.
    pub(crate) fn has_state_in_memory(&self) -> bool {
        let is_live = |bound: &Weak<dyn Any>| bound.strong_count() > 0;
        matches!(&self.content, Content::Socket(bound) if bound.borrow().as_ref().is_some_and(is_live))
            || self.extras.get().is_some_and(|extras| {
                !(extras.locks.is_empty()
                    && extras.watches.is_empty()
                    && extras.extended_attributes.borrow().is_empty())
            })
    }

    pub(crate) fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        if let Some(extras) = self.extras.get() {
            extras.watches.inode_deleted();
        }
        if let Some(store) = self.file_system.store() {
            store.forget(self);
        }
    }
}
