//! AES-256-GCM, in place.
//!
//! The kernel's target has no vector registers, so no library can use AES-NI there. This crate is compiled
//! apart, for a target that has them, and linked into the image through C's interface. The kernel calls it
//! only through `libos_core::cipher`, which first saves the registers of the process.

#![no_std]

use core::slice;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};

/// Encrypts and writes the tag, or else checks the tag and decrypts. Returns whether it has.
///
/// # Safety
/// The header and the text are slices, taken apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn libos_aes_gcm(
    encrypts: bool,
    key: &[u8; 32],
    nonce: &[u8; 12],
    [header, header_length]: &[usize; 2],
    [text, text_length]: &[usize; 2],
    tag: &mut [u8; 16],
) -> bool {
    // SAFETY: the caller's promise.
    let (header, text) = unsafe {
        (
            slice::from_raw_parts(*header as *const u8, *header_length),
            slice::from_raw_parts_mut(*text as *mut u8, *text_length),
        )
    };
    let cipher = Aes256Gcm::new(key.into());
    match encrypts {
        true => cipher
            .encrypt_inout_detached(nonce.into(), header, text.into())
            .map(|made| *tag = made.into()),
        false => cipher.decrypt_inout_detached(nonce.into(), header, text.into(), (&*tag).into()),
    }
    .is_ok()
}

/// The kernel takes any exception in its own code for a failure.
#[cfg(all(feature = "image", panic = "abort"))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it only raises #UD.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
