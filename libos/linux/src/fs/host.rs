//! The host's files as the source of the tree. Each is read when it is first used, and what the host does
//! to it afterwards is not seen.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::net::IpAddr;

use libos_abi::message::HOST_V4;
use libos_abi::request::FileStatus;
use libos_core::Frame;
use libos_host::files::Handle;
use libos_memory::{Backing, Buffer, MemoryObject};
use libos_task::{Errno, Result};
use libos_vfs::{
    Attributes, Content, Credentials, Directory, DirectoryEntry, DirectorySource, FileSystem,
    Inode, Kind, Resolver, Time,
};
use linux_raw_sys::general::OVERLAYFS_SUPER_MAGIC;

/// The host's inode numbers lie below this, and the kernel's own above.
const HOST_NUMBERS: u64 = 1 << 62;

struct HostFile(Handle);

impl Backing for HostFile {
    fn read(&self, offset: u64, frames: &[Frame]) -> Result {
        self.0.read(offset, frames)
    }
}

struct HostDirectory {
    file_system: Rc<FileSystem>,
    handle: Handle,
}

impl DirectorySource for HostDirectory {
    fn lookup(&self, name: &[u8]) -> Result<Rc<Inode>> {
        let (
            handle,
            FileStatus {
                inode,
                size,
                times,
                mode,
                links,
                uid,
                gid,
                ..
            },
        ) = self.handle.lookup(name)?;
        let kind = Kind::from_mode(mode).ok_or(Errno::EIO)?;
        let content = match kind {
            Kind::Regular => {
                Content::Regular(MemoryObject::with_backing(size, Box::new(HostFile(handle))))
            }
            Kind::Directory => Content::Directory(Directory::new(Some(Box::new(Self {
                file_system: self.file_system.clone(),
                handle,
            })))),
            Kind::Symlink => Content::Symlink(handle.read_link()?.into()),
            // A device has the number 0, which no driver has.
            _ => Content::empty(kind),
        };
        let [accessed, modified, changed] = times.map(Time::from_nanoseconds);
        let attributes = Attributes {
            mode: mode & 0o7777,
            uid,
            gid,
            links: links.max(1),
            device: 0,
            accessed,
            modified,
            changed,
        };
        Ok(Inode::from_source(
            &self.file_system,
            inode % HOST_NUMBERS,
            kind,
            content,
            attributes,
        ))
    }

    fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result {
        self.handle.list(|entry| {
            visit(DirectoryEntry {
                name: entry.name().into(),
                number: entry.inode % HOST_NUMBERS,
                kind: Kind::from_mode(entry.mode),
            })
        })
    }
}

pub fn root() -> Result<Rc<Inode>> {
    let file_system = Rc::new(FileSystem::new(
        "overlay",
        OVERLAYFS_SUPER_MAGIC,
        HOST_NUMBERS,
    ));
    let root = HostDirectory {
        file_system,
        handle: Handle::ROOT,
    }
    .lookup(b"")?;
    root.directory()?;
    Ok(root)
}

/// The loopback is the enclave's own, so a name server on the host's needs the host's address.
pub fn redirect_name_servers(root: &Rc<Inode>, user: &Credentials) {
    let inode = Resolver::new(root, user).resolve(root, b"/etc/resolv.conf", true);
    let Some((inode, object)) = inode
        .as_ref()
        .ok()
        .and_then(|inode| Some((inode, inode.object()?)))
    else {
        return;
    };
    let mut bytes = alloc::vec![0; object.size().min(16 << 10) as usize];
    let is_local = |line: &[u8]| {
        let address = line
            .strip_prefix(b"nameserver")
            .and_then(|rest| str::from_utf8(rest).ok()?.trim().parse::<IpAddr>().ok());
        address.is_some_and(|address| address.is_loopback())
    };
    if object.read(0, &mut Buffer::sink(&mut bytes[..])).is_ok()
        && bytes.split(|&byte| byte == b'\n').any(is_local)
    {
        let replacement = alloc::format!("nameserver {HOST_V4}\n");
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| {
            if is_local(line) {
                replacement.as_bytes()
            } else {
                line
            }
        });
        let text: Vec<u8> = lines.flatten().copied().collect();
        let _ = inode
            .truncate(0)
            .and_then(|()| object.write(0, &mut Buffer::source(&text[..])));
    }
}
