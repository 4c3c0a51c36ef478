//! The host's files as the source of the tree. Each is read when it is first used, and what the host does
//! to it afterwards is not seen.

use alloc::boxed::Box;
use alloc::rc::Rc;

use libos_abi::request::FileStatus;
use libos_core::Frame;
use libos_host::files::Handle;
use libos_memory::{Backing, MemoryObject};
use libos_task::{Errno, Result};
use libos_vfs::{
    Attributes, Content, Directory, DirectoryEntry, DirectorySource, FileSystem, Inode, Kind, Time,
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
