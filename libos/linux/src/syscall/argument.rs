//! From registers to the parameters of a call's function, and from its result back.

use libos_task::Result;

use crate::call::{Call, Data, Fd, Text};

/// How `--trace` prints a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Int,
    Long,
    Flags,
    Address,
    Fd,
    Text,
    Data,
}

pub trait Argument {
    const KIND: Kind;

    fn decode(register: u64) -> Self;
}

macro_rules! arguments {
    ($($type:ty: $kind:ident = $decode:expr,)*) => {$(
        impl Argument for $type {
            const KIND: Kind = Kind::$kind;

            #[inline(always)]
            fn decode(register: u64) -> Self {
                $decode(register)
            }
        }
    )*};
}

arguments! {
    i32: Int = |register| register as i32,
    i64: Long = |register| register as i64,
    usize: Long = |register| register as usize,
    u32: Flags = |register| register as u32,
    u64: Address = |register| register,
    Fd: Fd = |register| Fd(register as i32),
    Text: Text = Text,
    Data: Data = Data,
}

pub trait Outcome {
    const KIND: Kind = Kind::Long;

    fn encode(self) -> u64;
}

impl Outcome for () {
    fn encode(self) -> u64 {
        0
    }
}

impl Outcome for u64 {
    const KIND: Kind = Kind::Address;

    fn encode(self) -> u64 {
        self
    }
}

macro_rules! numeric_outcomes {
    ($($type:ty),*) => {$(
        impl Outcome for $type {
            fn encode(self) -> u64 {
                self as u64
            }
        }
    )*};
}

numeric_outcomes!(i32, u32, i64, usize);

/// `Signature` only keeps the implementations for different numbers of parameters apart.
pub trait Function<Signature> {
    fn invoke(&self, call: &mut Call) -> u64;

    fn kinds(&self) -> (&'static [Kind], Kind);
}

macro_rules! function {
    ($($type:ident $index:literal),*) => {
        impl<T: Fn(&mut Call, $($type),*) -> Result<R>, R: Outcome, $($type: Argument),*> Function<(R, $($type),*)> for T {
            #[inline(always)]
            fn invoke(&self, call: &mut Call) -> u64 {
                let _registers = call.context.arguments();
                match self(call, $($type::decode(_registers[$index])),*) {
                    Ok(value) => value.encode(),
                    Err(error) => super::fail(call, error),
                }
            }

            fn kinds(&self) -> (&'static [Kind], Kind) {
                (const { &[$($type::KIND),*] }, R::KIND)
            }
        }
    };
}

impl<T: Fn(&mut Call) -> Result<R>, R: Outcome> Function<[R; 0]> for T {
    #[inline(always)]
    fn invoke(&self, call: &mut Call) -> u64 {
        self(call).map_or_else(|error| super::fail(call, error), R::encode)
    }

    fn kinds(&self) -> (&'static [Kind], Kind) {
        (&[], R::KIND)
    }
}

function!(A 0);
function!(A 0, B 1);
function!(A 0, B 1, C 2);
function!(A 0, B 1, C 2, D 3);
function!(A 0, B 1, C 2, D 3, E 4);
function!(A 0, B 1, C 2, D 3, E 4, F 5);
