//! `/init` of Motte's boot image. It launches the monitor or caps the launch's PCR, with nothing but
//! the image's own files. Only then does it load drivers for disks, fetch the distribution's initramfs
//! and the machine's options from the ESP, and hand over as if the kernel had been given those.
//!
//! If it cannot, it leaves the reason in a UEFI variable and resets the machine, which then boots
//! its ordinary entry. A panic ends in a reset too, since the kernel cannot do without this process.

#![forbid(unsafe_code)]

mod esp;
mod handover;
mod modules;
mod mounts;

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{Context, Result};
use motte_abi::launch::Range;
use motte_common::control::Control;
use motte_common::efi;
use motte_initramfs::layout::{self, Launch, image};
use motte_launcher::Request;
use motte_stub::FAILURE_VARIABLE;
use rustix::system::{RebootCommand, reboot};

use modules::Modules;

/// Wiping a terabyte of EPC takes minutes.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
/// For whoever watches the console.
const PAUSE: Duration = Duration::from_secs(5);
const NO_SYSTEM: &str = "the system did not come up after the launch; \
    check the options in /etc/motte/cmdline and the initramfs, and run `motte setup`";

fn main() {
    if process::id() != 1 {
        eprintln!("motte: this program is only for Motte's boot image");
        process::exit(1);
    }
    thread::spawn(|| {
        thread::sleep(PATIENCE);
        fall_back("the launch or a disk's driver hung; watch the console during the next boot")
    });
    let Err(error) = boot();
    fall_back(&format!("{error:#}"))
}

fn boot() -> Result<Infallible> {
    mounts::mount(&mounts::FOR_LAUNCH)?;
    let mut modules = Modules::open()?;
    println!(
        "Motte: launching the monitor. If the machine stops here, reset it to boot without Motte."
    );
    if let Err(error) = launch(&mut modules) {
        // Whatever ran while the PCR is open could play the monitor's part.
        motte_launcher::cap()
            .with_context(|| format!("{error:#}, and the launch's PCR cannot be capped"))?;
        println!("Motte: {error:#}\nMotte: Linux boots without the monitor; see `motte doctor`.");
        handover::leave(
            layout::LAUNCH_FAILURE.as_ref(),
            format!("{error:#}").as_bytes(),
        )?;
    }

    // From here on, what is read is not measured.
    mount_variables(&mut modules)?;
    efi::write(FAILURE_VARIABLE, NO_SYSTEM.as_bytes())
        .unwrap_or_else(|error| println!("Motte: {error:#}"));
    let files = esp::read()?;
    handover::start(&files)
}

fn launch(modules: &mut Modules) -> Result<()> {
    for driver in image::TPM_DRIVERS {
        // A machine has one of the two at most, and the monitor says what it lacks.
        _ = modules.load(driver);
    }
    modules.load("motte")?;
    let launch = Launch::parse(&fs::read(Path::new("/").join(image::LAUNCH))?)?;
    let request = Request {
        image: fs::read(Path::new("/").join(image::MONITOR))?,
        // The module asks the firmware what the stub has reserved.
        region: Range { start: 0, size: 0 },
        epc: launch.epc,
        config: launch.config,
        owner: launch.owner,
    };
    request.launch(|| match launch.disposable_keys {
        0 => Ok(()),
        _ => Control::open()?.offer_enclaves(),
    })
}

fn mount_variables(modules: &mut Modules) -> Result<()> {
    modules.load(image::VARIABLES_DRIVER)?;
    mounts::mount(&[mounts::VARIABLES])
}

fn fall_back(reason: &str) -> ! {
    println!("Motte: {reason}\nMotte: restarting, to boot without Motte.");
    // Any of this may have been done, or undone, already.
    _ = mounts::mount(&[mounts::SYS]);
    _ = Modules::open().and_then(|mut modules| modules.load(image::VARIABLES_DRIVER));
    _ = mounts::mount(&[mounts::VARIABLES]);
    _ = efi::write(FAILURE_VARIABLE, reason.as_bytes());
    thread::sleep(PAUSE);
    _ = reboot(RebootCommand::Restart);
    process::exit(1)
}
