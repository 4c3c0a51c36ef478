//! Starts another kernel in place of the running one, now or when that crashes.

use std::ffi::CString;
use std::fs::File;
use std::io::Error;
use std::os::fd::AsRawFd;

use anyhow::{Result, bail, ensure};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [when, kernel, initramfs, line] = &arguments[..] else {
        bail!("usage: kexec now|on-crash KERNEL INITRAMFS COMMAND-LINE");
    };
    let flags = if when == "now" {
        0
    } else {
        libc::KEXEC_FILE_ON_CRASH
    };
    let (kernel, initramfs) = (File::open(kernel)?, File::open(initramfs)?);
    let line = CString::new(&**line)?;
    // SAFETY: the kernel only reads the line, whose size this is.
    let loaded = unsafe {
        libc::syscall(
            libc::SYS_kexec_file_load,
            kernel.as_raw_fd(),
            initramfs.as_raw_fd(),
            line.count_bytes() + 1,
            line.as_ptr(),
            libc::c_long::from(flags),
        )
    };
    ensure!(loaded == 0, "cannot load: {}", Error::last_os_error());
    if when == "now" {
        // SAFETY: it touches no memory.
        unsafe { libc::reboot(libc::RB_KEXEC) };
        bail!("cannot start: {}", Error::last_os_error());
    }
    Ok(())
}
