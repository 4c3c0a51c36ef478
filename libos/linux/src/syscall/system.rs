//! The calls that tell of the system, of limits, and of what a process has used.

use alloc::vec::Vec;
use core::cell::RefCell;

use libos_core::{PAGE, kernel_local, pool};
use libos_memory::Buffer;
use libos_task::clock::{self, SECOND};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{
    CAP_SYS_ADMIN, CAP_SYS_RESOURCE, GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM, RLIMIT_NOFILE,
    RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD,
};

use super::identity::process_or_self;
use crate::call::{Call, Data};
use crate::fs;
use crate::process::{LIMITS, Limit, MAX_DESCRIPTORS, Pid, Thread, Usage};
use crate::timer::{TICKS_PER_SECOND, TimeVal};
use crate::unsupported::unsupported;

/// The Linux whose behaviour this follows.
pub const RELEASE: &str = "6.1.0-motte";
pub const VERSION: &str = concat!("#1 SMP Motte ", env!("CARGO_PKG_VERSION"));
const MAX_NAME: usize = 64;

kernel_local! {
    static HOST_NAME: RefCell<Vec<u8>> = RefCell::new(Vec::new());
}

pub fn host_name() -> Vec<u8> {
    HOST_NAME.borrow().clone()
}

pub fn set_host_name(name: &[u8]) {
    HOST_NAME.replace(name.iter().copied().take(MAX_NAME).collect());
}

pub fn sethostname(call: &mut Call, name: u64, length: usize) -> Result {
    ensure(call.is_capable(CAP_SYS_ADMIN), Errno::EPERM)?;
    ensure(length <= MAX_NAME, Errno::EINVAL)?;
    call.memory
        .read_array(name, length)
        .map(|name| set_host_name(&name))
}

pub fn uname(call: &mut Call, address: u64) -> Result {
    let fields = [
        b"Linux",
        &host_name()[..],
        RELEASE.as_bytes(),
        VERSION.as_bytes(),
        b"x86_64",
        b"(none)",
    ];
    call.memory.write(
        address,
        &fields.map(|field| {
            core::array::from_fn::<u8, { MAX_NAME + 1 }, _>(|index| {
                field.get(index).copied().unwrap_or(0)
            })
        }),
    )
}

pub fn sysinfo(call: &mut Call, address: u64) -> Result {
    let ((total, free), mut words) = (pool::total_and_free(), [0; 14]);
    (words[0], words[4], words[5]) = (
        clock::monotonic().div_ceil(SECOND),
        total as u64 * PAGE,
        free as u64 * PAGE,
    );
    // The number of threads, and the unit of the sizes.
    (words[10], words[13]) = (Thread::count().min(0xffff) as u64, 1);
    call.memory.write(address, &words)
}

pub fn getrandom(call: &mut Call, data: Data, length: usize, flags: u32) -> Result<usize> {
    ensure(
        flags & !(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE) == 0,
        Errno::EINVAL,
    )?;
    let mut buffer = Buffer::user(call.memory, data.0, length);
    let result = fs::fill_random(&mut buffer);
    if buffer.done() > 0 {
        Ok(buffer.done())
    } else {
        result.map(|()| 0)
    }
}

pub fn personality(_call: &mut Call, persona: u32) -> Result {
    if matches!(persona, 0 | u32::MAX) {
        Ok(())
    } else {
        Err(unsupported("another personality", Errno::EINVAL))
    }
}

pub fn prlimit(call: &mut Call, pid: Pid, resource: i32, new: u64, old: u64) -> Result {
    let (resource, new, target, credentials) = (
        resource as u32,
        call.memory.read_optional::<Limit>(new)?,
        process_or_self(call, pid)?,
        call.credentials(),
    );
    ensure((resource as usize) < LIMITS, Errno::EINVAL)?;
    ensure(
        target.pid == call.process.pid || target.may_be_inspected_by(&credentials),
        Errno::EPERM,
    )?;
    let former = target.limit(resource);
    if let Some(new) = new {
        ensure(new.soft <= new.hard, Errno::EINVAL)?;
        ensure(
            (new.hard <= former.hard || credentials.is_capable(CAP_SYS_RESOURCE))
                && (resource != RLIMIT_NOFILE || new.hard <= MAX_DESCRIPTORS),
            Errno::EPERM,
        )?;
        target.set_limit(resource as usize, new);
    }
    call.memory.write_optional(old, &former)
}

pub fn getrlimit(call: &mut Call, resource: i32, address: u64) -> Result {
    ensure(address != 0, Errno::EFAULT).and_then(|()| prlimit(call, 0, resource, 0, address))
}

pub fn setrlimit(call: &mut Call, resource: i32, address: u64) -> Result {
    ensure(address != 0, Errno::EFAULT).and_then(|()| prlimit(call, 0, resource, address, 0))
}

/// An `rusage`.
pub fn resource_usage(usage: &Usage) -> [i64; 18] {
    let (time, mut words) = (TimeVal::new(usage.cpu_time.get()), [0; 18]);
    (words[0], words[1]) = (time.seconds, time.microseconds);
    (words[4], words[8]) = (
        (usage.pages.get() as u64 * PAGE / 1024) as i64,
        usage.faults.get() as i64,
    );
    words
}

pub fn getrusage(call: &mut Call, who: i32, address: u64) -> Result {
    let usage = match who {
        RUSAGE_CHILDREN => call.process.children_usage.clone(),
        _ if who as u32 == RUSAGE_SELF => call.process.own_usage(),
        _ if who as u32 == RUSAGE_THREAD => Usage {
            cpu_time: call.thread.task.cpu_time().into(),
            ..call.process.own_usage()
        },
        _ => return Err(Errno::EINVAL),
    };
    call.memory.write(address, &resource_usage(&usage))
}

pub fn times(call: &mut Call, address: u64) -> Result<i64> {
    let ticks = |time: u64| (time / (SECOND / TICKS_PER_SECOND)) as i64;
    call.memory.write_optional(
        address,
        &[
            ticks(call.process.cpu_time()),
            0,
            ticks(call.process.children_usage.cpu_time.get()),
            0,
        ],
    )?;
    Ok(ticks(clock::monotonic()))
}
