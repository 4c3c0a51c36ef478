//! The emulators' programs: the machine's own, or a newer one that is unpacked from Debian's
//! archive into the build, once.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use motte_common::installation::Installation;
use rustix::process::{Pid, Signal, kill_process_group};

use super::child;
use super::signals::Signals;

const TICK: Duration = Duration::from_millis(100);

/// A release's major and minor number.
pub type Version = (u32, u32);

pub struct Product {
    /// As scripts/fetch-emulator.sh has it.
    name: &'static str,
    program: &'static str,
    pub package: &'static str,
    /// The option that prints the version, and the words before it.
    version_option: &'static str,
    version_label: &'static str,
}

pub const QEMU: Product = Product {
    name: "qemu",
    program: "qemu-system-x86_64",
    package: "qemu-system-x86",
    version_option: "--version",
    version_label: "version ",
};

pub const BOCHS: Product = Product {
    name: "bochs",
    program: "bochs-bin",
    package: "bochs",
    version_option: "--help",
    version_label: "Emulator ",
};

pub struct Program {
    path: PathBuf,
    pub version: Version,
    /// The folder into which its packages are unpacked.
    pub root: PathBuf,
}

impl Program {
    pub fn installed(product: &Product) -> Result<Self> {
        Self::at(product, product.program.into(), "/".into())
    }

    pub fn fetched(
        product: &Product,
        major: u32,
        installation: &Installation,
        signals: &Signals,
    ) -> Result<Self> {
        let name = format!("{}-{major}", product.name);
        ensure!(
            !installation.is_packaged(),
            "these options need {name}; install that version, or use a checkout of Motte, which fetches it"
        );
        let folder = installation.emulator(&name);
        if !fs::exists(folder.join("ready"))? {
            eprintln!("motte vm: fetching {name} into {}", folder.display());
            fetch(&name, &folder, installation, signals)
                .with_context(|| format!("cannot fetch {name}"))?;
        }
        Self::at(
            product,
            folder.join("bin").join(product.program),
            folder.join("root"),
        )
    }

    fn at(product: &Product, path: PathBuf, root: PathBuf) -> Result<Self> {
        let output = child::output(
            Command::new(&path).arg(product.version_option),
            product.package,
        )?;
        let version = version_after(product.version_label, &output.stdout).with_context(|| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            format!("{} does not run: {}", path.display(), complaint.trim())
        })?;
        Ok(Self {
            path,
            version,
            root,
        })
    }

    pub fn command(&self) -> Command {
        Command::new(&self.path)
    }
}

fn fetch(name: &str, folder: &Path, installation: &Installation, signals: &Signals) -> Result<()> {
    let path = installation.emulator_fetcher();
    let mut script = Command::new(&path)
        .arg(name)
        .arg(folder)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .spawn()
        .with_context(|| format!("cannot start {}", path.display()))?;
    loop {
        if let Some(status) = script.try_wait()? {
            ensure!(status.success(), "the script ended with {status}");
            return Ok(());
        }
        if let Err(interruption) = signals.check() {
            // The script then removes what it has begun.
            kill_process_group(Pid::from_child(&script), Signal::TERM)?;
            script.wait()?;
            return Err(interruption);
        }
        thread::sleep(TICK);
    }
}

fn version_after(words: &str, banner: &[u8]) -> Option<Version> {
    let banner = String::from_utf8_lossy(banner);
    let mut numbers = banner
        .split_once(words)?
        .1
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_version_in_a_banner() {
        for (banner, version) in [
            ("QEMU emulator version 7.2.22 (Debian 1:7.2)", Some((7, 2))),
            ("QEMU emulator version 11.1\n", Some((11, 1))),
            ("QEMU emulator version unknown", None),
            ("", None),
        ] {
            assert_eq!(version_after("version ", banner.as_bytes()), version);
        }
    }
}
