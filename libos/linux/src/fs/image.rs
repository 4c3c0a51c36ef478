//! An application's verified root image as the source of the tree. What programs change stays in memory.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::RefCell;

use libos_core::{Frame, PAGE, PAGE_SIZE};
use libos_host::disk::Disk;
use libos_manifest::RootImage;
use libos_memory::{Backing, MemoryObject, frames};
use libos_root_image::verity::{CACHE_SIZE, Parameters};
use libos_root_image::{Block, BlockSource, Error, Image};
use libos_task::{Errno, Result};
use libos_vfs::{
    Attributes, Content, Directory, DirectoryEntry, DirectorySource, FileSystem, Inode, Kind, Time,
};
use linux_raw_sys::general::OVERLAYFS_SUPER_MAGIC;

/// The image's inode numbers lie below this, and the kernel's own above.
const IMAGE_NUMBERS: u64 = 1 << 39;
/// As a shell sees it, when `motte run` itself fails.
const FAILURE: u32 = 125 << 8;

struct RootDisk;

impl BlockSource for RootDisk {
    fn read(&mut self, number: u64, into: &mut Block) -> bool {
        Disk::new(0).read(number, into).is_ok()
    }
}

/// A program may take an error for a file's absence, and go on without its settings or its list of revoked keys.
/// The host must not get to choose such files, so a block that it withholds or changes ends the enclave.
fn or_stop<T>(result: libos_root_image::Result<T>) -> Result<T> {
    result.map_err(|error| match error {
        Error::Malformed => Errno::EIO,
        Error::Unreadable(_) | Error::Changed(_) => {
            libos_host::log(format_args!("motte: {error}"));
            libos_host::exit(FAILURE)
        }
    })
}

struct Mount {
    file_system: Rc<FileSystem>,
    image: RefCell<Image<RootDisk>>,
    /// The files with several names that have been looked up. They stay for good, since a name that nobody has
    /// looked up yet must show what was done through the others.
    linked: RefCell<BTreeMap<u64, Rc<Inode>>>,
}

/// A file or a directory as the image has it.
struct Stored {
    mount: Rc<Mount>,
    inode: libos_root_image::Inode,
}

impl Backing for Stored {
    fn read(&self, offset: u64, frames: &[Frame]) -> Result {
        let (mut image, mut block) = (self.mount.image.borrow_mut(), [0; PAGE_SIZE]);
        for (index, frame) in (offset / PAGE..).zip(frames) {
            or_stop(image.read(&self.inode, index, &mut block))?;
            frame.bytes().copy_from(block[..].into());
        }
        Ok(())
    }

    /// Hashing a block costs far more than the exit that fetches it.
    fn reads_ahead(&self) -> bool {
        false
    }
}

impl DirectorySource for Stored {
    fn lookup(&self, name: &[u8]) -> Result<Rc<Inode>> {
        let mount = &self.mount;
        let nid = or_stop(mount.image.borrow_mut().lookup(&self.inode, name))?;
        let nid = nid.ok_or(Errno::ENOENT)?;
        if let Some(inode) = mount.linked.borrow().get(&nid) {
            return Ok(inode.clone());
        }
        let stored = or_stop(mount.image.borrow_mut().inode(nid))?;
        let inode = mount.new_inode(stored)?;
        if stored.links > 1 && !stored.is_directory() {
            mount.linked.borrow_mut().insert(nid, inode.clone());
        }
        Ok(inode)
    }

    fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result {
        let mut image = self.mount.image.borrow_mut();
        for index in 0..self.inode.blocks() {
            for entry in or_stop(image.entries(&self.inode, index))? {
                let entry = or_stop(entry)?;
                visit(DirectoryEntry {
                    name: entry.name.into(),
                    number: entry.nid,
                    kind: Kind::from_mode(entry.kind.into()),
                })?;
            }
        }
        Ok(())
    }
}

impl Mount {
    fn new_inode(self: &Rc<Self>, inode: libos_root_image::Inode) -> Result<Rc<Inode>> {
        let kind = Kind::from_mode(inode.mode.into()).ok_or(Errno::EIO)?;
        let stored = || {
            let mount = self.clone();
            Box::new(Stored { mount, inode })
        };
        let content = match kind {
            Kind::Regular => Content::Regular(MemoryObject::with_backing(inode.size, stored())),
            Kind::Directory => Content::Directory(Directory::new(Some(stored()))),
            Kind::Symlink => {
                Content::Symlink(or_stop(self.image.borrow_mut().link_target(&inode))?.into())
            }
            _ => Content::empty(kind),
        };
        let time = Time {
            seconds: inode.mtime,
            nanoseconds: inode.mtime_nanoseconds.into(),
        };
        let attributes = Attributes {
            mode: u32::from(inode.mode) & 0o7777,
            uid: inode.uid,
            gid: inode.gid,
            links: inode.links.max(1),
            device: inode.device.into(),
            accessed: time,
            modified: time,
            changed: time,
        };
        let (file_system, number) = (&self.file_system, inode.nid);
        Ok(Inode::from_source(
            file_system,
            number,
            kind,
            content,
            attributes,
        ))
    }
}

pub fn root(root: &RootImage) -> Result<Rc<Inode>> {
    let parameters = Parameters {
        root_hash: root.root_hash,
        salt: root.salt,
        data_blocks: root.data_blocks,
    };
    frames::reserve(CACHE_SIZE)?;
    let mut image = or_stop(Image::open(RootDisk, parameters))?;
    let inode = or_stop(image.root())?;
    let file_system = FileSystem::new("overlay", OVERLAYFS_SUPER_MAGIC, IMAGE_NUMBERS);
    let mount = Rc::new(Mount {
        file_system: Rc::new(file_system),
        image: RefCell::new(image),
        linked: RefCell::default(),
    });
    mount.new_inode(inode)
}
