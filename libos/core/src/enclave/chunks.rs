//! Getting chunks of enclave memory from the host, and giving them back.
//!
//! The enclave is resident, so the host can take no page without consent. A page is accepted only while it
//! is pending, and so is new and zero.

use libos_abi::layout::{CHUNK, PAGE};
use libos_abi::request::Request;
use motte_abi::leaf::{ACCEPT_PAGES, CONSENT, PROTECT};
use motte_abi::sgx::{PageType, Rights, SecInfo};

use super::leaf::{leaf, operand};
use super::panic::refuse_host;
use crate::{OutOfMemory, host};

/// # Safety
/// No part of the chunk is in use.
unsafe fn on_chunk(number: u32, flags: u64, offset: u64) {
    // SAFETY: the caller's promise.
    let [result, ..] = unsafe { leaf(number, [flags, operand(offset), CHUNK / PAGE]) };
    if result != 0 {
        refuse_host("motte: the host has not changed a chunk of memory as it claims");
    }
}

/// The chunk at `offset` must be absent.
pub fn add_chunk(offset: u64) -> Result<(), OutOfMemory> {
    if host::call(Request::AddChunk, [offset, 0, 0])[0] != 0 {
        return Err(OutOfMemory);
    }
    // SAFETY: the leaf changes only pending pages.
    unsafe {
        on_chunk(
            ACCEPT_PAGES,
            SecInfo::new(PageType::Reg, Rights::all()).flags,
            offset,
        )
    };
    Ok(())
}

/// # Safety
/// No part of the chunk is in use.
pub unsafe fn remove_chunk(offset: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        on_chunk(PROTECT, u64::from(Rights::all().bits()) | CONSENT, offset);
        host::call(Request::TrimChunk, [offset, 0, 0]);
        on_chunk(
            ACCEPT_PAGES,
            SecInfo::new(PageType::Trim, Rights::empty()).flags,
            offset,
        );
    }
    host::call(Request::RemoveChunk, [offset, 0, 0]);
}
