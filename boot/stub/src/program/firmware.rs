//! UEFI's services, as far as the stub uses them.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};

use motte_abi::launch::Range;
use motte_stub::VENDOR;
use r_efi::efi::{self, BootServices, Guid, Handle, Status, SystemTable};

pub const PAGE_SIZE: usize = 4096;
const LONGEST_NAME: usize = 31;

/// For [`reset`], whose callers get no argument.
static TABLE: AtomicPtr<SystemTable> = AtomicPtr::new(null_mut());

/// Proves that boot services are there.
#[derive(Clone, Copy)]
pub struct Firmware(*mut SystemTable);

/// They are freed with this value.
pub struct Pages {
    firmware: Firmware,
    address: u64,
    count: usize,
}

impl Firmware {
    /// # Safety
    ///
    /// `table` is the firmware's, and no copy of the result is used after boot services have ended.
    pub unsafe fn new(table: *mut SystemTable) -> Self {
        TABLE.store(table, Ordering::Relaxed);
        Self(table)
    }

    pub fn table(self) -> *mut SystemTable {
        self.0
    }

    pub fn services(&self) -> &BootServices {
        // SAFETY: the promise to `new`.
        unsafe { &*(*self.0).boot_services }
    }

    pub fn protocol_of<T>(self, handle: Handle, mut guid: Guid) -> Option<*mut T> {
        let mut protocol = null_mut();
        // SAFETY: the firmware checks the handle, and writes only the pointer.
        let status = unsafe { (self.services().handle_protocol)(handle, &mut guid, &mut protocol) };
        (status == Status::SUCCESS).then_some(protocol.cast())
    }

    pub fn protocol<T>(self, mut guid: Guid) -> Option<*mut T> {
        let mut protocol = null_mut();
        // SAFETY: the firmware writes only the pointer.
        let status =
            unsafe { (self.services().locate_protocol)(&mut guid, null_mut(), &mut protocol) };
        (status == Status::SUCCESS).then_some(protocol.cast())
    }

    pub fn allocate(self, kind: efi::MemoryType, size: usize, at: Option<u64>) -> Option<Pages> {
        let (mut address, count) = (at.unwrap_or(0), size.div_ceil(PAGE_SIZE));
        let how = at.map_or(efi::ALLOCATE_ANY_PAGES, |_| efi::ALLOCATE_ADDRESS);
        // SAFETY: the firmware writes only the address.
        let status = unsafe { (self.services().allocate_pages)(how, kind, count, &mut address) };
        (status == Status::SUCCESS).then(|| Pages {
            firmware: self,
            address,
            count,
        })
    }

    /// One of Motte's, which Linux can read. No content deletes it.
    pub fn set_variable(self, name: &str, attributes: u32, content: &[u8]) -> bool {
        let attributes = match content {
            [] => 0,
            _ => attributes | efi::VARIABLE_BOOTSERVICE_ACCESS | efi::VARIABLE_RUNTIME_ACCESS,
        };
        let (mut name, mut vendor) = (utf16::<{ LONGEST_NAME + 1 }>(name.as_bytes()), VENDOR);
        let (size, content) = (content.len(), content.as_ptr().cast_mut().cast());
        // SAFETY: the name is terminated, and the firmware only reads.
        let status = unsafe {
            let set = (*(*self.0).runtime_services).set_variable;
            set(name.as_mut_ptr(), &mut vendor, attributes, size, content)
        };
        status == Status::SUCCESS
    }

    pub fn print(self, text: &str) {
        for part in text.as_bytes().chunks(LONGEST_NAME) {
            let mut part = utf16::<{ LONGEST_NAME + 1 }>(part);
            // SAFETY: the text is terminated, and a machine without a console has no such protocol.
            unsafe {
                if let Some(console) = (*self.0).con_out.as_mut() {
                    (console.output_string)(console, part.as_mut_ptr());
                }
            }
        }
    }
}

impl Pages {
    pub fn range(&self) -> Range {
        Range {
            start: self.address,
            size: (self.count * PAGE_SIZE) as u64,
        }
    }

    /// UEFI maps each page at its physical address.
    pub fn start(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pages are this value's alone.
        unsafe { core::slice::from_raw_parts_mut(self.start(), self.count * PAGE_SIZE) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's alone.
        unsafe { (self.firmware.services().free_pages)(self.address, self.count) };
    }
}

/// As much of `ascii` as leaves room for a terminator.
pub fn utf16<const SIZE: usize>(ascii: &[u8]) -> [u16; SIZE] {
    let mut units = [0; SIZE];
    for (unit, &byte) in units[..SIZE - 1].iter_mut().zip(ascii) {
        *unit = byte.into();
    }
    units
}

/// The boot has used up BootNext, so this leads to the ordinary entry.
pub fn reset() -> ! {
    loop {
        // SAFETY: `_start` has stored the table before all else, and runtime services never end.
        unsafe {
            let services = (*TABLE.load(Ordering::Relaxed)).runtime_services;
            ((*services).reset_system)(efi::RESET_COLD, Status::LOAD_ERROR, 0, null_mut());
        }
    }
}
