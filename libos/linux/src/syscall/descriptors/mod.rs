//! Closing, duplicating and controlling descriptors.

mod locks;
mod owner;

use alloc::rc::Rc;

use libos_task::{Errno, Result, ensure};
use libos_vfs::pipe::{self, PipeEnd};
use libos_vfs::{OpenFile, OpenFlags};
use linux_raw_sys::general::{
    CAP_SYS_RESOURCE, F_ADD_SEALS, F_DUPFD, F_DUPFD_CLOEXEC, F_GET_SEALS, F_GETFD, F_GETFL,
    F_GETLEASE, F_GETLK, F_GETOWN, F_GETOWN_EX, F_GETPIPE_SZ, F_GETSIG, F_NOTIFY, F_OFD_GETLK,
    F_OFD_SETLK, F_OFD_SETLKW, F_SEAL_FUTURE_WRITE, F_SEAL_SEAL, F_SEAL_WRITE, F_SETFD, F_SETFL,
    F_SETLEASE, F_SETLK, F_SETLKW, F_SETOWN, F_SETOWN_EX, F_SETPIPE_SZ, F_SETSIG, FD_CLOEXEC,
};
use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};

pub use locks::flock;

use crate::call::{Call, Fd};
use crate::process::Descriptor;
use crate::unsupported::unsupported;

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

pub fn close(call: &mut Call, fd: Fd) -> Result {
    call.process.descriptors.borrow().close(fd.0)
}

pub fn close_range(call: &mut Call, first: u32, last: u32, flags: u32) -> Result {
    ensure(
        first <= last && flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) == 0,
        Errno::EINVAL,
    )?;
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        ensure(call.process.threads.borrow().len() == 1, Errno::EINVAL)?;
        call.process.unshare_descriptors()?;
    }
    let descriptors = call.process.descriptors.borrow();
    for number in
        (first..last.saturating_add(1).min(descriptors.end() as u32)).map(|number| number as i32)
    {
        let _ = if flags & CLOSE_RANGE_CLOEXEC != 0 {
            descriptors.set_cloexec(number, true)
        } else {
            descriptors.close(number)
        };
    }
    Ok(())
}

pub fn dup(call: &mut Call, fd: Fd) -> Result<i32> {
    call.install(call.any_file(fd)?, false)
}

pub fn dup3(call: &mut Call, fd: Fd, number: i32, flags: u32) -> Result<i32> {
    ensure(
        flags & !OpenFlags::CLOEXEC.bits() == 0 && fd.0 != number,
        Errno::EINVAL,
    )?;
    ensure(
        (0..call.process.max_descriptors()).contains(&number),
        Errno::EBADF,
    )?;
    let (open, descriptors) = (call.any_file(fd)?, call.process.descriptors.borrow());
    descriptors.make_room(number)?;
    descriptors.set(
        number,
        Descriptor {
            open,
            is_cloexec: flags != 0,
        },
    );
    Ok(number)
}

pub fn dup2(call: &mut Call, fd: Fd, number: i32) -> Result<i32> {
    if fd.0 == number {
        call.any_file(fd).map(|_| number)
    } else {
        dup3(call, fd, number, 0)
    }
}

fn set_flags(fd: Fd, open: &Rc<OpenFile>, changed: OpenFlags, wanted: OpenFlags) {
    open.flags
        .update(|flags| (flags - changed) | (wanted & changed));
    if open.has(OpenFlags::ASYNC) {
        owner::of(open).descriptor.set(fd.0);
    }
}

fn add_seals(open: &OpenFile, seals: u32) -> Result {
    let (inode, object) = (&open.inode, open.inode.object().ok_or(Errno::EINVAL)?);
    ensure(seals < 2 * F_SEAL_FUTURE_WRITE, Errno::EINVAL)?;
    ensure(
        open.flags.get().may_write() && inode.seals.get() & F_SEAL_SEAL == 0,
        Errno::EPERM,
    )?;
    ensure(
        seals & F_SEAL_WRITE == 0 || !object.is_mapped_writable(),
        Errno::EBUSY,
    )?;
    inode.seals.update(|old| old | seals);
    Ok(())
}

pub fn fcntl(call: &mut Call, fd: Fd, command: i32, argument: u64) -> Result<i32> {
    let (command, value, descriptors) = (
        command as u32,
        argument as u32,
        call.process.descriptors.borrow().clone(),
    );
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let (open, limit) = (call.any_file(fd)?, call.process.max_descriptors());
            ensure(value < limit as u32, Errno::EINVAL)?;
            let number = descriptors.free(value as i32, limit)?;
            descriptors.set(
                number,
                Descriptor {
                    open,
                    is_cloexec: command == F_DUPFD_CLOEXEC,
                },
            );
            return Ok(number);
        }
        F_GETFD => return Ok(descriptors.get(fd.0)?.is_cloexec.into()),
        F_SETFD => {
            return descriptors
                .set_cloexec(fd.0, value & FD_CLOEXEC != 0)
                .map(|()| 0);
        }
        F_GETFL => return Ok(call.any_file(fd)?.flags.get().bits() as i32),
        _ => {}
    }
    let open = call.blocking_file(fd)?;
    let pipe = || open.downcast::<PipeEnd>().ok_or(Errno::EBADF);
    match command {
        F_SETFL => {
            let changeable = OpenFlags::APPEND
                | OpenFlags::NONBLOCK
                | OpenFlags::ASYNC
                | OpenFlags::DIRECT
                | OpenFlags::NO_ATIME;
            set_flags(fd, &open, changeable, OpenFlags::from_bits_truncate(value));
            Ok(0)
        }
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            locks::on_range(call, fd, &open, command, argument).map(|()| 0)
        }
        F_GETOWN | F_SETOWN | F_GETOWN_EX | F_SETOWN_EX | F_GETSIG | F_SETSIG => {
            owner::of(&open).control(call, command, argument)
        }
        F_GETPIPE_SZ => Ok(pipe()?.capacity() as i32),
        F_SETPIPE_SZ => {
            let end = pipe()?;
            ensure(value <= 1 << 30, Errno::EINVAL)?;
            ensure(
                value as usize <= pipe::MAX_CAPACITY || call.is_capable(CAP_SYS_RESOURCE),
                Errno::EPERM,
            )?;
            Ok(end.set_capacity(value as usize)? as i32)
        }
        F_GET_SEALS => open
            .inode
            .object()
            .map(|_| open.inode.seals.get() as i32)
            .ok_or(Errno::EINVAL),
        F_ADD_SEALS => add_seals(&open, value).map(|()| 0),
        F_SETLEASE | F_GETLEASE | F_NOTIFY => {
            Err(unsupported("a lease or F_NOTIFY", Errno::EINVAL))
        }
        _ => Err(Errno::EINVAL),
    }
}

pub fn ioctl(call: &mut Call, fd: Fd, request: u32, argument: u64) -> Result<usize> {
    let open = call.file(fd)?;
    match request {
        FIOCLEX | FIONCLEX => call
            .process
            .descriptors
            .borrow()
            .set_cloexec(fd.0, request == FIOCLEX)?,
        FIONBIO | FIOASYNC => {
            let flag = if request == FIONBIO {
                OpenFlags::NONBLOCK
            } else {
                OpenFlags::ASYNC
            };
            set_flags(
                fd,
                &open,
                flag,
                if call.memory.read::<u32>(argument)? != 0 {
                    flag
                } else {
                    OpenFlags::empty()
                },
            );
        }
        FIONREAD if open.inode.object().is_some() => call.memory.write(
            argument,
            &(open.inode.size().wrapping_sub(open.position.get()) as i32),
        )?,
        _ => return open.file.ioctl(request, argument, call.memory),
    }
    Ok(0)
}
