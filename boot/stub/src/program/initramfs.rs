//! Offers the initramfs where Linux's EFI stub asks for one: through LoadFile2, on a device path of
//! Linux's own. Linux measures what it gets into PCR 9.

use core::ffi::c_void;
use core::ptr::null_mut;

use r_efi::efi::{self, Boolean, Guid, Handle, Status};
use r_efi::protocols::{device_path, load_file2};

use crate::Result;
use crate::firmware::Firmware;

/// A vendor's media node with LINUX_EFI_INITRD_MEDIA_GUID, and the end of the path.
static PATH: [u8; 24] =
    *b"\x04\x03\x14\0\x27\xe4\x68\x55\xfc\x68\x3d\x4f\xac\x74\xca\x55\x52\x31\xcc\x68\x7f\xff\x04\0";

#[repr(C)]
pub struct Source {
    protocol: load_file2::Protocol,
    content: &'static [u8],
}

/// The protocols are withdrawn with this value.
pub struct Offer<'a> {
    firmware: Firmware,
    handle: Handle,
    source: &'a mut Source,
}

impl Source {
    pub fn new(content: &'static [u8]) -> Self {
        Self {
            protocol: load_file2::Protocol { load_file },
            content,
        }
    }

    pub fn offer(&mut self, firmware: Firmware) -> Result<Offer<'_>> {
        const TAKEN: &str =
            "another program offers Linux an initramfs; start the image from the firmware or shim";
        let (mut guid, mut other) = (load_file2::PROTOCOL_GUID, null_mut());
        let mut path = PATH.as_ptr().cast_mut().cast();
        // SAFETY: the path is well formed, and the firmware writes only the two pointers.
        let status =
            unsafe { (firmware.services().locate_device_path)(&mut guid, &mut path, &mut other) };
        if status != Status::NOT_FOUND {
            return Err(TAKEN);
        }
        let mut offer = Offer {
            firmware,
            handle: null_mut(),
            source: self,
        };
        for (mut guid, interface) in offer.protocols() {
            let install = firmware.services().install_protocol_interface;
            // SAFETY: each interface outlives the offer, which withdraws it.
            let status = unsafe {
                install(
                    &mut offer.handle,
                    &mut guid,
                    efi::NATIVE_INTERFACE,
                    interface,
                )
            };
            if status != Status::SUCCESS {
                return Err("the firmware refuses the protocol for Linux's initramfs");
            }
        }
        Ok(offer)
    }
}

impl Offer<'_> {
    fn protocols(&mut self) -> [(Guid, *mut c_void); 2] {
        [
            (device_path::PROTOCOL_GUID, PATH.as_ptr().cast_mut().cast()),
            (load_file2::PROTOCOL_GUID, (&raw mut *self.source).cast()),
        ]
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        for (mut guid, interface) in self.protocols() {
            let uninstall = self.firmware.services().uninstall_protocol_interface;
            // SAFETY: the firmware checks that the handle has this interface.
            unsafe { uninstall(self.handle, &mut guid, interface) };
        }
    }
}

unsafe extern "efiapi" fn load_file(
    this: *mut load_file2::Protocol,
    _path: *mut device_path::Protocol,
    _is_boot_option: Boolean,
    size: *mut usize,
    buffer: *mut c_void,
) -> Status {
    // SAFETY: the protocol is the first field of a `Source`, and the caller has `*size` bytes at `buffer`.
    unsafe {
        let content = (*this.cast::<Source>()).content;
        let room = size.replace(content.len());
        if buffer.is_null() || room < content.len() {
            return Status::BUFFER_TOO_SMALL;
        }
        buffer
            .cast::<u8>()
            .copy_from_nonoverlapping(content.as_ptr(), content.len());
    }
    Status::SUCCESS
}
