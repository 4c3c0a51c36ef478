//! The server to emulate: the options, checked and completed.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use motte_abi::launch::REGION_ALIGN;
use motte_abi::weakness::Weaknesses;
use motte_common::installation::Installation;
use motte_common::mode;
use motte_common::size::{GIB, MIB, Size};
use motte_footprint::monitor_size;

use super::{Options, bochs, kvm, platform};

const LEAST_MEMORY: Size = Size(256 * MIB);
const LARGEST_SIZE: Size = Size(256 * GIB);
/// The kernel's COMMAND_LINE_SIZE is 2048, and the fixed options take less than half.
const LONGEST_APPEND: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Vendor {
    Amd,
    Intel,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Emulator {
    Qemu,
    Bochs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Accelerator {
    /// The emulator, which works anywhere
    #[value(alias = "tcg")]
    None,
    /// This machine's CPU, through KVM's nested virtualization
    Kvm,
    /// KVM inside an emulated server, to try that path on any machine
    NestedKvm,
}

pub struct Machine<'a> {
    pub options: &'a Options,
    pub vendor: Vendor,
    pub uses_kvm: bool,
    pub emulator: Emulator,
    pub cpus: u32,
    /// The kernel's name among the build's: 6.1, 6.12-cloud...
    pub kernel: String,
    pub kernel_folder: PathBuf,
    /// Linux's memory.
    pub memory: u64,
    pub epc: u64,
    /// The EPC and the monitor's own share.
    pub reserved: u64,
}

impl<'a> Machine<'a> {
    pub fn new(options: &'a Options, installation: &Installation) -> Result<Self> {
        let uses_kvm = options
            .accel
            .is_some_and(|accel| accel != Accelerator::None);
        if uses_kvm {
            check_for_kvm(options)?;
        }
        let vendor = choose_vendor(options)?;
        let emulator = options.emulator.unwrap_or(match vendor {
            Vendor::Intel if !uses_kvm => Emulator::Bochs,
            _ => Emulator::Qemu,
        });
        ensure!(
            emulator == Emulator::Bochs || vendor == Vendor::Amd || uses_kvm,
            "QEMU does not emulate Intel's VMX; leave out --emulator"
        );
        check(options, emulator)?;
        options.platform.check(emulator)?;
        ensure!(
            !options.high_apic_ids || options.platform.has_iommu(),
            "--high-apic-ids needs an IOMMU to remap interrupts"
        );
        let kernel = match emulator {
            Emulator::Qemu => options.kernel.clone(),
            // The generic flavour takes several times as long to boot there.
            Emulator::Bochs => format!("{}-cloud", options.kernel),
        };
        let kernel_folder = installation.kernel(&kernel);
        ensure!(
            kernel_folder.join("ready").exists(),
            "there is no kernel in {}; {}",
            kernel_folder.display(),
            match installation.is_packaged() {
                true => "the package motte-vm has Linux 6.1, and a checkout of Motte the others",
                false => "run make",
            }
        );
        let cpus = options.cpus.unwrap_or(if options.icount { 1 } else { 2 });
        ensure!(
            cpus > 1 || !options.high_apic_ids,
            "--high-apic-ids needs two CPUs or more"
        );
        let epc = options.epc.0.next_multiple_of(REGION_ALIGN);
        let memory = options.memory.0.next_multiple_of(REGION_ALIGN);
        let reserved = epc + monitor_size(cpus, epc);
        ensure!(
            emulator != Emulator::Bochs || memory + reserved <= bochs::MOST_MEMORY,
            "Bochs has 2G of memory at most; lower --memory or --epc"
        );
        Ok(Self {
            options,
            vendor,
            uses_kvm,
            emulator,
            cpus,
            kernel,
            kernel_folder,
            memory,
            epc,
            reserved,
        })
    }

    /// Whether this is the outer server of `--accel nested-kvm`.
    pub fn is_outer(&self) -> bool {
        self.options.inner_console.is_some()
    }

    /// Whether `--accel kvm` could be added to these options.
    pub fn suits_kvm(&self) -> bool {
        self.options.cpu.is_none() && check_for_kvm(self.options).is_ok()
    }

    /// The options of `motte launch` on this machine.
    pub fn launch_options(&self) -> String {
        let mut words = format!(
            "--epc {} --allow-weakness {}",
            Size(self.epc),
            Weaknesses::ALL
        );
        if !platform::is_complete(self) {
            words.insert_str(0, "--development ");
        }
        if !self.options.modes.is_empty() {
            let names = mode::names(mode::set(&self.options.modes));
            words += &format!(" --modes {}", names.join(","));
        }
        if self.options.platform.owner.is_some() {
            words += " --owner /etc/owner.pem";
        }
        words
    }

    /// The kernel's command line, given the emulator's own needs and where it has room to reserve.
    pub fn command_line(&self, emulator_options: &str, reserved_base: u64) -> String {
        let mut line = format!(
            "console=ttyS0,115200 quiet panic=-1 no_timer_check tsc=reliable cryptomgr.notests \
             {} {emulator_options}",
            platform::iommu_options(self)
        );
        if !self.options.no_reserve {
            line += &format!(" memmap={}${reserved_base:#x}", Size(self.reserved));
        }
        for option in &self.options.append {
            line += &format!(" {option}");
        }
        line
    }
}

fn choose_vendor(options: &Options) -> Result<Vendor> {
    let vendor = match options.accel {
        None | Some(Accelerator::None) => return Ok(options.cpu.unwrap_or(Vendor::Amd)),
        Some(Accelerator::Kvm) => {
            let vendor = kvm::probe()?;
            ensure!(
                options.paging == 4 || kvm::has_five_level_paging(),
                "this machine's CPU has no 5-level paging"
            );
            vendor
        }
        Some(Accelerator::NestedKvm) => {
            ensure!(
                options.ram.is_none() && options.platform.variables.is_none(),
                "--accel nested-kvm takes neither --ram nor --variables"
            );
            Vendor::Amd
        }
    };
    ensure!(
        options.cpu.is_none_or(|chosen| chosen == vendor),
        "the CPU that KVM runs on is another maker's; leave out --cpu"
    );
    Ok(vendor)
}

fn check_for_kvm(options: &Options) -> Result<()> {
    ensure!(
        options.emulator != Some(Emulator::Bochs),
        "Bochs cannot use KVM"
    );
    ensure!(
        !options.icount,
        "KVM cannot count instructions; leave out --icount or --accel"
    );
    Ok(())
}

fn check(options: &Options, emulator: Emulator) -> Result<()> {
    for (name, size, least) in [
        ("--epc", options.epc, Size(REGION_ALIGN)),
        ("--memory", options.memory, LEAST_MEMORY),
    ] {
        ensure!(
            (least..=LARGEST_SIZE).contains(&size),
            "{name} {size} is not between {least} and {LARGEST_SIZE}"
        );
    }
    ensure!(
        options.append.join(" ").len() <= LONGEST_APPEND,
        "--append takes at most {LONGEST_APPEND} bytes"
    );
    match emulator {
        Emulator::Qemu => {}
        Emulator::Bochs => {
            ensure!(
                options.state.is_none(),
                "Bochs has no TPM for --state to keep"
            );
            ensure!(options.ram.is_none(), "Bochs cannot keep its RAM in a file");
            ensure!(
                options.paging == 4 || options.cpu == Some(Vendor::Intel),
                "Bochs has 5-level paging only with --cpu intel"
            );
            ensure!(options.qemu.is_none(), "--qemu does not go with Bochs");
            ensure!(!options.high_apic_ids, "--high-apic-ids needs QEMU");
            ensure!(!options.dma_devices, "--dma-devices needs QEMU");
            ensure!(!options.stray_device, "--stray-device needs QEMU");
            ensure!(
                options.without.is_empty(),
                "Bochs cannot remove single features; choose a --cpu-model that lacks them"
            );
        }
    }
    Ok(())
}
