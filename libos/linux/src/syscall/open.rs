//! The calls that make descriptors.

use alloc::boxed::Box;
use alloc::rc::Rc;

use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::inotify::Inotify;
use libos_vfs::pipe::{self, PipeEnd};
use libos_vfs::{
    Attributes, Content, Credentials, EventFd, File, Found, Inode, Kind, OpenFile, OpenFlags,
    Permission, RegularFile,
};
use linux_raw_sys::general::{
    EFD_SEMAPHORE, IN_ALL_EVENTS, IN_DONT_FOLLOW, IN_MASK_ADD, IN_MASK_CREATE, IN_ONLYDIR, IN_OPEN,
    MFD_ALLOW_SEALING, MFD_CLOEXEC,
};

use crate::call::{Call, Fd, OnSignal, Text};
use crate::fs;

pub fn access_needed(flags: OpenFlags) -> Permission {
    let mut needed = Permission::empty();
    needed.set(
        Permission::READ,
        flags.may_read() || flags.contains(OpenFlags::READ_WRITE),
    );
    needed.set(
        Permission::WRITE,
        flags.intersects(OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE | OpenFlags::TRUNCATE),
    );
    needed
}

/// For the calls whose flags are O_CLOEXEC, O_NONBLOCK and `others`.
pub fn descriptor_flags(flags: u32, others: u32) -> Result<(OpenFlags, bool)> {
    let known = OpenFlags::from_bits_truncate(flags) & (OpenFlags::CLOEXEC | OpenFlags::NONBLOCK);
    ensure(flags & !(known.bits() | others) == 0, Errno::EINVAL)
        .map(|()| (known, known.contains(OpenFlags::CLOEXEC)))
}

/// What O_PATH gives. No call gets as far as its operations.
struct PathOnly;

impl File for PathOnly {}

fn check_existing(inode: &Inode, flags: OpenFlags, credentials: &Credentials) -> Result {
    let needed = access_needed(flags);
    ensure(inode.kind != Kind::Symlink, Errno::ELOOP)?;
    ensure(
        inode.kind != Kind::Directory
            || !(needed.contains(Permission::WRITE) || flags.contains(OpenFlags::CREATE)),
        Errno::EISDIR,
    )?;
    inode.check(credentials, needed)?;
    ensure(
        !flags.contains(OpenFlags::NO_ATIME) || credentials.owns(inode.attributes().uid),
        Errno::EPERM,
    )?;
    ensure(
        !needed.contains(Permission::WRITE) || inode.writers.get() >= 0,
        Errno::ETXTBSY,
    )
}

fn open_inode(
    call: &Call,
    directory: Fd,
    path: &[u8],
    flags: OpenFlags,
    mode: u32,
) -> Result<Rc<OpenFile>> {
    let (credentials, follows) = (call.credentials(), !flags.contains(OpenFlags::NO_FOLLOW));
    let found = match flags.contains(OpenFlags::CREATE) {
        true => call.find(
            directory,
            path,
            follows && !flags.contains(OpenFlags::EXCLUSIVE),
        )?,
        false => Found::Existing(call.resolve(directory, path, follows)?),
    };
    let inode = match found {
        Found::Missing(leaf) => leaf.create(
            &credentials,
            Kind::Regular,
            Content::empty(Kind::Regular),
            mode,
        )?,
        Found::Existing(_) if flags.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE) => {
            return Err(Errno::EEXIST);
        }
        Found::Existing(inode)
            if flags.contains(OpenFlags::DIRECTORY) && inode.kind != Kind::Directory =>
        {
            return Err(Errno::ENOTDIR);
        }
        Found::Existing(inode) if flags.contains(OpenFlags::PATH) => {
            return Ok(OpenFile::new(inode, flags, Box::new(PathOnly)));
        }
        Found::Existing(folder) if flags.contains(OpenFlags::TMPFILE) => {
            let inode = folder.new_child(
                &credentials,
                Kind::Regular,
                Content::empty(Kind::Regular),
                mode,
            )?;
            inode.attributes.borrow_mut().links = 0;
            inode.may_link.set(!flags.contains(OpenFlags::EXCLUSIVE));
            inode.set_place(
                &folder,
                alloc::format!("#{}", inode.number).as_bytes().into(),
            );
            inode
        }
        Found::Existing(inode) => {
            check_existing(&inode, flags, &credentials)?;
            if flags.contains(OpenFlags::TRUNCATE) && inode.object().is_some() {
                inode.truncate(0)?;
                super::status::drop_privileges_of(call, &inode)?;
            }
            inode
        }
    };
    let file = fs::open(&inode, flags)?;
    inode.notify(IN_OPEN);
    Ok(OpenFile::new(inode, flags | OpenFlags::LARGE_FILE, file))
}

pub fn openat(call: &mut Call, directory: Fd, path: Text, flags: u32, mode: u32) -> Result<i32> {
    let mut flags = OpenFlags::from_bits_truncate(flags);
    if flags.contains(OpenFlags::PATH) {
        flags &= OpenFlags::PATH | OpenFlags::CLOEXEC | OpenFlags::DIRECTORY | OpenFlags::NO_FOLLOW;
    }
    ensure(
        !flags.contains(OpenFlags::TMPFILE)
            || (flags.may_write() && flags.contains(OpenFlags::DIRECTORY)),
        Errno::EINVAL,
    )?;
    ensure(
        !flags.contains(OpenFlags::CREATE | OpenFlags::DIRECTORY),
        Errno::EINVAL,
    )?;
    let open = match call.kept::<OpenFile>() {
        Some(open) => open,
        None => {
            let path = call.path(path)?;
            call.free_descriptor()?;
            open_inode(call, directory, &path, flags, mode & !call.umask())?
        }
    };
    // A FIFO that has a name waits for its other end.
    if let Some(end) = open.downcast::<PipeEnd>().filter(|end| {
        !end.has_met_peer() && !open.has(OpenFlags::NONBLOCK) && open.inode.name().is_some()
    }) {
        end.wait_queue()
            .inspect(|queue| queue.add(&call.thread.task, Events::PRIORITY));
        call.keep(open);
        return Err(call.block(OnSignal::Restart));
    }
    call.install(open, flags.contains(OpenFlags::CLOEXEC))
}

pub fn open(call: &mut Call, path: Text, flags: u32, mode: u32) -> Result<i32> {
    openat(call, Fd::CURRENT_DIRECTORY, path, flags, mode)
}

pub fn creat(call: &mut Call, path: Text, mode: u32) -> Result<i32> {
    open(
        call,
        path,
        (OpenFlags::CREATE | OpenFlags::WRITE_ONLY | OpenFlags::TRUNCATE).bits(),
        mode,
    )
}

pub fn memfd_create(call: &mut Call, name: Text, flags: u32) -> Result<i32> {
    ensure(
        flags & !(MFD_CLOEXEC | MFD_ALLOW_SEALING) == 0,
        Errno::EINVAL,
    )?;
    let name = call.memory.read_string(name.0, 250).map_err(|error| {
        if error == Errno::ENAMETOOLONG {
            Errno::EINVAL
        } else {
            error
        }
    })?;
    let credentials = call.credentials();
    let attributes = Attributes {
        links: 0,
        ..Attributes::new(
            0o777,
            credentials.user.file_system,
            credentials.group.file_system,
        )
    };
    let inode = Inode::new(
        fs::shared_memory(),
        Kind::Regular,
        Content::empty(Kind::Regular),
        attributes,
    );
    inode.set_place(&fs::root(), [b"memfd:", &name[..]].concat().into());
    if flags & MFD_ALLOW_SEALING != 0 {
        inode.seals.set(0);
    }
    call.install(
        OpenFile::new(
            inode,
            OpenFlags::READ_WRITE | OpenFlags::LARGE_FILE,
            Box::new(RegularFile),
        ),
        flags & MFD_CLOEXEC != 0,
    )
}

pub fn pipe2(call: &mut Call, numbers: u64, flags: u32) -> Result {
    let (flags, is_cloexec) = descriptor_flags(flags, 0)?;
    call.install_pair(pipe::pair(&call.credentials(), flags), is_cloexec, numbers)
}

pub fn pipe(call: &mut Call, numbers: u64) -> Result {
    pipe2(call, numbers, 0)
}

pub fn eventfd2(call: &mut Call, count: u32, flags: u32) -> Result<i32> {
    let (open_flags, is_cloexec) = descriptor_flags(flags, EFD_SEMAPHORE)?;
    call.install(
        OpenFile::anonymous(
            "[eventfd]",
            open_flags,
            EventFd::new(count, flags & EFD_SEMAPHORE != 0),
        ),
        is_cloexec,
    )
}

pub fn eventfd(call: &mut Call, count: u32) -> Result<i32> {
    eventfd2(call, count, 0)
}

pub fn inotify_init1(call: &mut Call, flags: u32) -> Result<i32> {
    let (flags, is_cloexec) = descriptor_flags(flags, 0)?;
    call.install(
        OpenFile::anonymous("inotify", flags, Inotify::default()),
        is_cloexec,
    )
}

pub fn inotify_init(call: &mut Call) -> Result<i32> {
    inotify_init1(call, 0)
}

pub fn inotify_add_watch(call: &mut Call, fd: Fd, path: Text, mask: u32) -> Result<i32> {
    let open = call.file(fd)?;
    let instance = open.downcast::<Inotify>().ok_or(Errno::EINVAL)?;
    ensure(
        mask & IN_ALL_EVENTS != 0
            && mask & (IN_MASK_ADD | IN_MASK_CREATE) != IN_MASK_ADD | IN_MASK_CREATE,
        Errno::EINVAL,
    )?;
    let inode = call.resolve(
        Fd::CURRENT_DIRECTORY,
        &call.path(path)?,
        mask & IN_DONT_FOLLOW == 0,
    )?;
    ensure(
        mask & IN_ONLYDIR == 0 || inode.kind == Kind::Directory,
        Errno::ENOTDIR,
    )?;
    inode.check(&call.credentials(), Permission::READ)?;
    instance.add_watch(&inode, mask)
}

pub fn inotify_rm_watch(call: &mut Call, fd: Fd, watch: i32) -> Result {
    call.file(fd)?
        .downcast::<Inotify>()
        .ok_or(Errno::EINVAL)?
        .remove_watch(watch)
}
