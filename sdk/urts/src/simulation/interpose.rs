//! A simulated enclave has no asynchronous exit, so a signal finds the enclave's FS in force, and
//! the application's handler would find no thread-local storage. These replacements for the C
//! library's functions put the runtime's own handler in front of every other.

use std::ffi::c_int;

use crate::signals::chain;

#[unsafe(no_mangle)]
extern "C" fn sigaction(
    signal: c_int,
    new: Option<&libc::sigaction>,
    old: *mut libc::sigaction,
) -> c_int {
    let Some(previous) = chain::exchange(signal, new.copied()) else {
        return -1;
    };
    if !old.is_null() {
        // SAFETY: the caller offers the structure.
        unsafe { old.write(previous) };
    }
    0
}

fn install(signal: c_int, handler: libc::sighandler_t, flags: c_int) -> libc::sighandler_t {
    let action = libc::sigaction {
        sa_sigaction: handler,
        sa_flags: flags,
        ..chain::no_action()
    };
    chain::exchange(signal, Some(action)).map_or(libc::SIG_ERR, |old| old.sa_sigaction)
}

#[unsafe(no_mangle)]
extern "C" fn signal(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    install(signal, handler, libc::SA_RESTART)
}

/// What `signal` means to a program compiled as strict ISO C.
#[unsafe(no_mangle)]
extern "C" fn __sysv_signal(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    install(signal, handler, libc::SA_RESETHAND | libc::SA_NODEFER)
}
