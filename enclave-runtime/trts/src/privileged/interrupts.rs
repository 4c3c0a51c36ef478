//! Counting interrupts. Single-stepping and most cache attacks need a great many.

use motte_abi::call::Status;
use motte_abi::leaf::PRIVILEGED_INFO;

use super::{is_available, require};
use crate::{crash, leaf, thread::Thread};

/// `motte_interrupt_guard_t`.
#[repr(C)]
struct Guard {
    limit: u64,
    alarm: Option<extern "C" fn(interrupts: u64)>,
    /// The TCS of the last check, and its count then.
    tcs: usize,
    count: u64,
}

fn with_count<T>(target: Option<T>, action: impl FnOnce(T, u64)) -> Status {
    let outcome = require(is_available(), Status::FEATURE_NOT_SUPPORTED).and_then(|()| {
        let target = target.ok_or(Status::INVALID_PARAMETER)?;
        // SAFETY: the leaf has no operands.
        let [.., count] = unsafe { leaf::enclu([PRIVILEGED_INFO as usize, 0, 0, 0]) };
        action(target, count as u64);
        Ok(())
    });
    outcome.err().unwrap_or(Status::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn motte_interrupt_count(target: Option<&mut u64>) -> Status {
    with_count(target, |target, count| *target = count)
}

#[unsafe(no_mangle)]
extern "C" fn motte_check_interrupts(guard: Option<&mut Guard>) -> Status {
    with_count(guard, |guard, count| {
        let tcs = Thread::current().tcs();
        let interrupts = if guard.tcs == tcs {
            count.wrapping_sub(guard.count)
        } else {
            0
        };
        (guard.tcs, guard.count) = (tcs, count);
        if interrupts > guard.limit {
            guard.alarm.unwrap_or_else(|| crash::abort())(interrupts);
        }
    })
}
