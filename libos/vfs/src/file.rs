//! What a descriptor refers to.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::any::Any;
use core::cell::{Cell, RefCell};

use libos_memory::{AddressSpace, Buffer};
use libos_task::{Errno, Events, Observer, Result, WaitQueue};
use linux_raw_sys::general::{self, IN_CLOSE_NOWRITE, IN_CLOSE_WRITE};

use crate::{Attributes, Content, Inode, Kind};

bitflags::bitflags! {
    /// Those of `open`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct OpenFlags: u32 {
        const WRITE_ONLY = general::O_WRONLY;
        const READ_WRITE = general::O_RDWR;
        const CREATE = general::O_CREAT;
        const EXCLUSIVE = general::O_EXCL;
        const NO_CTTY = general::O_NOCTTY;
        const TRUNCATE = general::O_TRUNC;
        const APPEND = general::O_APPEND;
        const NONBLOCK = general::O_NONBLOCK;
        const SYNC = general::O_SYNC;
        const DATA_SYNC = general::O_DSYNC;
        const ASYNC = general::FASYNC;
        const DIRECT = general::O_DIRECT;
        const LARGE_FILE = general::O_LARGEFILE;
        const DIRECTORY = general::O_DIRECTORY;
        const NO_FOLLOW = general::O_NOFOLLOW;
        const NO_ATIME = general::O_NOATIME;
        const CLOEXEC = general::O_CLOEXEC;
        const PATH = general::O_PATH;
        const TMPFILE = general::__O_TMPFILE;
    }
}

impl OpenFlags {
    pub const READ_ONLY: Self = Self::empty();

    #[inline]
    pub fn may_read(self) -> bool {
        !self.intersects(Self::WRITE_ONLY | Self::PATH)
    }

    #[inline]
    pub fn may_write(self) -> bool {
        self.contains(Self::WRITE_ONLY) != self.contains(Self::READ_WRITE)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seeking {
    /// It is ESPIPE.
    Refused,
    /// It succeeds, and the position stays 0.
    Ignored,
    Allowed,
}

/// The operations of one kind of open file. Dropping it is the last close.
///
/// A read or write reports what it has copied through its buffer, and an error counts only if that is
/// nothing. So a read at the end returns `Ok` with nothing copied.
pub trait File: Any {
    /// EAGAIN means that there is nothing to read yet.
    fn read(&self, _open: &OpenFile, _offset: u64, _buffer: &mut Buffer) -> Result {
        Err(Errno::EINVAL)
    }

    /// EAGAIN means that the rest does not fit yet.
    fn write(&self, _open: &OpenFile, _offset: u64, _buffer: &mut Buffer) -> Result {
        Err(Errno::EINVAL)
    }

    /// Whether EPIPE comes with SIGPIPE.
    fn raises_sigpipe(&self) -> bool {
        true
    }

    fn poll(&self) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// It is woken whenever `poll` gains an event, and whenever more data arrives. It must stay the same
    /// queue for the file's life. A file without one is always ready, and epoll refuses it.
    fn wait_queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// `poll` reports data that a read must first fetch, so even a non-blocking one waits.
    fn has_promised_data(&self) -> bool {
        false
    }

    /// How many nanoseconds a call may wait for these events, as with SO_RCVTIMEO.
    fn timeout(&self, _events: Events) -> Option<u64> {
        None
    }

    fn seeking(&self) -> Seeking {
        Seeking::Refused
    }

    fn ioctl(&self, _request: u32, _argument: u64, _memory: &AddressSpace) -> Result<usize> {
        Err(Errno::ENOTTY)
    }
}

/// What POSIX calls an open file description.
pub struct OpenFile {
    pub inode: Rc<Inode>,
    pub flags: Cell<OpenFlags>,
    pub position: Cell<u64>,
    pub seeking: Seeking,
    pub file: Box<dyn File>,
    /// What sends SIGIO, for the layer that has signals.
    pub owner: RefCell<Option<Rc<dyn AsyncOwner>>>,
}

pub trait AsyncOwner: Observer + Any {}

impl<T: Observer + Any> AsyncOwner for T {}

impl OpenFile {
    /// It keeps only those of `flags` that F_GETFL shows.
    pub fn new(inode: Rc<Inode>, flags: OpenFlags, file: Box<dyn File>) -> Rc<Self> {
        let at_open = OpenFlags::CREATE
            | OpenFlags::EXCLUSIVE
            | OpenFlags::NO_CTTY
            | OpenFlags::TRUNCATE
            | OpenFlags::CLOEXEC;
        if flags.may_write() && inode.kind == Kind::Regular {
            inode.writers.update(|count| count + 1);
        }
        let (flags, seeking) = (Cell::new(flags - at_open), file.seeking());
        Rc::new(Self {
            inode,
            flags,
            position: Cell::new(0),
            seeking,
            file,
            owner: RefCell::new(None),
        })
    }

    /// For a kind of file that has no inode of its own, open for reading and writing.
    pub fn anonymous(name: &'static str, flags: OpenFlags, file: impl File) -> Rc<Self> {
        let inode = Inode::unnamed(
            Kind::Anonymous,
            Content::Anonymous(name),
            Attributes::new(0o600, 0, 0),
        );
        Self::new(inode, flags | OpenFlags::READ_WRITE, Box::new(file))
    }

    #[inline]
    pub fn has(&self, flags: OpenFlags) -> bool {
        self.flags.get().intersects(flags)
    }

    #[inline]
    pub fn downcast<T: File>(&self) -> Option<&T> {
        (&*self.file as &dyn Any).downcast_ref()
    }

    /// Tells its locks from those of others.
    pub fn lock_owner(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let may_write = self.flags.get().may_write();
        if may_write && self.inode.kind == Kind::Regular {
            self.inode.writers.update(|count| count - 1);
        }
        if !self.has(OpenFlags::PATH) {
            self.inode.unlock_all(self.lock_owner());
            self.inode.notify(if may_write {
                IN_CLOSE_WRITE
            } else {
                IN_CLOSE_NOWRITE
            });
        }
    }
}
