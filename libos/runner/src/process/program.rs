//! Finds the program as a shell does.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

fn check(path: &Path) -> io::Result<()> {
    match path.metadata()? {
        status if status.is_file() => Ok(access(path, Access::EXEC_OK)?),
        status if status.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Errno::ACCESS.into()),
    }
}

pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return check(name.as_ref()).map(|()| name.into());
    }
    let mut failure = io::Error::new(ErrorKind::NotFound, "command not found");
    for directory in std::env::split_paths(&std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()))
    {
        let path = if directory.as_os_str().is_empty() {
            Path::new(".")
        } else {
            &directory
        }
        .join(name);
        match check(&path) {
            Ok(()) => return Ok(path),
            Err(error) if path.is_file() => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}
