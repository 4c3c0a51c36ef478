//! The back end for ring 0 of a P-enclave.
//!
//! The kernel lives in the last 512 GiB of every address space, for ring 0 only:
//!
//! | From | Holds |
//! |---|---|
//! | `DIRECT_MAP` | The whole enclave and its marshalling buffer, by offset, never executable |
//! | `heap::START` | The heap, whose pages are frames |
//! | `LINK_ADDRESS` | The image, the manifest and the vCPUs' areas, with the rights that they were measured with |
//!
//! The host chooses the enclave's base, and EENTER starts there. Only the kernel's own page table maps
//! that address, so a vCPU changes to it before it leaves. An interrupted vCPU cannot be entered, since it
//! has only one SSA frame; it can only be resumed.

mod boot;
mod chunks;
pub mod domain;
mod exit;
pub mod heap;
pub(crate) mod keys;
mod leaf;
mod lock;
mod mmu;
mod panic;
mod switch;
mod vcpu;

use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libos_abi::Manifest;
use libos_abi::layout::{APPLICATION, BUFFER_SIZE, LINK_ADDRESS, MANIFEST};

pub(crate) use chunks::{add_chunk, remove_chunk};
pub(crate) use exit::call_host;
pub use leaf::cpuid;
pub use lock::spin_unlocked;
pub(crate) use lock::unlocked;
pub(crate) use mmu::Mmu;
#[cfg(feature = "cipher")]
pub(crate) use switch::take_vector_registers;
pub(crate) use switch::{run, save};
pub use vcpu::{index, take_interrupt, was_interrupted};

const DIRECT_MAP: u64 = 0xffff_ff80_0000_0000;

/// What the monitor has told the first vCPU. None of it changes afterwards.
struct Machine {
    /// The enclave's linear address, in terms of which the leaves take their operands.
    base: AtomicU64,
    /// Its guest-physical address, a multiple of 512 GiB.
    window: AtomicU64,
    /// In the direct map.
    buffer: AtomicU64,
    highest_address: AtomicU64,
}

static MACHINE: Machine = Machine {
    base: AtomicU64::new(0),
    window: AtomicU64::new(0),
    buffer: AtomicU64::new(0),
    highest_address: AtomicU64::new(0),
};

/// For the byte at this offset of the enclave.
#[inline(always)]
pub(crate) fn pointer(offset: u64) -> *mut u8 {
    (DIRECT_MAP + offset) as *mut u8
}

#[inline(always)]
pub(crate) fn physical(offset: u64) -> u64 {
    MACHINE.window.load(Relaxed) | offset
}

/// The highest physical address that the CPU has.
pub(crate) fn highest_address() -> u64 {
    MACHINE.highest_address.load(Relaxed)
}

#[inline(always)]
pub(crate) fn buffer() -> &'static [AtomicU64; BUFFER_SIZE / 8] {
    // SAFETY: the boot has checked the buffer's size, and it stays mapped.
    unsafe { &*(MACHINE.buffer.load(Relaxed) as *const _) }
}

#[inline]
pub fn manifest() -> &'static Manifest {
    // SAFETY: the page is measured and read-only, and any bytes are a valid manifest.
    unsafe { &*((LINK_ADDRESS + MANIFEST) as *const Manifest) }
}

/// The encoded manifest of a built application, or nothing.
pub fn application() -> &'static [u8] {
    let (start, size) = (
        LINK_ADDRESS + APPLICATION.start,
        manifest().application_size,
    );
    assert!(u64::from(size) <= APPLICATION.end - APPLICATION.start);
    // SAFETY: so many bytes are measured and read-only.
    unsafe { core::slice::from_raw_parts(start as *const u8, size as usize) }
}

#[cfg(feature = "cipher")]
unsafe extern "C" {
    /// From the crate `libos-cipher`. No argument travels in a vector register.
    #[link_name = "libos_aes_gcm"]
    pub(crate) fn aes_gcm(
        encrypts: bool,
        key: &[u8; 32],
        nonce: &[u8; 12],
        header: &[usize; 2],
        text: &[usize; 2],
        tag: &mut [u8; 16],
    ) -> bool;
}

/// A static that need not be `Sync`. See [`kernel_local!`](crate::kernel_local).
pub struct KernelLocal<T>(T);

// SAFETY: safe code runs only under the kernel's lock, and this back end uses one only under it too.
unsafe impl<T> Sync for KernelLocal<T> {}

impl<T> KernelLocal<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for KernelLocal<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Declares statics that belong to the kernel, and that its lock guards.
#[macro_export]
macro_rules! kernel_local {
    ($($(#[$meta:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {$(
        $(#[$meta])*
        $visibility static $name: $crate::KernelLocal<$type> = $crate::KernelLocal::new($value);
    )*};
}

/// Names the function that each vCPU runs, with the lock held.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        fn libos_main() -> ! {
            $main()
        }
    };
}
