//! The calls that read and change a file's attributes and size.

use alloc::rc::Rc;

use libos_core::{PAGE, pool};
use libos_task::{Errno, Result, ensure};
use libos_vfs::{Credentials, Inode, Kind, MAX_NAME, Permission, Time};
use linux_raw_sys::general::{
    AT_EACCESS, AT_EMPTY_PATH, AT_NO_AUTOMOUNT, AT_STATX_SYNC_TYPE, AT_SYMLINK_NOFOLLOW,
    CAP_FSETID, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, STATX_BASIC_STATS, UTIME_NOW,
    UTIME_OMIT,
};

use super::io::check_size_limit;
use crate::call::{Call, Fd, Text};
use crate::timer::{TimeVal, nanoseconds};

const HERE: Fd = Fd::CURRENT_DIRECTORY;
const PATH_FLAGS: u32 = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
const BLOCK: u64 = 512;

libos_abi::plain_data! {
    struct Stat {
        file_system: u64,
        number: u64,
        links: u64,
        mode: u32,
        uid: u32,
        gid: u32,
        padding: u32,
        device: u64,
        size: u64,
        block_size: u64,
        blocks: u64,
        times: [Time; 3],
        unused: [u64; 3],
    }

    struct Statx {
        mask: u32,
        block_size: u32,
        attributes: u64,
        links: u32,
        uid: u32,
        gid: u32,
        mode: u32,
        number: u64,
        size: u64,
        blocks: u64,
        attributes_mask: u64,
        /// Of access, birth, change and modification.
        times: [Time; 4],
        /// The major and minor numbers of the device, and of the file system.
        devices: [[u32; 2]; 2],
        unused: [u64; 14],
    }
}

impl Stat {
    fn of(inode: &Inode) -> Self {
        let attributes = inode.attributes();
        Self {
            file_system: inode.file_system.device,
            number: inode.number,
            links: attributes.links.into(),
            mode: inode.kind as u32 | attributes.mode,
            uid: attributes.uid,
            gid: attributes.gid,
            padding: 0,
            device: attributes.device,
            size: inode.size(),
            block_size: PAGE,
            blocks: inode
                .object()
                .map_or(0, |object| object.allocated_pages() * (PAGE / BLOCK)),
            times: [attributes.accessed, attributes.modified, attributes.changed],
            unused: [0; 3],
        }
    }
}

fn inode_for(
    call: &Call,
    credentials: &Credentials,
    directory: Fd,
    path: Text,
    flags: u32,
) -> Result<Rc<Inode>> {
    ensure(flags & !PATH_FLAGS == 0, Errno::EINVAL)?;
    let path = call.path(path)?;
    if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
        return call.inode(directory);
    }
    call.walk(credentials, directory, &path, |resolver, start| {
        resolver.resolve(start, &path, flags & AT_SYMLINK_NOFOLLOW == 0)
    })
}

/// `flags` may hold AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
pub fn inode_at(call: &Call, directory: Fd, path: Text, flags: u32) -> Result<Rc<Inode>> {
    inode_for(call, &call.credentials(), directory, path, flags)
}

pub fn fstatat(call: &mut Call, directory: Fd, path: Text, address: u64, flags: u32) -> Result {
    call.memory.write(
        address,
        &Stat::of(&*inode_at(call, directory, path, flags & !AT_NO_AUTOMOUNT)?),
    )
}

pub fn stat(call: &mut Call, path: Text, address: u64) -> Result {
    fstatat(call, HERE, path, address, 0)
}

pub fn lstat(call: &mut Call, path: Text, address: u64) -> Result {
    fstatat(call, HERE, path, address, AT_SYMLINK_NOFOLLOW)
}

pub fn fstat(call: &mut Call, fd: Fd, address: u64) -> Result {
    call.memory
        .write(address, &Stat::of(&call.any_file(fd)?.inode))
}

pub fn statx(
    call: &mut Call,
    directory: Fd,
    path: Text,
    flags: u32,
    _mask: u32,
    address: u64,
) -> Result {
    let stat = Stat::of(&*inode_at(
        call,
        directory,
        path,
        flags & !(AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE),
    )?);
    let Stat {
        uid,
        gid,
        mode,
        number,
        size,
        blocks,
        times: [accessed, modified, changed],
        ..
    } = stat;
    let devices = [stat.device, stat.file_system].map(|device| {
        [
            (device >> 8 & 0xfff) as u32,
            (device & 0xff | device >> 12 & !0xff) as u32,
        ]
    });
    let (links, times) = (
        stat.links as u32,
        [accessed, Time::default(), changed, modified],
    );
    let mask = STATX_BASIC_STATS;
    call.memory.write(
        address,
        &Statx {
            mask,
            block_size: PAGE as u32,
            attributes: 0,
            links,
            uid,
            gid,
            mode,
            number,
            size,
            blocks,
            attributes_mask: 0,
            times,
            devices,
            unused: [0; 14],
        },
    )
}

/// Every file outside a volume takes the enclave's memory.
fn write_statfs(call: &Call, inode: &Inode, address: u64) -> Result {
    const ST_VALID: u64 = 0x20;
    let ((total, free), file_system) = (pool::total_and_free(), &inode.file_system);
    let (total, free) = if let Some(store) = file_system.store() {
        store.total_and_free()?
    } else if file_system.has_names {
        (
            total as u64,
            (free + crate::process::recently_evictable_pages()) as u64,
        )
    } else {
        (0, 0)
    };
    call.memory.write(
        address,
        &[
            file_system.magic.into(),
            PAGE,
            total,
            free,
            free,
            total,
            free,
            file_system.device,
            MAX_NAME as u64,
            PAGE,
            ST_VALID,
            0,
            0,
            0,
            0,
        ],
    )
}

pub fn statfs(call: &mut Call, path: Text, address: u64) -> Result {
    write_statfs(call, &*inode_at(call, HERE, path, 0)?, address)
}

pub fn fstatfs(call: &mut Call, fd: Fd, address: u64) -> Result {
    write_statfs(call, &call.any_file(fd)?.inode, address)
}

pub fn faccessat2(call: &mut Call, directory: Fd, path: Text, mode: u32, flags: u32) -> Result {
    let wanted = Permission::from_bits(mode).ok_or(Errno::EINVAL)?;
    let credentials = if flags & AT_EACCESS != 0 {
        call.credentials()
    } else {
        Rc::new(call.credentials().as_real())
    };
    inode_for(call, &credentials, directory, path, flags & !AT_EACCESS)?.check(&credentials, wanted)
}

pub fn faccessat(call: &mut Call, directory: Fd, path: Text, mode: u32) -> Result {
    faccessat2(call, directory, path, mode, 0)
}

pub fn access(call: &mut Call, path: Text, mode: u32) -> Result {
    faccessat(call, HERE, path, mode)
}

pub fn fchmodat2(call: &mut Call, directory: Fd, path: Text, mode: u32, flags: u32) -> Result {
    let inode = inode_at(call, directory, path, flags)?;
    ensure(inode.kind != Kind::Symlink, Errno::EOPNOTSUPP)?;
    inode.set_mode(&call.credentials(), mode)
}

pub fn fchmodat(call: &mut Call, directory: Fd, path: Text, mode: u32) -> Result {
    fchmodat2(call, directory, path, mode, 0)
}

pub fn chmod(call: &mut Call, path: Text, mode: u32) -> Result {
    fchmodat(call, HERE, path, mode)
}

pub fn fchmod(call: &mut Call, fd: Fd, mode: u32) -> Result {
    call.file(fd)?.inode.set_mode(&call.credentials(), mode)
}

/// -1 leaves an id as it is.
pub fn optional_id(id: i32) -> Option<u32> {
    (id != -1).then_some(id as u32)
}

pub fn fchownat(
    call: &mut Call,
    directory: Fd,
    path: Text,
    uid: i32,
    gid: i32,
    flags: u32,
) -> Result {
    inode_at(call, directory, path, flags)?.set_owner(
        &call.credentials(),
        optional_id(uid),
        optional_id(gid),
    )
}

pub fn chown(call: &mut Call, path: Text, uid: i32, gid: i32) -> Result {
    fchownat(call, HERE, path, uid, gid, 0)
}

pub fn lchown(call: &mut Call, path: Text, uid: i32, gid: i32) -> Result {
    fchownat(call, HERE, path, uid, gid, AT_SYMLINK_NOFOLLOW)
}

pub fn fchown(call: &mut Call, fd: Fd, uid: i32, gid: i32) -> Result {
    call.file(fd)?
        .inode
        .set_owner(&call.credentials(), optional_id(uid), optional_id(gid))
}

fn set_times(
    call: &Call,
    directory: Fd,
    path: Text,
    times: Option<[Time; 2]>,
    flags: u32,
) -> Result {
    let times = times.unwrap_or(
        [Time {
            seconds: 0,
            nanoseconds: UTIME_NOW.into(),
        }; 2],
    );
    let are_both = |special: u32| times.iter().all(|time| time.nanoseconds == special.into());
    if are_both(UTIME_OMIT) {
        return Ok(());
    }
    let inode = match path.0 {
        0 if directory != HERE => ensure(flags == 0, Errno::EINVAL)
            .and_then(|()| call.file(directory))?
            .inode
            .clone(),
        _ => inode_at(call, directory, path, flags)?,
    };
    let now = Time::now();
    let [accessed, modified] = times.map(|time| match u32::try_from(time.nanoseconds) {
        Ok(UTIME_OMIT) => Ok(None),
        Ok(UTIME_NOW) => Ok(Some(now)),
        _ => nanoseconds(Time { seconds: 0, ..time }).map(|_| Some(time)),
    });
    inode.set_times(
        &call.credentials(),
        [accessed?, modified?],
        are_both(UTIME_NOW),
    )
}

pub fn utimensat(call: &mut Call, directory: Fd, path: Text, times: u64, flags: u32) -> Result {
    set_times(
        call,
        directory,
        path,
        call.memory.read_optional(times)?,
        flags,
    )
}

pub fn futimesat(call: &mut Call, directory: Fd, path: Text, times: u64) -> Result {
    set_times(
        call,
        directory,
        path,
        call.memory
            .read_optional::<[TimeVal; 2]>(times)?
            .map(|times| times.map(TimeVal::to_timespec)),
        0,
    )
}

pub fn utimes(call: &mut Call, path: Text, times: u64) -> Result {
    futimesat(call, HERE, path, times)
}

pub fn utime(call: &mut Call, path: Text, times: u64) -> Result {
    set_times(
        call,
        HERE,
        path,
        call.memory.read_optional::<[i64; 2]>(times)?.map(|times| {
            times.map(|seconds| Time {
                seconds,
                nanoseconds: 0,
            })
        }),
        0,
    )
}

/// For a file whose content the caller has changed.
pub fn drop_privileges_of(call: &Call, inode: &Inode) -> Result {
    match call.is_capable(CAP_FSETID) {
        true => Ok(()),
        false => inode.drop_privileged_bits(),
    }
}

fn resize(call: &Call, inode: &Inode, size: i64) -> Result {
    if size as u64 > inode.size() {
        check_size_limit(call, size as u64)?;
    }
    inode
        .truncate(size as u64)
        .and_then(|()| drop_privileges_of(call, inode))
}

pub fn truncate(call: &mut Call, path: Text, size: i64) -> Result {
    ensure(size >= 0, Errno::EINVAL)?;
    let inode = inode_at(call, HERE, path, 0)?;
    ensure(
        inode.kind == Kind::Regular,
        if inode.kind == Kind::Directory {
            Errno::EISDIR
        } else {
            Errno::EINVAL
        },
    )?;
    inode.check(&call.credentials(), Permission::WRITE)?;
    ensure(inode.writers.get() >= 0, Errno::ETXTBSY)?;
    resize(call, &inode, size)
}

pub fn ftruncate(call: &mut Call, fd: Fd, size: i64) -> Result {
    ensure(size >= 0, Errno::EINVAL)?;
    let open = call.file(fd)?;
    ensure(open.flags.get().may_write(), Errno::EINVAL)?;
    resize(call, &open.inode, size)
}

pub fn fallocate(call: &mut Call, fd: Fd, mode: u32, offset: i64, length: i64) -> Result {
    const PUNCH: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    let open = call.file(fd)?;
    ensure(offset >= 0 && length > 0, Errno::EINVAL)?;
    ensure(open.flags.get().may_write(), Errno::EBADF)?;
    ensure(
        open.inode.kind == Kind::Regular,
        if open.inode.kind == Kind::Fifo {
            Errno::ESPIPE
        } else {
            Errno::ENODEV
        },
    )?;
    let range = offset as u64..offset.checked_add(length).ok_or(Errno::EFBIG)? as u64;
    match mode {
        0 | FALLOC_FL_KEEP_SIZE => {
            check_size_limit(call, range.end).and_then(|()| open.inode.allocate(range, mode != 0))
        }
        PUNCH => open.inode.punch_hole(range),
        _ => Err(Errno::EOPNOTSUPP),
    }
    .and_then(|()| drop_privileges_of(call, &open.inode))
}
