//! What the runtime knows about the calling thread.

use std::cell::Cell;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{SIMULATION, call::Call, registry, signals::AlternateStack};

/// Has no destructor, so that it is cheap to reach and safe in a signal handler.
pub struct HostThread {
    /// The kernel's id, or 0 before the first ECALL.
    id: Cell<u32>,
    /// Whether the thread's end will be noticed, so that a TCS may stay bound to it.
    pub can_bind: Cell<bool>,
    /// The TCS that it used last.
    pub hint: Cell<usize>,
    /// Its innermost ECALL.
    pub call: Cell<*const Call<'static>>,
}

struct Farewell {
    _stack: Option<AlternateStack>,
}

thread_local! {
    static THREAD: HostThread = const {
        HostThread {
            id: Cell::new(0),
            can_bind: Cell::new(false),
            hint: Cell::new(0),
            call: Cell::new(ptr::null()),
        }
    };
    static FAREWELL: Farewell = Farewell { _stack: SIMULATION.then(AlternateStack::install).flatten() };
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Differs between a process and its forked children, without a system call.
pub fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

pub fn watch_forks() {
    extern "C" fn in_child() {
        // A simulated enclave is copied along with the process, and the child owns the copy.
        if !SIMULATION {
            FORKS.fetch_add(1, Ordering::Relaxed);
            HostThread::current().id.set(0);
        }
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handler is async-signal-safe.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

impl HostThread {
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: the value lasts as long as its thread, and cannot be sent to another.
        unsafe { &*THREAD.with(ptr::from_ref) }
    }

    #[inline]
    pub fn id(&self) -> u32 {
        match self.id.get() {
            0 => self.introduce(),
            id => id,
        }
    }

    #[cold]
    fn introduce(&self) -> u32 {
        self.can_bind.set(FAREWELL.try_with(|_| ()).is_ok());
        // SAFETY: gettid has no preconditions.
        self.id.set(unsafe { libc::gettid() } as u32);
        self.id.get()
    }

    /// The ECALLs in progress on this thread, innermost first.
    pub fn calls(&self) -> impl Iterator<Item = &Call<'_>> {
        // SAFETY: a call takes itself off the thread before it ends.
        let follow = |call: *const Call<'static>| unsafe { call.cast::<Call>().as_ref() };
        std::iter::successors(follow(self.call.get()), move |call| follow(call.outer))
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        let thread = HostThread::current();
        thread.can_bind.set(false);
        if thread.id.get() != 0 {
            registry::all().for_each(|enclave| enclave.pool.unbind(thread.id.get()));
        }
    }
}
