//! Gives tasks to vCPUs, in the order that the policy chooses.
//!
//! Waking a task never leaves the enclave. It only asks the running task for attention, and the decision
//! falls when that one is about to go on: if it blocks first, its own vCPU takes the woken task.
//!
//! Of the vCPUs without a task, one may spin for a moment, so that threads which hand work back and forth
//! need no exit. One waits for the host's events and the timers. The rest are parked.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use libos_abi::Scheduler as PolicyName;
use libos_abi::layout::MAX_VCPUS;
use libos_abi::request::Request;
use libos_core::{cpu, host, kernel_local, manifest};

use crate::policy::{self, Policy, Reason};
use crate::task::State;
use crate::{Task, clock};

/// About 50 microseconds.
const IDLE_SPINS: usize = 2000;

struct Scheduler {
    policy: OnceCell<RefCell<Box<dyn Policy>>>,
    ready: Cell<usize>,
    room: Cell<usize>,
    running: [RefCell<Option<Rc<Task>>>; MAX_VCPUS],
    /// When each vCPU's task was dequeued.
    started_at: [Cell<u64>; MAX_VCPUS],
    busy: Cell<usize>,
    /// A set of vCPUs.
    parked: Cell<u64>,
    is_spinning: Cell<bool>,
    /// Until when a vCPU waits for the host's events, if one does.
    waits_until: Cell<Option<u64>>,
    /// Whether a task on another vCPU needs attention.
    must_interrupt: Cell<bool>,
    switches: Cell<u64>,
    busy_time: Cell<u64>,
}

kernel_local! {
    static SCHEDULER: Scheduler = Scheduler {
        policy: OnceCell::new(),
        ready: Cell::new(0),
        room: Cell::new(0),
        running: [const { RefCell::new(None) }; _],
        started_at: [const { Cell::new(0) }; _],
        busy: Cell::new(0),
        parked: Cell::new(0),
        is_spinning: Cell::new(false),
        waits_until: Cell::new(None),
        must_interrupt: Cell::new(false),
        switches: Cell::new(0),
        busy_time: Cell::new(0),
    };
}

/// Ends the spinning.
static HAS_WORK: AtomicBool = AtomicBool::new(false);

#[inline]
fn policy() -> &'static RefCell<Box<dyn Policy>> {
    SCHEDULER.policy.get_or_init(|| {
        let name = PolicyName::from_number(manifest().scheduler);
        RefCell::new(policy::new(name.expect("the manifest names a scheduler")))
    })
}

fn enqueue(task: Rc<Task>, reason: Reason) {
    task.state.set(State::Ready);
    SCHEDULER.ready.update(|count| count + 1);
    policy().borrow_mut().enqueue(task, reason);
}

/// Has this vCPU's task, if it has one, take the slow way back to its program.
#[inline]
pub fn ask_for_attention() {
    if let Some(running) = &*SCHEDULER.running[cpu::index()].borrow() {
        running.needs_attention.set(true);
    }
}

pub(crate) fn make_ready(task: &Rc<Task>) {
    enqueue(task.clone(), Reason::Woken);
    ask_for_attention();
}

/// Lets so many tasks be ready at once without an allocation, since a wake-up cannot fail.
pub fn make_room(tasks: usize, reserve: impl FnOnce(usize) -> crate::Result) -> crate::Result {
    if tasks > SCHEDULER.room.get() {
        reserve(2 * tasks * 64)?;
        policy().borrow_mut().make_room(2 * tasks);
        SCHEDULER.room.set(2 * tasks);
    }
    Ok(())
}

/// For a task whose priority has changed.
pub(crate) fn reorder(task: &Rc<Task>) {
    if task.state.get() == State::Ready {
        let mut policy = policy().borrow_mut();
        policy.remove(task);
        policy.enqueue(task.clone(), Reason::Woken);
    }
    ask_for_attention();
}

#[inline]
pub fn has_ready_tasks() -> bool {
    SCHEDULER.ready.get() > 0
}

pub(crate) fn interrupt(vcpu: usize) {
    if vcpu != cpu::index() {
        SCHEDULER.must_interrupt.set(true);
        ask_for_attention();
    }
}

/// The task that this vCPU runs.
pub fn current() -> Option<Rc<Task>> {
    SCHEDULER.running[cpu::index()].borrow().clone()
}

/// How many tasks are ready or running, and how many times one was given a vCPU.
pub fn statistics() -> (usize, u64) {
    (
        SCHEDULER.ready.get() + SCHEDULER.busy.get(),
        SCHEDULER.switches.get(),
    )
}

/// The CPU time of all tasks that there have been.
pub fn busy_time() -> u64 {
    SCHEDULER.busy_time.get()
}

/// Gives this vCPU, which has no task, the next one.
#[inline]
pub fn start_next() -> Option<Rc<Task>> {
    let (scheduler, vcpu) = (&*SCHEDULER, cpu::index());
    let task = policy().borrow_mut().dequeue(vcpu)?;
    scheduler.ready.update(|count| count - 1);
    scheduler.busy.update(|count| count + 1);
    scheduler.switches.update(|count| count + 1);
    task.state.set(State::Running(vcpu as u8));
    task.charged_at.set(clock::recent());
    scheduler.started_at[vcpu].set(clock::recent());
    scheduler.running[vcpu].replace(Some(task.clone()));
    Some(task)
}

#[inline]
pub(crate) fn charge(task: &Task) -> u64 {
    let now = clock::monotonic();
    let time = now - task.charged_at.replace(now);
    task.cpu_time.update(|total| total + time);
    SCHEDULER
        .busy_time
        .update(|total| total.saturating_add(time));
    policy().borrow_mut().charge(task, time);
    now
}

/// Why a task gives up its vCPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// Until it is woken. A task that has ended is blocked, and never woken.
    Block,
    Preempt,
    Yield,
}

#[inline]
pub fn stop_current(stop: Stop) {
    let task = SCHEDULER.running[cpu::index()]
        .take()
        .expect("this vCPU has a task");
    SCHEDULER.busy.update(|count| count - 1);
    charge(&task);
    match (stop, task.was_woken.take()) {
        (Stop::Block, false) => task.state.set(State::Blocked),
        (Stop::Block, true) => enqueue(task, Reason::Woken),
        (Stop::Preempt, _) => enqueue(task, Reason::Preempted),
        (Stop::Yield, _) => enqueue(task, Reason::Yielded),
    }
}

fn interrupt_others() {
    if SCHEDULER.must_interrupt.take() {
        host::call(Request::InterruptVcpus, [0; 3]);
    }
}

/// Returns false if no vCPU is idle.
fn wake_idle_vcpu() -> bool {
    let (scheduler, parked) = (&*SCHEDULER, SCHEDULER.parked.get());
    if scheduler.is_spinning.get() {
        HAS_WORK.store(true, Relaxed);
    } else if parked != 0 {
        scheduler.parked.set(parked & (parked - 1));
        host::call(Request::Unpark, [parked.trailing_zeros().into(), 0, 0]);
    } else if scheduler.waits_until.get().is_some() {
        end_wait();
    } else {
        return scheduler.busy.get() < manifest().vcpus as usize;
    }
    true
}

/// Makes the vCPU that waits for the host's events come back, unless it is on its way.
fn end_wait() {
    if SCHEDULER.waits_until.replace(Some(0)) != Some(0) {
        host::call(Request::EndWait, [0; 3]);
    }
}

/// For a task that is about to run its program. Has the other vCPUs do their part, and returns whether
/// it should give way.
#[inline]
pub fn should_preempt(task: &Task) -> bool {
    interrupt_others();
    if SCHEDULER.ready.get() == 0 || wake_idle_vcpu() {
        return false;
    }
    let time = charge(task) - SCHEDULER.started_at[cpu::index()].get();
    policy().borrow().should_preempt(task, time)
}

/// Whether another vCPU waits for the host's events.
#[inline]
pub fn has_waiter() -> bool {
    SCHEDULER.waits_until.get().is_some()
}

/// Has an idle vCPU wait for the host's events, and no longer than until `deadline`. Returns false if none is idle.
pub fn delegate_waiting(deadline: u64) -> bool {
    match SCHEDULER.waits_until.get() {
        Some(until) if until <= deadline => true,
        Some(_) => {
            end_wait();
            true
        }
        None => wake_idle_vcpu(),
    }
}

/// For a vCPU that has found no task. `flush` hands the host what the kernel has for it, if anything; `wait` does
/// so too and then waits for the host's events until the deadline.
#[inline]
pub fn idle(deadline: u64, flush: impl FnOnce() -> bool, wait: impl FnOnce()) {
    let scheduler = &*SCHEDULER;
    interrupt_others();
    let should_spin = scheduler.busy.get() > 0 && !scheduler.is_spinning.get();
    // The completions that a flush brings may leave more to do.
    if (should_spin || has_waiter()) && flush() {
        return;
    }
    if should_spin && scheduler.ready.get() == 0 {
        scheduler.is_spinning.set(true);
        HAS_WORK.store(false, Relaxed);
        cpu::spin_unlocked(&HAS_WORK, IDLE_SPINS);
        scheduler.is_spinning.set(false);
    }
    if scheduler.ready.get() > 0 {
        return;
    }
    // Another vCPU may have armed a timer during the spinning.
    let deadline = if should_spin {
        crate::timers::next_deadline()
    } else {
        deadline
    };
    if has_waiter() {
        delegate_waiting(deadline);
        let this = 1 << cpu::index();
        scheduler.parked.update(|parked| parked | this);
        host::call_unlocked(Request::Park, [0; 3]);
        scheduler.parked.update(|parked| parked & !this);
    } else {
        scheduler.waits_until.set(Some(deadline));
        wait();
        scheduler.waits_until.set(None);
    }
}
