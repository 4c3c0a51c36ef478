//! Making room when no cached page is left to evict.

use alloc::rc::Rc;
use alloc::string::String;

use libos_core::{PAGE, USER_END};

use super::{Process, Status, all, name_bytes};
use crate::signal::Signal;
use crate::{fs, futex};

/// Roughly what ending it would free.
fn pages_held(process: &Process) -> usize {
    let mapped = process.memory().map_or(0, |memory| memory.table.pages());
    mapped + process.threads.borrow().len() + process.descriptors.borrow().end() as usize / 8
}

/// Forgets cached files, or else kills the process that holds most.
#[cold]
pub fn out_of_memory() {
    if fs::root().prune() {
        return;
    }
    let victim = all()
        .filter(|process| process.is_alive() && process.memory().is_some())
        .max_by_key(|process| pages_held(process));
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
