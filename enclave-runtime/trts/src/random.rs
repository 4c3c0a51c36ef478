//! Random numbers from the CPU.

use core::arch::asm;

use motte_abi::call::Status;

use crate::bounds::{is_outside, is_within};

/// RDRAND, with the ten tries that Intel advises.
pub fn random() -> Option<u64> {
    (0..10).find_map(|_| {
        let (value, valid): (u64, u8);
        // SAFETY: changes only its outputs.
        unsafe {
            asm!("rdrand {}", "setc {}", out(reg) value, out(reg_byte) valid, options(nostack))
        };
        (valid != 0).then_some(value)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_read_rand(target: *mut u8, size: usize) -> Status {
    let address = target as usize;
    if address == 0 || size == 0 || !(is_within(address, size) || is_outside(address, size)) {
        return Status::INVALID_PARAMETER;
    }
    for offset in (0..size).step_by(8) {
        let Some(bytes) = random().map(u64::to_ne_bytes) else {
            return Status::UNEXPECTED;
        };
        // SAFETY: the caller offers `size` bytes.
        unsafe {
            target
                .add(offset)
                .copy_from_nonoverlapping(bytes.as_ptr(), 8.min(size - offset))
        };
    }
    Status::SUCCESS
}
