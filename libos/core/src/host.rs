//! The way to the host: requests, and the marshalling buffer.

use core::ops::Range;
use core::sync::atomic::AtomicU64;

use libos_abi::request::{Request, Words};

use crate::{VolatileMut, back_end};

fn words(request: Request, [first, second, third]: [u64; 3]) -> Words {
    [request.number().into(), first, second, third]
}

/// No other vCPU runs kernel code meanwhile.
pub fn call(request: Request, arguments: [u64; 3]) -> Words {
    back_end::call_host(words(request, arguments))
}

/// Other vCPUs run kernel code meanwhile, so the caller should hold no `RefCell`.
pub fn call_unlocked(request: Request, arguments: [u64; 3]) -> Words {
    back_end::unlocked(|| back_end::call_host(words(request, arguments)))
}

/// The word at this offset of the marshalling buffer.
#[inline]
pub fn word(offset: usize) -> &'static AtomicU64 {
    &back_end::buffer()[offset / 8]
}

/// These bytes of the marshalling buffer.
#[inline]
pub fn bytes(range: Range<usize>) -> VolatileMut<'static> {
    VolatileMut::from(&back_end::buffer()[..]).slice(range)
}
