//! The runner's signals, most of which belong to the program.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
    SIGWINCH,
};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::{PROCESS, exit, restore_terminal, terminal};

const FORWARDED: [c_int; 10] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT,
];

/// Signal N is bit N - 1.
static IGNORED: AtomicU64 = AtomicU64::new(0);
static HAS_PROGRAM_ENDED: AtomicBool = AtomicBool::new(false);

/// It runs before Rust's runtime, which ignores SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        note_if_ignored(SIGPIPE);
    }
    note_sigpipe
};

fn note_if_ignored(signal: c_int) {
    // SAFETY: zeros are a valid action, and the call only fills it in.
    let is_ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    };
    IGNORED.fetch_or(u64::from(is_ignored) << (signal - 1), Relaxed);
}

/// The signals that were ignored when the runner started. Call it before [`forward`].
pub fn ignored() -> u64 {
    (1..=64)
        .filter(|&signal| signal != SIGPIPE)
        .for_each(note_if_ignored);
    IGNORED.load(Relaxed)
}

pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// `None` is the default action. The signal is also unblocked in this thread.
pub fn set_action(signal: c_int, handler: Option<Handler>) {
    // SAFETY: zeros are a valid action and an empty set, and the handler has the form for SA_SIGINFO.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler.map_or(libc::SIG_DFL, |handler| handler as usize);
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut());
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
}

fn take_default_action(signal: c_int) {
    set_action(signal, None);
    // SAFETY: no handler runs.
    unsafe { libc::raise(signal) };
}

/// A dump of the runner would say nothing about the program, so there is none.
pub fn die_of(signal: c_int) -> ! {
    restore_terminal();
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    take_default_action(signal);
    exit(128 + signal)
}

/// Returns once the process has been continued.
pub fn stop_with(signal: c_int) {
    let is_stop = matches!(signal, SIGTSTP | libc::SIGTTIN | libc::SIGTTOU);
    take_default_action(if is_stop { signal } else { libc::SIGSTOP });
    set_action(SIGTSTP, Some(handle));
    // Linux does not stop an orphaned process group for a terminal's signals, so no SIGCONT need come.
    pass_on(SIGCONT);
}

fn pass_on(signal: c_int) {
    let Some(process) = PROCESS.get() else { return };
    let mailbox = &process.runner.reactor.mailbox;
    match (signal, &process.terminal) {
        (SIGWINCH, Some(_)) => return mailbox.post_window(terminal::window()),
        (SIGCONT, Some(terminal)) => {
            terminal.make_raw();
            mailbox.post_window(terminal::window());
        }
        _ => {}
    }
    mailbox.post_signal(signal);
}

/// It makes its system calls without the C library, and so leaves `errno` alone.
extern "C" fn handle(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    if !HAS_PROGRAM_ENDED.load(Relaxed) {
        pass_on(signal);
    } else if matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
        && IGNORED.load(Relaxed) & 1 << (signal - 1) == 0
    {
        die_of(signal);
    }
}

/// `named` has the signals of a built application's manifest. Its kernel takes some others as a request to
/// end, so those that the caller ignores stay ignored.
pub fn forward(named: Option<&[u8]>) {
    let ignored = named.map_or(0, |_| ignored());
    let is_left = |signal: c_int| {
        named.is_some_and(|named| !named.contains(&(signal as u8)))
            && (signal == SIGTSTP || ignored & 1 << (signal - 1) != 0)
    };
    for signal in FORWARDED.into_iter().filter(|&signal| !is_left(signal)) {
        set_action(signal, Some(handle));
    }
    // A volume that reaches `ulimit -f` is then like one on a full disk.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Lets the user end a runner whose last output nobody reads.
pub fn stop_forwarding() {
    HAS_PROGRAM_ENDED.store(true, Relaxed);
}
