//! What the kernel of `motte run` and its runner agree on.
//!
//! The runner builds the enclave by the [`layout`], with a [`Manifest`] in a measured page. The kernel
//! then leaves the enclave for each [`request`], and the two stream [`message`]s through the [`ring`]s
//! of the marshalling buffer. No pointer crosses, and the kernel believes nothing that it reads.
//!
//! A built application carries its own kernel, which every later runner must serve. So numbers and
//! layouts here never change, and a new member goes at the end of its enumeration.

#![no_std]
#![forbid(unsafe_code)]

pub mod layout;
mod manifest;
pub mod message;
pub mod request;
pub mod ring;

pub use manifest::{Manifest, Scheduler};

/// Defines an enumeration whose members are numbered from 1, in order.
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$member_meta:meta])* $member:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$member_meta])* $member,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$member),*];

            pub const fn number(self) -> u32 {
                self as u32 + 1
            }

            pub fn from_number(number: u32) -> Option<Self> {
                Self::ALL.get(number.wrapping_sub(1) as usize).copied()
            }
        }
    };
}

/// Defines C structures without padding, for which any bytes are a valid value.
#[macro_export]
macro_rules! plain_data {
    ($($(#[$meta:meta])* $visibility:vis struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        $visibility struct $name { $($fields)* }
    )*};
}

pub(crate) use numbered;
