//! Edge-triggered epoll, with timeouts in nanoseconds.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libos_abi::request::FOREVER;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

pub const BATCH: usize = 256;

pub struct Epoll(OwnedFd);

pub fn timespec(nanoseconds: u64) -> rustix::time::Timespec {
    rustix::time::Timespec {
        tv_sec: (nanoseconds / 1_000_000_000) as i64,
        tv_nsec: (nanoseconds % 1_000_000_000) as i64,
    }
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    pub fn add(&self, source: impl AsFd, token: u64, events: EventFlags) -> Result<(), Errno> {
        epoll::add(
            &self.0,
            source,
            EventData::new_u64(token),
            events | EventFlags::ET,
        )
    }

    pub fn remove(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.0, source);
    }

    /// A signal ends the wait early, with no events.
    #[inline]
    pub fn wait<'a>(
        &self,
        events: &'a mut [MaybeUninit<Event>; BATCH],
        timeout: u64,
    ) -> &'a [Event] {
        let time = timespec(timeout);
        let time = if timeout == FOREVER {
            std::ptr::null()
        } else {
            &raw const time
        };
        // SAFETY: the pointers are valid for the call, and both structures have Linux's layout.
        let count = unsafe {
            libc::syscall(
                libc::SYS_epoll_pwait2,
                self.0.as_raw_fd(),
                events.as_mut_ptr(),
                BATCH,
                time,
                0usize,
                0usize,
            )
        };
        if count < 0 {
            let error = io::Error::last_os_error();
            assert!(
                error.kind() == io::ErrorKind::Interrupted,
                "epoll_pwait2 has failed: {error}"
            );
            return &[];
        }
        // SAFETY: Linux has written so many.
        unsafe { std::slice::from_raw_parts(events.as_ptr().cast(), count as usize) }
    }
}
