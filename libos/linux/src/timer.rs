//! Clocks by their ids, and timers that repeat: those of `setitimer`, `timer_create` and `timerfd`.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, OnceCell, RefCell};

use libos_task::clock::{self, MICROSECOND, MILLISECOND, NEVER, REALTIME_SET, SECOND};
use libos_task::timers::{Expire, Timer};
use libos_task::{Errno, Events, Observer, Result, Task, ensure};
use libos_vfs::Time;
use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW,
    CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_TAI,
    CLOCK_THREAD_CPUTIME_ID, RLIMIT_CPU,
};

use crate::process::{self, Process, Thread, UNLIMITED, WeakProcess};
use crate::signal::{Signal, SignalInfo};

/// USER_HZ.
pub const TICKS_PER_SECOND: u64 = 100;
/// A timer with a shorter interval counts several expiries at a time.
const SHORTEST_PERIOD: u64 = 50 * MICROSECOND;
/// While nobody takes its expiries, a timer looks ever less often, down to this. Otherwise a few
/// hundred fast timers would take all of the kernel's time.
const LONGEST_BACKOFF: u64 = 100 * MILLISECOND;
/// Those of the timers of `setitimer`.
const INTERVAL_SIGNALS: [Signal; 3] = [Signal::ALRM, Signal::VTALRM, Signal::PROF];

/// The nanoseconds in a `timespec` that a program has passed.
#[inline]
pub fn nanoseconds(time: Time) -> Result<u64> {
    ensure(
        time.seconds >= 0 && (0..SECOND as i64).contains(&time.nanoseconds),
        Errno::EINVAL,
    )?;
    Ok((time.seconds as u64)
        .saturating_mul(SECOND)
        .saturating_add(time.nanoseconds as u64)
        .min(NEVER))
}

#[inline]
pub fn timespec(nanoseconds: u64) -> Time {
    Time {
        seconds: (nanoseconds / SECOND) as i64,
        nanoseconds: (nanoseconds % SECOND) as i64,
    }
}

libos_abi::plain_data! {
    #[derive(Default)]
    pub struct TimeVal {
        pub seconds: i64,
        pub microseconds: i64,
    }
}

impl TimeVal {
    pub fn new(nanoseconds: u64) -> Self {
        Self {
            seconds: (nanoseconds / SECOND) as i64,
            microseconds: (nanoseconds % SECOND / MICROSECOND) as i64,
        }
    }

    pub fn to_timespec(self) -> Time {
        Time {
            seconds: self.seconds,
            nanoseconds: self.microseconds.saturating_mul(MICROSECOND as i64),
        }
    }
}

#[derive(Clone)]
pub enum Clock {
    Realtime,
    Monotonic,
    Process(WeakProcess),
    Thread(Rc<Task>),
}

impl Clock {
    #[inline]
    pub fn from_id(id: i32, thread: &Thread) -> Result<Self> {
        Ok(match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => Self::Realtime,
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
                Self::Monotonic
            }
            CLOCK_PROCESS_CPUTIME_ID => Self::Process(Rc::downgrade(&thread.process)),
            CLOCK_THREAD_CPUTIME_ID => Self::Thread(thread.task.clone()),
            _ => return Self::of_other(id, thread).ok_or(Errno::EINVAL),
        })
    }

    /// A negative id holds an inverted pid, a bit for a thread, and two for the kind of CPU time.
    fn of_other(id: i32, thread: &Thread) -> Option<Self> {
        let pid = Some(!(id >> 3)).filter(|_| id < 0 && id & 3 != 3)?;
        if id & 4 == 0 {
            return Some(Self::Process(Rc::downgrade(&process::find(if pid == 0 {
                thread.process.pid
            } else {
                pid
            })?)));
        }
        let threads = thread.process.threads.borrow();
        Some(Self::Thread(
            threads
                .get(&if pid == 0 { thread.tid.get() } else { pid })?
                .task
                .clone(),
        ))
    }

    #[inline]
    pub fn now(&self) -> u64 {
        match self {
            Self::Realtime => clock::realtime(),
            Self::Monotonic => clock::monotonic(),
            Self::Process(process) => process.upgrade().map_or(0, |process| process.cpu_time()),
            Self::Thread(task) => task.cpu_time(),
        }
    }

    /// The monotonic time at which to look whether this clock has reached `time`; 0 if it has.
    pub fn deadline(&self, time: u64) -> u64 {
        match (self, time.saturating_sub(self.now())) {
            (_, 0) => 0,
            (Self::Monotonic, _) => time,
            (Self::Realtime, left) => clock::after(left),
            (_, left) => {
                clock::after((left / u64::from(libos_core::manifest().vcpus)).max(MILLISECOND))
            }
        }
    }
}

/// A timer's setting, in nanoseconds. A `value` of 0 means that it is disarmed.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    pub interval: u64,
    pub value: u64,
}

impl Setting {
    /// From an `itimerspec`.
    pub fn new([interval, value]: [Time; 2]) -> Result<Self> {
        Ok(Self {
            interval: nanoseconds(interval)?,
            value: nanoseconds(value)?,
        })
    }

    pub fn to_itimerspec(self) -> [Time; 2] {
        [self.interval, self.value].map(timespec)
    }
}

pub struct IntervalTimer {
    own_clock: Clock,
    /// A relative time runs on the monotonic clock, so that setting the real one does not move it.
    clock: RefCell<Clock>,
    next: Cell<Option<u64>>,
    interval: Cell<u64>,
    /// Those that nobody has been told of.
    pub expiries: Cell<u64>,
    notify: Box<dyn Fn()>,
    timer: Timer,
}

impl IntervalTimer {
    pub fn new(clock: Clock, notify: impl Fn() + 'static) -> Rc<Self> {
        let (next, interval, expiries) = Default::default();
        let timer = Rc::new(Self {
            own_clock: clock.clone(),
            clock: clock.into(),
            next,
            interval,
            expiries,
            notify: Box::new(notify),
            timer: Timer::new(),
        });
        if matches!(timer.own_clock, Clock::Realtime) {
            // Without memory for this, it still notices a later time when it next expires.
            let _ = REALTIME_SET.observe(Rc::downgrade(&timer) as _);
        }
        timer
    }

    pub fn is_due(&self) -> bool {
        self.next
            .get()
            .is_some_and(|next| next <= self.clock.borrow().now())
    }

    /// Counts the expiries up to now, and returns whether there were any.
    pub fn catch_up(self: &Rc<Self>) -> bool {
        let (Some(next), interval, now) = (
            self.next.get(),
            self.interval.get(),
            self.clock.borrow().now(),
        ) else {
            return false;
        };
        let untaken = self.expiries.get().saturating_mul(interval);
        if next <= now {
            let count = (now - next).checked_div(interval).unwrap_or(0) + 1;
            self.expiries
                .update(|expiries| expiries.saturating_add(count));
            self.next.set((interval > 0).then(|| {
                next.saturating_add(count.saturating_mul(interval))
                    .min(NEVER)
            }));
        }
        let backoff = untaken.clamp(SHORTEST_PERIOD, LONGEST_BACKOFF);
        self.arm(if next <= now { backoff } else { 1 });
        next <= now
    }

    /// Those up to now that nobody has been told of.
    pub fn take_expiries(self: &Rc<Self>) -> u64 {
        self.catch_up();
        self.arm(SHORTEST_PERIOD.saturating_sub(self.interval.get()).max(1));
        self.expiries.take()
    }

    fn arm(self: &Rc<Self>, soonest: u64) {
        // As on Linux, which looks at CPU time only on its ticks.
        let soonest = match self.own_clock {
            Clock::Process(_) | Clock::Thread(_) => soonest.max(MILLISECOND),
            Clock::Realtime | Clock::Monotonic => soonest,
        };
        match self.next.get() {
            Some(next) => self.timer.arm(
                self.clock
                    .borrow()
                    .deadline(next)
                    .max(clock::after(soonest)),
                Rc::downgrade(self) as _,
            ),
            None => self.timer.disarm(),
        }
    }

    /// Like `catch_up`, and tells the timer's owner.
    pub fn update(self: &Rc<Self>) {
        if self.catch_up() {
            (self.notify)();
        }
    }

    pub fn get(self: &Rc<Self>) -> Setting {
        self.update();
        let left = |next: u64| next.saturating_sub(self.clock.borrow().now()).max(1);
        Setting {
            interval: self.interval.get(),
            value: self.next.get().map_or(0, left),
        }
    }

    /// Returns the former setting.
    pub fn set(self: &Rc<Self>, setting: Setting, is_absolute: bool) -> Setting {
        let old = self.get();
        let clock = if !is_absolute && matches!(self.own_clock, Clock::Realtime) {
            Clock::Monotonic
        } else {
            self.own_clock.clone()
        };
        let start = if is_absolute { 0 } else { clock.now() };
        self.clock.replace(clock);
        self.next
            .set((setting.value > 0).then(|| start.saturating_add(setting.value).min(NEVER)));
        self.interval.set(setting.interval);
        self.expiries.set(0);
        self.timer.disarm();
        self.update();
        old
    }
}

impl Expire for IntervalTimer {
    fn expire(self: Rc<Self>, _now: u64) {
        self.update();
    }
}

impl Observer for IntervalTimer {
    fn notify(self: Rc<Self>, _events: Events) {
        self.arm(0);
    }
}

pub struct PosixTimer {
    pub timer: Rc<IntervalTimer>,
    /// Of the signal that was last taken.
    pub overrun: Cell<u32>,
}

#[derive(Default)]
pub struct ProcessTimers {
    /// ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF, and the one for RLIMIT_CPU.
    intervals: [OnceCell<Rc<IntervalTimer>>; 4],
    pub posix: RefCell<BTreeMap<i32, PosixTimer>>,
    pub next_id: Cell<i32>,
}

impl ProcessTimers {
    pub fn clear(&self) {
        self.posix.take();
        self.intervals
            .iter()
            .filter_map(OnceCell::get)
            .for_each(|timer| _ = timer.set(Setting::default(), false));
    }

    /// A timer has one signal pending at a time, which tells how often it has expired meanwhile.
    pub fn note_delivery(&self, info: SignalInfo) -> SignalInfo {
        let index = INTERVAL_SIGNALS
            .iter()
            .position(|&signal| signal == info.signal);
        if let Some(timer) = index.and_then(|index| self.intervals[index].get()) {
            timer.take_expiries();
        }
        let timers = self.posix.borrow();
        let Some((id, posix)) = info.timer().and_then(|id| timers.get_key_value(&id)) else {
            return info;
        };
        let overrun = posix.timer.take_expiries().saturating_sub(1);
        posix.overrun.set(overrun.min(i32::MAX as u64) as u32);
        SignalInfo::from_timer(info.signal, *id, posix.overrun.get(), info.fields[1])
    }
}

impl Process {
    fn timer_with(self: &Rc<Self>, index: usize, expire: fn(&Self, usize)) -> &Rc<IntervalTimer> {
        self.timers.intervals[index].get_or_init(|| {
            let process: Weak<Self> = Rc::downgrade(self);
            let clock = if index == 0 {
                Clock::Monotonic
            } else {
                Clock::Process(process.clone())
            };
            IntervalTimer::new(clock, move || {
                if let Some(process) = process.upgrade() {
                    expire(&process, index)
                }
            })
        })
    }

    /// `which` is as for `setitimer`.
    pub fn interval_timer(self: &Rc<Self>, which: i32) -> Result<&Rc<IntervalTimer>> {
        ensure((which as usize) < INTERVAL_SIGNALS.len(), Errno::EINVAL)?;
        Ok(self.timer_with(which as usize, |process, index| {
            _ = process.send(SignalInfo::from_kernel(INTERVAL_SIGNALS[index]))
        }))
    }

    pub fn arm_cpu_limit(self: &Rc<Self>) {
        let soft = self.limit(RLIMIT_CPU).soft;
        if soft != UNLIMITED || self.timers.intervals[3].get().is_some() {
            let timer = self.timer_with(3, |process, _| {
                let is_final = process.cpu_time() / SECOND >= process.limit(RLIMIT_CPU).hard;
                let _ = process.send(SignalInfo::from_kernel(if is_final {
                    Signal::KILL
                } else {
                    Signal::XCPU
                }));
            });
            timer.set(
                Setting {
                    interval: SECOND,
                    value: if soft == UNLIMITED {
                        0
                    } else {
                        soft.saturating_mul(SECOND).max(1)
                    },
                },
                true,
            );
        }
    }
}
