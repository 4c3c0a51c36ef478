//! Declares the calls between a Rust application and its enclave. Both depend on this crate.
//!
//! Arguments and results cross as [Borsh](borsh) messages. They hold no pointers and no padding,
//! and the receiver decodes its own copy, so a hostile sender can only choose among valid values.

#![no_std]

extern crate alloc;

#[doc(hidden)]
pub mod frame;
mod status;

pub use alloc::vec::Vec;
pub use borsh;
pub use status::Status;

/// The other side of the boundary: an enclave for its application, the host for an enclave.
pub trait Channel {
    /// Sends a request and waits for the reply.
    fn call(&self, request: &[u8]) -> Result<Vec<u8>, Status>;
}

impl<C: Channel> Channel for &C {
    fn call(&self, request: &[u8]) -> Result<Vec<u8>, Status> {
        C::call(self, request)
    }
}

/// Declares a set of calls: a trait for the side that serves them, and a client for the other.
///
/// ```
/// motte_calls::interface! {
///     pub trait Adder, called through AdderClient {
///         fn add(a: u32, b: u32) -> u64;
///     }
/// }
///
/// struct Exact;
///
/// impl Adder for Exact {
///     fn add(&self, a: u32, b: u32) -> u64 {
///         u64::from(a) + u64::from(b)
///     }
/// }
///
/// // In place of an enclave.
/// struct Direct;
///
/// impl motte_calls::Channel for Direct {
///     fn call(&self, request: &[u8]) -> Result<Vec<u8>, motte_calls::Status> {
///         Exact.serve(request)
///     }
/// }
///
/// assert_eq!(AdderClient(Direct).add(u32::MAX, 1), Ok(1 << 32));
/// ```
///
/// Calls are told apart by name, so they can be added and reordered. `serve` is taken.
#[macro_export]
macro_rules! interface {
    ($(
        $(#[$meta:meta])*
        $visibility:vis trait $service:ident, called through $client:ident {$(
            $(#[$call_meta:meta])*
            fn $call:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;
        )*}
    )*) => {$(
        $(#[$meta])*
        $visibility trait $service {
            $(
                $(#[$call_meta])*
                fn $call(&self, $($argument: $type),*) $(-> $result)?;
            )*

            /// Decodes a request, runs it and encodes the reply.
            fn serve(
                &self,
                mut request: &[u8],
            ) -> ::core::result::Result<$crate::Vec<u8>, $crate::Status> {
                match $crate::wire::take_name(&mut request)? {
                    $(::core::stringify!($call) => {
                        $(let $argument: $type = $crate::wire::take(&mut request)?;)*
                        $crate::wire::expect_end(request)?;
                        $crate::wire::encode(&self.$call($($argument),*))
                    })*
                    _ => ::core::result::Result::Err($crate::Status::INVALID_FUNCTION),
                }
            }
        }

        #[doc = ::core::concat!("Makes the calls of [`", ::core::stringify!($service), "`].")]
        $visibility struct $client<C>(pub C);

        impl<C: $crate::Channel> $client<C> {$(
            $(#[$call_meta])*
            #[allow(unused_parens, reason = "empty for a call without a result")]
            pub fn $call(
                &self,
                $($argument: $type),*
            ) -> ::core::result::Result<($($result)?), $crate::Status> {
                let request = $crate::wire::encode(&(::core::stringify!($call), $($argument),*))?;
                $crate::wire::decode(&self.0.call(&request)?)
            }
        )*}
    )*};
}

/// What [`interface!`] expands to. A request is the call's name and then its arguments.
#[doc(hidden)]
pub mod wire {
    use borsh::{BorshDeserialize, BorshSerialize};

    use crate::{Status, Vec};

    const MALFORMED: Status = Status::INVALID_PARAMETER;

    pub fn encode(value: &impl BorshSerialize) -> Result<Vec<u8>, Status> {
        borsh::to_vec(value).map_err(|_| MALFORMED)
    }

    pub fn decode<T: BorshDeserialize>(message: &[u8]) -> Result<T, Status> {
        borsh::from_slice(message).map_err(|_| MALFORMED)
    }

    pub fn take<T: BorshDeserialize>(message: &mut &[u8]) -> Result<T, Status> {
        T::deserialize(message).map_err(|_| MALFORMED)
    }

    pub fn take_name<'a>(message: &mut &'a [u8]) -> Result<&'a str, Status> {
        let length: u32 = take(message)?;
        let name = message.split_off(..length as usize).ok_or(MALFORMED)?;
        str::from_utf8(name).map_err(|_| MALFORMED)
    }

    pub fn expect_end(rest: &[u8]) -> Result<(), Status> {
        rest.is_empty().then_some(()).ok_or(MALFORMED)
    }
}
