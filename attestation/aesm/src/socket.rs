//! Claims the socket.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

/// Where stock runtimes look.
pub const SOCKET: &str = "/var/run/aesmd/aesm.socket";

/// Listens at `path` for every user, whatever the umask. The folder is made if it is missing.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent().filter(|folder| *folder != Path::new("")) {
        match fs::create_dir(folder) {
            Err(_) if folder.is_dir() => {}
            made => made.and_then(|()| set_mode(folder, 0o755))?,
        }
    }
    let listener = match UnixListener::bind(path) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            remove_abandoned(path)?;
            UnixListener::bind(path)?
        }
        bound => bound?,
    };
    set_mode(path, 0o666)?;
    Ok(listener)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn remove_abandoned(path: &Path) -> io::Result<()> {
    let in_use = |cause| Err(io::Error::new(ErrorKind::AddrInUse, cause));
    if !path.symlink_metadata()?.file_type().is_socket() {
        return in_use("it exists and is not a socket");
    }
    match UnixStream::connect(path) {
        Ok(_) => in_use("another service answers there"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}
