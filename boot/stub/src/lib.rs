//! The stub is the program that the firmware starts in Motte's boot image. It reserves the monitor's
//! memory and starts the kernel in the same file, with that file's command line and initramfs.
//!
//! systemd's stub would not do. It takes options, credentials, add-ons and system extensions from the
//! boot entry, SMBIOS and the ESP, hands them to the kernel, and measures the last into the launch's
//! PCR. This one reads nothing but its own sections and the memory map, and extends no PCR.
//!
//! This library is what the stub shares with the programs that build and follow it.

#![no_std]
#![forbid(unsafe_code)]

pub mod pe;
pub mod reservation;

use r_efi::efi::Guid;

/// Of Motte's UEFI variables. kernel-module/firmware_map.c has it too, and [`REGION_VARIABLE`].
pub const VENDOR: Guid = Guid::from_fields(
    0x7a5c_1e0b,
    0x3d42,
    0x4f69,
    0x9b,
    0x8e,
    &[0x6d, 0x6f, 0x74, 0x74, 0x65, 0x00],
);
/// The same, as efivarfs writes it.
pub const VENDOR_TEXT: &str = "7a5c1e0b-3d42-4f69-9b8e-6d6f74746500";

/// The reserved [`Range`](motte_abi::launch::Range). It is volatile, so only this boot's stub can have set it.
pub const REGION_VARIABLE: &str = "MotteRegion";
/// Why the boot failed, if it gets no further. Each step writes it ahead, since a hang leaves no time to.
pub const FAILURE_VARIABLE: &str = "MotteFailure";

/// With its terminator. Linux's COMMAND_LINE_SIZE.
pub const MAX_COMMAND_LINE: usize = 2048;

/// The names of the image's sections. All but the last are those of any unified kernel image.
pub mod section {
    pub const KERNEL: [u8; 8] = *b".linux\0\0";
    pub const INITRAMFS: [u8; 8] = *b".initrd\0";
    pub const COMMAND_LINE: [u8; 8] = *b".cmdline";
    pub const RELEASE: [u8; 8] = *b".uname\0\0";
    pub const SBAT: [u8; 8] = *b".sbat\0\0\0";
    /// A [`Reservation`](crate::reservation::Reservation).
    pub const RESERVATION: [u8; 8] = *b".reserve";
}
