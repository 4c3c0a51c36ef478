//! Fetches the machine's own files from its EFI system partition.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use motte_common::efi;
use motte_initramfs::layout::{esp, image};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::modules::Modules;

const MOUNT_POINT: &str = "/motte/esp";
/// RAID controllers and Fibre Channel take long to show their disks.
const PATIENCE: Duration = Duration::from_secs(180);
const TICK: Duration = Duration::from_millis(100);

pub struct Files {
    pub initramfs: Vec<u8>,
    pub command_line: String,
}

pub fn read() -> Result<Files> {
    let partition = efi::read(esp::PARTITION_VARIABLE)
        .context("the firmware has lost the variable that names the ESP; run `motte setup`")?;
    let mut modules = Modules::open()?;
    for driver in image::ESP_DRIVERS {
        modules.load(driver)?;
    }
    find(&partition, &mut modules)?;
    let read = |name: &str| {
        fs::read(Path::new(MOUNT_POINT).join(esp::FOLDER).join(name))
            .with_context(|| format!("cannot read {}/{name} on the ESP", esp::FOLDER))
    };
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let files = Files {
        initramfs: read(&esp::initramfs(&release))?,
        command_line: String::from_utf8(read(esp::COMMAND_LINE)?)?,
    };
    unmount(MOUNT_POINT, UnmountFlags::empty())?;
    modules.unload();
    Ok(files)
}

/// Leaves that partition mounted.
fn find(partition: &[u8], modules: &mut Modules) -> Result<()> {
    fs::create_dir_all(MOUNT_POINT)?;
    let name = Path::new(MOUNT_POINT)
        .join(esp::FOLDER)
        .join(esp::PARTITION);
    let (start, mut tried) = (Instant::now(), HashSet::new());
    while start.elapsed() < PATIENCE {
        modules.load_for_devices()?;
        for entry in fs::read_dir("/sys/class/block")?.flatten() {
            let device = Path::new("/dev").join(entry.file_name());
            if tried.contains(&device) || !entry.path().join("partition").exists() {
                continue;
            }
            match mount(
                &device,
                MOUNT_POINT,
                "vfat",
                MountFlags::RDONLY | MountFlags::SILENT,
                None,
            ) {
                Ok(()) if fs::read(&name).is_ok_and(|text| text == partition) => return Ok(()),
                Ok(()) => unmount(MOUNT_POINT, UnmountFlags::empty())?,
                // It is not FAT. Any other error may pass, as Linux is still adding the disk.
                Err(Errno::INVAL) => {}
                Err(_) => continue,
            }
            tried.insert(device);
        }
        thread::sleep(TICK);
    }
    bail!(
        "no disk has the ESP {}, or the image has no driver for it; run `motte setup`, with the ESP on a local disk",
        String::from_utf8_lossy(partition)
    )
}
