//! `--trace`: a line for each call and each signal, as strace prints them.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use libos_core::manifest;
use libos_task::Errno;

use super::argument::Kind;
use super::{HANDLERS, Handler, entry, missing};
use crate::call::{Call, Fd};
use crate::process::FIRST_PID;
use crate::signal::Signal;

const SHOWN_BYTES: u64 = 32;

fn print(call: &Call, line: core::fmt::Arguments) {
    match call.thread.tid.get() {
        FIRST_PID => libos_host::log(line),
        tid => libos_host::log(format_args!("[pid {tid:5}] {line}")),
    }
}

/// `length` is that of any data.
fn show(call: &Call, kind: Kind, value: u64, length: Option<u64>) -> String {
    let data = |length: u64| {
        call.memory
            .read_array::<u8>(value, length.min(SHOWN_BYTES) as usize)
            .ok()
            .map(|bytes| (bytes, length > SHOWN_BYTES))
    };
    let text = match kind {
        Kind::Fd if Fd(value as i32) == Fd::CURRENT_DIRECTORY => return "AT_FDCWD".into(),
        Kind::Int | Kind::Fd => return format!("{}", value as i32),
        Kind::Long => return format!("{}", value as i64),
        Kind::Flags if value as u32 == 0 => return "0".into(),
        Kind::Flags => return format!("{:#x}", value as u32),
        _ if value == 0 => return "NULL".into(),
        Kind::Address => None,
        Kind::Text => call
            .memory
            .read_string(value, libos_vfs::MAX_PATH)
            .ok()
            .map(|bytes| (bytes, false)),
        Kind::Data => length.and_then(data),
    };
    text.map_or_else(
        || format!("{value:#x}"),
        |(bytes, is_cut)| {
            format!(
                "\"{}\"{}",
                bytes.escape_ascii(),
                if is_cut { "..." } else { "" }
            )
        },
    )
}

pub(super) fn call(call: &mut Call) -> u64 {
    let (number, registers, was_waiting) = (
        call.context.call_number(),
        call.context.arguments(),
        call.is_resumed(),
    );
    let (name, (kinds, result_kind)) = match entry(number) {
        Some(entry) => (entry.name().into(), (entry.kinds)()),
        None => (format!("syscall_{number:#x}"), (&[][..], Kind::Long)),
    };
    // The call may unmap its strings, and may fill its data.
    let mut arguments: Vec<_> = kinds
        .iter()
        .zip(registers)
        .map(|(&kind, value)| show(call, kind, value, None))
        .collect();
    let result = HANDLERS
        .get(number as usize)
        .map_or(missing as Handler, |handler| *handler)(call);
    let error = Errno::from_result(result);
    if let Some(index) = kinds
        .iter()
        .position(|&kind| kind == Kind::Data)
        .filter(|_| error.is_none() && call.thread.continuation.suspension.get().is_none())
    {
        arguments[index] = show(call, Kind::Data, registers[index], Some(result));
    }
    let ending = match (call.thread.continuation.suspension.get(), error) {
        (Some(Errno::BLOCKED), _) if was_waiting => return result,
        (Some(Errno::BLOCKED), _) => " <unfinished ...>".into(),
        (Some(_), _) => ") = ? (interrupted by a signal)".into(),
        _ if call.thread.is_ending() => ") = ?".into(),
        (None, Some(error)) => format!(") = -1 {error:?}"),
        (None, None) if result == 0 => ") = 0".into(),
        (None, None) => format!(") = {}", show(call, result_kind, result, None)),
    };
    print(
        call,
        format_args!("{name}({}{ending}", arguments.join(", ")),
    );
    result
}

pub fn signal(call: &Call, signal: Signal) {
    if manifest().trace != 0 {
        print(call, format_args!("--- signal {} ---", signal.number()));
    }
}
