//! The command line of `motte vm`.

use std::ffi::OsString;
use std::path::PathBuf;

use motte_abi::settings::Mode;
use motte_common::mode;
use motte_common::size::Size;

use super::machine::{Accelerator, Emulator, Vendor};
use super::publish::Ports;

pub const TESTING: &str = "Options for testing";

#[derive(clap::Args)]
pub struct Options {
    /// The processor's maker [default: amd, or this machine's with --accel kvm]
    #[arg(long)]
    pub cpu: Option<Vendor>,
    /// What runs the server's instructions [default: none]
    #[arg(long, overrides_with = "accel")]
    pub accel: Option<Accelerator>,
    /// Offer a TCP port of the server on this machine's loopback
    #[arg(long, value_name = "HOSTPORT:PORT")]
    pub publish: Vec<Ports>,
    /// Give the command a terminal; Ctrl-] three times stops the server
    #[arg(long)]
    pub tty: bool,
    /// The number of CPUs [default: 2, or 1 with --icount]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    pub cpus: Option<u32>,
    /// Which of Debian's kernels to boot
    #[arg(long, default_value = "6.1", value_parser = ["6.1", "6.12", "newest"])]
    pub kernel: String,
    /// Enclave memory
    #[arg(long, value_name = "SIZE", default_value = "256M")]
    pub epc: Size,
    /// Linux's memory
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    pub memory: Size,
    /// The isolation modes that the launch allows [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = mode::parser())]
    pub modes: Vec<Mode>,
    /// Keep the TPM in this folder between boots
    #[arg(long, value_name = "DIR", overrides_with = "state")]
    pub state: Option<PathBuf>,
    /// Accept a root key other than that of the last boot with --state; what was sealed stays shut
    #[arg(long)]
    pub new_keys: bool,
    /// Make RDTSC count instructions
    #[arg(long)]
    pub icount: bool,
    /// With --icount on QEMU: let each instruction take 2^N nanoseconds
    #[arg(long, value_name = "N", requires = "icount", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=10))]
    pub icount_shift: u8,
    /// Write the server's console to this file
    #[arg(long, value_name = "FILE", overrides_with = "console")]
    pub console: Option<PathBuf>,
    /// Stop the server after this long, with exit status 124
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// On Bochs, which shares no folders: also copy this file or folder in
    #[arg(long, value_name = "PATH")]
    pub carry: Vec<PathBuf>,

    /// The emulator [default: qemu for AMD, bochs for Intel]
    #[arg(long, help_heading = TESTING)]
    pub emulator: Option<Emulator>,
    /// Use this major version of QEMU, and fetch it if the machine has another
    #[arg(long, value_name = "VERSION", help_heading = TESTING,
          value_parser = clap::value_parser!(u32).range(10..=11))]
    pub qemu: Option<u32>,
    /// Give every CPU but the first an APIC id above 255, and have interrupts remapped
    #[arg(long, help_heading = TESTING)]
    pub high_apic_ids: bool,
    /// The depth of Linux's page tables
    #[arg(long, value_name = "LEVELS", default_value = "4", help_heading = TESTING,
          value_parser = clap::value_parser!(u8).range(4..=5))]
    pub paging: u8,
    /// Load the module, but do not launch the monitor
    #[arg(long, help_heading = TESTING)]
    pub no_launch: bool,
    /// Reserve no memory for the monitor
    #[arg(long, help_heading = TESTING)]
    pub no_reserve: bool,
    /// Remove CPU features, by QEMU's names: svm, npt, xsave, rdrand...
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = word, help_heading = TESTING)]
    pub without: Vec<String>,
    /// Another of the emulator's CPU models
    #[arg(long, value_name = "NAME", value_parser = word, help_heading = TESTING)]
    pub cpu_model: Option<String>,
    /// Add QEMU's `edu` device, an empty disk, and two network cards wired only to each other
    #[arg(long, help_heading = TESTING)]
    pub dma_devices: bool,
    /// Add a PCI root bus that is behind no IOMMU, with a root port on it
    #[arg(long, help_heading = TESTING)]
    pub stray_device: bool,
    /// Add to the kernel's command line
    #[arg(long, value_name = "OPTION", help_heading = TESTING)]
    pub append: Vec<String>,
    /// Keep QEMU's RAM in this file, which then outlasts the server as RAM does a reset
    #[arg(long, value_name = "FILE", help_heading = TESTING)]
    pub ram: Option<PathBuf>,

    /// Set for the outer server of `--accel nested-kvm`.
    #[arg(skip)]
    pub inner_console: Option<PathBuf>,

    #[command(flatten)]
    pub platform: super::platform::Options,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

/// A name that means nothing special in an emulator's configuration.
fn word(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.is_empty() || !text.chars().all(plain) {
        return Err("expected letters, digits, '-', '_' and '.'");
    }
    Ok(text.into())
}
