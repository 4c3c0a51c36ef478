//! System V message queues.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::Permission;
use linux_raw_sys::general::CAP_SYS_RESOURCE;
use zerocopy::IntoBytes;

use super::{
    IPC_INFO, IPC_NOWAIT, IPC_RMID, IPC_SET, IPC_STAT, MAX_OBJECTS, Permissions, Table, now,
};
use crate::call::{Call, OnSignal};
use crate::process::Pid;

const MAX_MESSAGE: usize = 8192;
const DEFAULT_CAPACITY: u64 = 16_384;
const MSG_STAT: i32 = 11;
const MSG_INFO: i32 = 12;
const MSG_STAT_ANY: i32 = 13;
const MSG_NOERROR: u32 = 0o10000;
const MSG_EXCEPT: u32 = 0o20000;
const MSG_COPY: u32 = 0o40000;

#[derive(Default)]
struct Queue {
    /// Each with its type.
    messages: RefCell<VecDeque<(i64, Vec<u8>)>>,
    bytes: Cell<u64>,
    capacity: Cell<u64>,
    /// When, and by whom.
    last_sent: Cell<(i64, Pid)>,
    last_received: Cell<(i64, Pid)>,
}

libos_abi::plain_data! {
    /// A `msqid64_ds`.
    struct Status {
        permissions: Permissions,
        times: [i64; 3],
        bytes: u64,
        count: u64,
        capacity: u64,
        last_users: [Pid; 2],
        unused: [u64; 2],
    }
}

kernel_local! {
    static QUEUES: Table<Queue> = Table::new();
}

pub fn msgget(call: &mut Call, key: i32, flags: u32) -> Result<i32> {
    QUEUES.get(
        call,
        key,
        flags,
        |_| true,
        || {
            Ok(Queue {
                capacity: Cell::new(DEFAULT_CAPACITY),
                ..Queue::default()
            })
        },
    )
}

pub fn msgsnd(call: &mut Call, id: i32, address: u64, size: usize, flags: u32) -> Result {
    let kind: i64 = call.memory.read(address)?;
    ensure(size <= MAX_MESSAGE && kind > 0, Errno::EINVAL)?;
    let object = QUEUES.find_to_wait(call, id)?;
    object.check(&call.credentials(), Permission::WRITE)?;
    let (queue, mut messages) = (&object.inner, object.inner.messages.borrow_mut());
    if (queue.bytes.get() + size as u64).max(messages.len() as u64 + 1) > queue.capacity.get() {
        ensure(flags & IPC_NOWAIT == 0, Errno::EAGAIN)?;
        return Err(call.block_on(&object.queue, OnSignal::Fail));
    }
    let text = call.memory.read_array(address + 8, size)?;
    libos_memory::frames::reserve(if messages.len() == messages.capacity() {
        2 * messages.len() * size_of::<(i64, Vec<u8>)>()
    } else {
        0
    })?;
    messages.push_back((kind, text));
    queue.bytes.update(|bytes| bytes + size as u64);
    queue.last_sent.set((now(), call.process.pid));
    object.queue.wake(Events::all());
    Ok(())
}

pub fn msgrcv(
    call: &mut Call,
    id: i32,
    address: u64,
    size: usize,
    wanted: i64,
    flags: u32,
) -> Result<usize> {
    ensure(size as isize >= 0, Errno::EINVAL)?;
    ensure(flags & MSG_COPY == 0, Errno::ENOSYS)?;
    let object = QUEUES.find_to_wait(call, id)?;
    object.check(&call.credentials(), Permission::READ)?;
    let (queue, mut messages) = (&object.inner, object.inner.messages.borrow_mut());
    let mut kinds = messages.iter().map(|(kind, _)| *kind).enumerate();
    let found = match wanted {
        ..0 => kinds
            .filter(|(_, kind)| kind.unsigned_abs() <= wanted.unsigned_abs())
            .min_by_key(|(_, kind)| *kind),
        _ => kinds.find(|(_, kind)| wanted == 0 || (*kind == wanted) == (flags & MSG_EXCEPT == 0)),
    };
    let Some((index, kind)) = found else {
        ensure(flags & IPC_NOWAIT == 0, Errno::ENOMSG)?;
        return Err(call.block_on(&object.queue, OnSignal::Fail));
    };
    let length = messages[index].1.len();
    ensure(length <= size || flags & MSG_NOERROR != 0, Errno::E2BIG)?;
    call.memory.write(address, &kind)?;
    call.memory
        .write_bytes(address + 8, &messages[index].1[..length.min(size)])?;
    messages.remove(index);
    queue.bytes.update(|bytes| bytes - length as u64);
    queue.last_received.set((now(), call.process.pid));
    object.queue.wake(Events::all());
    Ok(length.min(size))
}

pub fn msgctl(call: &mut Call, id: i32, command: i32, address: u64) -> Result<i32> {
    if let IPC_INFO | MSG_INFO = command {
        // A `msginfo`. Beside the limits, it has the numbers of queues, messages and bytes.
        let info = [
            QUEUES.sum(|_| 1),
            QUEUES.sum(|queue| queue.messages.borrow().len()),
            MAX_MESSAGE,
            DEFAULT_CAPACITY as usize,
            MAX_OBJECTS,
            0,
            QUEUES.sum(|queue| queue.bytes.get() as usize),
            0,
        ];
        return QUEUES.write_info(call, address, info.map(|value| value as u32).as_bytes());
    }
    let object = QUEUES.find(id)?;
    let queue = &object.inner;
    match command {
        IPC_RMID => QUEUES
            .mark_removed(call, &object)
            .map(|()| QUEUES.forget(&object)),
        IPC_SET => {
            let Status { capacity, .. } = call.memory.read(address)?;
            ensure(
                capacity <= DEFAULT_CAPACITY || call.is_capable(CAP_SYS_RESOURCE),
                Errno::EPERM,
            )?;
            object.set_permissions(call, address)?;
            queue.capacity.set(capacity);
            object.queue.wake(Events::all());
            Ok(())
        }
        IPC_STAT | MSG_STAT | MSG_STAT_ANY => {
            if command != MSG_STAT_ANY {
                object.check(&call.credentials(), Permission::READ)?;
            }
            let (sent, received) = (queue.last_sent.get(), queue.last_received.get());
            let status = Status {
                permissions: object.permissions.get(),
                times: [sent.0, received.0, object.changed_at.get()],
                bytes: queue.bytes.get(),
                count: queue.messages.borrow().len() as u64,
                capacity: queue.capacity.get(),
                last_users: [sent.1, received.1],
                unused: [0; 2],
            };
            call.memory.write(address, &status)
        }
        _ => Err(Errno::EINVAL),
    }?;
    Ok(if command >= MSG_STAT { id } else { 0 })
}
