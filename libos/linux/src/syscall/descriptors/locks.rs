//! The calls for advisory locks.

use alloc::rc::Rc;

use libos_task::{Errno, Result, ensure};
use libos_vfs::OpenFile;
use libos_vfs::locks::{self, Lock, Mode};
use linux_raw_sys::general::{
    F_GETLK, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_SETLKW, LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN,
    SEEK_CUR, SEEK_END, SEEK_SET,
};

use crate::call::{Call, Fd, OnSignal};

/// In the order of F_RDLCK, F_WRLCK and F_UNLCK.
const MODES: [Mode; 3] = [Mode::Shared, Mode::Exclusive, Mode::Unlocked];
const END_OF_FILE: u64 = 1 << 63;

libos_abi::plain_data! {
    /// A `flock`.
    struct Request {
        mode: u16,
        whence: u16,
        padding: u32,
        start: i64,
        length: i64,
        pid: i32,
        more_padding: u32,
    }
}

impl Request {
    fn range(&self, open: &OpenFile) -> Result<(u64, u64)> {
        let base = match self.whence.into() {
            SEEK_SET => 0,
            SEEK_CUR => open.position.get(),
            SEEK_END => open.inode.size(),
            _ => return Err(Errno::EINVAL),
        };
        let start = i128::from(base) + i128::from(self.start);
        let other = if self.length == 0 {
            END_OF_FILE.into()
        } else {
            start + i128::from(self.length)
        };
        ensure(start.min(other) >= 0, Errno::EINVAL)?;
        ensure(
            start < END_OF_FILE.into() && other <= END_OF_FILE.into(),
            Errno::EOVERFLOW,
        )?;
        Ok((start.min(other) as u64, start.max(other) as u64))
    }
}

/// Takes its owner off the list of those that wait, however the call ends.
struct Waiting(usize);

impl Drop for Waiting {
    fn drop(&mut self) {
        locks::stop_waiting(self.0);
    }
}

fn take(call: &Call, open: &Rc<OpenFile>, lock: Lock, waits: bool) -> Result {
    match open.inode.lock(lock) {
        Err(Errno::EAGAIN) if waits => {
            call.hold(open);
            call.keep(Rc::new(Waiting(lock.owner)));
            open.inode
                .wait_for_lock(&lock, &call.thread.task, lock.owner != open.lock_owner())?;
            Err(call.block(OnSignal::Restart))
        }
        result => result,
    }
}

pub fn on_range(call: &Call, fd: Fd, open: &Rc<OpenFile>, command: u32, address: u64) -> Result {
    let request: Request = call.memory.read(address)?;
    let (mode, (start, end)) = (
        *MODES.get(usize::from(request.mode)).ok_or(Errno::EINVAL)?,
        request.range(open)?,
    );
    let (owner, pid) = match command {
        F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            ensure(request.pid == 0, Errno::EINVAL).map(|()| (open.lock_owner(), -1))?
        }
        // A lock through a descriptor that was closed during the wait would never be released.
        _ => ensure(Rc::ptr_eq(&call.file(fd)?, open), Errno::EBADF).map(|()| {
            (
                call.process.descriptors.borrow().lock_owner(),
                call.process.pid,
            )
        })?,
    };
    let lock = Lock {
        owner,
        pid,
        is_flock: false,
        mode,
        start,
        end,
    };
    if matches!(command, F_GETLK | F_OFD_GETLK) {
        ensure(mode != Mode::Unlocked, Errno::EINVAL)?;
        let answer =
            open.inode
                .conflicting_lock(&lock)
                .map_or(Request { mode: 2, ..request }, |held| {
                    let length = if held.end == END_OF_FILE {
                        0
                    } else {
                        held.end - held.start
                    };
                    Request {
                        mode: (held.mode == Mode::Exclusive).into(),
                        whence: 0,
                        start: held.start as i64,
                        length: length as i64,
                        pid: held.pid,
                        ..request
                    }
                });
        return call.memory.write(address, &answer);
    }
    let flags = open.flags.get();
    ensure(
        (mode != Mode::Shared || flags.may_read())
            && (mode != Mode::Exclusive || flags.may_write()),
        Errno::EBADF,
    )?;
    take(call, open, lock, matches!(command, F_SETLKW | F_OFD_SETLKW))
}

pub fn flock(call: &mut Call, fd: Fd, operation: u32) -> Result {
    let open = call.blocking_file(fd)?;
    let index = [LOCK_SH, LOCK_EX, LOCK_UN]
        .iter()
        .position(|&known| known == operation & !LOCK_NB)
        .ok_or(Errno::EINVAL)?;
    let lock = Lock {
        owner: open.lock_owner(),
        pid: call.process.pid,
        is_flock: true,
        mode: MODES[index],
        start: 0,
        end: END_OF_FILE,
    };
    // A change of mode gives the old lock up first, so that two who both upgrade cannot wait for each other.
    if !call.is_resumed() && open.inode.conflicting_lock(&lock).is_some() {
        open.inode.lock(Lock {
            mode: Mode::Unlocked,
            ..lock
        })?;
    }
    take(call, &open, lock, operation & LOCK_NB == 0)
}
