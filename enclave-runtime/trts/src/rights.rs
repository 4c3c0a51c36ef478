//! Changing the rights of the enclave's own pages.

use core::ffi::c_int;

use motte_abi::PAGE_SIZE;
use motte_abi::call::Status;
use motte_abi::growth::Change;
use motte_abi::leaf::{PROTECT, PROTECT_BATCH};
use motte_abi::sgx::Rights;

use crate::{bounds::is_within, growth, leaf};

/// Returns whether every thread is bound by the new `rights`, which are PROTECT's.
///
/// # Safety
///
/// The pages exist, and nothing needs the rights that they lose.
#[inline(always)]
pub unsafe fn protect(mut address: usize, size: usize, rights: u64) -> bool {
    let (mut left, mut errors) = (size / PAGE_SIZE, 0);
    while left != 0 {
        let pages = left.min(PROTECT_BATCH as usize);
        // SAFETY: the caller's promise.
        errors |= unsafe { leaf::enclu([PROTECT as usize, rights as usize, address, pages]) }[0];
        address = address.wrapping_add(pages * PAGE_SIZE);
        left -= pages;
    }
    errors == 0
}

/// [`protect`] for a caller's arguments, or nothing if they are invalid.
#[inline(always)]
unsafe fn change(address: usize, size: usize, rights: u32) -> Option<bool> {
    let is_pages = (address | size).is_multiple_of(PAGE_SIZE) && is_within(address, size);
    if !is_pages || rights > Rights::all().bits().into() {
        core::hint::cold_path();
        return None;
    }
    // SAFETY: the caller's promise. Writing and executing imply reading.
    Some(unsafe { protect(address, size, u64::from(rights) | u64::from(rights != 0)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_change_rights(address: usize, size: usize, rights: u32) -> Status {
    // SAFETY: the header asks for the same.
    unsafe { change(address, size, rights) }.map_or(Status::INVALID_PARAMETER, |_| Status::SUCCESS)
}

/// [`motte_change_rights`], and then the host brings out the threads that kept the old rights.
#[unsafe(no_mangle)]
unsafe extern "C" fn motte_set_rights(address: usize, size: usize, rights: u32) -> c_int {
    // SAFETY: the header asks for the same.
    let is_binding = || unsafe { change(address, size, rights) };
    let bring_threads_out = || growth::ask(Change::Track, address, size) == size;
    is_binding()
        .is_some_and(|at_once| at_once || (bring_threads_out() && is_binding() == Some(true)))
        .into()
}
