//! `motte_rights.h`.

use motte_abi::PAGE_SIZE;
use motte_abi::call::Status;
use motte_abi::leaf::{PROTECT, PROTECT_BATCH};
use motte_abi::sgx::Rights;

use crate::{SIMULATION, leaf, services::is_within};

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_change_rights(address: usize, size: usize, rights: u32) -> Status {
    const BATCH: usize = PROTECT_BATCH as usize * PAGE_SIZE;
    if SIMULATION {
        return Status::FEATURE_NOT_SUPPORTED;
    }
    let is_pages = (address | size).is_multiple_of(PAGE_SIZE) && is_within(address, size);
    if !is_pages || rights > Rights::all().bits().into() {
        return Status::INVALID_PARAMETER;
    }
    // Writing and executing imply reading.
    let rights = rights as usize | usize::from(rights != 0);
    for done in (0..size).step_by(BATCH) {
        let pages = BATCH.min(size - done) / PAGE_SIZE;
        // SAFETY: the caller answers for the accesses that these rights forbid. The result only
        // tells whether another thread is inside.
        unsafe { leaf::enclu([PROTECT as usize, rights, address + done, pages]) };
    }
    Status::SUCCESS
}
