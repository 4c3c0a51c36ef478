//! The calls that start, end and wait for processes.

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_core::SegmentBases;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{Kind, OpenFlags};
use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, CLONE_VFORK, CLONE_VM,
    CSIGNAL, P_ALL, P_PGID, P_PID, P_PIDFD, RLIMIT_STACK, WCONTINUED, WEXITED, WNOHANG, WNOWAIT,
    WSTOPPED,
};
use linux_raw_sys::prctl::{
    PR_GET_CHILD_SUBREAPER, PR_GET_DUMPABLE, PR_GET_NAME, PR_GET_NO_NEW_PRIVS, PR_GET_PDEATHSIG,
    PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG,
};
use zerocopy::IntoBytes;

use super::status::inode_at;
use super::system::resource_usage;
use crate::call::{Call, Fd, OnSignal, Text};
use crate::exec::{Arguments, Image};
use crate::fs::pidfd::{self, PidFd};
use crate::process::{self, CloneArguments, Pid, Process, Status, name_from};
use crate::signal::{Signal, SignalInfo};

pub fn clone(
    call: &mut Call,
    flags: u32,
    stack: u64,
    parent_tid: u64,
    child_tid: u64,
    tls: u64,
) -> Result<Pid> {
    let exit_signal = Signal::optional((flags & CSIGNAL) as i32)?;
    process::clone(
        call,
        &CloneArguments {
            flags: (flags & !CSIGNAL).into(),
            exit_signal,
            stack,
            parent_tid,
            child_tid,
            pidfd: parent_tid,
            tls,
        },
    )
}

pub fn clone3(call: &mut Call, address: u64, size: usize) -> Result<Pid> {
    let mut words = [0u64; 11];
    ensure(size >= 64, Errno::EINVAL)?;
    call.memory.read_bytes(
        address,
        words.as_mut_bytes().get_mut(..size).ok_or(Errno::E2BIG)?,
    )?;
    let [
        flags,
        pidfd,
        child_tid,
        parent_tid,
        exit_signal,
        stack,
        stack_size,
        tls,
        _,
        chosen_ids,
        _,
    ] = words;
    ensure(
        (stack == 0) == (stack_size == 0) && chosen_ids == 0,
        Errno::EINVAL,
    )?;
    let exit_signal = Signal::optional(exit_signal.try_into().or(Err(Errno::EINVAL))?)?;
    process::clone(
        call,
        &CloneArguments {
            flags,
            exit_signal,
            stack: stack.wrapping_add(stack_size),
            parent_tid,
            child_tid,
            pidfd,
            tls,
        },
    )
}

pub fn fork(call: &mut Call) -> Result<Pid> {
    clone(call, Signal::CHLD.number() as u32, 0, 0, 0, 0)
}

pub fn vfork(call: &mut Call) -> Result<Pid> {
    clone(
        call,
        CLONE_VM | CLONE_VFORK | Signal::CHLD.number() as u32,
        0,
        0,
        0,
        0,
    )
}

fn load(call: &Call, directory: Fd, path: Text, arrays: [u64; 2], flags: u32) -> Result<Rc<Image>> {
    let (inode, mut path) = (inode_at(call, directory, path, flags)?, call.path(path)?);
    ensure(inode.kind != Kind::Symlink, Errno::ELOOP)?;
    if directory != Fd::CURRENT_DIRECTORY && !path.starts_with(b"/") {
        let prefix: Vec<u8> = alloc::format!(
            "/dev/fd/{}{}",
            directory.0,
            if path.is_empty() { "" } else { "/" }
        )
        .into();
        path.splice(..0, prefix);
    }
    let arguments = Arguments::read(call.memory, arrays, call.process.limit(RLIMIT_STACK).soft)?;
    Image::load(call.thread, Some(inode), path, arguments).map(Rc::new)
}

pub fn execveat(
    call: &mut Call,
    directory: Fd,
    path: Text,
    arguments: u64,
    variables: u64,
    flags: u32,
) -> Result {
    ensure(
        flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0,
        Errno::EINVAL,
    )?;
    let image = call.kept().map_or_else(
        || load(call, directory, path, [arguments, variables], flags),
        Ok,
    )?;
    // Another thread may have ended this one, and must then be the one to go on.
    if call.process.threads.borrow().len() > 1 || call.thread.is_ending() {
        let others = call
            .process
            .threads()
            .filter(|other| !Rc::ptr_eq(other, call.thread) && !call.thread.is_ending());
        others.for_each(|other| other.end(Status::Exited(0)));
        call.keep(image);
        return Err(call.block_on(&call.process.queue, OnSignal::Wait));
    }
    call.process.unshare_descriptors()?;
    image.install(call.thread, call.context);
    Ok(())
}

pub fn execve(call: &mut Call, path: Text, arguments: u64, variables: u64) -> Result {
    execveat(call, Fd::CURRENT_DIRECTORY, path, arguments, variables, 0)
}

pub fn exit(call: &mut Call, code: i32) -> Result {
    call.thread.end(Status::Exited(code as u8));
    Ok(())
}

pub fn exit_group(call: &mut Call, code: i32) -> Result {
    call.process.exit(Status::Exited(code as u8));
    Ok(())
}

#[derive(Clone, Copy)]
enum Children {
    All,
    One(Pid),
    Group(Pid),
}

/// A child with something to report, which is then consumed unless WNOWAIT says otherwise.
fn wait(
    call: &Call,
    children: Children,
    options: u32,
    usage: u64,
) -> Result<Option<(Rc<Process>, Status)>> {
    let (parent, has) = (call.process, |option: u32| options & option != 0);
    let pids = if let Children::One(pid) = children {
        pid..=pid
    } else {
        0..=Pid::MAX
    };
    let eligible = |pid: &Pid| {
        let is_in_group = |child: &Rc<Process>| !matches!(children, Children::Group(id) if child.group().id != id);
        process::find(*pid).filter(is_in_group).filter(|child| {
            has(__WALL) || (child.exit_signal.get() != Some(Signal::CHLD)) == has(__WCLONE)
        })
    };
    let is_wanted = |status: &Status| match status {
        Status::Exited(_) | Status::Killed(_) => has(WEXITED),
        Status::Stopped(_) => has(WSTOPPED),
        Status::Continued => has(WCONTINUED),
    };
    let found = parent
        .reports
        .borrow()
        .range(pids.clone())
        .filter(|(_, status)| is_wanted(status))
        .find_map(|(pid, status)| Some((eligible(pid)?, *status)));
    let Some((child, status)) = found else {
        ensure(
            parent
                .children
                .borrow()
                .range(pids)
                .any(|pid| eligible(pid).is_some()),
            Errno::ECHILD,
        )?;
        return if has(WNOHANG) {
            Ok(None)
        } else {
            Err(call.block_on(&parent.children_queue, OnSignal::Restart))
        };
    };
    let total = child.own_usage();
    total.add(&child.children_usage);
    call.memory.write_optional(usage, &resource_usage(&total))?;
    if !has(WNOWAIT) {
        parent.reports.borrow_mut().remove(&child.pid);
        if child.is_zombie() {
            parent.children_usage.add(&total);
            child.reap();
        }
    }
    Ok(Some((child, status)))
}

const WAIT_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

pub fn wait4(
    call: &mut Call,
    pid: Pid,
    status_address: u64,
    options: u32,
    usage: u64,
) -> Result<Pid> {
    ensure(options & !WAIT_OPTIONS == 0, Errno::EINVAL)?;
    let children = match pid {
        -1 => Children::All,
        0 => Children::Group(call.process.group().id),
        1.. => Children::One(pid),
        _ => Children::Group(pid.checked_neg().ok_or(Errno::ESRCH)?),
    };
    let Some((child, status)) = wait(call, children, options | WEXITED, usage)? else {
        return Ok(0);
    };
    call.memory
        .write_optional(status_address, &status.encode())
        .map(|()| child.pid)
}

pub fn waitid(call: &mut Call, kind: i32, id: i32, info: u64, options: u32, usage: u64) -> Result {
    ensure(
        options & !(WAIT_OPTIONS | WEXITED | WNOWAIT) == 0
            && options & (WEXITED | WSTOPPED | WCONTINUED) != 0,
        Errno::EINVAL,
    )?;
    let children = match (kind as u32, id) {
        (P_ALL, _) => Children::All,
        (P_PID, 1..) => Children::One(id),
        (P_PGID, 0) => Children::Group(call.process.group().id),
        (P_PGID, 1..) => Children::Group(id),
        (P_PIDFD, 0..) => Children::One(
            call.file(Fd(id))?
                .downcast::<PidFd>()
                .ok_or(Errno::EBADF)?
                .0
                .pid,
        ),
        _ => return Err(Errno::EINVAL),
    };
    let found = wait(call, children, options, usage)?;
    call.memory.write_optional(
        info,
        &found.map_or([0; 16], |(child, status)| {
            SignalInfo::from_child(Signal::CHLD, &child, status).encode()
        }),
    )
}

pub fn pidfd_open(call: &mut Call, pid: Pid, flags: u32) -> Result<i32> {
    ensure(
        pid > 0 && flags & !OpenFlags::NONBLOCK.bits() == 0,
        Errno::EINVAL,
    )?;
    call.install(
        pidfd::open(
            process::find(pid).ok_or(Errno::ESRCH)?,
            OpenFlags::from_bits_truncate(flags),
        ),
        true,
    )
}

pub fn arch_prctl(call: &mut Call, code: u32, address: u64) -> Result {
    const SET_GS: u32 = 0x1001;
    const SET_FS: u32 = 0x1002;
    const GET_FS: u32 = 0x1003;
    const GET_GS: u32 = 0x1004;
    let bases = call.context.bases();
    match code {
        SET_GS => ensure(
            call.context.set_bases(SegmentBases {
                gs: address,
                ..bases
            }),
            Errno::EPERM,
        ),
        SET_FS => ensure(
            call.context.set_bases(SegmentBases {
                fs: address,
                ..bases
            }),
            Errno::EPERM,
        ),
        GET_FS => call.memory.write(address, &bases.fs),
        GET_GS => call.memory.write(address, &bases.gs),
        _ => Err(Errno::EINVAL),
    }
}

pub fn prctl(call: &mut Call, option: i32, argument: u64, second: u64) -> Result<i32> {
    let process = call.process;
    match (option as u32, argument) {
        (PR_GET_DUMPABLE, _) => return Ok(process.is_dumpable.get().into()),
        (PR_GET_NO_NEW_PRIVS, _) => return Ok(process.has_no_new_privileges.get().into()),
        (PR_GET_NAME, _) => call.memory.write(argument, &call.thread.name.get())?,
        (PR_GET_PDEATHSIG, _) => call.memory.write(
            argument,
            &process.parent_death_signal.get().map_or(0, Signal::number),
        )?,
        (PR_GET_CHILD_SUBREAPER, _) => call
            .memory
            .write(argument, &u32::from(process.is_subreaper.get()))?,
        (PR_SET_NAME, _) => {
            let name = call
                .memory
                .read_string(argument, 16)
                .or_else(|_| call.memory.read_array(argument, 15))?;
            call.thread.set_name(name_from(&name));
        }
        (PR_SET_PDEATHSIG, _) => process.parent_death_signal.set(Signal::optional(
            argument.try_into().or(Err(Errno::EINVAL))?,
        )?),
        (PR_SET_CHILD_SUBREAPER, _) => process.is_subreaper.set(argument != 0),
        (PR_SET_DUMPABLE, 0 | 1) => process.is_dumpable.set(argument == 1),
        (PR_SET_NO_NEW_PRIVS, 1) => process.has_no_new_privileges.set(true),
        _ => return super::capabilities::control(call, option as u32, argument, second),
    }
    Ok(0)
}
