//! `timerfd`.

use alloc::rc::Rc;

use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{File, OpenFile, Seeking};

use crate::timer::{Clock, IntervalTimer};

pub struct TimerFd {
    pub timer: Rc<IntervalTimer>,
    queue: Rc<WaitQueue>,
}

impl TimerFd {
    pub fn new(clock: Clock) -> Self {
        let queue = Rc::new(WaitQueue::new());
        let woken = queue.clone();
        Self {
            timer: IntervalTimer::new(clock, move || woken.wake(Events::READABLE)),
            queue,
        }
    }
}

impl File for TimerFd {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        ensure(buffer.remaining() >= 8, Errno::EINVAL)?;
        let expiries = self.timer.take_expiries();
        ensure(expiries > 0, Errno::EAGAIN)?;
        buffer.put_bytes(&expiries.to_ne_bytes()).map(drop)
    }

    fn poll(&self) -> Events {
        if self.timer.expiries.get() > 0 || self.timer.is_due() {
            Events::READABLE
        } else {
            Events::empty()
        }
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Ignored
    }
}
