//! The image's modules: Motte's, the TPM's, and all that a server may need to read its ESP. Which of
//! those a machine uses must not show in the image, so it has them all.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use motte_initramfs::Archive;
use motte_initramfs::layout::image::{ESP_DRIVERS, MODULES, TPM_DRIVERS, VARIABLES_DRIVER};
use motte_initramfs::modules::{ALIASES, DEPENDENCIES, Dependencies, aliases, name_of};

use crate::read_text;

/// Below the kernel's `drivers`: disks, their controllers, and the buses that lead to those.
const STORAGE: [&str; 15] = [
    "ata/",
    "block/mtip32xx/",
    "block/virtio_blk",
    "hv/hv_vmbus",
    "message/fusion/",
    "mmc/core/",
    "mmc/host/sdhci",
    "nvme/host/nvme.",
    "pci/controller/",
    "scsi/",
    "usb/host/ehci-pci",
    "usb/host/xhci-pci",
    "usb/storage/uas",
    "usb/storage/usb-storage",
    "virtio/virtio_pci",
];
/// A driver that needs one of these reaches its disks through a network that nothing has set up.
const NETWORKS: [&str; 3] = ["drivers/net/", "drivers/infiniband/", "/libiscsi."];
const OWN_FILE: &str = "motte.ko";

pub fn add(archive: &mut Archive, folder: &Path, module: Vec<u8>) -> Result<()> {
    let (dependencies, all_aliases) = (
        read_text(&folder.join(DEPENDENCIES))?,
        read_text(&folder.join(ALIASES))?,
    );
    let dependencies = Dependencies::parse(&dependencies);
    refuse_replaced_storage(folder, &dependencies, &all_aliases)?;
    let storage: BTreeSet<_> = aliases(&all_aliases)
        .filter(|(pattern, name)| pattern.contains(':') && is_storage(dependencies.files(name)))
        .collect();
    let names = storage.iter().map(|(_, name)| *name);
    let names = names
        .chain(TPM_DRIVERS)
        .chain(ESP_DRIVERS)
        .chain([VARIABLES_DRIVER]);
    let own_needs = dependencies.files("motte").get(1..).unwrap_or_default();
    let files: BTreeSet<_> = names
        .flat_map(|name| dependencies.files(name))
        .chain(own_needs)
        .collect();

    let mut index = format!("{OWN_FILE}: {}\n", own_needs.join(" "));
    archive.add(&format!("{MODULES}/{OWN_FILE}"), module);
    for file in files {
        archive.copy(&format!("{MODULES}/{file}"), &folder.join(file))?;
        let needs = dependencies
            .files(&name_of(file))
            .get(1..)
            .unwrap_or_default();
        index += &format!("{file}: {}\n", needs.join(" "));
    }
    archive.add(&format!("{MODULES}/{DEPENDENCIES}"), index);
    let lines = storage
        .iter()
        .map(|(pattern, name)| format!("alias {pattern} {name}\n"));
    archive.add(&format!("{MODULES}/{ALIASES}"), lines.collect::<String>());
    Ok(())
}

/// The index then describes only the replacement, which is this machine's own. An image with neither
/// driver might not find its ESP.
fn refuse_replaced_storage(
    folder: &Path,
    dependencies: &Dependencies,
    all_aliases: &str,
) -> Result<()> {
    for original in read_text(&folder.join("modules.order"))?.lines() {
        if let [file, needs @ ..] = dependencies.files(&name_of(original))
            && !file.starts_with("kernel/")
            && is_storage(&[&[original], needs].concat())
            && aliases(all_aliases)
                .any(|(pattern, name)| pattern.contains(':') && name == name_of(file))
        {
            bail!(
                "{file} replaces a driver that the image needs; build the image on a machine without it, \
                 and install that with `motte setup --image`"
            );
        }
    }
    Ok(())
}

/// `files` are a driver's, and those that it needs.
fn is_storage(files: &[&str]) -> bool {
    let driver = files
        .first()
        .and_then(|file| file.strip_prefix("kernel/drivers/"));
    driver.is_some_and(|driver| STORAGE.iter().any(|start| driver.starts_with(start)))
        && !files
            .iter()
            .any(|file| NETWORKS.iter().any(|part| file.contains(part)))
}
