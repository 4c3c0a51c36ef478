//! The calls for extended attributes.

use alloc::vec::Vec;

use libos_task::{Errno, Result, ensure};
use libos_vfs::{Inode, MAX_NAME};
use linux_raw_sys::general::{AT_SYMLINK_NOFOLLOW, XATTR_CREATE, XATTR_REPLACE, XATTR_SIZE_MAX};

use super::status::inode_at;
use crate::call::{Call, Fd, Text};

fn read_name(call: &Call, name: Text) -> Result<Vec<u8>> {
    match call.memory.read_string(name.0, MAX_NAME + 1) {
        Err(Errno::ENAMETOOLONG) => Err(Errno::ERANGE),
        name => name.and_then(|name| ensure(!name.is_empty(), Errno::ERANGE).map(|()| name)),
    }
}

/// A size of 0 only asks for the length.
fn give(call: &Call, bytes: &[u8], address: u64, size: usize) -> Result<usize> {
    if size > 0 {
        ensure(bytes.len() <= size, Errno::ERANGE)?;
        call.memory.write_bytes(address, bytes)?;
    }
    Ok(bytes.len())
}

fn set(
    call: &Call,
    inode: &Inode,
    name: Text,
    value: u64,
    size: usize,
    flags: u32,
) -> Result<usize> {
    ensure(flags & !(XATTR_CREATE | XATTR_REPLACE) == 0, Errno::EINVAL)?;
    ensure(size <= XATTR_SIZE_MAX as usize, Errno::E2BIG)?;
    inode
        .set_xattr(
            &call.credentials(),
            read_name(call, name)?,
            Some(call.memory.read_array(value, size)?),
            flags,
        )
        .map(|()| 0)
}

fn get(call: &Call, inode: &Inode, name: Text, value: u64, size: usize) -> Result<usize> {
    give(
        call,
        &inode.xattr(&call.credentials(), &read_name(call, name)?)?,
        value,
        size,
    )
}

fn list(call: &Call, inode: &Inode, names: u64, size: usize) -> Result<usize> {
    give(call, &inode.xattr_names(&call.credentials())?, names, size)
}

fn remove(call: &Call, inode: &Inode, name: Text) -> Result<usize> {
    inode
        .set_xattr(&call.credentials(), read_name(call, name)?, None, 0)
        .map(|()| 0)
}

/// Each operation is three calls: for a path, for a link itself, and for a descriptor.
macro_rules! calls {
    ($($operation:ident($($name:ident: $type:ty),*) => $by_path:ident, $by_link:ident, $by_fd:ident;)*) => {$(
        pub fn $by_path(call: &mut Call, path: Text, $($name: $type),*) -> Result<usize> {
            $operation(call, &*inode_at(call, Fd::CURRENT_DIRECTORY, path, 0)?, $($name),*)
        }

        pub fn $by_link(call: &mut Call, path: Text, $($name: $type),*) -> Result<usize> {
            $operation(call, &*inode_at(call, Fd::CURRENT_DIRECTORY, path, AT_SYMLINK_NOFOLLOW)?, $($name),*)
        }

        pub fn $by_fd(call: &mut Call, fd: Fd, $($name: $type),*) -> Result<usize> {
            $operation(call, &call.file(fd)?.inode, $($name),*)
        }
    )*};
}

calls! {
    set(name: Text, value: u64, size: usize, flags: u32) => setxattr, lsetxattr, fsetxattr;
    get(name: Text, value: u64, size: usize) => getxattr, lgetxattr, fgetxattr;
    list(names: u64, size: usize) => listxattr, llistxattr, flistxattr;
    remove(name: Text) => removexattr, lremovexattr, fremovexattr;
}
