//! The machine's own command line, with its `root=`. Its initramfs and its system get that after the
//! cap. The kernel does not: it has started by then, with the image's options.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use motte_common::command_line::{name, words};
use motte_common::files;
use motte_uki::options;

use crate::changes::Change;
use crate::grub;

pub const PATH: &str = "/etc/motte/cmdline";
const HEADING: &str =
    "# Options for the initramfs and the system under Motte. Run `motte setup` after a change.\n";

/// Options that programs read, and not the kernel. A name that ends in a dot stands for all that start so.
const FOR_PROGRAMS: &str = "BOOTIF biosdevname boot break cloud_init cryptdevice cryptopts ds fsck. initramfs. \
    luks luks. net. noresume plymouth. quiet rd. resume_offset rhgb ro rootdelay rootflags rootfstype rootwait \
    rw single splash systemd. udev.";

pub struct MachineOptions {
    words: Vec<String>,
    is_saved: bool,
}

impl MachineOptions {
    /// The first time, they are this boot's.
    pub fn load() -> Result<Self> {
        let is_saved = fs::exists(PATH)?;
        let words = match is_saved {
            true => parse(&files::read_text(Path::new(PATH), files::SMALL)?),
            false => of_boot(&fs::read_to_string("/proc/cmdline")?),
        };
        Ok(Self { words, is_saved })
    }

    pub fn line(&self) -> String {
        self.words.join(" ")
    }

    pub fn change(&self) -> Result<Option<Change>> {
        match self.is_saved {
            true => Ok(None),
            false => Change::to(PATH, Some(format!("{HEADING}{}\n", self.line()).into())),
        }
    }

    /// Those that would have to be in the image to have their effect.
    pub fn for_kernel(&self) -> impl Iterator<Item = &str> {
        let words = self
            .words
            .iter()
            .map(String::as_str)
            .take_while(|&word| word != "--");
        words.filter(|word| {
            !is_for_programs(word) && !options::is_unsafe(word) && !options::conflicts(word)
        })
    }

    /// A warning about those that the image lacks.
    pub fn compare(&self, image: &str) -> Result<Option<String>> {
        let missing: Vec<_> = self
            .for_kernel()
            .filter(|word| words(image).all(|other| other != *word))
            .collect();
        let text = format!(
            "the kernel under Motte does not get `{}`; put what it needs in --kernel-options, \
             and take the rest out of {PATH}",
            missing.join(" ")
        );
        // Linux would use RAM that is faulty, or that holds data.
        ensure!(missing.iter().all(|word| name(word) != "memmap"), text);
        Ok((!missing.is_empty()).then_some(text))
    }
}

fn is_for_programs(option: &str) -> bool {
    let name = name(option);
    let fits = |known: &str| name == known || known.ends_with('.') && name.starts_with(known);
    FOR_PROGRAMS.split(' ').any(fits)
}

fn parse(text: &str) -> Vec<String> {
    // Text that was pasted from a web page may have other spaces.
    let text = text.replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ");
    let options = |line| words(line).take_while(|word| !word.starts_with('#'));
    text.split(['\n', '\r'])
        .flat_map(options)
        .map(Into::into)
        .collect()
}

/// Without what the boot loader or Motte has added.
fn of_boot(line: &str) -> Vec<String> {
    let mut kept: Vec<_> = words(line).collect();
    // The first release's entry has its own reservation first.
    if kept.contains(&grub::INIT_OPTION) {
        let reservation = kept.iter().position(|word| name(word) == "memmap");
        reservation.map(|index| kept.remove(index));
    }
    let own = options::own();
    kept.retain(|&word| {
        !["BOOT_IMAGE", "initrd", "rdinit"].contains(&&*name(word))
            && !options::conflicts(word)
            && words(&own).all(|ours| ours != word)
    });
    kept.into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(words: Vec<String>) -> MachineOptions {
        MachineOptions {
            words,
            is_saved: true,
        }
    }

    #[test]
    fn the_first_releases_boot_gives_the_operators_options() {
        let options = options(of_boot(
            "BOOT_IMAGE=/motte/vmlinuz root=UUID=1 ro memmap=48M$0x100000000 amd_iommu=off intel_iommu=off \
             intremap=off mem_encrypt=off module_blacklist=kvm_amd,kvm_intel rdinit=/motte/init \
             console=ttyS0 net.ifnames=0 memmap=4K$1G quiet\n",
        ));
        assert_eq!(
            options.line(),
            "root=UUID=1 ro console=ttyS0 net.ifnames=0 memmap=4K$1G quiet"
        );
        assert!(options.for_kernel().eq(["console=ttyS0", "memmap=4K$1G"]));
        assert!(options.compare("console=ttyS0").is_err());
        assert!(
            options
                .compare("memmap=4K$1G")
                .unwrap()
                .unwrap()
                .contains("`console=ttyS0`")
        );
        assert_eq!(options.compare("memmap=4K$1G console=ttyS0").unwrap(), None);
    }

    #[test]
    fn the_file_may_have_comments_and_any_line_ends() {
        let words = parse("# mine\rroot=UUID=1\u{a0} ro # here\r\n\r\n\t# too\n a=\"b c\"");
        assert_eq!(options(words).line(), "root=UUID=1 ro a=\"b c\"");
    }
}
