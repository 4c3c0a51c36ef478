//! The calls for futexes.

use libos_task::clock::{NEVER, REALTIME_SET};
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::general::{
    FUTEX_CLOCK_REALTIME, FUTEX_CMP_REQUEUE, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_OWNER_DIED,
    FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_TID_MASK, FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI,
    FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAITERS, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
};

use crate::call::{Call, OnSignal};
use crate::futex::{self, ANY_BITS, Key, Waiter};
use crate::process::{self, Pid};
use crate::timer::{Clock, nanoseconds};
use crate::unsupported::unsupported;

const ROBUST_LIST_HEAD: usize = 24;

/// The monotonic time at which a wait ends. `clock` is `None` for a relative time.
#[inline]
fn deadline(call: &Call, address: u64, clock: Option<Clock>) -> Result<u64> {
    let Some(time) = call
        .memory
        .read_optional(address)?
        .map(nanoseconds)
        .transpose()?
    else {
        return Ok(NEVER);
    };

    Ok(clock.map_or_else(|| call.deadline(Some(time)), |clock| clock.deadline(time)))
}

/// `prepare` looks at the word, and returns whether to wait.
#[inline]
fn wait(
    call: &Call,
    key: Key,
    bits: u32,
    timeout: (u64, Option<Clock>),
    prepare: impl FnOnce() -> Result<bool>,
) -> Result<usize> {
    let waiter = call.kept::<Waiter>();
    if waiter.as_ref().is_some_and(|waiter| waiter.was_woken()) {
        return Ok(0);
    }
    let is_realtime = timeout.0 != 0 && matches!(timeout.1, Some(Clock::Realtime));
    let deadline = deadline(call, timeout.0, timeout.1)?;
    if waiter.is_none() {
        if !prepare()? {
            return Ok(0);
        }
        call.keep(Waiter::enqueue(call.thread, key, bits));
    }
    if is_realtime {
        REALTIME_SET.add(&call.thread.task, Events::all());
    }
    let error = call.block_until(
        deadline,
        if deadline == NEVER {
            OnSignal::Restart
        } else {
            OnSignal::Fail
        },
    );
    // A wake-up must not go to a thread that has stopped waiting, while its vCPU sees to other things.
    if error != Errno::BLOCKED {
        call.keep(alloc::rc::Rc::new(()));
    }
    Err(error)
}

/// Takes a lock that names its owner, or marks that someone waits. Returns whether it must wait.
fn try_lock(call: &Call, address: u64, marks_waiter: bool) -> Result<bool> {
    let tid = call.thread.tid.get() as u32;
    let old = futex::update(call.memory, address, |word| match word & FUTEX_TID_MASK {
        0 => Some(word & (FUTEX_OWNER_DIED | FUTEX_WAITERS) | tid),
        owner => (owner != tid && marks_waiter).then_some(word | FUTEX_WAITERS),
    })?;
    let owner = old & FUTEX_TID_MASK;
    ensure(owner != tid, Errno::EDEADLK)?;
    ensure(
        owner == 0 || process::find_thread(owner as Pid).is_some(),
        Errno::ESRCH,
    )
    .map(|()| owner != 0)
}

/// Does FUTEX_WAKE_OP's operation on the word, and returns whether its old value passes the comparison.
fn operate(call: &Call, address: u64, encoded: u32) -> Result<bool> {
    let (operand, compared) = ((encoded as i32) << 8 >> 20, (encoded as i32) << 20 >> 20);
    let operand = if encoded >> 31 != 0 {
        1 << (operand & 31)
    } else {
        operand as u32
    };
    let (operation, comparison) = ((encoded >> 28 & 7) as usize, (encoded >> 24 & 15) as usize);
    ensure(operation < 5 && comparison < 6, Errno::ENOSYS)?;
    let old = futex::update(call.memory, address, |old| {
        Some(
            [
                operand,
                old.wrapping_add(operand),
                old | operand,
                old & !operand,
                old ^ operand,
            ][operation],
        )
    })? as i32;
    Ok([
        old == compared,
        old != compared,
        old < compared,
        old <= compared,
        old > compared,
        old >= compared,
    ][comparison])
}

pub fn futex(
    call: &mut Call,
    address: u64,
    operation: u32,
    value: i32,
    fourth: u64,
    other: u64,
    last: u32,
) -> Result<usize> {
    let key_at = |address| Key::new(call.memory, address, operation & FUTEX_PRIVATE_FLAG != 0);
    let clock = if operation & FUTEX_CLOCK_REALTIME != 0 {
        Clock::Realtime
    } else {
        Clock::Monotonic
    };
    let check_word = |expected: u32| {
        ensure(call.memory.read::<u32>(address)? == expected, Errno::EAGAIN).map(|()| true)
    };
    let (key, count) = (key_at(address)?, value.max(1) as usize);
    match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if last == 0 => Err(Errno::EINVAL),
        FUTEX_WAIT => wait(call, key, ANY_BITS, (fourth, None), || {
            check_word(value as u32)
        }),
        FUTEX_WAIT_BITSET => wait(call, key, last, (fourth, Some(clock)), || {
            check_word(value as u32)
        }),
        FUTEX_WAKE => Ok(futex::wake(key, count, ANY_BITS)),
        FUTEX_WAKE_BITSET => Ok(futex::wake(key, count, last)),
        command @ (FUTEX_REQUEUE | FUTEX_CMP_REQUEUE) => {
            ensure(value >= 0 && fourth as i32 >= 0, Errno::EINVAL)?;
            let target = key_at(other)?;
            (command == FUTEX_CMP_REQUEUE)
                .then(|| check_word(last))
                .transpose()?;
            Ok(futex::wake(key, value as usize, ANY_BITS)
                + futex::requeue(key, target, fourth as u32 as usize))
        }
        FUTEX_WAKE_OP => {
            let (target, passes) = (key_at(other)?, operate(call, other, last)?);
            Ok(futex::wake(key, count, ANY_BITS)
                + futex::wake(
                    target,
                    if passes {
                        (fourth as i32).max(1) as usize
                    } else {
                        0
                    },
                    ANY_BITS,
                ))
        }
        command @ (FUTEX_LOCK_PI | FUTEX_LOCK_PI2) => {
            let clock = if command == FUTEX_LOCK_PI {
                Clock::Realtime
            } else {
                clock
            };
            // No signal makes this fail.
            wait(call, key, ANY_BITS, (fourth, Some(clock)), || {
                try_lock(call, address, true)
            })
            .map_err(|error| match error {
                Errno::ERESTARTSYS | Errno::ERESTARTNOHAND => Errno::ERESTARTNOINTR,
                error => error,
            })
        }
        FUTEX_TRYLOCK_PI => ensure(!try_lock(call, address, false)?, Errno::EAGAIN).map(|()| 0),
        FUTEX_UNLOCK_PI => {
            ensure(
                call.memory.read::<u32>(address)? & FUTEX_TID_MASK == call.thread.tid.get() as u32,
                Errno::EPERM,
            )?;
            futex::hand_over(call.memory, address, key, 0).map(|()| 0)
        }
        _ => Err(unsupported(
            "a futex operation that requeues to a PI lock",
            Errno::ENOSYS,
        )),
    }
}

pub fn set_tid_address(call: &mut Call, address: u64) -> Result<Pid> {
    call.thread.tid_address.set(address);
    Ok(call.thread.tid.get())
}

pub fn set_robust_list(call: &mut Call, head: u64, size: usize) -> Result {
    ensure(size == ROBUST_LIST_HEAD, Errno::EINVAL).map(|()| call.thread.robust_list.set(head))
}

pub fn get_robust_list(call: &mut Call, tid: Pid, head: u64, size: u64) -> Result {
    let thread = super::scheduling::thread_or_self(call, tid)?;
    ensure(
        thread.process.pid == call.process.pid
            || thread.process.may_be_inspected_by(&call.credentials()),
        Errno::EPERM,
    )?;
    call.memory
        .write(size, &ROBUST_LIST_HEAD)
        .and_then(|()| call.memory.write(head, &thread.robust_list.get()))
}
