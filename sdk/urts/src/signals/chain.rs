//! Putting the runtime's signal handler in front of the application's, and passing signals on.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};

use super::on_signal;
use crate::SIMULATION;

pub const FAULTS: [c_int; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
];
const LAST_SIGNAL: c_int = 64;

/// What the application wants done about a signal that the runtime catches.
struct Wish {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

static WISHES: [Wish; LAST_SIGNAL as usize + 1] = [const {
    Wish {
        handler: AtomicUsize::new(SIG_DFL),
        flags: AtomicI32::new(0),
        mask: AtomicU64::new(0),
    }
}; _];
static CATCHES_FAULTS: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// The C library's `sigaction`, under a name that simulation does not replace.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

pub fn no_action() -> libc::sigaction {
    // SAFETY: zeros mean SIG_DFL, with no flags and an empty mask.
    unsafe { std::mem::zeroed() }
}

/// Linux uses the first 64 bits of a `sigset_t`.
fn to_set(bits: u64) -> libc::sigset_t {
    // SAFETY: any bits are a valid set.
    unsafe {
        transmute(std::array::from_fn::<u64, 16, _>(|word| {
            if word == 0 { bits } else { 0 }
        }))
    }
}

fn to_bits(set: libc::sigset_t) -> u64 {
    // SAFETY: a set is plain bits.
    unsafe { transmute::<libc::sigset_t, [u64; 16]>(set)[0] }
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

impl Wish {
    fn get(&self) -> libc::sigaction {
        libc::sigaction {
            sa_sigaction: self.handler.load(SeqCst),
            sa_flags: self.flags.load(SeqCst),
            sa_mask: to_set(self.mask.load(SeqCst)),
            ..no_action()
        }
    }

    fn set(&self, action: &libc::sigaction) {
        self.flags.store(action.sa_flags, SeqCst);
        self.mask.store(to_bits(action.sa_mask), SeqCst);
        self.handler.store(action.sa_sigaction, SeqCst);
    }
}

/// `sigaction`, with the runtime's handler in front wherever it is needed.
pub fn exchange(signal: c_int, new: Option<libc::sigaction>) -> Option<libc::sigaction> {
    let own = on_signal as *const () as usize;
    let mut old = no_action();
    // SAFETY: only asks. It fails for a number that is not a signal's.
    (unsafe { __sigaction(signal, ptr::null(), &mut old) } == 0).then_some(())?;
    let wish = WISHES.get(signal as usize)?;
    if old.sa_sigaction == own {
        old = wish.get();
    }
    let Some(mut action) = new else {
        return Some(old);
    };
    if FAULTS.contains(&signal) && CATCHES_FAULTS.load(SeqCst) {
        wish.set(&action);
        // The enclave may fault again while it is being told. No other handler may run meanwhile,
        // because the enclave's stack is small.
        action.sa_flags = action.sa_flags & SA_RESTART | SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
        action.sa_mask = to_set(!FAULTS.map(bit).iter().sum::<u64>());
        action.sa_sigaction = own;
    } else if ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction) {
        wish.set(&action);
        action.sa_flags |= SA_SIGINFO;
        action.sa_sigaction = own;
    }
    // SAFETY: the action is the caller's, or leads to it.
    (unsafe { __sigaction(signal, &action, ptr::null_mut()) } == 0).then_some(old)
}

pub fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        CATCHES_FAULTS.store(true, SeqCst);
        for signal in (1..=LAST_SIGNAL).filter(|signal| SIMULATION || FAULTS.contains(signal)) {
            let has_handler = |action: &libc::sigaction| action.sa_sigaction > SIG_IGN;
            let present = exchange(signal, None);
            exchange(
                signal,
                present.filter(|action| FAULTS.contains(&signal) || has_handler(action)),
            );
        }
    });
}

/// Does what the kernel would have done without the runtime.
pub unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    let wish = WISHES[signal as usize].get();
    // SAFETY: the structures are the kernel's, and the handler is the application's. One that
    // takes only the number ignores the other arguments.
    unsafe {
        let is_exception = (*info).si_code > 0;
        if wish.sa_sigaction == SIG_IGN && !is_exception {
            return;
        }
        if wish.sa_sigaction <= SIG_IGN {
            __sigaction(signal, &no_action(), ptr::null_mut());
            // A fault comes again by itself, with its details.
            if !is_exception || signal == libc::SIGTRAP {
                libc::raise(signal);
            }
            return;
        }
        if FAULTS.contains(&signal) {
            let own = if wish.sa_flags & SA_NODEFER == 0 {
                bit(signal)
            } else {
                0
            };
            let blocked = to_bits((*context).uc_sigmask) | to_bits(wish.sa_mask) | own;
            libc::pthread_sigmask(libc::SIG_SETMASK, &to_set(blocked), ptr::null_mut());
            if wish.sa_flags & SA_RESETHAND != 0 {
                WISHES[signal as usize].set(&no_action());
            }
        }
        transmute::<usize, Handler>(wish.sa_sigaction)(signal, info, context.cast());
    }
}
