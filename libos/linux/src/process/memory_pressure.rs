//! Making room when no cached page is left to evict.

use alloc::rc::Rc;
use alloc::string::String;
use core::cell::Cell;

use libos_core::{PAGE, USER_END, kernel_local, pool};
use libos_task::clock::{self, MILLISECOND};

use super::{Process, Status, all, name_bytes};
use crate::signal::Signal;
use crate::{fs, futex};

/// For programs that ask how much memory they could have. Counting takes as long as the cache is large,
/// and some programs ask for each file, so a count serves for a while.
pub fn recently_evictable_pages() -> usize {
    kernel_local! {
        static COUNT_AND_EXPIRY: Cell<(usize, u64)> = Cell::new((0, 0));
    }
    if clock::monotonic() >= COUNT_AND_EXPIRY.get().1 {
        COUNT_AND_EXPIRY.set((
            libos_memory::evictable_pages(),
            clock::after(100 * MILLISECOND),
        ));
    }
    let (total, free) = pool::total_and_free();
    COUNT_AND_EXPIRY.get().0.min(total - free)
}

/// Linux's `oom_score_adj`.
#[derive(Clone, Copy, Default)]
pub struct OomAdjustment {
    /// The process counts as holding so many thousandths of all memory more.
    pub value: i32,
    /// How low it may be set without privilege.
    pub least: i32,
}

/// Roughly the pages that ending it would free, with its adjustment.
fn oom_score(process: &Process) -> i64 {
    let mapped = process.memory().map_or(0, |memory| memory.table.pages());
    let held =
        mapped + process.threads.borrow().len() + process.descriptors.borrow().end() as usize / 8;
    let total = pool::total_and_free().0;
    held as i64 + i64::from(process.oom_adjustment.get().value) * total as i64 / 1000
}

/// Forgets cached files, or else kills the process with the highest score.
#[cold]
pub fn out_of_memory() {
    if fs::root().prune() {
        return;
    }
    let victim = all()
        .filter(|process| process.is_alive() && process.memory().is_some())
        .max_by_key(|process| oom_score(process));
    let Some((victim, memory)) =
        victim.and_then(|victim| victim.memory().map(|memory| (victim, memory)))
    else {
        crate::start::end(Status::Killed(Signal::KILL));
    };
    let (name, mebibytes) = (
        name_bytes(victim.name.get()),
        (memory.table.pages() as u64 * PAGE) >> 20,
    );
    // Its threads may not run for a while, so what it holds is freed now, or others would be killed too.
    let shares_memory = |process: &Rc<Process>| {
        process
            .memory()
            .is_some_and(|other| Rc::ptr_eq(&other, &memory))
    };
    for process in all().filter(shares_memory) {
        process.exit(Status::Killed(Signal::KILL));
        process
            .threads()
            .for_each(|thread| futex::release_all(&thread, &memory));
        drop(process.descriptors.take());
    }
    let _ = memory.unmap(0..USER_END);
    // A name is the program's own text, which only a debug enclave shows.
    let name = match crate::start::is_application() {
        true => String::new(),
        false => alloc::format!(" ({})", String::from_utf8_lossy(&name)),
    };
    libos_host::advise(format_args!(
        "motte: out of memory: killed process {}{name}, which had {mebibytes} MiB; raise --memory, or give Motte more EPC",
        victim.pid,
    ));
}
