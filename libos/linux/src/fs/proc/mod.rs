//! `/proc`: the parts that runtimes, shells and `ps` read.

mod oom_score;
mod process;
mod system;
mod text;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::ToString;
use core::cell::OnceCell;

use libos_core::kernel_local;
use libos_task::{Errno, Result};
use libos_vfs::{
    Attributes, Content, Directory, DirectoryEntry, DirectorySource, FileSystem, Inode, Kind,
    LinkTarget,
};
use linux_raw_sys::general::PROC_SUPER_MAGIC;

pub use process::process_of;
pub use system::cpu_list;

use super::{new_directory, new_symlink};
use crate::process::{Pid, Thread, current};

fn file_system() -> &'static Rc<FileSystem> {
    kernel_local! {
        static PROC: OnceCell<Rc<FileSystem>> = OnceCell::new();
    }
    PROC.get_or_init(|| Rc::new(FileSystem::new("proc", PROC_SUPER_MAGIC, 0).without_names(false)))
}

type Numbers = Box<dyn Iterator<Item = i32>>;

/// A directory whose names are numbers, such as of processes or descriptors.
struct Numbered {
    kind: Kind,
    list: Box<dyn Fn() -> Numbers>,
    make: Box<dyn Fn(i32) -> Option<Rc<Inode>>>,
}

impl DirectorySource for Numbered {
    fn lookup(&self, name: &[u8]) -> Result<Rc<Inode>> {
        let number = str::from_utf8(name).ok().and_then(|name| {
            name.parse::<i32>()
                .ok()
                .filter(|number| number.to_string() == name)
        });
        number.and_then(&self.make).ok_or(Errno::ENOENT)
    }

    fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result {
        (self.list)().try_for_each(|number| {
            visit(DirectoryEntry {
                name: number.to_string().as_bytes().into(),
                number: number as u64 + 1,
                kind: Some(self.kind),
            })
        })
    }

    fn is_volatile(&self) -> bool {
        true
    }
}

fn link_to_current(path: fn(&Thread) -> alloc::string::String) -> Rc<Inode> {
    let target = move || {
        Ok(LinkTarget::Path(
            path(&*current().ok_or(Errno::ENOENT)?).as_bytes().into(),
        ))
    };
    Inode::new(
        file_system(),
        Kind::Symlink,
        Content::GeneratedLink(Box::new(target)),
        Attributes::new(0o777, 0, 0),
    )
}

pub fn mount() -> Rc<Inode> {
    let list = || Box::new(crate::process::all().map(|process| process.pid)) as Numbers;
    let make = |pid: Pid| {
        let owner = crate::process::find(pid)
            .or_else(|| Some(crate::process::find_thread(pid)?.process.clone()));
        owner.map(|owner| process::directory(&owner, pid, true))
    };
    let processes = Numbered {
        kind: Kind::Directory,
        list: Box::new(list),
        make: Box::new(make),
    };
    let top = new_directory(
        file_system(),
        Directory::new(Some(Box::new(processes))),
        0o555,
    );
    top.attach(
        b"self",
        &link_to_current(|thread| thread.process.pid.to_string()),
    );
    top.attach(
        b"thread-self",
        &link_to_current(|thread| {
            alloc::format!("{}/task/{}", thread.process.pid, thread.tid.get())
        }),
    );
    top.attach(b"mounts", &new_symlink(file_system(), "self/mounts"));
    system::add_files(&top);
    top
}
