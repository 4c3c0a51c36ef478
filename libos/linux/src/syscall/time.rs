//! The calls for clocks, sleeping and timers.

use alloc::rc::Rc;
use core::cell::Cell;

use libos_task::clock::{self, NEVER, REALTIME_SET, SECOND};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::{OpenFile, Time};
use linux_raw_sys::general::{
    CAP_SYS_TIME, CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_THREAD_CPUTIME_ID,
    ITIMER_REAL, RLIMIT_SIGPENDING, SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD, SIGEV_THREAD_ID,
    TFD_TIMER_ABSTIME, TIMER_ABSTIME,
};

use super::open::descriptor_flags;
use crate::call::{Call, Fd, OnSignal};
use crate::fs::timerfd::TimerFd;
use crate::signal::{Signal, SignalEvent, SignalInfo};
use crate::timer::{
    Clock, IntervalTimer, PosixTimer, Setting, TICKS_PER_SECOND, TimeVal, nanoseconds, timespec,
};
use crate::unsupported::unsupported;

pub fn clock_gettime(call: &mut Call, id: i32, address: u64) -> Result {
    let now = if id as u32 == CLOCK_MONOTONIC {
        clock::monotonic()
    } else {
        Clock::from_id(id, call.thread)?.now()
    };
    call.memory.write(address, &timespec(now))
}

pub fn clock_getres(call: &mut Call, id: i32, address: u64) -> Result {
    Clock::from_id(id, call.thread).and_then(|_| call.memory.write_optional(address, &timespec(1)))
}

pub fn gettimeofday(call: &mut Call, address: u64, zone: u64) -> Result {
    call.memory
        .write_optional(address, &TimeVal::new(clock::realtime()))
        .and_then(|()| call.memory.write_optional(zone, &0u64))
}

pub fn time(call: &mut Call, address: u64) -> Result<i64> {
    let seconds = Time::now().seconds;
    call.memory
        .write_optional(address, &seconds)
        .map(|()| seconds)
}

fn set_realtime(call: &Call, time: Time) -> Result {
    let time = nanoseconds(time)?;
    ensure(time < NEVER / 2, Errno::EINVAL)?;
    ensure(call.is_capable(CAP_SYS_TIME), Errno::EPERM).map(|()| clock::set_realtime(time))
}

pub fn clock_settime(call: &mut Call, id: i32, address: u64) -> Result {
    ensure(id as u32 == CLOCK_REALTIME, Errno::EINVAL)?;
    set_realtime(call, call.memory.read(address)?)
}

pub fn settimeofday(call: &mut Call, address: u64) -> Result {
    set_realtime(
        call,
        call.memory
            .read_optional::<TimeVal>(address)?
            .ok_or(Errno::EINVAL)?
            .to_timespec(),
    )
}

libos_abi::plain_data! {
    /// A `timex`.
    #[derive(Default)]
    struct Adjustment {
        modes: u64,
        offset_and_frequency: [i64; 2],
        errors: [i64; 2],
        status: u64,
        constant: i64,
        precision: i64,
        tolerance: i64,
        time: TimeVal,
        tick: u64,
        pulse_per_second: [u64; 14],
    }
}

/// It answers as a Linux whose clock nothing has adjusted.
pub fn clock_adjtime(call: &mut Call, id: i32, address: u64) -> Result<i32> {
    const ADJ_OFFSET_SS_READ: u32 = 0xa001;
    const STA_UNSYNC: u64 = 0x40;
    const TIME_ERROR: i32 = 5;
    let Adjustment { modes, .. } = call.memory.read(address)?;
    Clock::from_id(id, call.thread)?;
    ensure(id as u32 == CLOCK_REALTIME, Errno::EOPNOTSUPP)?;
    if !matches!(modes as u32, 0 | ADJ_OFFSET_SS_READ) {
        return Err(unsupported("adjusting the clock", Errno::EPERM));
    }
    let state = Adjustment {
        modes,
        errors: [16_000_000; 2],
        status: STA_UNSYNC,
        constant: 2,
        precision: 1,
        tolerance: 500 << 16,
        time: TimeVal::new(clock::realtime()),
        tick: 1_000_000 / TICKS_PER_SECOND,
        ..Adjustment::default()
    };
    call.memory.write(address, &state).map(|()| TIME_ERROR)
}

pub fn adjtimex(call: &mut Call, address: u64) -> Result<i32> {
    clock_adjtime(call, CLOCK_REALTIME as i32, address)
}

pub fn clock_nanosleep(
    call: &mut Call,
    id: i32,
    flags: u32,
    request: u64,
    remainder: u64,
) -> Result {
    ensure(id as u32 != CLOCK_THREAD_CPUTIME_ID, Errno::EOPNOTSUPP)?;
    let (clock, is_absolute) = (Clock::from_id(id, call.thread)?, flags & TIMER_ABSTIME != 0);
    ensure(
        !matches!(&clock, Clock::Thread(task) if Rc::ptr_eq(task, &call.thread.task)),
        Errno::EINVAL,
    )?;
    let clock = if !is_absolute && matches!(clock, Clock::Realtime) {
        Clock::Monotonic
    } else {
        clock
    };
    // The request and the remainder may be the same variable.
    let end = match call.kept::<u64>() {
        Some(end) => *end,
        None => nanoseconds(call.memory.read(request)?)?
            .saturating_add(if is_absolute { 0 } else { clock.now() })
            .min(NEVER),
    };
    call.keep(Rc::new(end));
    if matches!(clock, Clock::Realtime) {
        REALTIME_SET.add(&call.thread.task, Events::all());
    }
    let deadline = clock.deadline(end);
    if deadline == 0 {
        return Ok(());
    }
    call.thread.task.wake_at(deadline);
    let error = call.block(OnSignal::Fail);
    if error != Errno::BLOCKED && !is_absolute {
        call.memory
            .write_optional(remainder, &timespec(end.saturating_sub(clock.now())))?;
    }
    Err(error)
}

pub fn nanosleep(call: &mut Call, request: u64, remainder: u64) -> Result {
    clock_nanosleep(call, CLOCK_MONOTONIC as i32, 0, request, remainder)
}

pub fn alarm(call: &mut Call, seconds: u32) -> Result<i64> {
    let left = call
        .process
        .interval_timer(ITIMER_REAL as i32)?
        .set(
            Setting {
                interval: 0,
                value: u64::from(seconds) * SECOND,
            },
            false,
        )
        .value;
    Ok(((left + SECOND / 2) / SECOND).max((left > 0).into()) as i64)
}

fn itimerval(setting: Setting) -> [TimeVal; 2] {
    [setting.interval, setting.value]
        .map(|time| TimeVal::new(time.next_multiple_of(clock::MICROSECOND)))
}

pub fn getitimer(call: &mut Call, which: i32, address: u64) -> Result {
    call.memory.write(
        address,
        &itimerval(call.process.interval_timer(which)?.get()),
    )
}

pub fn setitimer(call: &mut Call, which: i32, new: u64, old: u64) -> Result {
    let setting = Setting::new(
        call.memory
            .read_optional::<[TimeVal; 2]>(new)?
            .unwrap_or_default()
            .map(TimeVal::to_timespec),
    )?;
    let setting = if setting.value == 0 {
        Setting::default()
    } else {
        setting
    };
    call.memory.write_optional(
        old,
        &itimerval(call.process.interval_timer(which)?.set(setting, false)),
    )
}

pub fn timer_create(call: &mut Call, clock: i32, event: u64, id_address: u64) -> Result {
    let (timers, clock, event) = (
        &call.process.timers,
        Clock::from_id(clock, call.thread)?,
        call.memory.read_optional::<SignalEvent>(event)?,
    );
    let id = timers.next_id.get();
    ensure(
        id < i32::MAX
            && (timers.posix.borrow().len() as u64) < call.process.limit(RLIMIT_SIGPENDING).soft,
        Errno::EAGAIN,
    )?;
    let (signal, value, thread) = match event {
        None => (Some(Signal::ALRM), id as u64, None),
        Some(event) => match event.method {
            SIGEV_NONE => (None, 0, None),
            SIGEV_SIGNAL | SIGEV_THREAD => (Some(Signal::new(event.signal)?), event.value, None),
            SIGEV_THREAD_ID => (
                Some(Signal::new(event.signal)?),
                event.value,
                Some(Rc::downgrade(
                    call.process
                        .threads
                        .borrow()
                        .get(&event.thread)
                        .ok_or(Errno::EINVAL)?,
                )),
            ),
            _ => return Err(Errno::EINVAL),
        },
    };
    call.memory.write(id_address, &id)?;
    let process = Rc::downgrade(call.process);
    let notify = move || {
        let Some(info) = signal.map(|signal| SignalInfo::from_timer(signal, id, 0, value)) else {
            return;
        };
        let _ = match &thread {
            Some(thread) => thread
                .upgrade()
                .filter(|thread| !thread.signals.pending.has_from_timer(id))
                .map(|thread| thread.send(info)),
            None => process
                .upgrade()
                .filter(|process| !process.signals.pending.has_from_timer(id))
                .map(|process| process.send(info)),
        };
    };
    timers.next_id.set(id + 1);
    timers.posix.borrow_mut().insert(
        id,
        PosixTimer {
            timer: IntervalTimer::new(clock, notify),
            overrun: Cell::new(0),
        },
    );
    Ok(())
}

fn posix_timer(call: &Call, id: i32) -> Result<Rc<IntervalTimer>> {
    Ok(call
        .process
        .timers
        .posix
        .borrow()
        .get(&id)
        .ok_or(Errno::EINVAL)?
        .timer
        .clone())
}

fn set_timer(
    call: &Call,
    timer: &Rc<IntervalTimer>,
    is_absolute: bool,
    new: u64,
    old: u64,
) -> Result {
    let setting = Setting::new(call.memory.read_optional(new)?.ok_or(Errno::EINVAL)?)?;
    call.memory
        .write_optional(old, &timer.set(setting, is_absolute).to_itimerspec())
}

pub fn timer_settime(call: &mut Call, id: i32, flags: u32, new: u64, old: u64) -> Result {
    set_timer(
        call,
        &posix_timer(call, id)?,
        flags & TIMER_ABSTIME != 0,
        new,
        old,
    )
}

pub fn timer_gettime(call: &mut Call, id: i32, address: u64) -> Result {
    call.memory
        .write(address, &posix_timer(call, id)?.get().to_itimerspec())
}

pub fn timer_getoverrun(call: &mut Call, id: i32) -> Result<u32> {
    Ok(call
        .process
        .timers
        .posix
        .borrow()
        .get(&id)
        .ok_or(Errno::EINVAL)?
        .overrun
        .get())
}

pub fn timer_delete(call: &mut Call, id: i32) -> Result {
    call.process
        .timers
        .posix
        .borrow_mut()
        .remove(&id)
        .ok_or(Errno::EINVAL)?;
    call.process.discard_signal_of_timer(id);
    Ok(())
}

pub fn timerfd_create(call: &mut Call, clock: i32, flags: u32) -> Result<i32> {
    ensure(
        matches!(
            clock as u32,
            CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME
        ),
        Errno::EINVAL,
    )?;
    let (flags, is_cloexec) = descriptor_flags(flags, 0)?;
    call.install(
        OpenFile::anonymous(
            "[timerfd]",
            flags,
            TimerFd::new(Clock::from_id(clock, call.thread)?),
        ),
        is_cloexec,
    )
}

fn timer_of(call: &Call, fd: Fd) -> Result<Rc<IntervalTimer>> {
    Ok(call
        .file(fd)?
        .downcast::<TimerFd>()
        .ok_or(Errno::EINVAL)?
        .timer
        .clone())
}

pub fn timerfd_settime(call: &mut Call, fd: Fd, flags: u32, new: u64, old: u64) -> Result {
    ensure(flags & !TFD_TIMER_ABSTIME == 0, Errno::EINVAL)?;
    set_timer(call, &timer_of(call, fd)?, flags != 0, new, old)
}

pub fn timerfd_gettime(call: &mut Call, fd: Fd, address: u64) -> Result {
    call.memory
        .write(address, &timer_of(call, fd)?.get().to_itimerspec())
}
