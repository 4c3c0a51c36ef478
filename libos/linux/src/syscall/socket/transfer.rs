//! The calls that send and receive.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::mem::offset_of;

use libos_memory::{Buffer, IoVec};
use libos_net::{Incoming, MessageFlags, Outgoing};
use libos_task::clock::{self, SECOND};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::{OpenFile, OpenFlags};
use linux_raw_sys::general::UIO_MAXIOV;

use super::{MAX_ADDRESS, control, read_address, socket_of, write_address};
use crate::call::{Call, Data, Fd};
use crate::syscall::io::read_iovecs;

libos_abi::plain_data! {
    /// A `msghdr`.
    struct Message {
        name: u64,
        name_length: i32,
        first_padding: u32,
        parts: u64,
        part_count: usize,
        control: u64,
        control_length: usize,
        flags: u32,
        second_padding: u32,
    }
}

/// Of an `mmsghdr`, which is a `msghdr` and its result.
const BATCH_ENTRY: u64 = size_of::<Message>() as u64 + 8;

impl Message {
    fn read(call: &Call, address: u64) -> Result<(Self, Vec<IoVec>)> {
        let message: Self = call.memory.read(address)?;
        ensure(message.name == 0 || message.name_length >= 0, Errno::EINVAL)?;
        ensure(message.part_count <= UIO_MAXIOV as usize, Errno::EMSGSIZE)?;
        Ok((
            message,
            read_iovecs(call, message.parts, message.part_count)?,
        ))
    }
}

/// A transfer that has got somewhere reports that instead of an error, unless it is to wait and go on.
#[inline]
fn finish(
    call: &Call,
    open: &Rc<OpenFile>,
    flags: MessageFlags,
    events: Events,
    done: usize,
    result: Result,
) -> Result<usize> {
    let error = match result {
        Ok(()) => return Ok(done),
        Err(Errno::EAGAIN) if !flags.contains(MessageFlags::DONT_WAIT) => {
            call.wait_for(open, events)
        }
        Err(error) => error,
    };
    if error == Errno::BLOCKED {
        call.set_progress(done);
    }
    ensure(done > 0 && error != Errno::BLOCKED, error).map(|()| done)
}

#[inline]
fn send(
    call: &Call,
    open: &Rc<OpenFile>,
    mut data: Buffer,
    flags: MessageFlags,
    outgoing: &Outgoing,
) -> Result<usize> {
    let socket = socket_of(open)?;
    if call.progress() > 0 {
        data.skip(call.progress());
    }
    let result = socket.send(&mut data, flags, outgoing, call);
    if result == Err(Errno::EPIPE)
        && open.file.raises_sigpipe()
        && !flags.contains(MessageFlags::NO_SIGNAL)
    {
        call.raise_sigpipe();
    }
    finish(call, open, flags, Events::WRITABLE, data.done(), result)
}

#[inline]
fn receive(
    call: &Call,
    open: &Rc<OpenFile>,
    mut buffer: Buffer,
    mut flags: MessageFlags,
    incoming: &mut Incoming,
) -> Result<usize> {
    if open.has(OpenFlags::NONBLOCK) || flags.contains(MessageFlags::ERROR_QUEUE) {
        flags |= MessageFlags::DONT_WAIT;
    }
    if call.progress() > 0 {
        buffer.skip(call.progress());
    }
    let result = socket_of(open)?.receive(&mut buffer, flags, incoming);
    let done = finish(call, open, flags, Events::READABLE, buffer.done(), result)?;
    Ok(incoming
        .length
        .filter(|_| flags.contains(MessageFlags::TRUNCATED))
        .unwrap_or(done))
}

#[inline]
fn destination(call: &Call, address: u64, length: i32) -> Result<Option<Vec<u8>>> {
    (address != 0 && length != 0)
        .then(|| read_address(call, address, length))
        .transpose()
}

pub fn sendto(
    call: &mut Call,
    fd: Fd,
    data: Data,
    length: usize,
    flags: u32,
    address: u64,
    address_length: i32,
) -> Result<usize> {
    let open = call.blocking_file(fd)?;
    let outgoing = Outgoing {
        to: destination(call, address, address_length)?,
        ..Outgoing::default()
    };
    send(
        call,
        &open,
        Buffer::user(call.memory, data.0, length),
        MessageFlags::from_bits_retain(flags),
        &outgoing,
    )
}

pub fn recvfrom(
    call: &mut Call,
    fd: Fd,
    data: Data,
    length: usize,
    flags: u32,
    address: u64,
    address_length: u64,
) -> Result<usize> {
    let (open, mut incoming) = (call.blocking_file(fd)?, Incoming::default());
    let buffer = Buffer::user(call.memory, data.0, length);
    let count = receive(
        call,
        &open,
        buffer,
        MessageFlags::from_bits_retain(flags),
        &mut incoming,
    )?;
    if address != 0 {
        write_address(call, &incoming.from, address, address_length)?;
    }
    Ok(count)
}

/// Returns how many bytes it has sent, and whether those are all.
fn send_message(
    call: &Call,
    open: &Rc<OpenFile>,
    address: u64,
    flags: MessageFlags,
) -> Result<(usize, bool)> {
    socket_of(open)?;
    let (message, parts) = Message::read(call, address)?;
    let to = destination(
        call,
        message.name,
        message.name_length.min(MAX_ADDRESS as i32),
    )?;
    let (data, mut outgoing) = (
        Buffer::vectored(call.memory, &parts)?,
        Outgoing {
            to,
            ..Outgoing::default()
        },
    );
    // Files have gone with the first bytes, and their descriptors may be closed by now.
    if message.control_length > 0 && call.progress() == 0 {
        control::read(call, message.control, message.control_length, &mut outgoing)?;
    }
    send(call, open, data, flags, &outgoing).map(|count| (count, count == data.remaining()))
}

fn receive_message(
    call: &Call,
    open: &Rc<OpenFile>,
    address: u64,
    flags: MessageFlags,
) -> Result<usize> {
    socket_of(open)?;
    let ((message, parts), mut incoming) = (Message::read(call, address)?, Incoming::default());
    let count = receive(
        call,
        open,
        Buffer::vectored(call.memory, &parts)?,
        flags,
        &mut incoming,
    )?;
    let field = |offset: usize| address + offset as u64;
    if message.name != 0 {
        write_address(
            call,
            &incoming.from,
            message.name,
            field(offset_of!(Message, name_length)),
        )?;
    }
    let is_cloexec = flags.contains(MessageFlags::CLOEXEC);
    let length = control::write(
        call,
        message.control,
        message.control_length,
        &mut incoming,
        is_cloexec,
    );
    call.memory
        .write(field(offset_of!(Message, control_length)), &length)?;
    call.memory.write(
        field(offset_of!(Message, flags)),
        &(incoming.flags | (flags & MessageFlags::CLOEXEC)).bits(),
    )?;
    Ok(count)
}

pub fn sendmsg(call: &mut Call, fd: Fd, message: u64, flags: u32) -> Result<usize> {
    send_message(
        call,
        &call.blocking_file(fd)?,
        message,
        MessageFlags::from_bits_retain(flags),
    )
    .map(|(count, _)| count)
}

pub fn recvmsg(call: &mut Call, fd: Fd, message: u64, flags: u32) -> Result<usize> {
    receive_message(
        call,
        &call.blocking_file(fd)?,
        message,
        MessageFlags::from_bits_retain(flags),
    )
}

/// What a call for several messages remembers while it waits.
struct Batch {
    finished: Cell<usize>,
    deadline: Option<u64>,
}

impl Batch {
    fn of(call: &Call, timeout: Option<u64>) -> Rc<Self> {
        call.kept().unwrap_or_else(|| {
            Rc::new(Self {
                finished: Cell::new(0),
                deadline: timeout.map(clock::after),
            })
        })
    }
}

/// Gives `transfer` the index and address of each message in turn, until it says that no more should
/// follow. An error counts only for the first.
fn for_each_message(
    call: &Call,
    batch: &Rc<Batch>,
    messages: u64,
    count: u32,
    mut transfer: impl FnMut(usize, u64) -> Result<(usize, bool)>,
) -> Result<usize> {
    let finished = &batch.finished;
    while finished.get() < count.min(UIO_MAXIOV) as usize {
        let address = messages.wrapping_add(finished.get() as u64 * BATCH_ENTRY);
        let result = libos_memory::frames::reserve(0)
            .map_err(Errno::from)
            .and_then(|()| {
                let (length, goes_on) = transfer(finished.get(), address)?;
                call.memory
                    .write(address + size_of::<Message>() as u64, &(length as u32))
                    .map(|()| goes_on)
            });
        match result {
            Err(Errno::BLOCKED) => {
                call.keep(batch.clone());
                return Err(Errno::BLOCKED);
            }
            Err(error) => return ensure(finished.get() > 0, error).map(|()| finished.get()),
            Ok(false) => return Ok(finished.get() + 1),
            Ok(true) => finished.update(|finished| finished + 1),
        }
        if call.progress() > 0 {
            call.set_progress(0);
        }
    }
    Ok(finished.get())
}

pub fn sendmmsg(call: &mut Call, fd: Fd, messages: u64, count: u32, flags: u32) -> Result<usize> {
    let (open, flags) = (
        call.blocking_file(fd)?,
        MessageFlags::from_bits_retain(flags),
    );
    socket_of(&open)?;
    for_each_message(
        call,
        &Batch::of(call, None),
        messages,
        count,
        |_, address| send_message(call, &open, address, flags),
    )
}

/// As on Linux, the timeout is looked at only after each message, and what is left of it is written back.
pub fn recvmmsg(
    call: &mut Call,
    fd: Fd,
    messages: u64,
    count: u32,
    flags: u32,
    timeout: u64,
) -> Result<usize> {
    let (open, mut flags) = (
        call.blocking_file(fd)?,
        MessageFlags::from_bits_retain(flags),
    );
    socket_of(&open)?;
    let duration = match call.memory.read_optional::<[u64; 2]>(timeout)? {
        Some([seconds, nanoseconds]) => {
            ensure(seconds as i64 >= 0 && nanoseconds < SECOND, Errno::EINVAL)?;
            Some(seconds.saturating_mul(SECOND).saturating_add(nanoseconds))
        }
        None => None,
    };
    let batch = Batch::of(call, duration);
    for_each_message(call, &batch, messages, count, |index, address| {
        if index > 0 && flags.contains(MessageFlags::WAIT_FOR_ONE) {
            flags |= MessageFlags::DONT_WAIT;
        }
        let length = receive_message(call, &open, address, flags)?;
        let Some(left) = batch
            .deadline
            .map(|deadline| deadline.saturating_sub(clock::monotonic()))
        else {
            return Ok((length, true));
        };
        call.memory
            .write(timeout, &[left / SECOND, left % SECOND])
            .map(|()| (length, left > 0))
    })
}
