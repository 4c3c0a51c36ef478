//! Reading, writing and seeking.

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_memory::{Buffer, IoVec};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::{Durability, Kind, OpenFile, OpenFlags, Seeking};
use linux_raw_sys::general::{
    CAP_FSETID, RLIMIT_FSIZE, RWF_APPEND, RWF_DSYNC, RWF_HIPRI, RWF_NOWAIT, RWF_SYNC, SEEK_CUR,
    SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET, UIO_MAXIOV,
};

use crate::call::{Call, Data, Fd};
use crate::signal::Signal;

pub fn read_iovecs(call: &Call, address: u64, count: usize) -> Result<Vec<IoVec>> {
    ensure(count <= UIO_MAXIOV as usize, Errno::EINVAL)?;
    call.memory.read_array(address, count)
}

/// Where a transfer starts: at `offset` if there is one, or else at the file's position.
#[inline]
pub fn start_of(open: &OpenFile, offset: Option<i64>) -> Result<u64> {
    let Some(offset) = offset else {
        return Ok(open.position.get());
    };
    ensure(offset >= 0, Errno::EINVAL)?;
    ensure(open.seeking != Seeking::Refused, Errno::ESPIPE).map(|()| offset as u64)
}

#[inline]
fn read_into(
    call: &Call,
    fd: Fd,
    offset: Option<i64>,
    mut buffer: Buffer,
    may_wait: bool,
) -> Result<usize> {
    let open = call.blocking_file(fd)?;
    let start = start_of(&open, offset)?;
    ensure(open.flags.get().may_read(), Errno::EBADF)?;
    let result = open.file.read(&open, start, &mut buffer);
    if offset.is_none() && open.seeking == Seeking::Allowed {
        open.position.set(start + buffer.done() as u64);
    }
    match (buffer.done(), result) {
        (0, Err(Errno::EAGAIN)) if may_wait => Err(call.wait_for(&open, Events::READABLE)),
        (0, Err(error)) => Err(error),
        (count, _) => Ok(count),
    }
}

/// Fails if a regular file may not reach `size`.
pub fn check_size_limit(call: &Call, size: u64) -> Result {
    if size > call.process.limit(RLIMIT_FSIZE).soft {
        call.raise(Signal::XFSZ);
        return Err(Errno::EFBIG);
    }
    Ok(())
}

/// Writes what fits now. With `moves_position`, the file's position follows.
#[inline]
pub fn write_some(
    call: &Call,
    open: &OpenFile,
    mut start: u64,
    moves_position: bool,
    appends: bool,
    buffer: &mut Buffer,
) -> Result {
    let before = buffer.done();
    if open.inode.kind == Kind::Regular && buffer.remaining() > 0 {
        if appends || open.has(OpenFlags::APPEND) {
            start = open.inode.size();
        }
        check_size_limit(call, start.saturating_add(1))?;
        buffer.limit((call.process.limit(RLIMIT_FSIZE).soft - start) as usize);
        if !call.is_capable(CAP_FSETID) {
            open.inode.drop_privileged_bits()?;
        }
    }
    let result = open.file.write(open, start, buffer);
    if moves_position && open.seeking == Seeking::Allowed {
        open.position.set(start + (buffer.done() - before) as u64);
    }
    if result == Err(Errno::EPIPE) && open.file.raises_sigpipe() {
        call.raise_sigpipe();
    }
    result
}

/// Ends a write that has got `done` bytes far in all. One that blocks goes on until it has written the rest.
#[inline]
pub fn finish_write(
    call: &Call,
    open: &Rc<OpenFile>,
    done: usize,
    result: Result,
) -> Result<usize> {
    let error = match result {
        Ok(()) => return Ok(done),
        Err(Errno::EAGAIN) => call.wait_for(open, Events::WRITABLE),
        Err(error) => error,
    };
    if error == Errno::BLOCKED {
        call.set_progress(done);
    }
    if done > 0 && error != Errno::BLOCKED {
        Ok(done)
    } else {
        Err(error)
    }
}

/// Those of `open` that stand for the flags of one write.
#[inline(always)]
fn sync_flags(flags: u32) -> OpenFlags {
    match flags & (RWF_SYNC | RWF_DSYNC) {
        0 => OpenFlags::empty(),
        RWF_DSYNC => OpenFlags::DATA_SYNC,
        _ => OpenFlags::SYNC,
    }
}

#[inline]
fn write_from(
    call: &Call,
    fd: Fd,
    offset: Option<i64>,
    mut buffer: Buffer,
    flags: u32,
) -> Result<usize> {
    let open = call.blocking_file(fd)?;
    let start = start_of(&open, offset)?;
    ensure(open.flags.get().may_write(), Errno::EBADF)?;
    if call.progress() > 0 {
        buffer.skip(call.progress());
    }
    match write_some(
        call,
        &open,
        start,
        offset.is_none(),
        flags & RWF_APPEND != 0,
        &mut buffer,
    ) {
        Err(Errno::EAGAIN) if flags & RWF_NOWAIT != 0 => {
            ensure(buffer.done() > 0, Errno::EAGAIN).map(|()| buffer.done())
        }
        result => {
            let done = finish_write(call, &open, buffer.done(), result)?;
            open.sync_write(sync_flags(flags)).map(|()| done)
        }
    }
}

pub fn read(call: &mut Call, fd: Fd, data: Data, length: usize) -> Result<usize> {
    read_into(
        call,
        fd,
        None,
        Buffer::user(call.memory, data.0, length),
        true,
    )
}

pub fn write(call: &mut Call, fd: Fd, data: Data, length: usize) -> Result<usize> {
    write_from(call, fd, None, Buffer::user(call.memory, data.0, length), 0)
}

pub fn pread(call: &mut Call, fd: Fd, data: Data, length: usize, offset: i64) -> Result<usize> {
    read_into(
        call,
        fd,
        Some(offset),
        Buffer::user(call.memory, data.0, length),
        true,
    )
}

pub fn pwrite(call: &mut Call, fd: Fd, data: Data, length: usize, offset: i64) -> Result<usize> {
    write_from(
        call,
        fd,
        Some(offset),
        Buffer::user(call.memory, data.0, length),
        0,
    )
}

fn check_flags(flags: u32) -> Result {
    ensure(
        flags & !(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND) == 0,
        Errno::EOPNOTSUPP,
    )
}

pub fn preadv2(
    call: &mut Call,
    fd: Fd,
    parts: u64,
    count: usize,
    offset: i64,
    _high: u64,
    flags: u32,
) -> Result<usize> {
    check_flags(flags)?;
    let parts = read_iovecs(call, parts, count)?;
    read_into(
        call,
        fd,
        Some(offset).filter(|&offset| offset != -1),
        Buffer::vectored(call.memory, &parts)?,
        flags & RWF_NOWAIT == 0,
    )
}

pub fn pwritev2(
    call: &mut Call,
    fd: Fd,
    parts: u64,
    count: usize,
    offset: i64,
    _high: u64,
    flags: u32,
) -> Result<usize> {
    check_flags(flags)?;
    let parts = read_iovecs(call, parts, count)?;
    write_from(
        call,
        fd,
        Some(offset).filter(|&offset| offset != -1),
        Buffer::vectored(call.memory, &parts)?,
        flags,
    )
}

pub fn readv(call: &mut Call, fd: Fd, parts: u64, count: usize) -> Result<usize> {
    preadv2(call, fd, parts, count, -1, 0, 0)
}

pub fn writev(call: &mut Call, fd: Fd, parts: u64, count: usize) -> Result<usize> {
    pwritev2(call, fd, parts, count, -1, 0, 0)
}

pub fn preadv(call: &mut Call, fd: Fd, parts: u64, count: usize, offset: i64) -> Result<usize> {
    ensure(offset >= 0, Errno::EINVAL).and_then(|()| preadv2(call, fd, parts, count, offset, 0, 0))
}

pub fn pwritev(call: &mut Call, fd: Fd, parts: u64, count: usize, offset: i64) -> Result<usize> {
    ensure(offset >= 0, Errno::EINVAL).and_then(|()| pwritev2(call, fd, parts, count, offset, 0, 0))
}

pub fn lseek(call: &mut Call, fd: Fd, offset: i64, whence: i32) -> Result<usize> {
    let open = call.file(fd)?;
    ensure(whence as u32 <= SEEK_HOLE, Errno::EINVAL)?;
    ensure(open.seeking != Seeking::Refused, Errno::ESPIPE)?;
    let position = match whence as u32 {
        _ if open.seeking == Seeking::Ignored => Some(0),
        SEEK_SET => Some(offset),
        SEEK_CUR => (open.position.get() as i64).checked_add(offset),
        SEEK_END => (open.inode.size() as i64).checked_add(offset),
        _ => {
            let found = open
                .inode
                .object()
                .ok_or(Errno::EINVAL)?
                .seek(offset as u64, whence as u32 == SEEK_DATA);
            Some(found.ok_or(Errno::ENXIO)? as i64)
        }
    };
    open.position.set(
        position
            .and_then(|position| u64::try_from(position).ok())
            .ok_or(Errno::EINVAL)?,
    );
    Ok(open.position.get() as usize)
}

fn sync_file(call: &Call, fd: Fd, durability: Durability) -> Result {
    let inode = &call.file(fd)?.inode;
    ensure(
        matches!(inode.kind, Kind::Regular | Kind::Directory),
        Errno::EINVAL,
    )?;
    inode.sync(durability)
}

pub fn fsync(call: &mut Call, fd: Fd) -> Result {
    sync_file(call, fd, Durability::File)
}

pub fn fdatasync(call: &mut Call, fd: Fd) -> Result {
    sync_file(call, fd, Durability::Data)
}

/// As in Linux, it makes nothing durable.
pub fn sync_file_range(call: &mut Call, fd: Fd, offset: i64, length: i64, flags: u32) -> Result {
    const ALL_FLAGS: u32 = 7;
    ensure(
        offset >= 0 && length >= 0 && flags & !ALL_FLAGS == 0,
        Errno::EINVAL,
    )?;
    sync_file(call, fd, Durability::WriteBack)
}

pub fn syncfs(call: &mut Call, fd: Fd) -> Result {
    call.file(fd)?.inode.sync(Durability::FileSystem)
}

pub fn sync(_call: &mut Call) -> Result {
    #[cfg(feature = "volumes")]
    crate::fs::volume::sync_all();
    Ok(())
}

pub fn readahead(call: &mut Call, fd: Fd) -> Result {
    call.file(fd).map(drop)
}

/// Advice may be ignored.
pub fn fadvise(call: &mut Call, fd: Fd, _offset: i64, length: i64, advice: i32) -> Result {
    ensure(call.file(fd)?.inode.kind != Kind::Fifo, Errno::ESPIPE)?;
    ensure(
        length >= 0 && (0..=linux_raw_sys::general::POSIX_FADV_NOREUSE as i32).contains(&advice),
        Errno::EINVAL,
    )
}
