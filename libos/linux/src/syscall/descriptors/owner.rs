//! Who gets SIGIO for a file with O_ASYNC, and SIGURG for a socket.

use alloc::rc::{Rc, Weak};
use core::any::Any;
use core::cell::{Cell, RefCell};

use libos_task::{Errno, Events, Observer, Result, ensure};
use libos_vfs::{Credentials, Kind, OpenFile, OpenFlags};
use linux_raw_sys::general::{
    F_GETOWN, F_GETOWN_EX, F_GETSIG, F_OWNER_PGRP, F_OWNER_PID, F_OWNER_TID, F_SETOWN, F_SETSIG,
    POLL_HUP, POLL_IN, POLL_OUT,
};

use crate::call::Call;
use crate::process::{self, Group, Pid, Process};
use crate::signal::{Signal, SignalInfo};

#[derive(Default)]
pub struct Owner {
    file: Weak<OpenFile>,
    /// An `f_owner_ex`: a kind, and an id.
    target: Cell<(u32, Pid)>,
    /// Of whoever has named the target.
    credentials: RefCell<Rc<Credentials>>,
    signal: Cell<Option<Signal>>,
    pub descriptor: Cell<i32>,
}

pub fn of(open: &Rc<OpenFile>) -> Rc<Owner> {
    let mut slot = open.owner.borrow_mut();
    let owner = slot.get_or_insert_with(|| {
        let owner = Rc::new(Owner {
            file: Rc::downgrade(open),
            ..Owner::default()
        });
        open.file
            .wait_queue()
            .inspect(|queue| _ = queue.observe(Rc::downgrade(&owner) as _));
        owner
    });
    (owner.clone() as Rc<dyn Any>)
        .downcast()
        .expect("only this file sets it")
}

impl Owner {
    fn set_target(&self, call: &Call, kind: u32, id: Pid) -> Result {
        let exists = match kind {
            F_OWNER_TID => process::find_thread(id).is_some(),
            F_OWNER_PID => process::find(id).is_some(),
            F_OWNER_PGRP => Group::find(id).is_some(),
            _ => return Err(Errno::EINVAL),
        };
        ensure(exists || id == 0, Errno::ESRCH)?;
        self.target.set((kind, id));
        self.credentials.replace(call.credentials());
        Ok(())
    }

    fn send(&self, info: SignalInfo) {
        let may_signal =
            |process: &Rc<Process>| process.may_be_signalled_by(&self.credentials.borrow());
        let send = |process: Rc<Process>| _ = may_signal(&process).then(|| process.send(info));
        match self.target.get() {
            (F_OWNER_TID, tid) => {
                _ = process::find_thread(tid)
                    .filter(|thread| may_signal(&thread.process))
                    .map(|thread| thread.send(info))
            }
            (F_OWNER_PID, pid) => process::find(pid).into_iter().for_each(send),
            (_, id) => _ = Group::find(id).map(|group| group.members().for_each(send)),
        }
    }

    pub fn control(&self, call: &Call, command: u32, argument: u64) -> Result<i32> {
        let ((kind, id), value) = (self.target.get(), argument as i32);
        match command {
            F_GETOWN => return Ok(if kind == F_OWNER_PGRP { -id } else { id }),
            F_GETSIG => return Ok(self.signal.get().map_or(0, Signal::number)),
            F_GETOWN_EX => call.memory.write(argument, &[kind as i32, id]),
            F_SETSIG => Signal::optional(value).map(|signal| self.signal.set(signal)),
            F_SETOWN => self.set_target(
                call,
                if value < 0 { F_OWNER_PGRP } else { F_OWNER_PID },
                value.checked_abs().ok_or(Errno::EINVAL)?,
            ),
            _ => call
                .memory
                .read(argument)
                .and_then(|[kind, id]: [i32; 2]| self.set_target(call, kind as u32, id)),
        }
        .map(|()| 0)
    }
}

impl Observer for Owner {
    fn notify(self: Rc<Self>, events: Events) {
        let Some(open) = self.file.upgrade() else {
            return;
        };
        if open.inode.kind == Kind::Socket && events == Events::PRIORITY {
            return self.send(SignalInfo::from_kernel(Signal::URG));
        }
        if !open.has(OpenFlags::ASYNC) {
            return;
        }
        let codes = [(Events::READABLE, POLL_IN), (Events::WRITABLE, POLL_OUT)];
        let code = codes
            .into_iter()
            .find(|(event, _)| events.intersects(*event))
            .map_or(POLL_HUP, |(_, code)| code);
        let info = match self.signal.get() {
            Some(signal) => SignalInfo::new(
                signal,
                code as i32,
                [events.bits().into(), self.descriptor.get() as u64, 0, 0],
            ),
            None => SignalInfo::from_kernel(Signal::IO),
        };
        self.send(info);
    }
}
