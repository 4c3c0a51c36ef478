//! System V semaphores.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_memory::frames;
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::Permission;
use zerocopy::IntoBytes;

use super::{
    IPC_INFO, IPC_NOWAIT, IPC_RMID, IPC_SET, IPC_STAT, MAX_OBJECTS, Object, Permissions, Table, now,
};
use crate::call::{Call, OnSignal};
use crate::process::{self, Pid};
use crate::timer::nanoseconds;

const MAX_SEMAPHORES: usize = 32_000;
const MAX_OPERATIONS: usize = 500;
const MAX_VALUE: i32 = 32_767;
const SEM_UNDO: u16 = 0x1000;
const GETPID: i32 = 11;
const GETVAL: i32 = 12;
const GETALL: i32 = 13;
const GETNCNT: i32 = 14;
const GETZCNT: i32 = 15;
const SETVAL: i32 = 16;
const SETALL: i32 = 17;
const SEM_STAT: i32 = 18;
const SEM_INFO: i32 = 19;
const SEM_STAT_ANY: i32 = 20;

#[derive(Clone, Default)]
struct Semaphore {
    value: Cell<i32>,
    last_user: Cell<Pid>,
    /// How many wait for it to rise, and for it to be zero.
    waiters: [Cell<u32>; 2],
}

struct Set {
    semaphores: Vec<Semaphore>,
    used_at: Cell<i64>,
}

libos_abi::plain_data! {
    /// A `sembuf`.
    struct Operation {
        index: u16,
        change: i16,
        flags: u16,
    }

    /// A `semid64_ds`.
    struct Status {
        permissions: Permissions,
        times: [i64; 4],
        count: u64,
        unused: [u64; 2],
    }
}

kernel_local! {
    static SETS: Table<Set> = Table::new();
}

/// What SEM_UNDO will add when a process ends, by set and index.
#[derive(Default)]
pub struct Adjustments(RefCell<BTreeMap<(i32, u16), i32>>);

impl Adjustments {
    pub fn apply(&self, pid: Pid) {
        for ((id, index), adjustment) in self.0.take() {
            if let Ok(set) = SETS.find(id) {
                let semaphore = &set.inner.semaphores[usize::from(index)];
                semaphore
                    .value
                    .update(|value| value.saturating_add(adjustment).clamp(0, MAX_VALUE));
                semaphore.last_user.set(pid);
                set.queue.wake(Events::all());
            }
        }
    }
}

/// Counts a call among a semaphore's waiters.
struct Waiting(Rc<Object<Set>>, Operation);

impl Waiting {
    fn count(&self) -> &Cell<u32> {
        &self.0.inner.semaphores[usize::from(self.1.index)].waiters[usize::from(self.1.change == 0)]
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.count().update(|count| count - 1);
    }
}

pub fn semget(call: &mut Call, key: i32, count: i32, flags: u32) -> Result<i32> {
    let count = usize::try_from(count)
        .ok()
        .filter(|&count| count <= MAX_SEMAPHORES)
        .ok_or(Errno::EINVAL)?;
    SETS.get(
        call,
        key,
        flags,
        |set| count <= set.semaphores.len(),
        || {
            ensure(count > 0, Errno::EINVAL)?;
            frames::reserve(count * size_of::<Semaphore>())?;
            Ok(Set {
                semaphores: alloc::vec![Semaphore::default(); count],
                used_at: Cell::new(0),
            })
        },
    )
}

/// Does all of them, or none and returns the one that cannot be done.
fn try_operations(
    semaphores: &[Semaphore],
    operations: &[Operation],
) -> core::result::Result<(), Operation> {
    let value_of = |operation: &Operation| &semaphores[usize::from(operation.index)].value;
    for (position, operation) in operations.iter().enumerate() {
        let new = value_of(operation).get() + i32::from(operation.change);
        if !(0..=MAX_VALUE).contains(&new) || (operation.change == 0 && new != 0) {
            operations[..position]
                .iter()
                .for_each(|done| value_of(done).update(|value| value - i32::from(done.change)));
            return Err(*operation);
        }
        value_of(operation).set(new);
    }
    Ok(())
}

pub fn semtimedop(call: &mut Call, id: i32, address: u64, count: usize, timeout: u64) -> Result {
    ensure(count > 0, Errno::EINVAL)?;
    ensure(count <= MAX_OPERATIONS, Errno::E2BIG)?;
    let (operations, timeout) = (
        call.memory.read_array::<Operation>(address, count)?,
        call.memory
            .read_optional(timeout)?
            .map(nanoseconds)
            .transpose()?,
    );
    let set = SETS.find_to_wait(call, id)?;
    let semaphores = &set.inner.semaphores;
    ensure(
        operations
            .iter()
            .all(|operation| usize::from(operation.index) < semaphores.len()),
        Errno::EFBIG,
    )?;
    set.check(
        &call.credentials(),
        if operations.iter().any(|operation| operation.change != 0) {
            Permission::WRITE
        } else {
            Permission::READ
        },
    )?;
    if let Err(stuck) = try_operations(semaphores, &operations) {
        ensure(stuck.change <= 0, Errno::ERANGE)?;
        ensure(u32::from(stuck.flags) & IPC_NOWAIT == 0, Errno::EAGAIN)?;
        let waiting = Waiting(set.clone(), stuck);
        waiting.count().update(|count| count + 1);
        call.keep(Rc::new(waiting));
        set.queue.add(&call.thread.task, Events::all());
        return Err(
            match call.block_until(call.deadline(timeout), OnSignal::Fail) {
                Errno::ETIMEDOUT => Errno::EAGAIN,
                error => error,
            },
        );
    }
    for operation in operations {
        semaphores[usize::from(operation.index)]
            .last_user
            .set(call.process.pid);
        if operation.flags & SEM_UNDO != 0 {
            let mut adjustments = call.process.semaphore_adjustments.0.borrow_mut();
            let adjustment = adjustments.entry((id, operation.index)).or_default();
            *adjustment = adjustment.saturating_sub(operation.change.into());
        }
    }
    set.inner.used_at.set(now());
    set.queue.wake(Events::all());
    Ok(())
}

pub fn semop(call: &mut Call, id: i32, address: u64, count: usize) -> Result {
    semtimedop(call, id, address, count, 0)
}

fn set_values(
    call: &Call,
    set: &Object<Set>,
    first: usize,
    values: impl ExactSizeIterator<Item = i32> + Clone,
) -> Result {
    ensure(
        values.clone().all(|value| (0..=MAX_VALUE).contains(&value)),
        Errno::ERANGE,
    )?;
    let indexes = (set.id, first as u16)..(set.id, (first + values.len()) as u16);
    process::all().for_each(|process| {
        process
            .semaphore_adjustments
            .0
            .borrow_mut()
            .extract_if(indexes.clone(), |_, _| true)
            .for_each(drop)
    });
    for (semaphore, value) in set.inner.semaphores[first..].iter().zip(values) {
        semaphore.value.set(value);
        semaphore.last_user.set(call.process.pid);
    }
    set.changed_at.set(now());
    set.queue.wake(Events::all());
    Ok(())
}

pub fn semctl(call: &mut Call, id: i32, index: i32, command: i32, argument: u64) -> Result<i32> {
    if let IPC_INFO | SEM_INFO = command {
        let (most, highest) = (MAX_OBJECTS * MAX_SEMAPHORES, MAX_VALUE as usize);
        let (sets, semaphores) = match command {
            SEM_INFO => (SETS.sum(|_| 1), SETS.sum(|set| set.semaphores.len())),
            _ => (0, highest),
        };
        // A `seminfo`.
        let info = [
            most,
            MAX_OBJECTS,
            most,
            most,
            MAX_SEMAPHORES,
            MAX_OPERATIONS,
            MAX_OPERATIONS,
            sets,
            highest,
            semaphores,
        ];
        return SETS.write_info(call, argument, info.map(|value| value as u32).as_bytes());
    }
    let set = SETS.find(id)?;
    let (semaphores, one) = (&set.inner.semaphores, || {
        set.inner
            .semaphores
            .get(index as usize)
            .ok_or(Errno::EINVAL)
    });
    match command {
        IPC_RMID | IPC_SET | SEM_STAT_ANY => {}
        SETVAL | SETALL => set.check(&call.credentials(), Permission::WRITE)?,
        _ => set.check(&call.credentials(), Permission::READ)?,
    }
    match command {
        GETVAL => return Ok(one()?.value.get()),
        GETPID => return Ok(one()?.last_user.get()),
        GETNCNT | GETZCNT => {
            return Ok(one()?.waiters[usize::from(command == GETZCNT)].get() as i32);
        }
        GETALL => (0..).zip(semaphores).try_for_each(|(index, semaphore)| {
            call.memory.write(
                argument.wrapping_add(2 * index),
                &(semaphore.value.get() as u16),
            )
        }),
        SETVAL => one()
            .and_then(|_| set_values(call, &set, index as usize, [argument as i32].into_iter())),
        SETALL => set_values(
            call,
            &set,
            0,
            call.memory
                .read_array::<u16>(argument, semaphores.len())?
                .iter()
                .map(|&value| value.into()),
        ),
        IPC_RMID => SETS.mark_removed(call, &set).map(|()| SETS.forget(&set)),
        IPC_SET => set.set_permissions(call, argument),
        IPC_STAT | SEM_STAT | SEM_STAT_ANY => {
            let times = [set.inner.used_at.get(), 0, set.changed_at.get(), 0];
            call.memory.write(
                argument,
                &Status {
                    permissions: set.permissions.get(),
                    times,
                    count: semaphores.len() as u64,
                    unused: [0; 2],
                },
            )
        }
        _ => Err(Errno::EINVAL),
    }?;
    Ok(if command >= SEM_STAT { id } else { 0 })
}
