//! Pipes and FIFOs.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

use libos_memory::{AddressSpace, Buffer, ByteQueue};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use linux_raw_sys::ioctl::FIONREAD;

use crate::{Attributes, Content, Credentials, File, Inode, Kind, OpenFile, OpenFlags};

/// A write of up to so many bytes is never split.
const PIPE_BUF: usize = 4096;
const DEFAULT_CAPACITY: usize = 64 << 10;
/// Unless root asks.
pub const MAX_CAPACITY: usize = 1 << 20;

#[derive(Default)]
struct Side {
    open: Cell<usize>,
    /// How often it has ever been opened.
    opened: Cell<u64>,
}

pub struct Pipe {
    bytes: RefCell<ByteQueue>,
    capacity: Cell<usize>,
    readers: Side,
    writers: Side,
    queue: WaitQueue,
}

pub struct PipeEnd {
    pipe: Rc<Pipe>,
    flags: OpenFlags,
    /// How often the other side had been opened, if it was closed when this one was opened.
    alone_at: Option<u64>,
}

/// The end to read, and the end to write.
pub fn pair(credentials: &Credentials, flags: OpenFlags) -> [Rc<OpenFile>; 2] {
    let attributes = Attributes::new(
        0o600,
        credentials.user.file_system,
        credentials.group.file_system,
    );
    let inode = Inode::unnamed(Kind::Fifo, Content::empty(Kind::Fifo), attributes);
    [OpenFlags::READ_ONLY, OpenFlags::WRITE_ONLY].map(|access| {
        let end = PipeEnd::open(&inode, access).expect("it is a FIFO, and has a reader first");
        OpenFile::new(inode.clone(), flags | access, Box::new(end))
    })
}

impl PipeEnd {
    /// It does not wait for the other side; see [`PipeEnd::has_met_peer`].
    pub fn open(inode: &Inode, flags: OpenFlags) -> Result<Self> {
        let Content::Fifo(shared) = &inode.content else {
            return Err(Errno::EINVAL);
        };
        let pipe = shared.borrow().upgrade().unwrap_or_else(|| {
            let (readers, writers) = Default::default();
            Rc::new(Pipe {
                bytes: RefCell::default(),
                capacity: Cell::new(DEFAULT_CAPACITY),
                readers,
                writers,
                queue: WaitQueue::new(),
            })
        });
        shared.replace(Rc::downgrade(&pipe));
        ensure(flags.may_read() || flags.may_write(), Errno::EINVAL)?;
        ensure(
            flags.may_read() || !flags.contains(OpenFlags::NONBLOCK) || pipe.readers.open.get() > 0,
            Errno::ENXIO,
        )?;
        let mut end = Self {
            pipe,
            flags,
            alone_at: None,
        };
        for side in end.sides() {
            side.open.update(|count| count + 1);
            side.opened.update(|count| count + 1);
        }
        end.alone_at = Some(end.other_side())
            .filter(|side| side.open.get() == 0)
            .map(|side| side.opened.get());
        end.pipe.queue.wake(Events::PRIORITY);
        Ok(end)
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        let sides = [
            (self.flags.may_read(), &self.pipe.readers),
            (self.flags.may_write(), &self.pipe.writers),
        ];
        sides
            .into_iter()
            .filter_map(|(is_open, side)| is_open.then_some(side))
    }

    fn other_side(&self) -> &Side {
        if self.flags.may_read() {
            &self.pipe.writers
        } else {
            &self.pipe.readers
        }
    }

    /// Whether the other side has been open since this one was opened. The queue is woken with
    /// `Events::PRIORITY` when that changes.
    pub fn has_met_peer(&self) -> bool {
        self.alone_at != Some(self.other_side().opened.get())
    }

    pub fn is_end_of_same_pipe(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.pipe, &other.pipe)
    }

    pub fn capacity(&self) -> usize {
        self.pipe.capacity.get()
    }

    pub fn room(&self) -> usize {
        self.capacity() - self.pipe.bytes.borrow().len()
    }

    pub fn set_capacity(&self, wanted: usize) -> Result<usize> {
        let capacity = wanted.max(PIPE_BUF).next_power_of_two();
        ensure(capacity >= self.pipe.bytes.borrow().len(), Errno::EBUSY)?;
        self.pipe.capacity.set(capacity);
        self.pipe.queue.wake(Events::WRITABLE);
        Ok(capacity)
    }

    /// Reads without taking anything out.
    pub fn peek(&self, buffer: &mut Buffer) -> Result {
        let bytes = self.pipe.bytes.borrow();
        ensure(
            !bytes.is_empty() || self.pipe.writers.open.get() == 0 || buffer.remaining() == 0,
            Errno::EAGAIN,
        )?;
        bytes.peek(0, buffer, usize::MAX)
    }

    /// Takes out what `peek` has shown.
    pub fn discard(&self, count: usize) {
        let was_full = self.room() < PIPE_BUF;
        self.pipe.bytes.borrow_mut().discard(count);
        if was_full {
            self.pipe.queue.wake(Events::WRITABLE);
        }
    }
}

impl File for PipeEnd {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let before = buffer.done();
        let result = self.peek(buffer);
        if buffer.done() > before {
            self.discard(buffer.done() - before);
        }
        result
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let (room, wanted) = (self.room(), buffer.remaining());
        if wanted == 0 {
            return Ok(());
        }
        ensure(self.pipe.readers.open.get() > 0, Errno::EPIPE)?;
        ensure(
            room >= wanted || (wanted > PIPE_BUF && room > 0),
            Errno::EAGAIN,
        )?;
        let result = self.pipe.bytes.borrow_mut().push(buffer, room);
        self.pipe.queue.wake(Events::READABLE);
        result.and(ensure(room >= wanted, Errno::EAGAIN))
    }

    fn poll(&self) -> Events {
        let (pipe, mut events) = (&self.pipe, Events::empty());
        if self.flags.may_read() {
            events.set(Events::READABLE, !pipe.bytes.borrow().is_empty());
            events.set(
                Events::HANGUP,
                pipe.writers.open.get() == 0 && self.has_met_peer(),
            );
        }
        if self.flags.may_write() {
            events.set(Events::WRITABLE, self.room() >= PIPE_BUF);
            events.set(Events::ERROR, pipe.readers.open.get() == 0);
        }
        events
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.pipe.queue)
    }

    fn ioctl(&self, request: u32, argument: u64, memory: &AddressSpace) -> Result<usize> {
        ensure(request == FIONREAD, Errno::ENOTTY)?;
        memory
            .write(argument, &(self.capacity() as u32 - self.room() as u32))
            .map(|()| 0)
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        let was_last = self
            .sides()
            .filter(|side| side.open.replace(side.open.get() - 1) == 1)
            .count()
            > 0;
        if was_last {
            self.pipe.queue.wake(Events::HANGUP | Events::ERROR);
        }
    }
}
