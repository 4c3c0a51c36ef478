//! Remembers what a program has asked for in vain, for a hint if it then fails.

use core::cell::Cell;

use libos_core::kernel_local;
use libos_task::Errno;

kernel_local! {
    static LAST: Cell<Option<&'static str>> = Cell::new(None);
}

/// Returns `error`, which is what Linux gives where it lacks `what`.
pub fn unsupported(what: &'static str, error: Errno) -> Errno {
    LAST.set(Some(what));
    error
}

pub fn give_hint() {
    if let Some(what) = LAST.take() {
        libos_host::advise(format_args!(
            "motte: the program failed after it asked for {what}, which is not implemented; --trace shows its calls"
        ));
    }
}
