//! Loads the image's kernel modules, by name or for the devices that are there.

use std::collections::HashSet;
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use motte_common::command_line;
use motte_initramfs::compression;
use motte_initramfs::layout::image;
use motte_initramfs::modules::{ALIASES, DEPENDENCIES, Dependencies, aliases, name_of};
use rustix::io::Errno;
use rustix::system::{delete_module, init_module};

pub struct Modules {
    dependencies: String,
    aliases: String,
    command_line: String,
    /// Those that this value has loaded, in that order.
    loaded: Vec<String>,
    seen_devices: HashSet<String>,
}

impl Modules {
    pub fn open() -> Result<Self> {
        Ok(Self {
            dependencies: fs::read_to_string(path(DEPENDENCIES))?,
            aliases: fs::read_to_string(path(ALIASES))?,
            command_line: fs::read_to_string("/proc/cmdline").unwrap_or_default(),
            loaded: Vec::new(),
            seen_devices: HashSet::new(),
        })
    }

    /// A module that the image lacks counts as built in.
    pub fn load(&mut self, module: &str) -> Result<()> {
        for file in Dependencies::parse(&self.dependencies).load_order(&[module]) {
            let name = name_of(file);
            if self.loaded.contains(&name) {
                continue;
            }
            let parameters = CString::new(parameters(&self.command_line, &name))?;
            match init_module(&compression::plain(fs::read(path(file))?)?, &parameters) {
                Ok(()) => self.loaded.push(name),
                Err(Errno::EXIST) => {}
                Err(Errno::KEYREJECTED | Errno::NOKEY) => anyhow::bail!(
                    "Linux does not trust the signature of the module {name}; \
                     enroll the image's certificate in the firmware's db, or with `mokutil --import`"
                ),
                Err(error) => {
                    Err(error).with_context(|| format!("cannot load the module {name}"))?
                }
            }
        }
        Ok(())
    }

    /// For each device that has appeared since the last call. A driver's failure is no reason to stop.
    pub fn load_for_devices(&mut self) -> Result<()> {
        let mut wanted = Vec::new();
        for event in glob::glob("/sys/bus/*/devices/*/uevent")?.flatten() {
            let event = fs::read_to_string(event).unwrap_or_default();
            let device = event
                .lines()
                .find_map(|line| line.strip_prefix("MODALIAS="));
            if let Some(device) = device.filter(|&device| self.seen_devices.insert(device.into())) {
                wanted.extend(drivers(&self.aliases, device).map(String::from));
            }
        }
        for driver in wanted {
            self.load(&driver)
                .unwrap_or_else(|error| println!("Motte: {error:#}"));
        }
        Ok(())
    }

    /// The distribution's initramfs then loads them again, with the machine's own options and blacklist.
    pub fn unload(self) {
        for name in self.loaded.into_iter().rev().flat_map(CString::new) {
            // One that is in use does no harm.
            _ = delete_module(&name, 0);
        }
    }
}

fn path(file: &str) -> PathBuf {
    Path::new("/").join(image::MODULES).join(file)
}

fn drivers<'a>(index: &'a str, device: &'a str) -> impl Iterator<Item = &'a str> {
    let fits = |pattern: &str| {
        // Most differ early, and compiling thousands of patterns for each device would take seconds.
        let fixed = pattern.split(['*', '?', '[']).next().unwrap_or_default();
        device.starts_with(fixed)
            && glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(device))
    };
    aliases(index).filter_map(move |(pattern, module)| fits(pattern).then_some(module))
}

/// Linux leaves a module's `NAME.PARAMETER=VALUE` to whoever loads it.
fn parameters(command_line: &str, name: &str) -> String {
    let words = command_line::words(command_line).filter_map(|word| word.split_once('.'));
    let own = words.filter(|(module, _)| module.replace('-', "_") == name);
    Vec::from_iter(own.map(|(_, parameter)| parameter)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_devices_drivers() {
        let index = "alias pci:v*d*sv*sd*bc01sc08i02* nvme\nalias pci:v00001AF4d*sv*sd*bc*sc*i* virtio_pci\n\
            alias usb:v0421p0019d05[0-9][2-9]dc* usb_storage\n";
        let found = |device| Vec::from_iter(drivers(index, device));
        assert_eq!(
            found("pci:v0000144Dd0000A808sv0000144Dsd0000A801bc01sc08i02"),
            ["nvme"]
        );
        assert_eq!(found("usb:v0421p0019d0592dc00"), ["usb_storage"]);
        assert!(found("acpi:PNP0C01:").is_empty());
    }

    #[test]
    fn a_module_gets_its_own_parameters() {
        let line = "quiet nvme-core.multipath=N nvme.poll=1 nvme_core.name=\"a b\" x=1.2\n";
        assert_eq!(parameters(line, "nvme_core"), "multipath=N name=\"a b\"");
    }
}
