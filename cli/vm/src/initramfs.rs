//! The emulated server's initramfs. The firmware measures it, so the same build and launch
//! options always give the same bytes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use motte_common::installation::Installation;
use motte_common::pem::read_public_key;
use motte_initramfs::Archive;
use motte_initramfs::modules::{DEPENDENCIES, Dependencies};

use super::libraries;
use super::machine::{Emulator, Machine};

pub const BUSYBOX: &str = "/bin/busybox";

/// QEMU writes the initramfs's size into the kernel before the firmware measures that. With
/// padding, a small change to the one seldom looks like a change to the other.
const SIZE_STEP: usize = 256 << 10;
/// For the headers and /etc, so that the launch's options never change the size.
const SETTINGS_SIZE: usize = 32 << 10;

const QEMU_DRIVERS: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
];
const DMA_DRIVERS: &[&str] = &["virtio_blk", "virtio_net"];
const OUTER_DRIVERS: &[&str] = &["kvm_amd"];
const BOCHS_DRIVERS: &[&str] = &["sd_mod", "ata_piix"];

pub fn write(path: &Path, machine: &Machine, installation: &Installation) -> Result<()> {
    let mut archive = Archive::default();
    archive.add("init", include_str!("init.sh"));
    archive
        .copy("bin/busybox", Path::new(BUSYBOX))
        .context("install the package busybox-static")?;
    let launcher = installation.launcher();
    archive
        .copy("lib/motte/motte-launcher", &launcher)
        .context("run make first")?;
    // Bochs shares no folder from which /init could fetch the agent, and measures nothing.
    if machine.emulator == Emulator::Bochs {
        archive.copy("bin/motte", installation.program())?;
    }
    let programs: [&Path; 3] = [&launcher, installation.program(), BUSYBOX.as_ref()];
    for library in libraries::needed_by(&programs, "".as_ref())? {
        archive.copy(library.to_string_lossy().trim_start_matches('/'), &library)?;
    }

    let module = installation.module(&machine.kernel);
    let launch = !machine.options.no_launch;
    if launch || (module.exists() && !machine.is_outer()) {
        archive
            .copy("lib/motte/motte.ko", &module)
            .context("run make first")?;
    }
    if launch {
        let platform = &machine.options.platform;
        match &platform.monitor {
            Some(image) => archive.copy("lib/motte/monitor.bin", image)?,
            None => archive
                .copy("lib/motte/monitor.bin", &installation.monitor())
                .context("run make first")?,
        }
        if let Some(key) = &platform.owner {
            read_public_key(key)?;
            archive.copy("etc/owner.pem", key)?;
        }
        archive.add("etc/launch-options", machine.launch_options());
    }

    let (emulator, drivers) = match machine.emulator {
        Emulator::Qemu => ("qemu\n", QEMU_DRIVERS),
        Emulator::Bochs => ("bochs\n", BOCHS_DRIVERS),
    };
    let modules = machine.kernel_folder.join("modules");
    let dependencies = fs::read_to_string(modules.join(DEPENDENCIES))?;
    let extra = DMA_DRIVERS.iter().filter(|_| machine.options.dma_devices);
    let kvm = OUTER_DRIVERS.iter().filter(|_| machine.is_outer());
    let drivers: Vec<_> = drivers.iter().chain(extra).chain(kvm).copied().collect();
    let drivers = Dependencies::parse(&dependencies).load_order(&drivers);
    for driver in &drivers {
        archive.copy(&format!("lib/modules/{driver}"), &modules.join(driver))?;
    }
    archive.add("etc/drivers", drivers.join("\n") + "\n");
    archive.add("etc/emulator", emulator);

    for folder in ["dev", "host", "proc", "sys"] {
        archive.add_folder(folder);
    }
    fs::write(path, padded(&archive)?).with_context(|| format!("cannot write {}", path.display()))
}

fn padded(archive: &Archive) -> Result<Vec<u8>> {
    let programs = archive
        .files()
        .filter(|(name, _)| !name.starts_with("etc/"));
    let size = programs.map(|(_, content)| content.len()).sum::<usize>() + SETTINGS_SIZE;
    let mut bytes = archive.to_bytes()?;
    bytes.resize(size.max(bytes.len()).next_multiple_of(SIZE_STEP), 0);
    Ok(bytes)
}
