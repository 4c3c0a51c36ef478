//! What each vCPU does: run threads, serve their traps, and wait when there are none.

use alloc::rc::Rc;
use core::cell::{Cell, OnceCell};

use libos_core::{Access, Trap, cpu, heap, kernel_local, pool};
use libos_host::Event;
use libos_memory::{Fault, frames};
use libos_task::Errno;
use libos_task::clock::{self, MILLISECOND, NEVER, SECOND};
use libos_task::scheduler::{self, Stop};
use libos_task::timers::{self, Expire, Timer};
use libos_vfs::Inode;

use crate::call::Call;
use crate::process::{self, Thread};
use crate::{fs, signal, start, syscall};

/// Linux interrupts a busy CPU about this often. A timer that is nearer needs an interrupt of its own.
const HOST_TICK: u64 = 4 * MILLISECOND;

kernel_local! {
    static HAS_STARTED: Cell<bool> = Cell::new(false);
}

pub fn run_vcpu() -> ! {
    if !HAS_STARTED.replace(true) {
        start::start();
    }
    loop {
        keep_house();
        match scheduler::start_next() {
            Some(task) => {
                let thread = task.owner.upgrade().and_then(|owner| owner.downcast().ok());
                scheduler::stop_current(thread.map_or(Stop::Block, |thread| run_thread(&thread)));
            }
            None => {
                Shrinker::arm_if_needed();
                scheduler::idle(timers::next_deadline(), libos_host::flush, libos_host::wait);
                // The wait has done all that a tick would.
                cpu::take_interrupt();
            }
        }
    }
}

/// Sees to all that no thread asks for: timers, the host's events, and a lack of memory.
#[inline]
fn keep_house() {
    if cpu::was_interrupted() {
        tick();
    }
    timers::run(clock::recent());
    while let Some(event) = libos_host::next_event() {
        match event {
            Event::Signal(number) => start::forward_signal(number),
            Event::Resized { rows, columns } => fs::streams::resize(rows, columns),
        }
    }
    if frames::take_exhaustion() {
        process::out_of_memory();
    }
    while heap::is_short() && frames::reserve(0).is_err() {
        process::out_of_memory();
    }
}

#[cold]
fn tick() {
    cpu::take_interrupt();
    let now = clock::monotonic();
    timers::run(now);
    Shrinker::arm_if_needed();
    let deadline = timers::next_deadline();
    if scheduler::delegate_waiting(deadline) {
        libos_host::flush();
    } else if deadline < now + HOST_TICK {
        libos_host::poll(deadline);
    } else if !libos_host::poll_if_due() {
        libos_host::flush();
    }
    if Inode::has_large_cache() {
        fs::root().prune();
    }
}

/// Gives memory back once it has been spare for a second.
struct Shrinker(Timer, Cell<bool>);

impl Shrinker {
    #[inline]
    fn arm_if_needed() {
        kernel_local! {
            static SHRINKER: OnceCell<Rc<Shrinker>> = OnceCell::new();
            static FREE_WHEN_ARMED: Cell<usize> = Cell::new(0);
        }
        if pool::has_spare_frames() {
            let shrinker = SHRINKER.get_or_init(|| Rc::new(Self(Timer::new(), Cell::new(false))));
            // Spare frames may all lie in chunks that are in use, and then nothing changes until more are freed.
            let free = pool::total_and_free().1;
            if !shrinker.1.get() && FREE_WHEN_ARMED.replace(free) != free {
                shrinker.arm();
            }
        }
    }

    fn arm(self: &Rc<Self>) {
        self.1.set(true);
        self.0
            .arm(clock::after(SECOND).min(NEVER), Rc::downgrade(self) as _);
    }
}

impl Expire for Shrinker {
    fn expire(self: Rc<Self>, _now: u64) {
        self.1.set(false);
        if pool::shrink() {
            self.arm();
        }
    }
}

/// Runs a thread until it gives up the vCPU.
#[inline]
fn run_thread(thread: &Rc<Thread>) -> Stop {
    let (process, mut context) = (&thread.process, thread.context.borrow_mut());
    loop {
        let Some(memory) = process.memory.borrow().clone() else {
            return Stop::Block;
        };
        let mut call = Call {
            thread,
            process,
            memory: &memory,
            context: &mut context,
        };
        if let Some(stop) = attend(&mut call) {
            return stop;
        }
        // An execve may have replaced the memory.
        if process
            .memory
            .borrow()
            .as_ref()
            .is_some_and(|current| Rc::ptr_eq(current, &memory))
        {
            run_program(&mut call);
        }
    }
}

/// The fast path: runs the program and its calls until something needs attention.
#[inline(never)]
fn run_program(call: &mut Call) {
    let (handlers, table) = (syscall::handlers(), &call.memory.table);
    let needs_attention = &call.thread.task.needs_attention;
    loop {
        match call.context.run(table) {
            Trap::SystemCall { number } => syscall::dispatch(handlers, call, number),
            Trap::Interrupt => needs_attention.set(true),
            Trap::PageFault { address, access } => serve_page_fault(call, address, access),
            Trap::Exception { vector, error_code } => serve_exception(call, vector, error_code),
        }
        if needs_attention.get() || cpu::was_interrupted() {
            return;
        }
    }
}

#[inline(never)]
fn serve_page_fault(call: &mut Call, address: u64, access: Access) {
    match call.memory.handle_fault(address, access) {
        Ok(()) => call.process.usage.faults.update(|count| count + 1),
        Err(Fault::OutOfMemory) => process::out_of_memory(),
        Err(fault) => signal::page_fault(call.thread, address, access, fault),
    }
}

#[inline(never)]
fn serve_exception(call: &mut Call, vector: u8, error_code: u32) {
    // It is #GP if Linux has turned on CPUID faulting.
    if !(matches!(vector, libos_core::vector::UD | libos_core::vector::GP)
        && crate::cpuid::emulate(call))
    {
        signal::exception(call, vector, error_code);
    }
}

/// The slow path: finishes a call that has waited, and sees to signals and the scheduler. Returns `None`
/// when the program can go on.
fn attend(call: &mut Call) -> Option<Stop> {
    let (thread, continuation) = (call.thread, &call.thread.continuation);
    loop {
        if thread.is_ending() {
            process::exit_thread(thread);
            return Some(Stop::Block);
        }
        match continuation.suspension.get() {
            // The call has just returned.
            Some(Errno::BLOCKED) if !thread.is_due_to_resume.replace(true) => {
                return Some(Stop::Block);
            }
            _ if call.process.is_stopped() => return Some(Stop::Block),
            Some(Errno::BLOCKED) => {
                thread.is_due_to_resume.set(false);
                continuation.suspension.set(None);
                syscall::dispatch(syscall::handlers(), call, call.context.call_number());
                continue;
            }
            Some(_) => {}
            None => thread.end_call(),
        }
        thread.task.needs_attention.set(false);
        if call
            .process
            .memory
            .borrow()
            .as_ref()
            .is_none_or(|current| !Rc::ptr_eq(current, call.memory))
        {
            return None;
        }
        keep_house();
        if thread.is_ending() || (thread.has_signal() && signal::deliver_next(call)) {
            continue;
        }
        thread.restore_mask();
        if continuation.suspension.get().is_some() {
            // No handler has run, so the call goes on as it was.
            continuation.suspension.set(Some(Errno::BLOCKED));
            thread.is_due_to_resume.set(true);
        } else if thread.is_yielding.take() {
            return Some(Stop::Yield);
        } else if !thread.has_signal() {
            thread.task.needs_attention.set(false);
            return scheduler::should_preempt(&thread.task).then_some(Stop::Preempt);
        }
    }
}
