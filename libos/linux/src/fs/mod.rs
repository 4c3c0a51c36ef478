//! The tree that processes see, and the kinds of file that need to know about processes.

pub mod attestation;
mod devices;
#[cfg(feature = "host-files")]
pub mod host;
#[cfg(feature = "application")]
pub mod image;
mod name_servers;
pub mod pidfd;
mod proc;
pub mod signalfd;
pub mod streams;
pub mod timerfd;
#[cfg(feature = "volumes")]
pub mod volume;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::OnceCell;

use libos_core::kernel_local;
use libos_task::{Errno, Result};
use libos_vfs::pipe::PipeEnd;
use libos_vfs::{
    Attributes, Content, Directory, DirectoryFile, File, FileSystem, GeneratedFile, Inode, Kind,
    OpenFlags, RegularFile,
};
use linux_raw_sys::general::{SYSFS_MAGIC, TMPFS_MAGIC};

pub use devices::{device_number, fill_random, is_zero_device, pseudo_terminals};
pub use name_servers::redirect_name_servers;

/// The [`Content::Other`] of an inode that opens in a way of its own.
pub struct Opener(pub Box<dyn Fn() -> Box<dyn File>>);

kernel_local! {
    static ROOT: OnceCell<Rc<Inode>> = OnceCell::new();
    static SHARED_MEMORY: OnceCell<Rc<FileSystem>> = OnceCell::new();
}

/// Whatever `chroot` has done.
pub fn root() -> Rc<Inode> {
    ROOT.get().expect("the kernel has started").clone()
}

/// That of `/dev/shm` and of `memfd_create`.
pub fn shared_memory() -> &'static Rc<FileSystem> {
    SHARED_MEMORY.get_or_init(|| Rc::new(FileSystem::new("tmpfs", TMPFS_MAGIC, 0)))
}

fn new_directory(file_system: &Rc<FileSystem>, directory: Directory, mode: u32) -> Rc<Inode> {
    Inode::new(
        file_system,
        Kind::Directory,
        Content::Directory(directory),
        Attributes {
            links: 2,
            ..Attributes::new(mode, 0, 0)
        },
    )
}

fn new_symlink(file_system: &Rc<FileSystem>, target: &str) -> Rc<Inode> {
    Inode::new(
        file_system,
        Kind::Symlink,
        Content::Symlink(target.as_bytes().into()),
        Attributes::new(0o777, 0, 0),
    )
}

/// Puts a generated file at `path` under `top`, with the directories on the way.
fn add_generated(top: &Rc<Inode>, path: &str, generate: impl Fn() -> Result<Vec<u8>> + 'static) {
    let (file_system, (folders, name)) = (
        &top.file_system,
        path.rsplit_once('/').unwrap_or(("", path)),
    );
    let parent = folders
        .split_terminator('/')
        .fold(top.clone(), |parent, name| {
            parent.lookup(name.as_bytes()).unwrap_or_else(|_| {
                let child = new_directory(file_system, Directory::new(None), 0o555);
                parent.attach(name.as_bytes(), &child);
                child
            })
        });
    parent.attach(
        name.as_bytes(),
        &Inode::new(
            file_system,
            Kind::Regular,
            Content::Generated(Box::new(generate)),
            Attributes::new(0o444, 0, 0),
        ),
    );
}

/// Just what programs read to count their CPUs.
fn sys() -> Rc<Inode> {
    let top = new_directory(
        &Rc::new(FileSystem::new("sysfs", SYSFS_MAGIC, 0).without_names(false)),
        Directory::new(None),
        0o555,
    );
    for name in ["online", "possible", "present"] {
        add_generated(&top, &alloc::format!("devices/system/cpu/{name}"), || {
            Ok(alloc::format!("{}\n", proc::cpu_list()).into())
        });
    }
    for index in 0..libos_core::manifest().vcpus {
        let path = alloc::format!("devices/system/cpu/cpu{index}/online");
        add_generated(&top, &path, || Ok(b"1\n".into()));
    }
    top
}

/// The mount points, for `/proc/mounts`.
fn mount_points() -> impl Iterator<Item = &'static str> {
    let points = ["/", "/proc", "/sys", "/dev", "/dev/pts", "/dev/shm"].into_iter();
    #[cfg(feature = "volumes")]
    let points = points.chain(volume::paths());
    points
}

/// Makes `root` the root, with the kernel's own file systems in it.
pub fn mount_all(root: Rc<Inode>) -> Rc<Inode> {
    root.attach(b"proc", &proc::mount());
    root.attach(b"sys", &sys());
    root.attach(b"dev", &devices::mount());
    ROOT.get_or_init(|| root).clone()
}

/// As root's `mkdir -p`. Returns the last one.
#[cfg(feature = "application")]
pub fn make_directories(root: &Rc<Inode>, path: &[u8]) -> Result<Rc<Inode>> {
    let (superuser, kind) = (libos_vfs::Credentials::default(), Kind::Directory);
    let mut names = path
        .split(|&byte| byte == b'/')
        .filter(|name| !name.is_empty());
    names.try_fold(
        root.clone(),
        |parent, name| match libos_vfs::Resolver::new(root, &superuser).find(&parent, name, true)? {
            libos_vfs::Found::Existing(inode) => inode.directory().map(|_| inode.clone()),
            libos_vfs::Found::Missing(leaf) => {
                leaf.create(&superuser, kind, Content::empty(kind), 0o755)
            }
        },
    )
}

/// The operations of an inode that is being opened. Its permissions have been checked.
pub fn open(inode: &Rc<Inode>, flags: OpenFlags) -> Result<Box<dyn File>> {
    Ok(match &inode.content {
        Content::Regular(_) => Box::new(RegularFile),
        Content::Directory(_) => Box::<DirectoryFile>::default(),
        Content::Generated(_) if flags.may_write() => return Err(Errno::EACCES),
        Content::Generated(_) => Box::<GeneratedFile>::default(),
        Content::Fifo(_) => Box::new(PipeEnd::open(inode, flags)?),
        Content::Device if inode.kind == Kind::CharacterDevice => {
            devices::open(inode.attributes().device, flags)?
        }
        Content::Other(other) => other.downcast_ref::<Opener>().ok_or(Errno::ENXIO)?.0(),
        Content::Symlink(_) | Content::GeneratedLink(_) => return Err(Errno::ELOOP),
        Content::Device | Content::Socket(_) | Content::Anonymous(_) => return Err(Errno::ENXIO),
    })
}
