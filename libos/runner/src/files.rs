//! The host's files, read-only and by handle.
//!
//! A handle stands for a path without symbolic links. That of a regular file also stands for one version
//! of it, so that the kernel, which reads pages as it needs them, never mixes those of two.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use libos_abi::request::{DirectoryEntry, FileStatus};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use crate::inodes::Inodes;

const CACHED_DESCRIPTORS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Directory,
    Regular {
        device: u64,
        inode: u64,
        size: u64,
        modified: i64,
        changed: i64,
    },
    Other,
}

/// Of access, modification and change.
fn times(status: &Metadata) -> [i64; 3] {
    [
        (status.atime(), status.atime_nsec()),
        (status.mtime(), status.mtime_nsec()),
        (status.ctime(), status.ctime_nsec()),
    ]
    .map(|(seconds, nanoseconds)| {
        seconds
            .saturating_mul(1_000_000_000)
            .saturating_add(nanoseconds)
    })
}

impl Kind {
    fn of(status: &Metadata) -> Self {
        let [_, modified, changed] = times(status);
        match status.mode() & libc::S_IFMT {
            libc::S_IFDIR => Self::Directory,
            libc::S_IFREG => Self::Regular {
                device: status.dev(),
                inode: status.ino(),
                size: status.size(),
                modified,
                changed,
            },
            _ => Self::Other,
        }
    }

    fn check(self, status: Result<Metadata>) -> Result<()> {
        match status {
            Ok(status) if Self::of(&status) == self => Ok(()),
            Err(error)
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Err(error)
            }
            _ => Err(Errno::STALE.into()),
        }
    }
}

pub struct Files {
    /// By handle.
    nodes: Vec<(Arc<Path>, Kind)>,
    handles: HashMap<Arc<Path>, u64>,
    inodes: Inodes,
    /// The one that was read last comes first.
    descriptors: VecDeque<(u64, File)>,
    /// The directory that is being listed, and its entries as they are sent.
    listing: Option<(u64, Vec<Vec<u8>>)>,
}

impl Files {
    pub fn new() -> Self {
        let root = Arc::<Path>::from(Path::new("/"));
        Self {
            nodes: vec![(root.clone(), Kind::Directory)],
            handles: HashMap::from([(root, 0)]),
            inodes: Inodes::default(),
            descriptors: VecDeque::new(),
            listing: None,
        }
    }

    fn node(&self, handle: u64) -> Result<(Arc<Path>, Kind)> {
        Ok(self.nodes.get(handle as usize).ok_or(Errno::STALE)?.clone())
    }

    fn directory(&self, handle: u64) -> Result<Arc<Path>> {
        match self.node(handle)? {
            (path, Kind::Directory) => Ok(path),
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    /// The name is the first `length` bytes of `transfer`.
    pub fn lookup(&mut self, directory: u64, length: u64, transfer: &mut [u8]) -> Result<usize> {
        let path = match transfer.get(..length as usize).ok_or(Errno::NAMETOOLONG)? {
            b"" => self.node(directory)?.0,
            name if name.contains(&b'/') || matches!(name, b"." | b"..") => {
                return Err(Errno::NOENT.into());
            }
            name => self
                .directory(directory)?
                .join(OsStr::from_bytes(name))
                .into(),
        };
        let status = path.symlink_metadata()?;
        let kind = Kind::of(&status);
        let handle = match self.handles.get(&path) {
            Some(&handle) if self.nodes[handle as usize].1 == kind => handle,
            _ => {
                let handle = self.nodes.len() as u64;
                self.nodes.push((path.clone(), kind));
                self.handles.insert(path, handle);
                handle
            }
        };
        let reply = FileStatus {
            handle,
            inode: self.inodes.number(status.dev(), status.ino()),
            size: status.size(),
            times: times(&status),
            mode: status.mode(),
            links: status.nlink().try_into().unwrap_or(u32::MAX),
            uid: status.uid(),
            gid: status.gid(),
        };
        transfer[..size_of_val(&reply)].copy_from_slice(reply.as_bytes());
        Ok(size_of_val(&reply))
    }

    fn entries(&mut self, handle: u64) -> Result<Vec<Vec<u8>>> {
        let path = self.directory(handle)?;
        let device = path.symlink_metadata()?.dev();
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            // The directory's own number for an entry is wrong at mount points, and on overlayfs.
            let (inode, mode) = match entry.metadata() {
                Ok(status) => (
                    self.inodes.number(status.dev(), status.ino()),
                    status.mode() & libc::S_IFMT,
                ),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // The directory may be read but not searched.
                Err(_) => {
                    let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
                    (
                        self.inodes.number(device, entry.ino()),
                        if is_directory {
                            libc::S_IFDIR
                        } else {
                            libc::S_IFREG
                        },
                    )
                }
            };
            let name = entry.file_name();
            let fixed = DirectoryEntry {
                inode,
                mode,
                name_length: name.len() as u32,
            };
            entries.push([fixed.as_bytes(), name.as_bytes()].concat());
        }
        Ok(entries)
    }

    pub fn list(&mut self, handle: u64, skip: u64, transfer: &mut [u8]) -> Result<usize> {
        let entries = match self.listing.take() {
            Some((listed, entries)) if listed == handle && skip > 0 => entries,
            _ => self.entries(handle)?,
        };
        let mut length = 0;
        for entry in entries.iter().skip(skip as usize) {
            let Some(room) = transfer.get_mut(length..length + entry.len()) else {
                break;
            };
            room.copy_from_slice(entry);
            length += entry.len();
        }
        self.listing = (length > 0).then_some((handle, entries));
        Ok(length)
    }

    fn open(&mut self, handle: u64, path: &Path, kind: Kind) -> Result<&File> {
        let position = self
            .descriptors
            .iter()
            .position(|(cached, _)| *cached == handle);
        let file = match position.and_then(|position| self.descriptors.remove(position)) {
            Some((_, file)) => file,
            None => {
                // Merely opening a device or a FIFO has effects, so look first at what is there now.
                kind.check(path.symlink_metadata())?;
                self.descriptors.truncate(CACHED_DESCRIPTORS - 1);
                let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
                File::options().read(true).custom_flags(flags).open(path)?
            }
        };
        self.descriptors.push_front((handle, file));
        Ok(&self.descriptors[0].1)
    }

    /// It is short only at the file's end.
    pub fn read(
        &mut self,
        handle: u64,
        offset: u64,
        length: u64,
        transfer: &mut [u8],
    ) -> Result<usize> {
        let (path, kind @ Kind::Regular { size, .. }) = self.node(handle)? else {
            return Err(Errno::ACCESS.into());
        };
        let length = length
            .min(size.saturating_sub(offset))
            .min(transfer.len() as u64) as usize;
        let file = self.open(handle, &path, kind)?;
        let mut done = 0;
        while done < length {
            match file.read_at(&mut transfer[done..length], offset + done as u64)? {
                0 => break,
                count => done += count,
            }
        }
        // Afterwards, so as to notice a change during the read.
        kind.check(file.metadata())?;
        Ok(done)
    }

    pub fn read_link(&self, handle: u64, transfer: &mut [u8]) -> Result<usize> {
        Ok(rustix::fs::readlinkat_raw(
            rustix::fs::CWD,
            &*self.node(handle)?.0,
            transfer,
        )?)
    }
}
