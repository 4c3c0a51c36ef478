//! Mounting an application's volumes.

mod file;
mod mount;
mod platform;
mod populate;
mod write_back;

use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;

use libos_core::{kernel_local, pool};
use libos_host::disk::Disk;
use libos_memory::{Occasion, frames};
use libos_task::{Errno, Result};
use libos_vfs::{Credentials, Inode, Resolver};
use libos_volume::{Error, FORMAT, KeyError, Limits, OpenError, State, Volume};

use mount::Mount;
use platform::{Enclave, HostFile};

/// The wait status for a failure of `motte run` itself.
const FAILURE: u32 = 125 << 8;

kernel_local! {
    static MOUNTS: RefCell<Vec<&'static Mount>> = RefCell::new(Vec::new());
}

fn mounts() -> impl Iterator<Item = &'static Mount> {
    (0..).map_while(|index: usize| MOUNTS.borrow().get(index).copied())
}

pub fn paths() -> impl Iterator<Item = &'static str> {
    mounts().map(|mount| &*mount.path)
}

/// What is durable of each volume, in the manifest's order.
pub fn states() -> Vec<State> {
    mounts().map(Mount::state).collect()
}

fn describe(error: Errno) -> &'static str {
    match error {
        Errno::ENOSPC => "the host's disk is full",
        Errno::ENOMEM => "out of memory; raise the application's memory, or give Motte more EPC",
        _ => "the host could not read or write its file",
    }
}

fn describe_refusal(error: OpenError) -> String {
    match error {
        OpenError::NotAVolume => {
            "the file is not a volume; for a new one, name a file that is missing or empty".into()
        }
        OpenError::LaterFormat(format) => format!(
            "it has format {format}, and this application reads up to {FORMAT}; build it with a later Motte"
        ),
        OpenError::Foreign => {
            "it belongs to another machine, signer, application name, path or debug setting".into()
        }
        OpenError::Distrusted(version) => format!(
            "it was last opened by security version {version}, which is below the application's least; first open it with a version in between"
        ),
        OpenError::NoKey(KeyError::NewerApplication, versions) => format!(
            "security version {} of the application has opened it, so no older one can",
            versions.isv_svn
        ),
        OpenError::NoKey(KeyError::NewerMonitor, _) => {
            "a later monitor has opened it, so no older one can".into()
        }
        OpenError::NoKey(KeyError::OldMonitor, _) => {
            "the monitor is too old to keep its key; upgrade Motte".into()
        }
        OpenError::Failed(Error::Damaged | Error::Invalid) => {
            "it is damaged, or has been tampered with; restore a copy".into()
        }
        OpenError::Failed(error) => describe(platform::errno(error)).into(),
    }
}

fn refuse(path: &str, cause: &str) -> ! {
    libos_host::log(format_args!(
        "motte: cannot open the volume {path}: {cause}"
    ));
    libos_host::exit(FAILURE)
}

/// Mounts volume `index` of the manifest, and makes the folders on the way. A refusal ends the enclave.
pub fn mount(root: &Rc<Inode>, index: usize, path: &[u8]) -> Result {
    let found = Resolver::new(root, &Credentials::default()).resolve(root, path, true);
    let (text, folder) = (
        String::from_utf8_lossy(path),
        super::make_directories(root, path),
    );
    let place = folder
        .ok()
        .and_then(|folder| folder.parent().zip(folder.name()));
    let Some((parent, name)) = place else {
        refuse(&text, "the image has something there that is no folder");
    };
    frames::reserve(0)?;
    let (disk, memory) = (Disk::new(1 + index), pool::total_and_free().0);
    let limits = Limits {
        cached_nodes: (memory / 64).clamp(32, 16_384),
        ..Limits::default()
    };
    let mut volume = Volume::open(Box::new(HostFile(disk)), Box::new(Enclave), &text, limits)
        .unwrap_or_else(|error| refuse(&text, &describe_refusal(error)));
    if volume.is_new() {
        populate::fill(&mut volume, found.ok())
            .unwrap_or_else(|error| refuse(&text, describe(error)));
    }
    let mount = Mount::new(volume, disk, text.into())?;
    parent.attach(&name, &mount.inode(libos_volume::ROOT)?);
    MOUNTS.borrow_mut().push(mount);
    libos_memory::set_write_back(|| mounts().filter(|mount| mount.reclaim()).count() > 0);
    Ok(())
}

pub fn sync_all() {
    mounts().for_each(|mount| _ = mount.sync_all());
}

/// For the enclave's end. If a volume cannot be saved, it ends here, with a failure.
pub fn unmount_all() {
    let has_failed = |mount: &&Mount| {
        let written = mount.write_back_all(Occasion::Call);
        mount.delete_forgotten();
        let result = mount.with(Volume::close).and(written);
        let report = |&error: &Errno| {
            let (path, cause) = (&mount.path, describe(error));
            libos_host::log(format_args!(
                "motte: the volume {path} may lack what was not synced: {cause}"
            ));
        };
        result.inspect_err(report).is_err()
    };
    if mounts().filter(has_failed).count() > 0 {
        libos_host::exit(FAILURE);
    }
}

/// The cause has been reported.
fn end_with_failure() -> ! {
    super::streams::drain();
    unmount_all();
    libos_host::exit(FAILURE)
}
