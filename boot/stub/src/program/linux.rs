//! Loads the kernel and enters its own EFI stub.
//!
//! The firmware has checked and measured the kernel as part of the image. LoadImage would want
//! another signature on it, and would measure it again on some paths and not on others.

use motte_stub::MAX_COMMAND_LINE;
use motte_stub::pe::Headers;
use r_efi::efi::{self, Handle, Status, SystemTable};
use r_efi::protocols::{loaded_image, memory_attribute};

use crate::firmware::{self, Firmware, PAGE_SIZE, Pages, utf16};
use crate::{DAMAGED, Result};

pub struct Kernel {
    pages: Pages,
    headers: Headers<'static>,
    command_line: &'static [u8],
}

impl Kernel {
    pub fn load(
        firmware: Firmware,
        file: &'static [u8],
        command_line: &'static [u8],
    ) -> Result<Self> {
        let headers = Headers::parse(file).filter(|_| command_line.len() < MAX_COMMAND_LINE);
        let headers = headers.ok_or(DAMAGED)?;
        let pages = firmware.allocate(efi::LOADER_CODE, headers.image_size, None);
        let mut pages = pages.ok_or("the firmware has no memory for the kernel")?;
        headers.load(file, pages.bytes()).ok_or(DAMAGED)?;
        Ok(Self {
            pages,
            headers,
            command_line,
        })
    }

    /// Whatever options the boot entry had are replaced unread.
    ///
    /// # Safety
    ///
    /// `image` is the protocol of `handle`, which is the running program's.
    pub unsafe fn start(
        self,
        firmware: Firmware,
        handle: Handle,
        image: *mut loaded_image::Protocol,
    ) -> ! {
        self.make_executable(firmware);
        let mut options = utf16::<MAX_COMMAND_LINE>(self.command_line);
        // SAFETY: the caller's promise. The entry point is that of an EFI program, which is loaded.
        unsafe {
            (*image).image_base = self.pages.start().cast();
            (*image).image_size = self.headers.image_size as u64;
            (*image).load_options = options.as_mut_ptr().cast();
            (*image).load_options_size = 2 * (self.command_line.len() as u32 + 1);
            (*(*firmware.table()).boot_services).exit = exit;
            let entry: extern "efiapi" fn(Handle, *mut SystemTable) -> Status =
                core::mem::transmute(self.pages.start().add(self.headers.entry));
            entry(handle, firmware.table());
        }
        firmware::reset()
    }

    /// Firmware that has this protocol may hand out memory in which no code runs.
    fn make_executable(&self, firmware: Firmware) {
        let Some(protocol) =
            firmware.protocol::<memory_attribute::Protocol>(memory_attribute::PROTOCOL_GUID)
        else {
            return;
        };
        for section in self
            .headers
            .sections
            .iter()
            .filter(|section| section.is_executable())
        {
            let address = self.pages.range().start + section.address() as u64;
            let (start, end) = (
                address & !(PAGE_SIZE as u64 - 1),
                address + section.memory_size() as u64,
            );
            let size = (end - start).next_multiple_of(PAGE_SIZE as u64);
            // SAFETY: the pages are the kernel's, and nothing writes to a section that is not writable.
            unsafe {
                if !section.is_writable() {
                    ((*protocol).set_memory_attributes)(protocol, start, size, efi::MEMORY_RO);
                }
                ((*protocol).clear_memory_attributes)(protocol, start, size, efi::MEMORY_XP);
            }
        }
    }
}

/// Linux's stub calls Exit if it fails. The firmware's would skip our cleaning up, and the next
/// kernel would then ask a program that is gone for its initramfs.
extern "efiapi" fn exit(_: Handle, _: Status, _: usize, _: *mut u16) -> Status {
    firmware::reset()
}
