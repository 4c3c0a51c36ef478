//! The side of a pseudo-terminal that stands for its user.

use alloc::boxed::Box;
use alloc::rc::Rc;

use libos_memory::{AddressSpace, Buffer};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{File, OpenFile, OpenFlags};
use linux_raw_sys::ioctl::{FIONREAD, TIOCGPTLCK, TIOCGPTN, TIOCGPTPEER, TIOCSPTLCK};

use super::Terminal;
use crate::process::{Descriptor, current};

struct Master(Rc<Terminal>);

/// `/dev/ptmx`.
pub fn open_master() -> Result<Box<dyn File>> {
    let credentials = current().ok_or(Errno::ENXIO)?.credentials.borrow().clone();
    let terminal = Terminal::new(credentials.user.file_system, credentials.group.file_system)?;
    terminal.is_locked.set(true);
    Ok(Box::new(Master(terminal)))
}

impl Master {
    fn open_peer(&self, flags: OpenFlags) -> Result<usize> {
        let process = current().ok_or(Errno::EIO)?.process.clone();
        let descriptors = process.descriptors.borrow();
        let number = descriptors.free(0, process.max_descriptors())?;
        descriptors.set(
            number,
            Descriptor {
                open: self.0.open_slave(flags - OpenFlags::PATH)?,
                is_cloexec: flags.contains(OpenFlags::CLOEXEC),
            },
        );
        Ok(number as usize)
    }
}

impl File for Master {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let mut output = self.0.output.borrow_mut();
        ensure(
            !output.is_empty(),
            if self.0.open_slaves.get() == Some(0) {
                Errno::EIO
            } else {
                Errno::EAGAIN
            },
        )?;
        let count = buffer.put_bytes(output.make_contiguous())?;
        output.drain(..count);
        self.0.queue.wake(Events::WRITABLE);
        Ok(())
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let mut chunk = [0; 256];
        while buffer.remaining() > 0 {
            let room = self.0.input.borrow().room().min(chunk.len());
            ensure(room > 0, Errno::EAGAIN)?;
            let length = buffer.take_bytes(&mut chunk[..room])?;
            chunk[..length]
                .iter()
                .for_each(|&byte| self.0.put_input(byte));
            self.0.changed(Events::READABLE | Events::WRITABLE);
        }
        Ok(())
    }

    fn poll(&self) -> Events {
        let mut events = Events::empty();
        events.set(Events::READABLE, !self.0.output.borrow().is_empty());
        events.set(Events::WRITABLE, self.0.input.borrow().room() > 0);
        events.set(Events::HANGUP, self.0.open_slaves.get() == Some(0));
        events
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn ioctl(&self, request: u32, argument: u64, memory: &AddressSpace) -> Result<usize> {
        match request {
            TIOCGPTPEER => return self.open_peer(OpenFlags::from_bits_truncate(argument as u32)),
            TIOCGPTN => memory.write(argument, &self.0.index),
            TIOCGPTLCK => memory.write(argument, &u32::from(self.0.is_locked.get())),
            TIOCSPTLCK => memory
                .read(argument)
                .map(|is_locked: u32| self.0.is_locked.set(is_locked != 0)),
            FIONREAD => memory.write(argument, &(self.0.output.borrow().len() as u32)),
            _ => self.0.ioctl(request, argument, memory, true),
        }
        .map(|()| 0)
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}
