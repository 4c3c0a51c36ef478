//! A descriptor that stands for a process.

use alloc::rc::Rc;

use libos_task::{Events, WaitQueue};
use libos_vfs::{File, OpenFile, OpenFlags};

use crate::process::Process;

pub struct PidFd(pub Rc<Process>);

pub fn open(process: Rc<Process>, flags: OpenFlags) -> Rc<OpenFile> {
    OpenFile::anonymous("[pidfd]", flags, PidFd(process))
}

/// That of a pidfd, or of an open directory in `/proc`.
pub fn process_of(open: &OpenFile) -> Option<Rc<Process>> {
    match open.downcast::<PidFd>() {
        Some(pidfd) => Some(pidfd.0.clone()),
        None => super::proc::process_of(&open.inode),
    }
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
