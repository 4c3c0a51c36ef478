//! The stub itself; the library introduces it. If it fails, it undoes what it did and returns, and
//! the firmware goes on to the ordinary entry.

#![no_std]
#![no_main]

mod firmware;
mod initramfs;
mod linux;
mod memory;

use core::slice;

use motte_stub::pe::Headers;
use motte_stub::reservation::Reservation;
use motte_stub::{FAILURE_VARIABLE, REGION_VARIABLE, section};
use r_efi::efi::{self, Handle, Status, SystemTable};
use r_efi::protocols::loaded_image;
use zerocopy::{FromBytes, IntoBytes};

use firmware::Firmware;
use linux::Kernel;

/// The cause and the fix.
type Result<T> = core::result::Result<T, &'static str>;

const DAMAGED: &str = "the image is damaged; run `motte setup`";
const STOPPED: &str = "Linux stopped before the launch had ended; \
    boot again with `console=` among the --kernel-options, and watch the console";

#[unsafe(no_mangle)]
extern "efiapi" fn _start(handle: Handle, table: *mut SystemTable) -> Status {
    // SAFETY: the firmware passes its table, and boot services last until Linux runs.
    let firmware = unsafe { Firmware::new(table) };
    let Err(reason) = boot(firmware, handle);
    firmware.print("Motte: ");
    firmware.print(reason);
    firmware.print("\r\n");
    note_failure(firmware, reason);
    Status::LOAD_ERROR
}

fn boot(firmware: Firmware, handle: Handle) -> Result<core::convert::Infallible> {
    let image: *mut loaded_image::Protocol = firmware
        .protocol_of(handle, loaded_image::PROTOCOL_GUID)
        .ok_or("the firmware does not say where it has loaded the image")?;
    // SAFETY: the protocol describes this program, and the first page of that has only its headers.
    let (base, headers) = unsafe {
        let base = (*image).image_base.cast::<u8>();
        (base, slice::from_raw_parts(base, firmware::PAGE_SIZE))
    };
    let headers = Headers::parse(headers).ok_or(DAMAGED)?;
    let content = |name| -> Result<&'static [u8]> {
        let section = headers.section(name).ok_or(DAMAGED)?;
        // SAFETY: the firmware has loaded each section, and nothing writes to these.
        Ok(unsafe { slice::from_raw_parts(base.add(section.address()), section.memory_size()) })
    };

    let reservation = Reservation::read_from_bytes(content(section::RESERVATION)?);
    let region = memory::reserve(firmware, &reservation.map_err(|_| DAMAGED)?)?;
    let kernel = Kernel::load(
        firmware,
        content(section::KERNEL)?,
        content(section::COMMAND_LINE)?,
    )?;
    let mut source = initramfs::Source::new(content(section::INITRAMFS)?);
    let _offer = source.offer(firmware)?;

    // Root may have left a lasting variable of this name, to steer the launch.
    firmware.set_variable(REGION_VARIABLE, 0, &[]);
    if !firmware.set_variable(REGION_VARIABLE, 0, region.range().as_bytes()) {
        return Err(
            "the firmware refuses the variable MotteRegion; delete it, or reset the firmware's variables",
        );
    }
    note_failure(firmware, STOPPED);
    // SAFETY: `image` is the protocol of `handle`.
    unsafe { kernel.start(firmware, handle, image) }
}

fn note_failure(firmware: Firmware, reason: &str) {
    firmware.set_variable(
        FAILURE_VARIABLE,
        efi::VARIABLE_NON_VOLATILE,
        reason.as_bytes(),
    );
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    firmware::reset()
}
