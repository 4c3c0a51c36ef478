//! Where things lie in the enclave, as offsets from its base, and in the marshalling buffer.

use core::ops::Range;

use crate::ring::Ring;

pub const PAGE: u64 = 4096;

/// The kernel is linked at this address, which stands for offset 0. Its entry point comes first.
pub const LINK_ADDRESS: u64 = 0xffff_ffff_8000_0000;
/// The page of the [`Manifest`](crate::Manifest).
pub const MANIFEST: u64 = VCPUS - PAGE;
/// The rest of a built application's manifest. The kernel's image ends below it.
pub const APPLICATION: Range<u64> = MANIFEST - (1 << 20)..MANIFEST;

pub const MAX_VCPUS: usize = 64;
/// Each vCPU has an area from here on. The rest of an area, below its stack, has no pages.
pub const VCPUS: u64 = 16 << 20;
pub const VCPU_SIZE: u64 = 256 << 10;
/// Not measured, so the kernel clears it.
pub const VCPU_STACK: Range<u64> = VCPU_DATA - (128 << 10)..VCPU_DATA;
pub const VCPU_DATA: u64 = VCPU_SSA - PAGE;
/// The only frame: with a second, the host could enter ring 0 on a process's page table.
pub const VCPU_SSA: u64 = VCPU_TCS - PAGE;
pub const VCPU_TCS: u64 = VCPU_SIZE - PAGE;

pub const fn vcpu_area(index: usize) -> u64 {
    VCPUS + index as u64 * VCPU_SIZE
}

/// The frames start here. They are added and removed in chunks, as the kernel asks.
pub const FRAMES: u64 = vcpu_area(MAX_VCPUS);
pub const CHUNK: u64 = 2 << 20;
pub const MIN_MEMORY: u64 = 4 * CHUNK;
pub const MAX_MEMORY: u64 = (256 << 30) - FRAMES;

/// SECS.SIZE, which is also the base's alignment. The kernel maps its entry with a whole GiB.
pub fn enclave_size(memory: u64) -> u64 {
    (FRAMES + memory).next_power_of_two().max(1 << 30)
}

/// The data of a [`Request`](crate::request::Request) and of its reply, in the marshalling buffer.
pub const TRANSFER: Range<usize> = 4096..4096 + (256 << 10);
pub const SUBMISSIONS: Ring = Ring::new(0, TRANSFER.end, 512 << 10);
pub const COMPLETIONS: Ring = Ring::new(128, SUBMISSIONS.end(), 512 << 10);
pub const BUFFER_SIZE: usize = COMPLETIONS.end();
