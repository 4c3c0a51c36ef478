//! A mounted volume, as the store of a file system.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};

use libos_host::disk::Disk;
use libos_memory::{MemoryObject, Occasion, frames};
use libos_task::{Errno, Result, ensure};
use libos_vfs::{Attributes, Content, Directory, Durability, FileSystem, Inode, Kind, Leaf, Store};
use libos_volume::{BLOCK_SIZE, Error, Location, MAX_VALUE, MAX_WRITE_BLOCKS, State, Volume};

use super::file::StoredFile;
use super::platform::{self, now};
use super::write_back::Pending;

/// For `f_type`.
const MAGIC: u32 = u32::from_be_bytes(*b"MOTT");
/// The volume's inode numbers lie below this, and the kernel's own above.
const VOLUME_NUMBERS: u64 = 1 << 62;
pub const BUFFER_SIZE: usize = MAX_WRITE_BLOCKS * BLOCK_SIZE;

pub struct Mount {
    pub path: String,
    disk: Disk,
    file_system: Rc<FileSystem>,
    /// It is borrowed only in `with`, whose work touches no memory of a process.
    pub volume: RefCell<Volume>,
    /// For blocks on their way between the volume and frames.
    pub buffer: RefCell<Vec<u8>>,
    /// Those in memory, so that all names of a file lead to one.
    inodes: RefCell<BTreeMap<u64, Weak<Inode>>>,
    pub pending: Pending,
    /// The kinds of trouble that the user has been told of.
    reported: Cell<u8>,
    this: OnceCell<&'static Self>,
}

fn location(leaf: &Leaf) -> Location<'_> {
    Location {
        directory: leaf.parent.number,
        name: &leaf.name,
    }
}

impl Mount {
    pub fn new(volume: Volume, disk: Disk, path: String) -> Result<&'static Self> {
        frames::reserve(BUFFER_SIZE)?;
        let mount: &Self = Box::leak(Box::new(Self {
            path,
            disk,
            file_system: Rc::new(FileSystem::new("motte", MAGIC, VOLUME_NUMBERS)),
            volume: RefCell::new(volume),
            buffer: RefCell::new(vec![0; BUFFER_SIZE]),
            inodes: RefCell::default(),
            pending: Pending::default(),
            reported: Cell::new(0),
            this: OnceCell::new(),
        }));
        mount.file_system.set_store(mount);
        Ok(mount.this.get_or_init(|| mount))
    }

    pub fn state(&self) -> State {
        self.volume.borrow().state()
    }

    #[cold]
    fn report(&self, error: Error) -> Errno {
        let trouble = match error {
            Error::Damaged => "is damaged, or has been tampered with",
            Error::Io => "has a file that the host could not read or write",
            Error::NoSpace => "cannot grow, because the host's disk is full",
            Error::NoMemory | Error::Invalid => "",
        };
        let bit = 1 << error as u8;
        if !trouble.is_empty() && self.reported.replace(self.reported.get() | bit) & bit == 0 {
            libos_host::log(format_args!("motte: the volume {} {trouble}", self.path));
        }
        platform::errno(error)
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Volume) -> libos_volume::Result<T>) -> Result<T> {
        let mut volume = self.volume.borrow_mut();
        self.pending.return_reservations(&mut volume);
        work(&mut volume).map_err(|error| self.report(error))
    }

    /// For reading names and attributes. Programs take an error there for a file's absence, and the host
    /// must not get to choose which files seem absent. So that ends the enclave.
    pub fn look_up<T>(
        &self,
        work: impl FnOnce(&mut Volume) -> libos_volume::Result<T>,
    ) -> Result<T> {
        match self.with(work) {
            Err(Errno::EIO) => super::end_with_failure(),
            result => result,
        }
    }

    /// For work that may need room. More is reserved for dirty pages than they take once written.
    pub fn change<T>(&self, work: impl Fn(&mut Volume) -> libos_volume::Result<T>) -> Result<T> {
        self.delete_forgotten();
        self.sync_soon();
        if self.pending.has_many_inodes() {
            // What fails stays dirty, for a sync to report.
            let _ = self.write_back_all(Occasion::Call);
        }
        match self.with(&work) {
            Err(Errno::ENOSPC) if self.pending.has_dirty_pages() => {
                self.write_back_all(Occasion::Call)?;
                self.with(&work)
            }
            result => result,
        }
    }

    pub fn inode_in_memory(&self, number: u64) -> Option<Rc<Inode>> {
        self.inodes.borrow().get(&number)?.upgrade()
    }

    pub fn inode(&self, number: u64) -> Result<Rc<Inode>> {
        if let Some(inode) = self.inode_in_memory(number) {
            return Ok(inode);
        }
        let status = self.look_up(|volume| volume.status(number))?;
        let kind = Kind::from_mode(status.metadata.mode).ok_or(Errno::EIO)?;
        let target =
            (kind == Kind::Symlink).then(|| self.look_up(|volume| volume.link_target(number)));
        let target = target
            .transpose()?
            .map(|target| Content::Symlink(target.into()));
        let attributes = platform::attributes(&status);
        Ok(self.new_inode(number, kind, target, status.size, attributes))
    }

    fn new_inode(
        &self,
        number: u64,
        kind: Kind,
        content: Option<Content>,
        size: u64,
        attributes: Attributes,
    ) -> Rc<Inode> {
        let mount = self.this();
        let file = || Box::new(StoredFile { mount, number });
        let content = match kind {
            Kind::Regular => Content::Regular(MemoryObject::with_storage(size, file(), file())),
            Kind::Directory => Content::Directory(Directory::new(Some(file()))),
            _ => content.unwrap_or_else(|| Content::empty(kind)),
        };
        let inode = Inode::from_source(&self.file_system, number, kind, content, attributes);
        (self.inodes.borrow_mut()).insert(number, Rc::downgrade(&inode));
        inode
    }

    pub fn this(&self) -> &'static Self {
        self.this.get().expect("`new` has set it")
    }
}

impl Store for Mount {
    fn create(&self, kind: Kind, content: Content, attributes: Attributes) -> Result<Rc<Inode>> {
        let target = match &content {
            Content::Symlink(target) => Some(&**target),
            _ => None,
        };
        let metadata = platform::metadata(kind, &attributes);
        let number = self.change(|volume| volume.create(&metadata, target))?;
        Ok(self.new_inode(number, kind, Some(content), 0, attributes))
    }

    fn link(&self, at: &Leaf, inode: &Inode) -> Result {
        self.change(|volume| volume.link(location(at), inode.number, now()))
    }

    fn unlink(&self, at: &Leaf) -> Result {
        self.change(|volume| volume.unlink(location(at), now()))
    }

    fn rename(&self, from: &Leaf, inode: &Inode, to: &Leaf, exchanges: bool) -> Result {
        // Many programs replace a file this way without a sync, and count on getting one whole version.
        self.write_back(inode, Occasion::Call)?;
        if exchanges {
            self.write_back(&*to.parent.lookup(&to.name)?, Occasion::Call)?;
        }
        self.change(|volume| volume.rename(location(from), location(to), exchanges, now()))
    }

    fn set_attributes(&self, inode: &Inode, attributes: &Attributes) -> Result {
        let metadata = platform::metadata(inode.kind, attributes);
        self.change(|volume| volume.set_metadata(inode.number, &metadata))
    }

    fn note_change(&self, inode: &Inode) {
        self.note_dirty(inode.number);
    }

    fn forget(&self, inode: &Inode) {
        self.inodes.borrow_mut().remove(&inode.number);
        if inode.attributes().links == 0 {
            self.note_deleted(inode.number);
        }
    }

    fn sync(&self, inode: &Inode, durability: Durability) -> Result {
        match durability {
            Durability::WriteBack => return self.write_back(inode, Occasion::Call),
            Durability::Data => self.write_back(inode, Occasion::Call)?,
            Durability::File => self.save(inode)?,
            Durability::FileSystem => return self.sync_all(),
        }
        self.with(Volume::sync)
    }

    fn xattr(&self, inode: &Inode, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.look_up(|volume| volume.attribute(inode.number, name))
    }

    fn list_xattrs(&self, inode: &Inode, visit: &mut dyn FnMut(&[u8])) -> Result {
        self.look_up(|volume| volume.list_attributes(inode.number, visit))
    }

    fn set_xattr(&self, inode: &Inode, name: &[u8], value: Option<&[u8]>) -> Result {
        // As ext4 answers.
        ensure(
            value.is_none_or(|value| value.len() <= MAX_VALUE),
            Errno::ENOSPC,
        )?;
        self.change(|volume| volume.set_attribute(inode.number, name, value))
    }

    fn total_and_free(&self) -> Result<(u64, u64)> {
        self.delete_forgotten();
        let usage = self.with(|volume| Ok(volume.usage()))?;
        let free = usage.available + self.disk.free_blocks()?;
        Ok((usage.used + free, free))
    }
}
