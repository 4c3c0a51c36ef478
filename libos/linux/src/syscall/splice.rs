//! Copying from one file to another.
//!
//! A regular file or a pipe can be read without losing what the other does not take. A socket cannot, so it
//! is read once, for no more than the pipe has room for.

use alloc::rc::Rc;

use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::pipe::PipeEnd;
use libos_vfs::{Kind, OpenFile, OpenFlags, Seeking};
use linux_raw_sys::general::{SPLICE_F_GIFT, SPLICE_F_MORE, SPLICE_F_MOVE, SPLICE_F_NONBLOCK};

use super::io::{start_of, write_some};
use crate::call::{Call, Fd};
use crate::unsupported::unsupported;

const CHUNK: usize = 32 << 10;

/// One side of a copy.
struct End {
    open: Rc<OpenFile>,
    /// Where the program keeps the offset, or 0 for the file's position.
    address: u64,
    offset: u64,
}

impl End {
    fn new(call: &Call, fd: Fd, address: u64, is_source: bool) -> Result<Self> {
        let open = call.file(fd)?;
        ensure(
            if is_source {
                open.flags.get().may_read()
            } else {
                open.flags.get().may_write()
            },
            Errno::EBADF,
        )?;
        ensure(
            is_source || !open.has(OpenFlags::APPEND) || open.inode.kind != Kind::Regular,
            Errno::EINVAL,
        )?;
        Ok(Self {
            offset: start_of(&open, call.memory.read_optional(address)?)?,
            open,
            address,
        })
    }

    fn advance(&self, call: &Call, count: usize) -> Result {
        if self.address == 0 && self.open.seeking == Seeking::Allowed {
            self.open.position.set(self.offset + count as u64);
        }
        call.memory
            .write_optional(self.address, &(self.offset + count as u64))
    }

    fn pipe(&self) -> Option<&PipeEnd> {
        self.open.downcast()
    }
}

#[derive(Clone, Copy)]
struct Options {
    may_wait: bool,
    consumes: bool,
}

fn copy(call: &Call, from: &End, to: &End, length: usize, options: Options) -> Result<usize> {
    let (length, mut done) = (length.min(Buffer::MAX_LENGTH), 0);
    let mut chunk = alloc::vec![0; length.min(CHUNK)];
    // The error with which it ends, and who might cure it.
    let stop = loop {
        let mut source = Buffer::sink(&mut chunk[..(length - done).min(CHUNK)]);
        let read = match from.pipe() {
            Some(pipe) => pipe.peek(&mut source),
            None => from
                .open
                .file
                .read(&from.open, from.offset + done as u64, &mut source),
        };
        let available = source.done();
        if available == 0 {
            break read.err().map(|error| (error, from, Events::READABLE));
        }
        let mut data = Buffer::source(&chunk[..available]);
        let written = write_some(
            call,
            &to.open,
            to.offset + done as u64,
            false,
            false,
            &mut data,
        );
        from.pipe()
            .filter(|_| options.consumes)
            .inspect(|pipe| pipe.discard(data.done()));
        done += data.done();
        let reads_again = options.consumes && from.open.inode.kind != Kind::Socket;
        if data.done() < available || !reads_again || done == length {
            break written.err().map(|error| (error, to, Events::WRITABLE));
        }
    };
    match stop.filter(|_| done == 0) {
        Some((Errno::EAGAIN, end, events)) if options.may_wait => {
            Err(call.wait_for(&end.open, events))
        }
        Some((error, ..)) => Err(error),
        None => from
            .advance(call, done)
            .and_then(|()| to.advance(call, done))
            .and_then(|()| to.open.sync_write(OpenFlags::empty()))
            .map(|()| done),
    }
}

const PLAIN: Options = Options {
    may_wait: true,
    consumes: true,
};

pub fn sendfile(call: &mut Call, to: Fd, from: Fd, offset: u64, length: usize) -> Result<usize> {
    let (from, to) = (
        End::new(call, from, offset, true)?,
        End::new(call, to, 0, false)?,
    );
    ensure(
        from.open.inode.kind == Kind::Regular && length as isize >= 0,
        Errno::EINVAL,
    )?;
    copy(call, &from, &to, length, PLAIN)
}

pub fn copy_file_range(
    call: &mut Call,
    from: Fd,
    from_offset: u64,
    to: Fd,
    to_offset: u64,
    length: usize,
    flags: u32,
) -> Result<usize> {
    let kinds = [call.file(from)?.inode.kind, call.file(to)?.inode.kind];
    ensure(!kinds.contains(&Kind::Directory), Errno::EISDIR)?;
    ensure(flags == 0 && kinds == [Kind::Regular; 2], Errno::EINVAL)?;
    ensure(!call.file(to)?.has(OpenFlags::APPEND), Errno::EBADF)?;
    let (from, to) = (
        End::new(call, from, from_offset, true)?,
        End::new(call, to, to_offset, false)?,
    );
    ensure(from.open.inode.object().is_some(), Errno::EXDEV)?;
    let length = (length as u64).min(from.open.inode.size().saturating_sub(from.offset));
    ensure(
        !Rc::ptr_eq(&from.open.inode, &to.open.inode) || from.offset.abs_diff(to.offset) >= length,
        Errno::EINVAL,
    )?;
    copy(call, &from, &to, length as usize, PLAIN)
}

fn check_pipes(from: &End, to: &End, flags: u32) -> Result {
    let known = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
    ensure(flags & !known == 0, Errno::EINVAL)?;
    ensure(
        !from
            .pipe()
            .zip(to.pipe())
            .is_some_and(|(from, to)| from.is_end_of_same_pipe(to)),
        Errno::EINVAL,
    )
}

pub fn splice(
    call: &mut Call,
    from: Fd,
    from_offset: u64,
    to: Fd,
    to_offset: u64,
    length: usize,
    flags: u32,
) -> Result<usize> {
    let (from, to) = (
        End::new(call, from, from_offset, true)?,
        End::new(call, to, to_offset, false)?,
    );
    check_pipes(&from, &to, flags)?;
    ensure(from.pipe().is_some() || to.pipe().is_some(), Errno::EINVAL)?;
    let may_wait = flags & SPLICE_F_NONBLOCK == 0;
    let length = match (from.open.inode.kind, to.pipe()) {
        (Kind::Regular, _) => length,
        _ if from.pipe().is_some() => length,
        (Kind::Socket, Some(pipe)) => match to.open.file.poll() {
            events if events.contains(Events::ERROR) => {
                call.raise_sigpipe();
                return Err(Errno::EPIPE);
            }
            events if events.contains(Events::WRITABLE) => length.min(pipe.room()),
            _ if may_wait => return Err(call.wait_for(&to.open, Events::WRITABLE)),
            _ => return Err(Errno::EAGAIN),
        },
        _ => return Err(unsupported("splice from a device", Errno::EINVAL)),
    };
    copy(call, &from, &to, length, Options { may_wait, ..PLAIN })
}

pub fn tee(call: &mut Call, from: Fd, to: Fd, length: usize, flags: u32) -> Result<usize> {
    let (from, to) = (
        End::new(call, from, 0, true)?,
        End::new(call, to, 0, false)?,
    );
    check_pipes(&from, &to, flags)?;
    ensure(from.pipe().is_some() && to.pipe().is_some(), Errno::EINVAL)?;
    copy(
        call,
        &from,
        &to,
        length,
        Options {
            may_wait: flags & SPLICE_F_NONBLOCK == 0,
            consumes: false,
        },
    )
}
