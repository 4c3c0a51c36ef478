//! Motte's short way to an enclave's exception handler.
//!
//! On SGX an exception travels through an asynchronous exit, Linux, a signal, EENTER, EEXIT and
//! ERESUME. A thread that has armed a [`Delivery`] in its current SSA frame skips all of that: the
//! monitor fills in the record and continues the thread at `handler`. Only RIP and the
//! [`CLEARED_FLAGS`] change, and Linux learns nothing.
//!
//! This applies to the exceptions that EXITINFO would report, except for #DB, which belongs to a
//! debugger, and page faults that Linux may be able to cure.

use crate::sgx::{ExInfo, GprSgx};

crate::plain_data! {
    /// Lies just below EXINFO.
    pub struct Delivery: 56 {
        /// [`Delivery::ARMED`] from the enclave. Delivery clears it, so a fault in `handler` takes
        /// SGX's way and cannot overwrite the record.
        pub armed: u64,
        /// An address in the enclave.
        pub handler: u64,
        pub rflags: u64,
        pub rip: u64,
        /// As in GPRSGX.
        pub exit_info: u64,
        /// Zero unless the exception is #PF or #GP.
        pub details: ExInfo,
    }
}

/// The direction, resume and alignment-check flags.
pub const CLEARED_FLAGS: u64 = 1 << 10 | 1 << 16 | 1 << 18;

impl Delivery {
    /// No other runtime leaves this value in its SSA by chance.
    pub const ARMED: u64 = u64::from_le_bytes(*b"MotteExc");
    /// The distance from the record to the end of its SSA frame.
    pub const FROM_FRAME_END: usize = size_of::<Self>() + size_of::<ExInfo>() + size_of::<GprSgx>();
}
