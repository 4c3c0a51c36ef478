//! POSIX message queues.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::cmp::Reverse;

use libos_core::kernel_local;
use libos_memory::Buffer;
use libos_task::clock::{NEVER, REALTIME_SET};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{Attributes, Content, File, Inode, Kind, MAX_NAME, OpenFile, OpenFlags, Seeking};
use linux_raw_sys::general::{CAP_SYS_RESOURCE, SI_MESGQ, SIGEV_NONE, SIGEV_SIGNAL};

use crate::call::{Call, Fd, OnSignal, Text};
use crate::process::WeakProcess;
use crate::signal::{Signal, SignalEvent, SignalInfo};
use crate::syscall::access_needed;
use crate::timer::{Clock, nanoseconds};
use crate::unsupported::unsupported;

const PRIORITIES: u32 = 32_768;
/// A number of messages and a size: the default, which is also the most without privilege, and the most with it.
const DEFAULT_LIMITS: [i64; 2] = [10, 8192];
const HARD_LIMITS: [i64; 2] = [65_536, 16 << 20];

libos_abi::plain_data! {
    /// An `mq_attr`.
    struct Status {
        flags: u64,
        limits: [i64; 2],
        count: u64,
        reserved: [u64; 4],
    }
}

struct Subscriber {
    process: WeakProcess,
    signal: Option<Signal>,
    value: u64,
}

/// By priority, and then by arrival.
type Messages = BTreeMap<(Reverse<u32>, u64), Vec<u8>>;

#[derive(Default)]
struct Queue {
    limits: [i64; 2],
    messages: RefCell<Messages>,
    arrivals: Cell<u64>,
    subscriber: RefCell<Option<Subscriber>>,
    /// Each receiver that waits keeps a clone.
    receivers: Rc<()>,
    changed: WaitQueue,
}

struct QueueFile(Rc<Queue>);

impl File for QueueFile {
    /// It gives a line about the queue, and no message.
    fn read(&self, _open: &OpenFile, offset: u64, buffer: &mut Buffer) -> Result {
        let bytes: usize = self.0.messages.borrow().values().map(Vec::len).sum();
        let subscriber = self.0.subscriber.borrow();
        let (method, signal, pid) = subscriber.as_ref().map_or((0, 0, 0), |subscriber| {
            (
                subscriber.signal.map_or(SIGEV_NONE, |_| SIGEV_SIGNAL),
                subscriber.signal.map_or(0, Signal::number),
                subscriber
                    .process
                    .upgrade()
                    .map_or(0, |process| process.pid),
            )
        });
        let line = alloc::format!(
            "QSIZE:{bytes:<10} NOTIFY:{method:<5} SIGNO:{signal:<5} NOTIFY_PID:{pid:<6}\n"
        );
        buffer
            .put_bytes(line.as_bytes().get(offset as usize..).unwrap_or_default())
            .map(drop)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Allowed
    }

    fn poll(&self) -> Events {
        let (count, mut events) = (self.0.messages.borrow().len(), Events::empty());
        events.set(Events::READABLE, count > 0);
        events.set(Events::WRITABLE, (count as i64) < self.0.limits[0]);
        events
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.changed)
    }
}

impl Drop for QueueFile {
    fn drop(&mut self) {
        if let Some(thread) = crate::process::current() {
            self.0
                .subscriber
                .borrow_mut()
                .take_if(|subscriber| subscriber.process.as_ptr() == Rc::as_ptr(&thread.process));
        }
    }
}

type Named = (Rc<Inode>, Rc<Queue>);

kernel_local! {
    static NAMES: RefCell<BTreeMap<Vec<u8>, Named>> = RefCell::new(BTreeMap::new());
}

fn read_name(call: &Call, name: Text) -> Result<Vec<u8>> {
    let name = call.path(name)?;
    ensure(!name.is_empty(), Errno::ENOENT)?;
    ensure(!name.contains(&b'/'), Errno::EACCES)?;
    ensure(name.len() <= MAX_NAME, Errno::ENAMETOOLONG).map(|()| name)
}

pub fn mq_open(call: &mut Call, name: Text, flags: u32, mode: u32, status: u64) -> Result<i32> {
    let (flags, status, name) = (
        OpenFlags::from_bits_truncate(flags),
        call.memory.read_optional::<Status>(status)?,
        read_name(call, name)?,
    );
    let kept = flags & (OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE | OpenFlags::NONBLOCK);
    call.free_descriptor()?;
    let (credentials, existing) = (call.credentials(), NAMES.borrow().get(&name).cloned());
    let (inode, queue) = match existing {
        Some(_) if flags.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE) => {
            return Err(Errno::EEXIST);
        }
        Some(found) => found
            .0
            .check(&credentials, access_needed(kept))
            .map(|()| found)?,
        None => {
            ensure(flags.contains(OpenFlags::CREATE), Errno::ENOENT)?;
            let (limits, most) = (
                status.map_or(DEFAULT_LIMITS, |status| status.limits),
                if credentials.is_capable(CAP_SYS_RESOURCE) {
                    HARD_LIMITS
                } else {
                    DEFAULT_LIMITS
                },
            );
            ensure(
                limits
                    .iter()
                    .zip(most)
                    .all(|(limit, most)| (1..=most).contains(limit)),
                Errno::EINVAL,
            )?;
            let attributes = Attributes::new(
                mode & !call.umask(),
                credentials.user.file_system,
                credentials.group.file_system,
            );
            let new = (
                Inode::unnamed(Kind::Anonymous, Content::Anonymous("[mqueue]"), attributes),
                Rc::new(Queue {
                    limits,
                    ..Queue::default()
                }),
            );
            NAMES.borrow_mut().insert(name, new.clone());
            new
        }
    };
    call.install(OpenFile::new(inode, kept, Box::new(QueueFile(queue))), true)
}

pub fn mq_unlink(call: &mut Call, name: Text) -> Result {
    let (name, mut names) = (read_name(call, name)?, NAMES.borrow_mut());
    ensure(
        call.credentials()
            .owns(names.get(&name).ok_or(Errno::ENOENT)?.0.attributes().uid),
        Errno::EACCES,
    )?;
    names.remove(&name);
    Ok(())
}

fn queue_of(open: &OpenFile) -> Result<&Queue> {
    Ok(&open.downcast::<QueueFile>().ok_or(Errno::EBADF)?.0)
}

/// `until` is a real time.
fn wait(call: &Call, open: &Rc<OpenFile>, events: Events, until: Option<u64>) -> Result<Errno> {
    ensure(!open.has(OpenFlags::NONBLOCK), Errno::EAGAIN)?;
    call.hold(open);
    queue_of(open)?.changed.add(&call.thread.task, events);
    REALTIME_SET.add(&call.thread.task, Events::all());
    Ok(call.block_until(
        until.map_or(NEVER, |time| Clock::Realtime.deadline(time)),
        OnSignal::Restart,
    ))
}

pub fn mq_timedsend(
    call: &mut Call,
    fd: Fd,
    address: u64,
    size: usize,
    priority: u32,
    until: u64,
) -> Result {
    let until = call
        .memory
        .read_optional(until)?
        .map(nanoseconds)
        .transpose()?;
    ensure(priority < PRIORITIES, Errno::EINVAL)?;
    let open = call.blocking_file(fd)?;
    let queue = queue_of(&open)?;
    ensure(open.flags.get().may_write(), Errno::EBADF)?;
    ensure(size as u64 <= queue.limits[1] as u64, Errno::EMSGSIZE)?;
    let count = queue.messages.borrow().len();
    if count as i64 >= queue.limits[0] {
        return Err(wait(call, &open, Events::WRITABLE, until)?);
    }
    queue.arrivals.update(|arrivals| arrivals + 1);
    queue.messages.borrow_mut().insert(
        (Reverse(priority), queue.arrivals.get()),
        call.memory.read_array(address, size)?,
    );
    queue.changed.wake(Events::READABLE);
    let subscriber = queue
        .subscriber
        .borrow_mut()
        .take_if(|_| count == 0 && Rc::strong_count(&queue.receivers) == 1);
    if let Some(Subscriber {
        process,
        signal: Some(signal),
        value,
    }) = subscriber
    {
        let mut info = SignalInfo::from_user(signal, SI_MESGQ, call.thread);
        info.fields[1] = value;
        let _ = process.upgrade().map(|process| process.send(info));
    }
    Ok(())
}

pub fn mq_timedreceive(
    call: &mut Call,
    fd: Fd,
    address: u64,
    size: usize,
    priority: u64,
    until: u64,
) -> Result<usize> {
    let until = call
        .memory
        .read_optional(until)?
        .map(nanoseconds)
        .transpose()?;
    let open = call.blocking_file(fd)?;
    let queue = queue_of(&open)?;
    ensure(open.flags.get().may_read(), Errno::EBADF)?;
    ensure(size as u64 >= queue.limits[1] as u64, Errno::EMSGSIZE)?;
    let mut messages = queue.messages.borrow_mut();
    let Some(first) = messages.first_entry() else {
        call.keep(queue.receivers.clone());
        return Err(wait(call, &open, Events::READABLE, until)?);
    };
    call.memory.write_bytes(address, first.get())?;
    call.memory.write_optional(priority, &first.key().0.0)?;
    queue.changed.wake(Events::WRITABLE);
    Ok(first.remove().len())
}

pub fn mq_notify(call: &mut Call, fd: Fd, event: u64) -> Result {
    let (event, open) = (
        call.memory.read_optional::<SignalEvent>(event)?,
        call.file(fd)?,
    );
    let mut subscriber = queue_of(&open)?.subscriber.borrow_mut();
    let Some(event) = event else {
        subscriber.take_if(|subscriber| subscriber.process.as_ptr() == Rc::as_ptr(call.process));
        return Ok(());
    };
    let signal = match event.method {
        SIGEV_NONE => None,
        SIGEV_SIGNAL => Signal::optional(event.signal)?,
        _ => return Err(unsupported("mq_notify with SIGEV_THREAD", Errno::EINVAL)),
    };
    let is_taken = subscriber
        .as_ref()
        .and_then(|subscriber| subscriber.process.upgrade())
        .is_some_and(|process| process.is_alive());
    ensure(!is_taken, Errno::EBUSY)?;
    *subscriber = Some(Subscriber {
        process: Rc::downgrade(call.process),
        signal,
        value: event.value,
    });
    Ok(())
}

pub fn mq_getsetattr(call: &mut Call, fd: Fd, new: u64, old: u64) -> Result {
    let (new, nonblock) = (
        call.memory.read_optional::<Status>(new)?,
        u64::from(OpenFlags::NONBLOCK.bits()),
    );
    ensure(
        new.is_none_or(|new| new.flags & !nonblock == 0),
        Errno::EINVAL,
    )?;
    let open = call.file(fd)?;
    let (queue, flags) = (
        queue_of(&open)?,
        u64::from(open.flags.get().bits()) & nonblock,
    );
    call.memory.write_optional(
        old,
        &Status {
            flags,
            limits: queue.limits,
            count: queue.messages.borrow().len() as u64,
            reserved: [0; 4],
        },
    )?;
    if let Some(new) = new {
        open.flags.update(|flags| {
            (flags - OpenFlags::NONBLOCK) | OpenFlags::from_bits_truncate(new.flags as u32)
        });
    }
    Ok(())
}
