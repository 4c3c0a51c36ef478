//! The firmware's boot entry for the image.
//!
//! The entry is last in BootOrder, and only BootNext leads to it. The firmware clears that variable
//! as it boots, and a system that has come up sets it again. So any reset before then boots the
//! ordinary entry. Nor does the firmware first try a USB stick or the network, which it would measure.

use anyhow::{Context, Result};
use motte_common::{efi, tools};
use motte_initramfs::layout::esp::{FOLDER, PARTITION_VARIABLE};

use crate::esp::Partition;
use crate::installed::{IMAGE, SHIM};

pub const LABEL: &str = "Linux under Motte";

/// What efibootmgr prints.
struct Listing(String);

impl Listing {
    fn read() -> Result<Self> {
        efibootmgr(&["--verbose"]).map(Self)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// The number of each of Motte's entries, and its line in lower case.
    fn entries(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.lines().filter_map(|line| {
            let (number, rest) = line.strip_prefix("Boot")?.split_at_checked(4)?;
            let label = rest.get(2..)?.split('\t').next()?;
            (label.trim_end() == LABEL).then(|| (number, line.to_lowercase()))
        })
    }

    /// The first that is active and starts this program on this partition.
    fn find(&self, partition: &Partition, loader: &str) -> Option<&str> {
        // For an MBR partition, efibootmgr prints only the disk's signature, as a number.
        let id = partition.uuid.split('-').next()?.trim_start_matches('0');
        let loader = loader.to_lowercase();
        let mut entries = self.entries();
        let entry = entries.find(|(_, line)| {
            line[8..].starts_with('*') && line.contains(id) && line.contains(&loader)
        });
        entry.map(|(number, _)| number)
    }

    fn is_ours(&self, number: &str) -> bool {
        self.entries().any(|(ours, _)| ours == number)
    }
}

/// Makes the entry if need be, and has the next boot go through it. Unless it `insists`, this leaves
/// a BootNext that another program has set, such as one that updates the firmware.
pub fn arm(partition: &Partition, through_shim: bool, insists: bool) -> Result<()> {
    efi::write(PARTITION_VARIABLE, partition.uuid.as_bytes())?;
    let program = if through_shim { SHIM } else { IMAGE };
    let loader = format!("/{FOLDER}/{program}").replace('/', "\\");
    let before = Listing::read()?;
    let is_free = before
        .variable("BootNext")
        .is_none_or(|next| before.is_ours(next));
    let listing = match before.find(partition, &loader) {
        Some(_) => before,
        None => create(partition, &loader, through_shim).and_then(|()| Listing::read())?,
    };
    let number = listing.find(partition, &loader);
    let number = number.context("the firmware does not keep Motte's boot entry")?;

    // Some firmware deletes an entry that is not in the order.
    let order = listing.variable("BootOrder");
    if let Some(order) = order.filter(|order| !order.split(',').any(|other| other == number)) {
        efibootmgr(&["--bootorder", &format!("{order},{number}")])?;
    }
    for (other, _) in listing.entries().filter(|(other, _)| *other != number) {
        delete(other)?;
    }
    if (is_free || insists) && listing.variable("BootNext") != Some(number) {
        efibootmgr(&["--bootnext", number])?;
    }
    Ok(())
}

/// Has the next boot be an ordinary one.
pub fn disarm() -> Result<()> {
    let listing = Listing::read()?;
    if listing
        .variable("BootNext")
        .is_some_and(|next| listing.is_ours(next))
    {
        efibootmgr(&["--delete-bootnext"])?;
    }
    Ok(())
}

pub fn remove() -> Result<()> {
    disarm()?;
    for (number, _) in Listing::read()?.entries() {
        delete(number)?;
    }
    efi::remove(PARTITION_VARIABLE)
}

fn create(partition: &Partition, loader: &str, through_shim: bool) -> Result<()> {
    let disk = partition.disk.to_string_lossy();
    // shim looks in its own folder, and needs a space to end the name.
    let second_stage = format!("\\{IMAGE} ");
    let mut arguments = vec![
        "--create-only",
        "--disk",
        &disk,
        "--part",
        &partition.number,
    ];
    arguments.extend(["--label", LABEL, "--loader", loader]);
    if through_shim {
        arguments.extend(["--unicode", &second_stage]);
    }
    efibootmgr(&arguments).map(drop)
}

fn delete(number: &str) -> Result<()> {
    efibootmgr(&["--delete-bootnum", "--bootnum", number]).map(drop)
}

fn efibootmgr(arguments: &[&str]) -> Result<String> {
    tools::run(tools::command("efibootmgr").args(arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_active_entry_for_this_partition_in_either_versions_listing() {
        let listing = Listing(
            "BootNext: 000A\nBootOrder: 0000,000A\n\
             Boot0000* debian\tHD(1,GPT,0a1b2c3d-0000,0x800,0x1000)/File(\\EFI\\motte\\motte.efi)\n\
             Boot0001* Linux under Motte\tHD(1,GPT,99999999-0000,0x800,0x1000)/File(\\EFI\\motte\\motte.efi)\n\
             Boot0002  Linux under Motte\tHD(1,GPT,0a1b2c3d-0000,0x800,0x1000)/File(\\EFI\\motte\\motte.efi)\n\
             Boot000A* Linux under Motte\tHD(1,GPT,0a1b2c3d-0000,0x800,0x1000)/\\EFI\\MOTTE\\MOTTE.EFI\n      dp: 04 01\n\
             Boot000B* Linux under Motte\tHD(1,MBR,0xa1b2c3d,0x800,0x1000)/File(\\EFI\\motte\\shimx64.efi)\n"
                .into(),
        );
        let partition = Partition {
            disk: "/dev/sda".into(),
            number: "1".into(),
            uuid: "0a1b2c3d-0000".into(),
        };
        assert_eq!(
            listing.find(&partition, "\\EFI\\motte\\motte.efi"),
            Some("000A")
        );
        assert_eq!(
            listing.find(&partition, "\\EFI\\motte\\shimx64.efi"),
            Some("000B")
        );
        assert_eq!(listing.variable("BootNext"), Some("000A"));
        assert!(listing.is_ours("0002") && !listing.is_ours("0000"));
    }
}
