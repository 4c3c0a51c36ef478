//! The consumer's end of the completion ring.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Release};

use libos_abi::layout::COMPLETIONS as RING;
use libos_abi::message::{Completion, Header};
use libos_abi::ring::HEADER;
use libos_core::{domain, host, kernel_local};
use libos_memory::frames;
use libos_task::scheduler;

use crate::channel;

/// So that a host which never stops cannot keep a vCPU from its programs.
const BATCH: usize = 4096;

/// What belongs to no channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// From 1 to 31.
    Signal(u8),
    Resized {
        rows: u16,
        columns: u16,
    },
}

kernel_local! {
    static CONSUMED: Cell<u64> = Cell::new(0);
    /// Bit N is signal N.
    static SIGNALS: Cell<u32> = Cell::new(0);
    static WINDOW: Cell<Option<u32>> = Cell::new(None);
}

#[inline]
pub fn next_event() -> Option<Event> {
    if let Some(size) = WINDOW.take() {
        return Some(Event::Resized {
            rows: (size >> 16) as u16,
            columns: size as u16,
        });
    }
    let signals = SIGNALS.get();
    SIGNALS.set(signals & signals.wrapping_sub(1));
    (signals != 0).then_some(Event::Signal(signals.trailing_zeros() as u8))
}

/// The header at `consumed`, and the count after its message; or `None` if the message is malformed.
fn parse((consumed, produced): (u64, u64)) -> Option<(Header, u64)> {
    let offset = RING.offset(consumed);
    let header: Header = host::bytes(offset..offset + HEADER).read_only().read();
    Some((header, RING.advance(consumed, produced, &header)?))
}

/// Passes on what the host has produced. A malformed message stays, so that nothing after it is believed.
#[inline]
pub fn dispatch() {
    let produced = host::word(RING.produced).load(Acquire);
    for _ in (0..BATCH).take_while(|_| CONSUMED.get() != produced) {
        let Ok(Some((header, next))) = domain::call(parse, (CONSUMED.get(), produced)) else {
            break;
        };
        let start = RING.offset(CONSUMED.get()) + HEADER;
        let payload = host::bytes(start..start + header.length as usize).read_only();
        match Completion::from_number(header.kind) {
            Some(Completion::Signal) if (1..32).contains(&header.value) => {
                SIGNALS.update(|signals| signals | 1 << header.value);
                scheduler::ask_for_attention();
            }
            Some(Completion::Resized) => {
                WINDOW.set(Some(header.value));
                scheduler::ask_for_attention();
            }
            Some(kind)
                if frames::reserve(0)
                    .and_then(|()| channel::complete(kind, &header, payload))
                    .is_err() =>
            {
                // A stream's bytes cannot be dropped.
                frames::report_exhaustion();
                break;
            }
            _ => {}
        }
        CONSUMED.set(next);
    }
    host::word(RING.consumed).store(CONSUMED.get(), Release);
}
