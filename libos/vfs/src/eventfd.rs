//! `eventfd`.

use core::cell::Cell;

use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, WaitQueue, ensure};

use crate::{File, OpenFile, Seeking};

const MAX: u64 = u64::MAX - 1;

pub struct EventFd {
    count: Cell<u64>,
    is_semaphore: bool,
    queue: WaitQueue,
}

impl EventFd {
    pub fn new(count: u32, is_semaphore: bool) -> Self {
        Self {
            count: Cell::new(count.into()),
            is_semaphore,
            queue: WaitQueue::new(),
        }
    }
}

impl File for EventFd {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        ensure(buffer.remaining() >= 8, Errno::EINVAL)?;
        ensure(self.count.get() > 0, Errno::EAGAIN)?;
        let taken = if self.is_semaphore {
            1
        } else {
            self.count.get()
        };
        buffer.put_bytes(&taken.to_ne_bytes())?;
        self.count.update(|count| count - taken);
        self.queue.wake(Events::WRITABLE);
        Ok(())
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let (mut bytes, mut ahead) = ([0; 8], *buffer);
        ensure(ahead.take_bytes(&mut bytes)? == 8, Errno::EINVAL)?;
        let added = u64::from_ne_bytes(bytes);
        ensure(added <= MAX, Errno::EINVAL)?;
        ensure(added <= MAX - self.count.get(), Errno::EAGAIN)?;
        *buffer = ahead;
        self.count.update(|count| count + added);
        self.queue.wake(Events::READABLE);
        Ok(())
    }

    fn poll(&self) -> Events {
        let mut events = Events::empty();
        events.set(Events::READABLE, self.count.get() > 0);
        events.set(Events::WRITABLE, self.count.get() < MAX);
        events
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Ignored
    }
}
