//! Whether memory lies inside or outside the enclave.

use core::ffi::c_int;

use crate::image;

/// Here and in [`is_outside`], an empty range stands for the byte at its address.
#[inline(always)]
pub fn is_within(address: usize, size: usize) -> bool {
    let limit = image::layout().enclave_size as usize;
    let offset = address.wrapping_sub(image::base());
    offset < limit && size <= limit - offset
}

pub fn is_outside(address: usize, size: usize) -> bool {
    let (base, end) = (image::base(), address.wrapping_add(size));
    // The upper half is never the host's. A P-enclave keeps aliases of its own pages there.
    (address | end | size) >> 63 == 0
        && (address >= base.wrapping_add(image::layout().enclave_size as usize)
            || (address < base && end <= base))
}

#[unsafe(no_mangle)]
extern "C" fn sgx_is_within_enclave(address: usize, size: usize) -> c_int {
    is_within(address, size).into()
}

#[unsafe(no_mangle)]
extern "C" fn sgx_is_outside_enclave(address: usize, size: usize) -> c_int {
    is_outside(address, size).into()
}
