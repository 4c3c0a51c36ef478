//! Time and waiting: the kernel's clocks, timers, wait queues and scheduler.
//!
//! **No call sleeps.** A system call that cannot go on puts its [`Task`] on the [`WaitQueue`]s that
//! matter and returns. When the task is woken, the call starts again from the top. So a thread needs no
//! kernel stack, and holds neither a borrow nor reserved memory while it waits.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod clock;
mod errno;
mod policy;
pub mod scheduler;
mod task;
pub mod timers;
mod wait_queue;

pub use errno::{Errno, Result, ensure};
pub use task::{Class, Priority, Task};
pub use wait_queue::{Events, Observer, WaitQueue, set_reclaimer};
