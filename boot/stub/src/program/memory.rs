//! Takes the monitor's memory from the firmware. Linux then finds it reserved, with no option that names it.

use core::arch::x86_64::__cpuid;
use core::ptr::null_mut;

use motte_abi::launch::{MAX_CPUS, Range};
use motte_stub::reservation::{PlacementError, Reservation};
use r_efi::efi::{self, MemoryDescriptor, Status};
use r_efi::protocols::mp_services;

use crate::Result;
use crate::firmware::{Firmware, PAGE_SIZE, Pages};

const NO_MAP: &str = "the firmware gives no memory map";
const NO_ROOM: &str =
    "the machine has too little RAM in one piece for the EPC; choose a smaller --epc";

pub fn reserve(firmware: Firmware, reservation: &Reservation) -> Result<Pages> {
    let size = reservation.size(count_cpus(firmware), __cpuid(0x8000_0008).eax & 0xff);
    let region = place(firmware, reservation, size)?;
    let pages = firmware.allocate(efi::RESERVED_MEMORY_TYPE, size as usize, Some(region.start));
    pages.ok_or("the firmware refuses to reserve the monitor's memory")
}

fn place(firmware: Firmware, reservation: &Reservation, size: u64) -> Result<Range> {
    let get_map = |mut length: usize, buffer: *mut u8| {
        let (mut key, mut stride, mut version) = (0, 0, 0);
        let get = firmware.services().get_memory_map;
        // SAFETY: each caller has `length` bytes at `buffer`.
        let status = unsafe {
            get(
                &mut length,
                buffer.cast(),
                &mut key,
                &mut stride,
                &mut version,
            )
        };
        (status, length, stride)
    };
    // Allocating the buffer can lengthen the map.
    let room = get_map(0, null_mut()).1 + PAGE_SIZE;
    let mut buffer = firmware
        .allocate(efi::LOADER_DATA, room, None)
        .ok_or(NO_MAP)?;
    let (status, length, stride) = get_map(room, buffer.start());
    if status != Status::SUCCESS || stride < size_of::<MemoryDescriptor>() {
        return Err(NO_MAP);
    }
    let free = buffer.bytes()[..length]
        .chunks_exact(stride)
        // SAFETY: each chunk is long enough, and any bytes are a descriptor.
        .map(|chunk| unsafe { chunk.as_ptr().cast::<MemoryDescriptor>().read_unaligned() })
        // Memory for a specific purpose may be a device's, such as that of CXL.
        .filter(|entry| {
            entry.r#type == efi::CONVENTIONAL_MEMORY && entry.attribute & efi::MEMORY_SP == 0
        })
        .map(|entry| Range {
            start: entry.physical_start,
            size: entry.number_of_pages * PAGE_SIZE as u64,
        });
    reservation.place(size, free).map_err(|error| match error {
        PlacementError::TooLittleRam(_) => {
            "the EPC would leave Linux too little RAM; choose a smaller --epc"
        }
        PlacementError::TooFragmented => NO_ROOM,
    })
}

/// The most that the monitor takes, if the firmware does not say.
fn count_cpus(firmware: Firmware) -> u32 {
    let services = firmware.protocol::<mp_services::Protocol>(mp_services::PROTOCOL_GUID);
    let count = services.and_then(|services| {
        let (mut all, mut enabled) = (0, 0);
        // SAFETY: the protocol is the firmware's, and writes only the two numbers.
        let status =
            unsafe { ((*services).get_number_of_processors)(services, &mut all, &mut enabled) };
        u32::try_from(all)
            .ok()
            .filter(|_| status == Status::SUCCESS)
    });
    count.unwrap_or(MAX_CPUS)
}
