//! Findings about the boot, the kernel and the launch.

use motte_abi::launch::{LaunchError, REGION_ALIGN};
use motte_common::control::{NO_MODULE, launch_error_text};
use motte_common::size::Size;
use motte_footprint::least_monitor_size;
use motte_keys::WITHHELD;
use motte_messages::launch_error;

use crate::doctor::facts::{Facts, Monitor};
use crate::doctor::findings::{Findings, Grade};
use crate::ownerless::DRIFT;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

pub const DEVELOPMENT_LAUNCH: &str = "this is a development launch, which is not for secrets; \
    `motte status` lists the protections that it lacks";
pub const OLD_KERNEL: &str = "the kernel is older than Linux 6.1; install a newer one";
pub const DEV_NOEXEC: &str =
    "/dev is mounted noexec, so no enclave's code can be mapped; run `mount -o remount,exec /dev`";
pub const NO_UEFI: &str = "the machine did not boot through UEFI, so only a development launch is possible; \
    turn legacy boot (CSM) off in the firmware's settings";
const NO_HEADERS: &str = "the kernel's headers are missing, so DKMS cannot build the module; install linux-headers-amd64";
pub const SECURE_BOOT: &str = "Secure Boot is on, so Motte's image must be signed; \
    see --secure-boot-key and --shim in `motte setup --help`";

impl Findings {
    pub fn kernel(&mut self, facts: &Facts) {
        let (major, minor) = facts.kernel;
        self.require(
            facts.kernel >= OLDEST_KERNEL,
            format!("the kernel is Linux {major}.{minor}"),
            OLD_KERNEL,
        );
        if facts.has_flag("fred") {
            self.for_setup(|this| {
                this.add(Grade::Problem, launch_error(LaunchError::KernelFeature))
            });
        }
        let needs_module = matches!(facts.monitor, Monitor::NoModule);
        self.add_if(
            needs_module && !facts.boot.has_headers,
            Grade::Note,
            NO_HEADERS,
        );
        self.add_if(facts.boot.is_secure, Grade::Note, SECURE_BOOT);
    }

    pub fn boot(&mut self, facts: &Facts) {
        let boot = &facts.boot;
        match boot.is_uefi {
            true => self.add(Grade::Fine, "the machine boots through UEFI"),
            false => self.add(Grade::Warning, NO_UEFI),
        }
        let is_running = matches!(facts.monitor, Monitor::Running { .. });
        if let Some(failure) = boot.boot_failure.as_ref().filter(|_| !is_running) {
            let text = format!("the boot through Motte's image failed: {failure}");
            self.for_setup(|this| this.add(Grade::Problem, text));
        }
        if let Some(failure) = &boot.launch_failure {
            self.for_setup(|this| {
                this.add(
                    Grade::Problem,
                    format!("the launch at boot failed: {failure}"),
                )
            });
        } else if !is_running && boot.launch_pcr_is_used {
            self.for_setup(|this| this.add(Grade::Warning, launch_error(LaunchError::PcrUsed)));
        }
        self.add_if(facts.dev_is_noexec, Grade::Problem, DEV_NOEXEC);
        self.add_if(boot.keys_have_drifted, Grade::Note, DRIFT);
    }

    pub fn memory(&mut self, facts: &Facts) {
        match facts.region {
            Some(region) if (region.start | region.size).is_multiple_of(REGION_ALIGN) => self
                .require(
                    region.size
                        > least_monitor_size(
                            facts.present_cpus,
                            facts.physical_address_bits,
                            region.size,
                        ),
                    format!("{} is reserved at {:#x}", Size(region.size), region.start),
                    launch_error(LaunchError::RegionTooSmall),
                ),
            _ => self.add(Grade::Problem, launch_error(LaunchError::RegionNotReserved)),
        }
    }

    pub fn monitor(&mut self, facts: &Facts) {
        match &facts.monitor {
            Monitor::NoModule => self.add(Grade::Problem, NO_MODULE),
            Monitor::Unreachable(error) => self.add(Grade::Problem, error),
            Monitor::Running {
                withholds_enclaves: true,
                ..
            } => self.add(Grade::Problem, WITHHELD),
            Monitor::Stopped { launch_error: 0 }
            | Monitor::Running {
                development: false, ..
            } => {
                self.add(Grade::Fine, "the kernel module is loaded");
            }
            // The boot's own account has said the same.
            Monitor::Stopped {
                launch_error: number,
            } if facts
                .boot
                .launch_failure
                .as_ref()
                .is_some_and(|text| text.contains(&launch_error_text(*number))) => {}
            Monitor::Stopped {
                launch_error: number,
            } => {
                self.add(
                    Grade::Problem,
                    format!(
                        "the last launch was refused: {}",
                        launch_error_text(*number)
                    ),
                );
            }
            Monitor::Running {
                development: true, ..
            } => self.add(Grade::Warning, DEVELOPMENT_LAUNCH),
        }
    }
}
