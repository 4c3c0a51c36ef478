//! A descriptor that stands for a process.

use alloc::rc::Rc;

use libos_task::{Events, WaitQueue};
use libos_vfs::{File, OpenFile, OpenFlags};

use crate::process::Process;

pub struct PidFd(pub Rc<Process>);

pub fn open(process: Rc<Process>, flags: OpenFlags) -> Rc<OpenFile> {
    OpenFile::anonymous("[pidfd]", flags, PidFd(process))
}

impl File for PidFd {
    fn poll(&self) -> Events {
        if self.0.is_zombie() {
            Events::READABLE
        } else {
            Events::empty()
        }
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }
}
