//! Replaces the image's initramfs with the distribution's, and starts that one's `/init`.
//!
//! Programs read `root=` and their other options from /proc/cmdline, which has only the image's. So a
//! file with the machine's options too is mounted over it, and goes along to the real root.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use motte_initramfs::layout::image;
use motte_initramfs::read;
use rustix::mount::mount_bind;

use crate::esp::Files;
use crate::mounts;

const COMMAND_LINE: &str = "/dev/.motte/cmdline";
/// With these dracut reboots where it would wait at a shell, as initramfs-tools does for `panic=`.
const REBOOT_OPTIONS: &str = "rd.shell=0 rd.emergency=reboot";

pub fn start(files: &Files) -> Result<Infallible> {
    let kernel = fs::read_to_string("/proc/cmdline")?;
    let (kernel, machine) = (kernel.trim(), files.command_line.trim());
    leave(
        COMMAND_LINE.as_ref(),
        format!("{kernel} {REBOOT_OPTIONS} {machine}\n").as_bytes(),
    )?;

    mounts::unmount_all()?;
    fs::remove_file("/init")?;
    fs::remove_dir_all(Path::new("/").join(image::FOLDER))?;
    read::unpack(&files.initramfs, "/".as_ref())
        .context("cannot unpack the initramfs on the ESP")?;

    if fs::exists("/conf/initramfs.conf")? {
        // initramfs-tools mounts a /proc of its own, and reads this folder before it reads its options.
        let script = format!("mount -o bind {COMMAND_LINE} /proc/cmdline\n");
        leave("/conf/conf.d/zz-motte".as_ref(), script.as_bytes())?;
    } else {
        mounts::mount(&[mounts::DEV, mounts::PROC])?;
        mount_bind(COMMAND_LINE, "/proc/cmdline")?;
    }
    let error = Command::new("/init").args(env::args_os().skip(1)).exec();
    Err(error).context("cannot start /init of the initramfs on the ESP")
}

/// A file for the programs that come later.
pub fn leave(path: &Path, content: &[u8]) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}
