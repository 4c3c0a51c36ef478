//! The producer's end of the submission ring.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Release};

use libos_abi::layout::SUBMISSIONS as RING;
use libos_abi::message::{Header, Submission};
use libos_abi::request::{FOREVER, Request};
use libos_abi::ring::HEADER;
use libos_core::{VolatileMut, host, kernel_local};
use libos_task::Result;

kernel_local! {
    /// The kernel's own copy, since the host can change the published one.
    static PRODUCED: Cell<u64> = Cell::new(0);
    static SERVED: Cell<u64> = Cell::new(0);
}

#[inline]
pub fn are_pending() -> bool {
    PRODUCED.get() != SERVED.get()
}

#[inline]
pub fn mark_served() {
    SERVED.set(PRODUCED.get());
}

/// Adds a message whose payload of `length` bytes `fill` writes. If that fails, there is no message.
#[inline]
pub fn submit(
    kind: Submission,
    channel: u32,
    value: u32,
    length: usize,
    fill: impl FnOnce(VolatileMut) -> Result,
) -> Result {
    let slot = loop {
        match RING.reserve(
            PRODUCED.get(),
            host::word(RING.consumed).load(Acquire),
            length,
        ) {
            Some(slot) => break slot,
            // The caller may hold borrows, so completions wait.
            None => _ = host::call(Request::Poll, [FOREVER, 0, 0]),
        }
    };
    let message = host::bytes(slot.offset..slot.offset + HEADER + length);
    fill(message.skip(HEADER))?;
    message.write(&Header {
        kind: kind.number(),
        channel,
        value,
        length: length as u32,
    });
    if let Some((offset, filler)) = slot.filler {
        host::bytes(offset..offset + HEADER).write(&filler);
    }
    PRODUCED.update(|count| count.wrapping_add(slot.advance(length)));
    host::word(RING.produced).store(PRODUCED.get(), Release);
    Ok(())
}
