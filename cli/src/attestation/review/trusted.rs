//! What the owner trusts, as the measurements that a boot of it would make.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use motte_abi::launch::IMAGE_SPAN;
use motte_abi::sgx::Measurement;
use motte_verifier::crypto::sha256;
use motte_verifier::{Policy, boot};

use crate::attestation::files;
use crate::setup::commands;

pub const PROGRAM_PCR: u32 = 4;
pub const FILE_PCR: u32 = 9;
const HEADING: &str = "What you trust; a policy that differs from it is refused";

#[derive(Default, clap::Args)]
pub struct Options {
    /// A policy that you have checked, such as the last that you signed. Only the files below may differ from it
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub reference: Option<PathBuf>,
    /// The kernel's EFI image
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub kernel: Option<PathBuf>,
    /// The initramfs
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub initramfs: Option<PathBuf>,
    /// A file that GRUB reads, such as grub.cfg or grubenv; may be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub grub_file: Vec<PathBuf>,
    /// The kernel's command line, where the firmware starts the kernel itself
    #[arg(long, value_name = "TEXT", help_heading = HEADING)]
    pub command_line: Option<String>,
    /// The monitor's image
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub monitor: Option<PathBuf>,
}

pub struct Trusted {
    pub reference: Option<Policy>,
    pub monitor: Option<(String, Measurement)>,
    pub parts: Vec<Part>,
}

/// A part of the boot.
pub struct Part {
    pub name: String,
    /// Each PCR and digest by which some boot loader or firmware measures it.
    pub measurements: Vec<(u32, Measurement)>,
}

impl Options {
    pub fn read(&self) -> Result<Trusted> {
        let name = |path: &Path| path.display().to_string();
        let mut parts = Vec::new();
        let mut add = |name, measurements| parts.push(Part { name, measurements });
        if let Some(path) = &self.kernel {
            let image = files::read(path, files::LARGE)?;
            let program = boot::kernel_digest(&image).with_context(|| name(path))?;
            add(name(path), vec![(PROGRAM_PCR, program), file(&image)]);
        }
        if let Some(path) = &self.initramfs {
            add(name(path), vec![file(&files::read(path, files::LARGE)?)]);
        }
        for path in &self.grub_file {
            add(name(path), grub_file(&files::read(path, files::LARGE)?));
        }
        if let Some(text) = &self.command_line {
            let measurement = (FILE_PCR, boot::command_line_digest(text));
            add("the given command line".into(), vec![measurement]);
        }
        let monitor = |path: &Path| {
            files::read(path, IMAGE_SPAN as usize).map(|image| (name(path), sha256(&[&image])))
        };
        Ok(Trusted {
            reference: self.reference.as_deref().map(reference).transpose()?,
            monitor: self.monitor.as_deref().map(monitor).transpose()?,
            parts,
        })
    }
}

fn reference(path: &Path) -> Result<Policy> {
    let policy = files::read_policy(path)?;
    ensure!(
        !policy.boots().is_empty(),
        "{} has no [[boot]] to compare with",
        path.display()
    );
    Ok(policy)
}

fn file(content: &[u8]) -> (u32, Measurement) {
    (FILE_PCR, sha256(&[content]))
}

fn grub_file(content: &[u8]) -> Vec<(u32, Measurement)> {
    let ours = [commands::linux, commands::kernel_command_line].map(|command| command(content));
    let ours = ours.into_iter().flatten().map(String::into_bytes);
    ours.chain(commands::definitions(content))
        .map(|command| (commands::PCR, sha256(&[&command])))
        .chain([file(content)])
        .collect()
}
