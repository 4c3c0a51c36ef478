//! The calls for priorities and CPUs. They order the enclave's own threads, and mean nothing to the host.

use alloc::rc::Rc;

use libos_core::{cpu, manifest};
use libos_task::clock::MILLISECOND;
use libos_task::{Class, Errno, Priority, Result, ensure, scheduler};
use linux_raw_sys::general::{
    CAP_SYS_NICE, PRIO_PGRP, PRIO_PROCESS, PRIO_USER, RLIMIT_NICE, RLIMIT_RTPRIO, SCHED_BATCH,
    SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RESET_ON_FORK, SCHED_RR,
};

use crate::call::Call;
use crate::process::{self, Pid, Thread};
use crate::timer::timespec;
use crate::unsupported::unsupported;

const CLASSES: [(u32, Class); 5] = [
    (SCHED_NORMAL, Class::Normal),
    (SCHED_FIFO, Class::Fifo),
    (SCHED_RR, Class::RoundRobin),
    (SCHED_BATCH, Class::Batch),
    (SCHED_IDLE, Class::Idle),
];

/// 0 is the caller.
pub fn thread_or_self(call: &Call, tid: Pid) -> Result<Rc<Thread>> {
    ensure(tid >= 0, Errno::EINVAL)?;
    process::find_thread(if tid == 0 { call.thread.tid.get() } else { tid }).ok_or(Errno::ESRCH)
}

fn check_may_change(call: &Call, thread: &Thread) -> Result {
    let (caller, target) = (call.credentials(), thread.credentials.borrow().user);
    ensure(
        caller.is_capable(CAP_SYS_NICE)
            || [target.real, target.effective].contains(&caller.user.effective),
        Errno::EPERM,
    )
}

pub fn sched_yield(call: &mut Call) -> Result {
    if scheduler::has_ready_tasks() {
        call.thread.is_yielding.set(true);
        call.thread.task.needs_attention.set(true);
    }
    Ok(())
}

pub fn getcpu(call: &mut Call, vcpu: u64, node: u64) -> Result {
    call.memory
        .write_optional(vcpu, &(cpu::index() as u32))
        .and_then(|()| call.memory.write_optional(node, &0u32))
}

fn for_each_selected(
    call: &Call,
    which: i32,
    who: i32,
    mut visit: impl FnMut(&Thread) -> Result,
) -> Result {
    let or_own = |own: i32| if who == 0 { own } else { who };
    let (group, user) = (
        or_own(call.process.group().id),
        or_own(call.credentials().user.real as i32) as u32,
    );
    match which as u32 {
        PRIO_PROCESS => return visit(&*thread_or_self(call, who).or(Err(Errno::ESRCH))?),
        which => ensure(matches!(which, PRIO_PGRP | PRIO_USER), Errno::EINVAL)?,
    }
    let mut result = Err(Errno::ESRCH);
    for process in process::all() {
        if if which as u32 == PRIO_PGRP {
            process.group().id == group
        } else {
            process.credentials.borrow().user.real == user
        } {
            process.threads().for_each(|thread| {
                result =
                    visit(&thread).and(result.or_else(|error| ensure(error == Errno::ESRCH, error)))
            });
        }
    }
    result
}

/// 20 less the lowest nice value, so that it is never negative.
pub fn getpriority(call: &mut Call, which: i32, who: i32) -> Result<i32> {
    let mut lowest = i8::MAX;
    let note = |thread: &Thread| {
        lowest = lowest.min(thread.task.priority.get().nice);
        Ok(())
    };
    for_each_selected(call, which, who, note).map(|()| 20 - i32::from(lowest))
}

pub fn setpriority(call: &mut Call, which: i32, who: i32, nice: i32) -> Result {
    let nice = nice.clamp(-20, 19) as i8;
    for_each_selected(call, which, who, |thread| {
        check_may_change(call, thread)?;
        let old = thread.task.priority.get();
        ensure(
            nice >= old.nice
                || call.is_capable(CAP_SYS_NICE)
                || (20 - nice) as u64 <= thread.process.limit(RLIMIT_NICE).soft,
            Errno::EACCES,
        )?;
        thread.task.set_priority(Priority { nice, ..old });
        Ok(())
    })
}

fn class_of(policy: u32) -> Result<Class> {
    CLASSES
        .iter()
        .find(|(number, _)| *number == policy)
        .map(|(_, class)| *class)
        .ok_or(Errno::EINVAL)
}

fn priorities(class: Class) -> core::ops::RangeInclusive<i32> {
    if matches!(class, Class::Fifo | Class::RoundRobin) {
        1..=99
    } else {
        0..=0
    }
}

pub fn priority_min(_call: &mut Call, policy: u32) -> Result<i32> {
    Ok(*priorities(class_of(policy)?).start())
}

pub fn priority_max(_call: &mut Call, policy: u32) -> Result<i32> {
    Ok(*priorities(class_of(policy)?).end())
}

fn set_class(call: &Call, tid: Pid, class: Option<Class>, parameter: u64) -> Result<Rc<Thread>> {
    // It has no thread to schedule, but it does exist.
    ensure(tid != process::INIT_PID, Errno::EPERM)?;
    let (realtime, thread): (i32, _) = (
        call.memory.read_optional(parameter)?.ok_or(Errno::EINVAL)?,
        thread_or_self(call, tid)?,
    );
    let old = thread.task.priority.get();
    let class = class.unwrap_or(old.class);
    ensure(priorities(class).contains(&realtime), Errno::EINVAL)?;
    check_may_change(call, &thread)?;
    ensure(
        call.is_capable(CAP_SYS_NICE)
            || realtime as u64
                <= thread
                    .process
                    .limit(RLIMIT_RTPRIO)
                    .soft
                    .max(old.realtime.into()),
        Errno::EPERM,
    )?;
    thread.task.set_priority(Priority {
        class,
        realtime: realtime as u8,
        ..old
    });
    Ok(thread)
}

pub fn setscheduler(call: &mut Call, tid: Pid, policy: u32, parameter: u64) -> Result {
    let thread = set_class(
        call,
        tid,
        Some(class_of(policy & !SCHED_RESET_ON_FORK)?),
        parameter,
    )?;
    thread
        .resets_priority_on_fork
        .set(policy & SCHED_RESET_ON_FORK != 0);
    Ok(())
}

pub fn setparam(call: &mut Call, tid: Pid, parameter: u64) -> Result {
    set_class(call, tid, None, parameter).map(drop)
}

pub fn getscheduler(call: &mut Call, tid: Pid) -> Result<u32> {
    let thread = thread_or_self(call, tid)?;
    let policy = CLASSES
        .iter()
        .find(|(_, class)| *class == thread.task.priority.get().class)
        .map_or(SCHED_NORMAL, |(number, _)| *number);
    Ok(policy | (SCHED_RESET_ON_FORK * u32::from(thread.resets_priority_on_fork.get())))
}

pub fn getparam(call: &mut Call, tid: Pid, parameter: u64) -> Result {
    ensure(parameter != 0, Errno::EINVAL)?;
    call.memory.write(
        parameter,
        &i32::from(thread_or_self(call, tid)?.task.priority.get().realtime),
    )
}

pub fn rr_interval(call: &mut Call, tid: Pid, address: u64) -> Result {
    let slice = match thread_or_self(call, tid)?.task.priority.get().class {
        Class::Fifo => 0,
        Class::RoundRobin => 100 * MILLISECOND,
        _ => 4 * MILLISECOND,
    };
    call.memory.write(address, &timespec(slice))
}

fn all_vcpus() -> u64 {
    u64::MAX >> (64 - manifest().vcpus)
}

pub fn getaffinity(call: &mut Call, tid: Pid, size: u32, address: u64) -> Result<usize> {
    ensure(size >= 8 && size.is_multiple_of(8), Errno::EINVAL)?;
    thread_or_self(call, tid).or(Err(Errno::ESRCH))?;
    call.memory.write(address, &all_vcpus()).map(|()| 8)
}

pub fn setaffinity(call: &mut Call, tid: Pid, size: u32, address: u64) -> Result {
    let mut set = [0; 8];
    call.memory
        .read_bytes(address, &mut set[..size.min(8) as usize])?;
    check_may_change(call, &*thread_or_self(call, tid).or(Err(Errno::ESRCH))?)?;
    match u64::from_le_bytes(set) & all_vcpus() {
        0 => Err(Errno::EINVAL),
        set if set == all_vcpus() => Ok(()),
        _ => Err(unsupported(
            "a thread that is tied to some vCPUs",
            Errno::EINVAL,
        )),
    }
}
