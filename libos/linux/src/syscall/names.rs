//! The calls on directories and the names in them.

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_memory::Buffer;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{
    Content, DirectoryEntry, DirectoryFile, Inode, Kind, Leaf, LinkTarget, Permission, Rename,
};
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, CAP_DAC_READ_SEARCH,
    CAP_SYS_CHROOT, RENAME_EXCHANGE, RENAME_NOREPLACE, S_IFMT,
};
use zerocopy::IntoBytes;

use super::status::inode_at;
use crate::call::{Call, Data, Fd, Text};

const HERE: Fd = Fd::CURRENT_DIRECTORY;

fn leaf(call: &Call, directory: Fd, path: Text) -> Result<Leaf> {
    call.leaf(directory, &call.path(path)?)
}

pub fn mkdirat(call: &mut Call, directory: Fd, path: Text, mode: u32) -> Result {
    leaf(call, directory, path)?
        .create(
            &call.credentials(),
            Kind::Directory,
            Content::empty(Kind::Directory),
            mode & 0o1777 & !call.umask(),
        )
        .map(drop)
}

pub fn mkdir(call: &mut Call, path: Text, mode: u32) -> Result {
    mkdirat(call, HERE, path, mode)
}

pub fn mknodat(call: &mut Call, directory: Fd, path: Text, mode: u32, device: u32) -> Result {
    let kind = match Kind::from_mode(mode) {
        None if mode & S_IFMT == 0 => Kind::Regular,
        Some(Kind::Directory) => return Err(Errno::EPERM),
        Some(Kind::Symlink) | None => return Err(Errno::EINVAL),
        Some(kind) => kind,
    };
    let inode = leaf(call, directory, path)?.create(
        &call.credentials(),
        kind,
        Content::empty(kind),
        mode & !call.umask(),
    )?;
    if matches!(inode.content, Content::Device) {
        inode.set_device(device.into())?;
    }
    Ok(())
}

pub fn mknod(call: &mut Call, path: Text, mode: u32, device: u32) -> Result {
    mknodat(call, HERE, path, mode, device)
}

pub fn symlinkat(call: &mut Call, target: Text, directory: Fd, path: Text) -> Result {
    let target = call.path(target)?;
    ensure(!target.is_empty(), Errno::ENOENT)?;
    leaf(call, directory, path)?
        .create(
            &call.credentials(),
            Kind::Symlink,
            Content::Symlink(target.into()),
            0o777,
        )
        .map(drop)
}

pub fn symlink(call: &mut Call, target: Text, path: Text) -> Result {
    symlinkat(call, target, HERE, path)
}

pub fn linkat(
    call: &mut Call,
    old_directory: Fd,
    old: Text,
    new_directory: Fd,
    new: Text,
    flags: u32,
) -> Result {
    ensure(
        flags & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) == 0,
        Errno::EINVAL,
    )?;
    ensure(
        flags & AT_EMPTY_PATH == 0 || call.is_capable(CAP_DAC_READ_SEARCH),
        Errno::ENOENT,
    )?;
    let inode = inode_at(
        call,
        old_directory,
        old,
        flags & AT_EMPTY_PATH
            | if flags & AT_SYMLINK_FOLLOW == 0 {
                AT_SYMLINK_NOFOLLOW
            } else {
                0
            },
    )?;
    leaf(call, new_directory, new)?.link(&call.credentials(), &inode)
}

pub fn link(call: &mut Call, old: Text, new: Text) -> Result {
    linkat(call, HERE, old, HERE, new, 0)
}

pub fn unlinkat(call: &mut Call, directory: Fd, path: Text, flags: u32) -> Result {
    match flags {
        0 => leaf(call, directory, path)?.unlink(&call.credentials()),
        AT_REMOVEDIR => leaf(call, directory, path)?.remove_directory(&call.credentials()),
        _ => Err(Errno::EINVAL),
    }
}

pub fn unlink(call: &mut Call, path: Text) -> Result {
    unlinkat(call, HERE, path, 0)
}

pub fn rmdir(call: &mut Call, path: Text) -> Result {
    unlinkat(call, HERE, path, AT_REMOVEDIR)
}

pub fn renameat2(
    call: &mut Call,
    old_directory: Fd,
    old: Text,
    new_directory: Fd,
    new: Text,
    flags: u32,
) -> Result {
    let how = match flags {
        0 => Rename::Replace,
        RENAME_NOREPLACE => Rename::NoReplace,
        RENAME_EXCHANGE => Rename::Exchange,
        _ => return Err(Errno::EINVAL),
    };
    leaf(call, old_directory, old)?.rename(
        &call.credentials(),
        &leaf(call, new_directory, new)?,
        how,
    )
}

pub fn renameat(
    call: &mut Call,
    old_directory: Fd,
    old: Text,
    new_directory: Fd,
    new: Text,
) -> Result {
    renameat2(call, old_directory, old, new_directory, new, 0)
}

pub fn rename(call: &mut Call, old: Text, new: Text) -> Result {
    renameat(call, HERE, old, HERE, new)
}

pub fn readlinkat(
    call: &mut Call,
    directory: Fd,
    path: Text,
    data: Data,
    size: i32,
) -> Result<usize> {
    ensure(size > 0, Errno::EINVAL)?;
    let path = call.path(path)?;
    let inode = match path.is_empty() {
        true => Some(call.inode(directory)?)
            .filter(|inode| inode.kind == Kind::Symlink)
            .ok_or(Errno::ENOENT)?,
        false => call.resolve(directory, &path, false)?,
    };
    let mut buffer = Buffer::user(call.memory, data.0, size as usize);
    match inode.link_target()? {
        LinkTarget::Path(target) => buffer.put_bytes(&target),
        LinkTarget::Inode(target) => buffer.put_bytes(&target.describe(&call.process.root())?),
    }
}

pub fn readlink(call: &mut Call, path: Text, data: Data, size: i32) -> Result<usize> {
    readlinkat(call, HERE, path, data, size)
}

/// The older form has the type in a record's last byte, and the newer one before the name.
fn read_entries(call: &Call, fd: Fd, address: u64, size: u32, is_old: bool) -> Result<usize> {
    let (open, mut buffer, mut record) = (
        call.file(fd)?,
        Buffer::user(call.memory, address, size as usize),
        Vec::new(),
    );
    let result = open
        .downcast::<DirectoryFile>()
        .ok_or(Errno::ENOTDIR)?
        .read_entries(&open, |DirectoryEntry { name, number, kind }, next| {
            let (length, kind) = (
                (20 + name.len()).next_multiple_of(8),
                kind.map_or(0, |kind| (kind as u32 >> 12) as u8),
            );
            ensure(length <= buffer.remaining(), Errno::EINVAL)?;
            record.clear();
            record.extend_from_slice([*number, next].as_bytes());
            record.extend_from_slice(&(length as u16).to_ne_bytes());
            record.extend((!is_old).then_some(kind));
            record.extend_from_slice(name);
            record.resize(length - 1, 0);
            record.push(if is_old { kind } else { 0 });
            buffer.put_bytes(&record).map(drop)
        });
    if buffer.done() > 0 {
        Ok(buffer.done())
    } else {
        result.map(|()| 0)
    }
}

pub fn getdents(call: &mut Call, fd: Fd, address: u64, size: u32) -> Result<usize> {
    read_entries(call, fd, address, size, true)
}

pub fn getdents64(call: &mut Call, fd: Fd, address: u64, size: u32) -> Result<usize> {
    read_entries(call, fd, address, size, false)
}

pub fn getcwd(call: &mut Call, data: Data, size: usize) -> Result<usize> {
    let current = call.inode(HERE)?;
    ensure(current.attributes().links > 0, Errno::ENOENT)?;
    let mut path = current.path(&call.process.root())?;
    path.push(0);
    ensure(path.len() <= size, Errno::ERANGE)?;
    call.memory.write_bytes(data.0, &path).map(|()| path.len())
}

fn searchable(call: &Call, inode: Rc<Inode>) -> Result<Rc<Inode>> {
    inode.directory()?;
    inode
        .check(&call.credentials(), Permission::EXECUTE)
        .map(|()| inode)
}

pub fn chdir(call: &mut Call, path: Text) -> Result {
    call.process
        .directories
        .current
        .replace(searchable(call, inode_at(call, HERE, path, 0)?)?);
    Ok(())
}

pub fn fchdir(call: &mut Call, fd: Fd) -> Result {
    call.process
        .directories
        .current
        .replace(searchable(call, call.any_file(fd)?.inode.clone())?);
    Ok(())
}

pub fn chroot(call: &mut Call, path: Text) -> Result {
    let root = searchable(call, inode_at(call, HERE, path, 0)?)?;
    ensure(call.is_capable(CAP_SYS_CHROOT), Errno::EPERM)?;
    call.process.directories.root.replace(root);
    Ok(())
}

pub fn umask(call: &mut Call, mask: u32) -> Result<u32> {
    Ok(call.process.directories.umask.replace(mask & 0o777))
}
