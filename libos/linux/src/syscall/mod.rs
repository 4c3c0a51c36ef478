//! The system calls.
//!
//! Each is a function whose parameters have the types of its arguments. The table only names it: both the
//! decoding of the registers and what `--trace` prints follow from those types.

mod argument;
mod capabilities;
mod descriptors;
mod futexes;
mod identity;
mod io;
mod memory;
mod names;
mod open;
mod poll;
mod processes;
mod scheduling;
mod signals;
#[cfg(feature = "network")]
mod socket;
mod splice;
mod status;
mod system;
mod table;
mod time;
pub mod trace;
mod xattr;

use libos_core::{heap, manifest};
use libos_task::Errno;

pub use identity::MAX_GROUPS;
pub use open::access_needed;
pub use system::{RELEASE, VERSION, host_name, set_host_name};

use crate::call::Call;
use crate::unsupported::unsupported;
use argument::Kind;

/// No system call has a number as high.
const NUMBERS: usize = 512;

/// It returns what goes into RAX.
type Handler = fn(&mut Call) -> u64;
type Handlers = [Handler; NUMBERS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// With its limits, if it has any.
    Implemented(&'static str),
    /// It fails with ENOSYS. C libraries and runtimes try it, and do without.
    Optional,
    /// It fails with ENOSYS.
    Missing,
}

struct Entry {
    number: u32,
    /// With the prefix of its constant.
    constant: &'static str,
    handler: Handler,
    /// Those of its arguments, and of its result.
    kinds: fn() -> (&'static [Kind], Kind),
    support: Support,
}

impl Entry {
    fn name(&self) -> &'static str {
        self.constant.trim_start_matches("__NR_")
    }
}

fn entries() -> impl Iterator<Item = &'static Entry> {
    table::GROUPS.iter().flat_map(|(_, entries)| *entries)
}

fn entry(number: u64) -> Option<&'static Entry> {
    entries().find(|entry| u64::from(entry.number) == number)
}

/// Each one's subject, its name, and how far it works.
pub fn system_calls() -> impl Iterator<Item = (&'static str, &'static str, Support)> {
    table::GROUPS.iter().flat_map(|(subject, entries)| {
        entries
            .iter()
            .map(|entry| (*subject, entry.name(), entry.support))
    })
}

static HANDLERS: Handlers = {
    let (mut handlers, mut groups) = ([missing as Handler; NUMBERS], table::GROUPS);
    while let [(_, entries), later @ ..] = groups {
        let mut entries = *entries;
        while let [entry, rest @ ..] = entries {
            handlers[entry.number as usize] = entry.handler;
            entries = rest;
        }
        groups = later;
    }
    handlers
};

pub fn handlers() -> &'static Handlers {
    static TRACED: Handlers = [trace::call; NUMBERS];
    if manifest().trace == 0 {
        &HANDLERS
    } else {
        &TRACED
    }
}

/// Runs the call that the thread has made, or runs it again.
#[inline(always)]
pub fn dispatch(handlers: &Handlers, call: &mut Call, number: u64) {
    heap::begin_call();
    let result = match handlers.get(number as usize) {
        Some(handler) => handler(call),
        None => missing(call),
    };
    heap::end_call(number);
    call.context.set_result(result);
}

/// What goes into RAX. A call that is not finished keeps its number there.
#[inline(never)]
fn fail(call: &mut Call, error: Errno) -> u64 {
    if !error.is_internal() {
        return u64::from(error.number()).wrapping_neg();
    }
    call.thread.continuation.suspension.set(Some(error));
    call.thread.task.needs_attention.set(true);
    call.context.call_number()
}

#[cold]
#[inline(never)]
fn missing(call: &mut Call) -> u64 {
    let error = match entry(call.context.call_number()) {
        Some(entry) if entry.support == Support::Missing => {
            unsupported(entry.name(), Errno::ENOSYS)
        }
        // One that is newer than any here is sure to be tried with a fallback.
        _ => Errno::ENOSYS,
    };
    fail(call, error)
}
