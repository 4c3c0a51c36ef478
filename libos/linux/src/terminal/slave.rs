//! The side of a terminal that programs use.

use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};

use libos_memory::{AddressSpace, Buffer};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{File, OpenFile, OpenFlags};
use linux_raw_sys::general::TOSTOP;

use super::{OUTPUT_CAPACITY, TERMINALS, Terminal};
use crate::process::current;
use crate::signal::Signal;

struct Slave(Rc<Terminal>);

impl Terminal {
    fn slave(self: &Rc<Self>, flags: OpenFlags) -> Result<Box<dyn File>> {
        ensure(!self.is_locked.get() && !self.is_hung_up.get(), Errno::EIO)?;
        if let Some(thread) = current().filter(|thread| {
            !flags.contains(OpenFlags::NO_CTTY)
                && flags.may_read()
                && self.is_free_for(&thread.process)
        }) {
            self.give_to(&thread.process);
        }
        self.open_slaves
            .update(|count| Some(count.unwrap_or(0) + 1));
        Ok(Box::new(Slave(self.clone())))
    }

    pub fn open_slave(self: &Rc<Self>, flags: OpenFlags) -> Result<Rc<OpenFile>> {
        Ok(OpenFile::new(self.inode.clone(), flags, self.slave(flags)?))
    }

    fn takes_output(&self) -> bool {
        !self.is_stopped.get() && self.output.borrow().len() < OUTPUT_CAPACITY
    }
}

pub fn open_slave(device: u64, flags: OpenFlags) -> Result<Box<dyn File>> {
    let terminal = TERMINALS.borrow().get(&device).and_then(Weak::upgrade);
    terminal.ok_or(Errno::ENXIO)?.slave(flags)
}

/// `/dev/tty`.
pub fn open_controlling() -> Result<Box<dyn File>> {
    current()
        .and_then(|thread| thread.process.terminal())
        .ok_or(Errno::ENXIO)?
        .slave(OpenFlags::NO_CTTY)
}

impl File for Slave {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let terminal = &self.0;
        if terminal.is_hung_up.get() || buffer.remaining() == 0 {
            return Ok(());
        }
        terminal.check_foreground(Signal::TTIN)?;
        terminal
            .input
            .borrow_mut()
            .read(&terminal.settings.get(), buffer)?;
        terminal.changed(Events::WRITABLE);
        Ok(())
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let (terminal, mut chunk) = (&self.0, [0; 1024]);
        ensure(!terminal.is_hung_up.get(), Errno::EIO)?;
        if terminal.settings.get().has_local(TOSTOP) {
            terminal.check_foreground(Signal::TTOU)?;
        }
        while buffer.remaining() > 0 {
            ensure(terminal.takes_output(), Errno::EAGAIN)?;
            let length = buffer.take_bytes(&mut chunk)?;
            terminal.put_output(&chunk[..length]);
            terminal.changed(Events::READABLE);
        }
        Ok(())
    }

    fn poll(&self) -> Events {
        let (terminal, mut events) = (&self.0, Events::empty());
        if terminal.is_hung_up.get() {
            return Events::READABLE | Events::WRITABLE | Events::ERROR | Events::HANGUP;
        }
        events.set(
            Events::READABLE,
            terminal
                .input
                .borrow()
                .is_readable(&terminal.settings.get()),
        );
        events.set(Events::WRITABLE, terminal.takes_output());
        events
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn ioctl(&self, request: u32, argument: u64, memory: &AddressSpace) -> Result<usize> {
        ensure(!self.0.is_hung_up.get(), Errno::EIO)?;
        self.0.ioctl(request, argument, memory, false).map(|()| 0)
    }
}

impl Drop for Slave {
    fn drop(&mut self) {
        self.0
            .open_slaves
            .update(|count| count.map(|count| count - 1));
        if self.0.open_slaves.get() == Some(0) {
            self.0.queue.wake(Events::HANGUP);
        }
    }
}
