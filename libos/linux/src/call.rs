//! A system call in progress, and how it waits.
//!
//! A call that cannot go on adds its thread to some queues, and returns the error from [`Call::block`].
//! After a wake-up its function is called again, with the same arguments. What it must remember until
//! then is in [`Continuation`]: its deadline, its file, how far it has got, and anything else.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};

use libos_core::UserContext;
use libos_memory::AddressSpace;
use libos_task::clock::{self, NEVER};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{Credentials, Found, Inode, Leaf, MAX_PATH, OpenFile, OpenFlags, Resolver};
use linux_raw_sys::general::AT_FDCWD;

use crate::process::{Descriptor, Process, Thread};
use crate::signal::{Signal, SignalInfo};

/// An argument that is a file descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fd(pub i32);

impl Fd {
    pub const CURRENT_DIRECTORY: Self = Self(AT_FDCWD);
}

/// An argument that points to a string.
#[derive(Clone, Copy)]
pub struct Text(pub u64);

/// An argument that points to as many bytes as the call returns.
#[derive(Clone, Copy)]
pub struct Data(pub u64);

/// What a signal with a handler does to a call that waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnSignal {
    /// It starts again if the handler has SA_RESTART, and otherwise fails with EINTR.
    Restart,
    /// It fails with EINTR.
    Fail,
    /// Nothing: only the thread's end stops the wait.
    Wait,
}

#[derive(Default)]
pub struct Continuation {
    /// The internal error with which the call last returned, while it is not finished.
    pub suspension: Cell<Option<Errno>>,
    is_used: Cell<bool>,
    deadline: Cell<Option<u64>>,
    file: RefCell<Option<Rc<OpenFile>>>,
    progress: Cell<usize>,
    kept: RefCell<Option<Rc<dyn Any>>>,
}

impl Thread {
    /// For a call that has ended.
    #[inline]
    pub fn end_call(&self) {
        let continuation = &self.continuation;
        if continuation.is_used.take() {
            continuation.deadline.set(None);
            continuation.progress.set(0);
            drop((continuation.file.take(), continuation.kept.take()));
            self.task.cancel_timeout();
            self.task.leave_queues();
        }
    }
}

pub struct Call<'a> {
    pub thread: &'a Rc<Thread>,
    pub process: &'a Rc<Process>,
    pub memory: &'a Rc<AddressSpace>,
    pub context: &'a mut UserContext,
}

impl Call<'_> {
    /// The slow way back to the program clears it.
    #[inline]
    fn continuation(&self) -> &Continuation {
        self.thread.continuation.is_used.set(true);
        self.thread.task.needs_attention.set(true);
        &self.thread.continuation
    }

    /// Whether the call has waited before.
    #[inline]
    pub fn is_resumed(&self) -> bool {
        self.thread.continuation.is_used.get()
    }

    /// What `set_progress` has noted, or 0.
    #[inline]
    pub fn progress(&self) -> usize {
        self.thread.continuation.progress.get()
    }

    pub fn set_progress(&self, progress: usize) {
        self.continuation().progress.set(progress);
    }

    /// Keeps a value until the call ends, in whatever way.
    pub fn keep<T: Any>(&self, value: Rc<T>) {
        self.continuation().kept.replace(Some(value));
    }

    pub fn kept<T: Any>(&self) -> Option<Rc<T>> {
        self.thread
            .continuation
            .kept
            .borrow()
            .clone()?
            .downcast()
            .ok()
    }

    /// The monotonic time that lies `timeout` after the first time that this call asked.
    pub fn deadline(&self, timeout: Option<u64>) -> u64 {
        let Some(timeout) = timeout else { return NEVER };
        let deadline = &self.continuation().deadline;
        deadline.update(|deadline| deadline.or_else(|| Some(clock::after(timeout))));
        deadline.get().unwrap_or(NEVER)
    }

    /// The error to return so that the thread waits to be woken, or takes its signal.
    #[inline]
    pub fn block(&self, on_signal: OnSignal) -> Errno {
        self.continuation();
        match on_signal {
            OnSignal::Restart if self.thread.has_signal() => Errno::ERESTARTSYS,
            OnSignal::Fail if self.thread.has_signal() => Errno::ERESTARTNOHAND,
            _ => Errno::BLOCKED,
        }
    }

    /// Like `block`, but ETIMEDOUT once the deadline has come.
    #[inline]
    pub fn block_until(&self, deadline: u64, on_signal: OnSignal) -> Errno {
        if deadline != NEVER && deadline <= clock::monotonic() {
            self.thread.task.leave_queues();
            return Errno::ETIMEDOUT;
        }
        self.thread.task.wake_at(deadline);
        self.block(on_signal)
    }

    /// Waits for anything on `queue`.
    pub fn block_on(&self, queue: &WaitQueue, on_signal: OnSignal) -> Errno {
        queue.add(&self.thread.task, Events::all());
        self.block(on_signal)
    }

    /// For an operation on `open` that has failed with EAGAIN. That stays the error if the file does
    /// not block, or once its timeout has passed.
    pub fn wait_for(&self, open: &Rc<OpenFile>, events: Events) -> Errno {
        let Some(queue) = open
            .file
            .wait_queue()
            .filter(|_| !open.has(OpenFlags::NONBLOCK) || open.file.has_promised_data())
        else {
            return Errno::EAGAIN;
        };
        self.hold(open);
        queue.add(&self.thread.task, events);
        let timeout = open.file.timeout(events);
        match self.block_until(
            self.deadline(timeout),
            if timeout.is_some() {
                OnSignal::Fail
            } else {
                OnSignal::Restart
            },
        ) {
            Errno::ETIMEDOUT => Errno::EAGAIN,
            error => error,
        }
    }

    /// Makes `open` the file that `blocking_file` gives from now on.
    #[inline]
    pub fn hold(&self, open: &Rc<OpenFile>) {
        self.continuation()
            .file
            .borrow_mut()
            .get_or_insert_with(|| open.clone());
    }

    /// Like `file`, for a call that may wait for it. Another thread can close the descriptor meanwhile,
    /// and open something else there; the call keeps its file.
    #[inline]
    pub fn blocking_file(&self, fd: Fd) -> Result<Rc<OpenFile>> {
        match self
            .is_resumed()
            .then(|| self.thread.continuation.file.borrow().clone())
            .flatten()
        {
            Some(open) => Ok(open),
            None => self.file(fd),
        }
    }

    /// Also one that was opened with O_PATH.
    #[inline]
    pub fn any_file(&self, fd: Fd) -> Result<Rc<OpenFile>> {
        self.process.descriptors.borrow().file(fd.0)
    }

    #[inline]
    pub fn file(&self, fd: Fd) -> Result<Rc<OpenFile>> {
        self.any_file(fd)
            .and_then(|open| ensure(!open.has(OpenFlags::PATH), Errno::EBADF).map(|()| open))
    }

    /// The descriptor that `install` would give, for a call that must not fail after it has done its work.
    pub fn free_descriptor(&self) -> Result<i32> {
        self.process
            .descriptors
            .borrow()
            .free(0, self.process.max_descriptors())
    }

    /// Gives `open` the lowest free descriptor.
    pub fn install(&self, open: Rc<OpenFile>, is_cloexec: bool) -> Result<i32> {
        let number = self.free_descriptor()?;
        self.process
            .descriptors
            .borrow()
            .set(number, Descriptor { open, is_cloexec });
        Ok(number)
    }

    /// Installs both and writes their numbers to `address`, or does neither.
    pub fn install_pair(
        &self,
        [first, second]: [Rc<OpenFile>; 2],
        is_cloexec: bool,
        address: u64,
    ) -> Result {
        let (descriptors, lower) = (
            self.process.descriptors.borrow().clone(),
            self.free_descriptor()?,
        );
        let higher = descriptors.free(lower + 1, self.process.max_descriptors())?;
        self.memory.write(address, &[lower, higher])?;
        descriptors.set(
            lower,
            Descriptor {
                open: first,
                is_cloexec,
            },
        );
        descriptors.set(
            higher,
            Descriptor {
                open: second,
                is_cloexec,
            },
        );
        Ok(())
    }

    pub fn credentials(&self) -> Rc<Credentials> {
        self.thread.credentials.borrow().clone()
    }

    #[inline]
    pub fn is_capable(&self, capability: u32) -> bool {
        self.thread.credentials.borrow().is_capable(capability)
    }

    pub fn umask(&self) -> u32 {
        self.process.directories.umask.get()
    }

    pub fn path(&self, path: Text) -> Result<Vec<u8>> {
        self.memory.read_string(path.0, MAX_PATH)
    }

    /// What `directory` refers to, which may also be AT_FDCWD.
    pub fn inode(&self, directory: Fd) -> Result<Rc<Inode>> {
        match directory {
            Fd::CURRENT_DIRECTORY => Ok(self.process.directories.current.borrow().clone()),
            _ => Ok(self.any_file(directory)?.inode.clone()),
        }
    }

    pub fn walk<T>(
        &self,
        credentials: &Credentials,
        directory: Fd,
        path: &[u8],
        walk: impl FnOnce(&mut Resolver, &Rc<Inode>) -> Result<T>,
    ) -> Result<T> {
        let root = self.process.root();
        let start = if *path.first().ok_or(Errno::ENOENT)? == b'/' {
            root.clone()
        } else {
            self.inode(directory)?
        };
        walk(&mut Resolver::new(&root, credentials), &start)
    }

    pub fn resolve(&self, directory: Fd, path: &[u8], follows: bool) -> Result<Rc<Inode>> {
        self.walk(&self.credentials(), directory, path, |resolver, start| {
            resolver.resolve(start, path, follows)
        })
    }

    pub fn leaf(&self, directory: Fd, path: &[u8]) -> Result<Leaf> {
        self.walk(&self.credentials(), directory, path, |resolver, start| {
            resolver.leaf(start, path)
        })
    }

    pub fn find(&self, directory: Fd, path: &[u8], follows: bool) -> Result<Found> {
        self.walk(&self.credentials(), directory, path, |resolver, start| {
            resolver.find(start, path, follows)
        })
    }

    pub fn raise(&self, signal: Signal) {
        let _ = self.thread.send(SignalInfo::from_user(
            signal,
            linux_raw_sys::general::SI_USER as i32,
            self.thread,
        ));
    }

    pub fn raise_sigpipe(&self) {
        self.raise(Signal::PIPE);
    }
}
