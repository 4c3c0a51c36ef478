//! The calls for the ids of processes, jobs, users and groups.

use alloc::rc::Rc;

use libos_task::{Errno, Result, ensure};
use libos_vfs::{Credentials, Ids};
use linux_raw_sys::general::{CAP_SETGID, CAP_SETUID};

use super::status::optional_id;
use crate::call::Call;
use crate::process::{self, Group, Pid, Process, Session};

pub const MAX_GROUPS: usize = 65_536;

/// 0 is the caller.
pub fn process_or_self(call: &Call, pid: Pid) -> Result<Rc<Process>> {
    process::find(if pid == 0 { call.process.pid } else { pid }).ok_or(Errno::ESRCH)
}

pub fn getpid(call: &mut Call) -> Result<Pid> {
    Ok(call.process.pid)
}

pub fn getppid(call: &mut Call) -> Result<Pid> {
    Ok(call.process.parent_pid.get())
}

pub fn gettid(call: &mut Call) -> Result<Pid> {
    Ok(call.thread.tid.get())
}

pub fn getpgid(call: &mut Call, pid: Pid) -> Result<Pid> {
    Ok(process_or_self(call, pid)?.group().id)
}

pub fn getpgrp(call: &mut Call) -> Result<Pid> {
    getpgid(call, 0)
}

pub fn getsid(call: &mut Call, pid: Pid) -> Result<Pid> {
    Ok(process_or_self(call, pid)?.session().id)
}

pub fn setpgid(call: &mut Call, pid: Pid, id: Pid) -> Result {
    ensure(id >= 0, Errno::EINVAL)?;
    let (target, session) = (process_or_self(call, pid)?, call.process.session());
    if target.pid != call.process.pid {
        ensure(target.parent_pid.get() == call.process.pid, Errno::ESRCH)?;
        ensure(target.session().id == session.id, Errno::EPERM)?;
        ensure(!target.has_executed.get(), Errno::EACCES)?;
    }
    ensure(!target.leads_session(), Errno::EPERM)?;
    let id = if id == 0 { target.pid } else { id };
    let group =
        Group::find(id).or_else(|| (id == target.pid).then(|| Group::new(id, session.clone())));
    target.join(
        group
            .filter(|group| group.session.id == session.id)
            .ok_or(Errno::EPERM)?,
    );
    Ok(())
}

pub fn setsid(call: &mut Call) -> Result<Pid> {
    let pid = call.process.pid;
    ensure(Group::find(pid).is_none(), Errno::EPERM)?;
    call.process.join(Group::new(pid, Session::new(pid)));
    Ok(pid)
}

type Selector = fn(&mut Credentials) -> &mut Ids;

/// `change` is told whether the caller has `capability`.
fn change_ids(
    call: &Call,
    select: Selector,
    capability: u32,
    change: impl FnOnce(Ids, bool) -> Result<Ids>,
) -> Result {
    let mut credentials = (*call.credentials()).clone();
    let (may_choose, old_user) = (credentials.is_capable(capability), credentials.user);
    let ids = select(&mut credentials);
    let old = core::mem::replace(ids, change(*ids, may_choose)?);
    if (old.effective, old.file_system) != (ids.effective, ids.file_system) {
        call.process.is_dumpable.set(false);
    }
    credentials
        .capabilities
        .follow_user(old_user, credentials.user);
    call.thread.set_credentials(credentials);
    Ok(())
}

fn set_one(old: Ids, may_choose: bool, id: i32) -> Result<Ids> {
    match optional_id(id).ok_or(Errno::EINVAL)? {
        id if may_choose => Ok(Ids::all(id)),
        id => ensure([old.real, old.saved].contains(&id), Errno::EPERM).map(|()| Ids {
            effective: id,
            file_system: id,
            ..old
        }),
    }
}

fn set_three(old: Ids, may_choose: bool, wanted: [i32; 3]) -> Result<Ids> {
    let wanted = wanted.map(optional_id);
    ensure(
        may_choose || wanted.into_iter().flatten().all(|id| old.holds(id)),
        Errno::EPERM,
    )?;
    let effective = wanted[1].unwrap_or(old.effective);
    Ok(Ids {
        real: wanted[0].unwrap_or(old.real),
        effective,
        saved: wanted[2].unwrap_or(old.saved),
        file_system: effective,
    })
}

fn set_two(old: Ids, may_choose: bool, real: i32, effective: i32) -> Result<Ids> {
    ensure(
        may_choose || optional_id(real).is_none_or(|id| [old.real, old.effective].contains(&id)),
        Errno::EPERM,
    )?;
    let new = set_three(old, may_choose, [real, effective, -1])?;
    let moves_saved = real != -1 || optional_id(effective).is_some_and(|id| id != old.real);
    Ok(Ids {
        saved: if moves_saved {
            new.effective
        } else {
            new.saved
        },
        ..new
    })
}

/// The calls for users and those for groups differ only in their ids.
macro_rules! id_calls {
    ($field:ident, $capability:ident: $get:ident, $get_effective:ident, $get_all:ident, $set:ident, $set_two:ident, $set_three:ident, $set_for_files:ident) => {
        pub fn $get(call: &mut Call) -> Result<u32> {
            Ok(call.thread.credentials.borrow().$field.real)
        }

        pub fn $get_effective(call: &mut Call) -> Result<u32> {
            Ok(call.thread.credentials.borrow().$field.effective)
        }

        pub fn $get_all(call: &mut Call, real: u64, effective: u64, saved: u64) -> Result {
            let ids = call.credentials().$field;
            [
                (real, ids.real),
                (effective, ids.effective),
                (saved, ids.saved),
            ]
            .iter()
            .try_for_each(|(address, id)| call.memory.write(*address, id))
        }

        pub fn $set(call: &mut Call, id: i32) -> Result {
            change_ids(
                call,
                |all| &mut all.$field,
                $capability,
                |old, may_choose| set_one(old, may_choose, id),
            )
        }

        pub fn $set_two(call: &mut Call, real: i32, effective: i32) -> Result {
            change_ids(
                call,
                |all| &mut all.$field,
                $capability,
                |old, may_choose| set_two(old, may_choose, real, effective),
            )
        }

        pub fn $set_three(call: &mut Call, real: i32, effective: i32, saved: i32) -> Result {
            change_ids(
                call,
                |all| &mut all.$field,
                $capability,
                |old, may_choose| set_three(old, may_choose, [real, effective, saved]),
            )
        }

        /// It returns the former id, and never fails.
        pub fn $set_for_files(call: &mut Call, id: i32) -> Result<u32> {
            let former = call.credentials().$field.file_system;
            let _ = change_ids(
                call,
                |all| &mut all.$field,
                $capability,
                |old, may_choose| {
                    optional_id(id)
                        .filter(|&id| may_choose || old.holds(id))
                        .map(|file_system| Ids { file_system, ..old })
                        .ok_or(Errno::EPERM)
                },
            );
            Ok(former)
        }
    };
}

id_calls!(user, CAP_SETUID: getuid, geteuid, getresuid, setuid, setreuid, setresuid, setfsuid);
id_calls!(group, CAP_SETGID: getgid, getegid, getresgid, setgid, setregid, setresgid, setfsgid);

pub fn getgroups(call: &mut Call, size: i32, address: u64) -> Result<usize> {
    let groups = &call.credentials().groups;
    if size != 0 {
        ensure(size > 0 && size as usize >= groups.len(), Errno::EINVAL)?;
        call.memory.write(address, &groups[..])?;
    }
    Ok(groups.len())
}

pub fn setgroups(call: &mut Call, count: i32, address: u64) -> Result {
    let old = call.credentials();
    ensure(old.is_capable(CAP_SETGID), Errno::EPERM)?;
    ensure(count as usize <= MAX_GROUPS, Errno::EINVAL)?;
    let mut groups = call.memory.read_array::<u32>(address, count as usize)?;
    groups.sort_unstable();
    libos_memory::frames::reserve(size_of_val(&groups[..]))?;
    call.thread.set_credentials(Credentials {
        groups: groups.into(),
        ..*old
    });
    Ok(())
}
