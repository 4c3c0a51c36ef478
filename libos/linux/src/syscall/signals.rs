//! The calls for signals.

use alloc::rc::Rc;

use libos_task::{Errno, Result, ensure};
use libos_vfs::OpenFile;
use linux_raw_sys::general::{SI_TKILL, SI_USER, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};

use super::open::descriptor_flags;
use crate::call::{Call, Fd, OnSignal};
use crate::fs::pidfd;
use crate::fs::signalfd::SignalFd;
use crate::process::{self, Group, INIT_PID, Pid, Process, Thread};
use crate::signal::{self, Action, AlternateStack, Signal, SignalInfo, SignalSet};
use crate::timer::nanoseconds;

fn check_size(size: usize) -> Result {
    ensure(size == size_of::<SignalSet>(), Errno::EINVAL)
}

pub fn read_mask(call: &Call, address: u64, size: usize) -> Result<SignalSet> {
    check_size(size)?;
    Ok(call.memory.read::<SignalSet>(address)? - SignalSet::UNBLOCKABLE)
}

pub fn sigaction(call: &mut Call, number: i32, new: u64, old: u64, size: usize) -> Result {
    check_size(size)?;
    let (signal, new) = (
        Signal::new(number)?,
        call.memory.read_optional::<Action>(new)?,
    );
    let former = call.process.action(signal);
    if let Some(new) = new {
        ensure(!SignalSet::UNBLOCKABLE.contains(signal), Errno::EINVAL)?;
        call.process.set_action(
            signal,
            Action {
                mask: new.mask - SignalSet::UNBLOCKABLE,
                ..new
            },
        );
    }
    call.memory.write_optional(old, &former)
}

pub fn sigprocmask(call: &mut Call, how: i32, new: u64, old: u64, size: usize) -> Result {
    check_size(size)?;
    let former = call.thread.blocked_signals();
    if let Some(set) = call.memory.read_optional::<SignalSet>(new)? {
        call.thread.block_signals(match how as u32 {
            SIG_BLOCK => former | set,
            SIG_UNBLOCK => former - set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    call.memory.write_optional(old, &former)
}

pub fn sigpending(call: &mut Call, address: u64, size: usize) -> Result {
    check_size(size)?;
    call.memory.write(
        address,
        &(call.thread.pending_signals() & call.thread.blocked_signals()),
    )
}

/// Its result is the RAX that it has restored.
pub fn sigreturn(call: &mut Call) -> Result<u64> {
    if signal::return_from_handler(call).is_err() {
        call.thread.force(SignalInfo::from_kernel(Signal::SEGV));
    }
    Ok(call.context.registers().gprs.rax)
}

pub fn sigaltstack(call: &mut Call, new: u64, old: u64) -> Result {
    let rsp = call.context.registers().gprs.rsp;
    let former = call.thread.signals.alternate_stack.get().status(rsp);
    call.memory
        .read_optional::<AlternateStack>(new)?
        .map_or(Ok(()), |stack| stack.install(call.thread, rsp))?;
    call.memory.write_optional(old, &former)
}

pub fn pause(call: &mut Call) -> Result {
    Err(call.block(OnSignal::Fail))
}

pub fn sigsuspend(call: &mut Call, mask: u64, size: usize) -> Result {
    call.thread
        .block_signals_during_call(read_mask(call, mask, size)?);
    pause(call)
}

pub fn sigtimedwait(
    call: &mut Call,
    set: u64,
    info_address: u64,
    timeout: u64,
    size: usize,
) -> Result<i32> {
    let (wanted, timeout) = (
        read_mask(call, set, size)?,
        call.memory
            .read_optional(timeout)?
            .map(nanoseconds)
            .transpose()?,
    );
    call.thread.signals.awaited.take();
    if let Some(info) = call.thread.take_signal(wanted) {
        return call
            .memory
            .write_optional(info_address, &info.encode())
            .map(|()| info.signal.number());
    }
    Err(
        match call.block_until(call.deadline(timeout), OnSignal::Fail) {
            Errno::BLOCKED => {
                call.thread.signals.awaited.set(wanted);
                Errno::BLOCKED
            }
            Errno::ETIMEDOUT => Errno::EAGAIN,
            error => error,
        },
    )
}

pub fn signalfd4(call: &mut Call, fd: Fd, mask: u64, size: usize, flags: u32) -> Result<i32> {
    let (mask, (flags, is_cloexec)) = (read_mask(call, mask, size)?, descriptor_flags(flags, 0)?);
    if fd.0 == -1 {
        return call.install(
            OpenFile::anonymous("[signalfd]", flags, SignalFd::new(mask)),
            is_cloexec,
        );
    }
    call.file(fd)?
        .downcast::<SignalFd>()
        .ok_or(Errno::EINVAL)?
        .set_mask(mask);
    Ok(fd.0)
}

pub fn signalfd(call: &mut Call, fd: Fd, mask: u64, size: usize) -> Result<i32> {
    signalfd4(call, fd, mask, size, 0)
}

/// What the caller sends: nothing for the number 0, which only checks; or its own `siginfo_t` if it has one.
fn message(
    call: &Call,
    number: i32,
    code: i32,
    own: Option<(u64, Pid)>,
) -> Result<Option<SignalInfo>> {
    let Some(signal) = Signal::optional(number)? else {
        return Ok(None);
    };
    let Some((address, target)) = own else {
        return Ok(Some(SignalInfo::from_user(signal, code, call.thread)));
    };
    let info = SignalInfo::read(call.memory, address, signal)?;
    // Nobody may pose as the kernel, as `kill` or as a timer to another.
    let is_marked = info.code < 0 && info.code != SI_TKILL;
    ensure(
        (is_marked || target == call.thread.tid.get()) && info.timer().is_none(),
        Errno::EPERM,
    )
    .map(|()| Some(info))
}

fn check_may_send(call: &Call, target: &Process, info: Option<SignalInfo>) -> Result {
    let continues_job = info.is_some_and(|info| info.signal == Signal::CONT)
        && target.session().id == call.process.session().id;
    ensure(
        target.pid == call.process.pid
            || continues_job
            || target.may_be_signalled_by(&call.credentials()),
        Errno::EPERM,
    )
}

fn send_to_process(call: &Call, target: &Process, info: Option<SignalInfo>) -> Result {
    check_may_send(call, target, info)?;
    info.map_or(Ok(()), |info| target.send(info))
}

/// Any of its threads' ids names a process.
fn process_of(id: Pid) -> Result<Rc<Process>> {
    process::find(id)
        .or_else(|| Some(process::find_thread(id)?.process.clone()))
        .ok_or(Errno::ESRCH)
}

pub fn kill(call: &mut Call, pid: Pid, number: i32) -> Result {
    let info = message(call, number, SI_USER as i32, None)?;
    // It succeeds if any does.
    let send = |result: Result, target: Rc<Process>| {
        send_to_process(call, &target, info).or_else(|error| result.or(Err(error)))
    };
    match pid {
        1.. => send_to_process(call, &*process_of(pid)?, info),
        -1 => process::all()
            .filter(|target| ![INIT_PID, call.process.pid].contains(&target.pid))
            .fold(Err(Errno::ESRCH), send),
        0 => call.process.group().members().fold(Err(Errno::ESRCH), send),
        _ => pid
            .checked_neg()
            .and_then(Group::find)
            .ok_or(Errno::ESRCH)?
            .members()
            .fold(Err(Errno::ESRCH), send),
    }
}

fn send_to_thread(call: &Call, pid: Option<Pid>, tid: Pid, info: Option<SignalInfo>) -> Result {
    ensure(tid > 0 && pid.is_none_or(|pid| pid > 0), Errno::EINVAL)?;
    let is_in_process = |thread: &Rc<Thread>| pid.is_none_or(|pid| pid == thread.process.pid);
    let thread = process::find_thread(tid)
        .filter(is_in_process)
        .ok_or(Errno::ESRCH)?;
    check_may_send(call, &thread.process, info)?;
    info.map_or(Ok(()), |info| thread.send(info))
}

pub fn tkill(call: &mut Call, tid: Pid, number: i32) -> Result {
    send_to_thread(call, None, tid, message(call, number, SI_TKILL, None)?)
}

pub fn tgkill(call: &mut Call, pid: Pid, tid: Pid, number: i32) -> Result {
    send_to_thread(call, Some(pid), tid, message(call, number, SI_TKILL, None)?)
}

pub fn sigqueueinfo(call: &mut Call, pid: Pid, number: i32, info: u64) -> Result {
    send_to_process(
        call,
        &*process_of(pid)?,
        message(call, number, 0, Some((info, pid)))?,
    )
}

pub fn tgsigqueueinfo(call: &mut Call, pid: Pid, tid: Pid, number: i32, info: u64) -> Result {
    send_to_thread(
        call,
        Some(pid),
        tid,
        message(call, number, 0, Some((info, tid)))?,
    )
}

pub fn pidfd_send_signal(call: &mut Call, fd: Fd, number: i32, info: u64, flags: u32) -> Result {
    ensure(flags == 0, Errno::EINVAL)?;
    let target = pidfd::process_of(&*call.file(fd)?).ok_or(Errno::EBADF)?;
    ensure(
        process::find(target.pid).is_some_and(|listed| Rc::ptr_eq(&listed, &target)),
        Errno::ESRCH,
    )?;
    send_to_process(
        call,
        &target,
        message(
            call,
            number,
            SI_USER as i32,
            (info != 0).then_some((info, target.pid)),
        )?,
    )
}
