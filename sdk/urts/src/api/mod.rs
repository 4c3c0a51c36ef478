//! The functions that applications call.

mod buffer;
mod creation;
mod ecall;
mod ocalls;
mod queries;
