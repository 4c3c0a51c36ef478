//! Waiting for several files at once.

use libos_task::clock::{self, MILLISECOND, NEVER};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::epoll::{Epoll, Event};
use libos_vfs::{OpenFile, OpenFlags, Time};
use linux_raw_sys::general::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, POLLNVAL};
use zerocopy::IntoBytes;

use super::signals::read_mask;
use crate::call::{Call, Fd, OnSignal};
use crate::timer::{TimeVal, nanoseconds, timespec};

libos_abi::plain_data! {
    struct PollFd {
        fd: i32,
        wanted: u16,
        found: u16,
    }
}

/// Returns what `look` counts, or waits if that is nothing. `look` is told whether to join its files' queues.
#[inline]
fn wait(
    call: &Call,
    timeout: Option<u64>,
    mask: (u64, usize),
    mut look: impl FnMut(bool) -> Result<usize>,
) -> Result<usize> {
    if mask.0 != 0 {
        call.thread
            .block_signals_during_call(read_mask(call, mask.0, mask.1)?);
    }
    let result = match look(timeout != Some(0)) {
        Ok(0) if timeout == Some(0) && libos_host::poll_if_due() => look(false),
        Ok(0) if timeout != Some(0) => {
            match call.block_until(call.deadline(timeout), OnSignal::Fail) {
                Errno::ETIMEDOUT => Ok(0),
                error => return Err(error),
            }
        }
        result => result,
    };
    // A signal that only the call's own mask lets through stays pending.
    call.thread.restore_mask();
    call.thread.task.leave_queues();
    result
}

/// The events of `open`. With `joins`, the thread will be woken for those in `wanted`.
#[inline]
fn poll_file(call: &Call, open: &OpenFile, wanted: Events, joins: bool) -> Events {
    let events = open.file.poll();
    if let Some(queue) = open
        .file
        .wait_queue()
        .filter(|_| joins && !events.intersects(wanted))
    {
        queue.add(&call.thread.task, wanted);
    }
    events
}

fn milliseconds(timeout: i32) -> Option<u64> {
    u64::try_from(timeout)
        .ok()
        .map(|timeout| timeout * MILLISECOND)
}

/// For the calls that give back what is left of their timeout once they end.
fn time_left(call: &Call, timeout: Option<u64>, result: &Result<usize>) -> Option<u64> {
    let deadline =
        call.deadline(timeout.filter(|&timeout| timeout > 0 && *result != Err(Errno::BLOCKED)));
    (deadline != NEVER).then(|| deadline.saturating_sub(clock::monotonic()))
}

fn poll_array(
    call: &Call,
    address: u64,
    count: u32,
    timeout: Option<u64>,
    mask: (u64, usize),
) -> Result<usize> {
    ensure(
        count <= call.process.max_descriptors() as u32,
        Errno::EINVAL,
    )?;
    let mut entries = call.memory.read_array::<PollFd>(address, count as usize)?;
    let result = wait(call, timeout, mask, |joins| {
        let mut ready = 0;
        for entry in &mut entries {
            let wanted =
                Events::from_bits_retain(entry.wanted.into()) | Events::ERROR | Events::HANGUP;
            libos_memory::frames::reserve(0)?;
            entry.found = match call.file(Fd(entry.fd)) {
                Ok(open) => {
                    (poll_file(call, &open, wanted, joins && ready == 0) & wanted).bits() as u16
                }
                Err(_) => POLLNVAL as u16 * u16::from(entry.fd >= 0),
            };
            ready += usize::from(entry.found != 0);
        }
        Ok(ready)
    });
    if result != Err(Errno::BLOCKED) {
        call.memory.write_bytes(address, entries.as_bytes())?;
    }
    result
}

pub fn poll(call: &mut Call, address: u64, count: u32, timeout: i32) -> Result<usize> {
    poll_array(call, address, count, milliseconds(timeout), (0, 0))
}

fn with_timespec(
    call: &Call,
    address: u64,
    run: impl FnOnce(Option<u64>) -> Result<usize>,
) -> Result<usize> {
    let timeout = call
        .memory
        .read_optional::<Time>(address)?
        .map(nanoseconds)
        .transpose()?;
    let result = run(timeout);
    let _ =
        time_left(call, timeout, &result).map(|left| call.memory.write(address, &timespec(left)));
    result
}

pub fn ppoll(
    call: &mut Call,
    address: u64,
    count: u32,
    timeout: u64,
    mask: u64,
    mask_size: usize,
) -> Result<usize> {
    with_timespec(call, timeout, |timeout| {
        poll_array(call, address, count, timeout, (mask, mask_size))
    })
}

fn select_sets(
    call: &Call,
    count: i32,
    addresses: [u64; 3],
    timeout: Option<u64>,
    mask: (u64, usize),
) -> Result<usize> {
    const EVENTS: [Events; 3] = [
        Events::READABLE.union(Events::HANGUP).union(Events::ERROR),
        Events::WRITABLE.union(Events::ERROR),
        Events::PRIORITY,
    ];
    ensure(count >= 0, Errno::EINVAL)?;
    let count = count.min(call.process.descriptors.borrow().end().max(64)) as usize;
    let [reads, writes, errors] = addresses.map(|address| {
        call.memory
            .read_array::<u64>(address, if address == 0 { 0 } else { count.div_ceil(64) })
    });
    let asked = [reads?, writes?, errors?];
    libos_memory::frames::reserve(3 * count / 8)?;
    let mut found = asked.clone();
    let ready = wait(call, timeout, mask, |joins| {
        let mut ready = 0;
        found.iter_mut().for_each(|set| set.fill(0));
        for number in 0..count {
            let sets = || {
                (0..3).filter(|&set| {
                    asked[set]
                        .get(number / 64)
                        .is_some_and(|word| word >> (number % 64) & 1 != 0)
                })
            };
            let wanted = sets().fold(Events::empty(), |wanted, set| wanted | EVENTS[set]);
            if !wanted.is_empty() {
                libos_memory::frames::reserve(0)?;
                let events = poll_file(
                    call,
                    &*call.file(Fd(number as i32))?,
                    wanted,
                    joins && ready == 0,
                );
                for set in sets().filter(|&set| events.intersects(EVENTS[set])) {
                    found[set][number / 64] |= 1 << (number % 64);
                    ready += 1;
                }
            }
        }
        Ok(ready)
    })?;
    addresses
        .iter()
        .zip(&found)
        .try_for_each(|(&address, set)| call.memory.write_bytes(address, set.as_bytes()))
        .map(|()| ready)
}

pub fn select(
    call: &mut Call,
    count: i32,
    reads: u64,
    writes: u64,
    errors: u64,
    timeout_address: u64,
) -> Result<usize> {
    let normalized = |time: TimeVal| TimeVal {
        seconds: time.seconds.saturating_add(time.microseconds / 1_000_000),
        microseconds: time.microseconds % 1_000_000,
    };
    let timeout = call
        .memory
        .read_optional(timeout_address)?
        .map(|time| nanoseconds(normalized(time).to_timespec()))
        .transpose()?;
    let result = select_sets(call, count, [reads, writes, errors], timeout, (0, 0));
    let _ = time_left(call, timeout, &result)
        .map(|left| call.memory.write(timeout_address, &TimeVal::new(left)));
    result
}

pub fn pselect(
    call: &mut Call,
    count: i32,
    reads: u64,
    writes: u64,
    errors: u64,
    timeout: u64,
    mask: u64,
) -> Result<usize> {
    let [mask, mask_size] = call.memory.read_optional(mask)?.unwrap_or([0u64; 2]);
    with_timespec(call, timeout, |timeout| {
        select_sets(
            call,
            count,
            [reads, writes, errors],
            timeout,
            (mask, mask_size as usize),
        )
    })
}

pub fn epoll_create1(call: &mut Call, flags: u32) -> Result<i32> {
    ensure(flags & !OpenFlags::CLOEXEC.bits() == 0, Errno::EINVAL)?;
    call.install(
        OpenFile::anonymous("[eventpoll]", OpenFlags::empty(), Epoll::default()),
        flags != 0,
    )
}

pub fn epoll_create(call: &mut Call, size: i32) -> Result<i32> {
    ensure(size > 0, Errno::EINVAL).and_then(|()| epoll_create1(call, 0))
}

pub fn epoll_ctl(call: &mut Call, instance: Fd, operation: i32, fd: Fd, event: u64) -> Result {
    let (instance, open) = (call.file(instance)?, call.file(fd)?);
    ensure(open.file.wait_queue().is_some(), Errno::EPERM)?;
    let epoll = instance
        .downcast::<Epoll>()
        .filter(|_| !alloc::rc::Rc::ptr_eq(&instance, &open))
        .ok_or(Errno::EINVAL)?;
    match operation as u32 {
        EPOLL_CTL_ADD => epoll.add(fd.0, &open, call.memory.read(event)?),
        EPOLL_CTL_MOD => epoll.modify(fd.0, &open, call.memory.read(event)?),
        EPOLL_CTL_DEL => epoll.remove(fd.0, &open),
        _ => Err(Errno::EINVAL),
    }
}

#[inline]
fn collect(
    call: &Call,
    fd: Fd,
    address: u64,
    limit: i32,
    timeout: Option<u64>,
    mask: (u64, usize),
) -> Result<usize> {
    ensure(limit > 0, Errno::EINVAL)?;
    let open = call.blocking_file(fd)?;
    let epoll = open.downcast::<Epoll>().ok_or(Errno::EINVAL)?;
    wait(call, timeout, mask, |joins| {
        let count = epoll.collect(limit as usize, |index, event| {
            call.memory.write(
                address.wrapping_add((index * size_of::<Event>()) as u64),
                &event,
            )
        })?;
        if let Some(queue) = libos_vfs::File::wait_queue(epoll).filter(|_| count == 0 && joins) {
            call.hold(&open);
            queue.add(&call.thread.task, Events::READABLE);
        }
        Ok(count)
    })
}

pub fn epoll_wait(
    call: &mut Call,
    fd: Fd,
    address: u64,
    limit: i32,
    timeout: i32,
) -> Result<usize> {
    epoll_pwait(call, fd, address, limit, timeout, 0, 0)
}

pub fn epoll_pwait(
    call: &mut Call,
    fd: Fd,
    address: u64,
    limit: i32,
    timeout: i32,
    mask: u64,
    mask_size: usize,
) -> Result<usize> {
    collect(
        call,
        fd,
        address,
        limit,
        milliseconds(timeout),
        (mask, mask_size),
    )
}

pub fn epoll_pwait2(
    call: &mut Call,
    fd: Fd,
    address: u64,
    limit: i32,
    timeout: u64,
    mask: u64,
    mask_size: usize,
) -> Result<usize> {
    collect(
        call,
        fd,
        address,
        limit,
        call.memory
            .read_optional(timeout)?
            .map(nanoseconds)
            .transpose()?,
        (mask, mask_size),
    )
}
