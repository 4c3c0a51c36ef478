use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_abi::request::{DirectoryEntry, FileStatus, Request};
use rustix::fs::{CWD, Mode, mkfifoat};
use zerocopy::FromBytes;

use crate::kernel::Kernel;
use crate::{pattern, plain_runner, vcpu};

fn lookup(kernel: &Kernel, directory: u64, name: &[u8]) -> Result<FileStatus, i32> {
    let reply = kernel.transfer(Request::Lookup, [directory, name.len() as u64, 0], name)?;
    Ok(FileStatus::read_from_bytes(&reply).unwrap())
}

fn walk(kernel: &Kernel, path: &Path) -> u64 {
    let step =
        |handle, name: &std::ffi::OsStr| lookup(kernel, handle, name.as_bytes()).unwrap().handle;
    path.canonicalize().unwrap().iter().skip(1).fold(0, step)
}

#[test]
fn a_handle_reads_one_version_of_a_file() {
    let (kernel, directory, data) = (
        vcpu(plain_runner(), 0),
        tempfile::tempdir().unwrap(),
        pattern(10_000, 0),
    );
    let read = |handle| kernel.transfer(Request::Read, [handle, 8192, 4096], &[]);
    let paths = ["changed", "replaced", "removed"].map(|name| directory.path().join(name));
    paths
        .iter()
        .for_each(|path| fs::write(path, &data).unwrap());
    let handles = paths.each_ref().map(|path| walk(&kernel, path));
    assert_eq!(walk(&kernel, &paths[0]), handles[0]);
    assert_eq!(read(handles[0]).unwrap(), data[8192..]);

    fs::write(&paths[0], [7; 8193]).unwrap();
    fs::rename(&paths[2], &paths[1]).unwrap();
    assert_eq!(read(walk(&kernel, &paths[0])).unwrap(), [7]);
    for handle in handles {
        assert_eq!(read(handle), Err(libc::ESTALE));
    }
}

#[test]
fn links_are_not_followed_and_fifos_not_opened() {
    let (kernel, directory) = (vcpu(plain_runner(), 0), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(".", directory.path().join("link")).unwrap();
    mkfifoat(CWD, directory.path().join("fifo"), Mode::RWXU).unwrap();
    let handle = walk(&kernel, directory.path());
    assert_eq!(lookup(&kernel, handle, b"").unwrap().handle, handle);
    assert_eq!(lookup(&kernel, handle, b"absent").err(), Some(libc::ENOENT));
    let link = lookup(&kernel, handle, b"link").unwrap();
    assert_eq!(link.mode & libc::S_IFMT, libc::S_IFLNK);
    assert_eq!(
        kernel
            .transfer(Request::ReadLink, [link.handle, 0, 0], &[])
            .unwrap(),
        b"."
    );
    assert_eq!(
        lookup(&kernel, link.handle, b"fifo").err(),
        Some(libc::ENOTDIR)
    );
    let fifo = lookup(&kernel, handle, b"fifo").unwrap();
    assert_eq!(
        kernel.transfer(Request::Read, [fifo.handle, 0, 1], &[]),
        Err(libc::EACCES)
    );
}

#[test]
fn a_long_directory_is_listed_whole() {
    let (kernel, directory) = (vcpu(plain_runner(), 0), tempfile::tempdir().unwrap());
    for index in 0..1500 {
        fs::write(directory.path().join(format!("{index:0>250}")), "").unwrap();
    }
    let (handle, mut entries, mut replies) = (walk(&kernel, directory.path()), HashMap::new(), 0);
    while let mut rest @ [_, ..] = &kernel
        .transfer(Request::List, [handle, entries.len() as u64, 0], &[])
        .unwrap()[..]
    {
        while let Ok((entry, after)) = DirectoryEntry::read_from_prefix(rest) {
            let name;
            (name, rest) = after.split_at(entry.name_length as usize);
            assert!(
                entries
                    .insert(name.to_vec(), (entry.inode, entry.mode))
                    .is_none()
            );
        }
        replies += 1;
    }
    assert_eq!((entries.len(), replies), (1500, 2));
    for (name, listed) in entries {
        assert_eq!(
            listed,
            (lookup(&kernel, handle, &name).unwrap().inode, libc::S_IFREG)
        );
    }
}
