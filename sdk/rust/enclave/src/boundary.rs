//! The enclave's end of [`motte_calls::frame`].

use alloc::vec::Vec;
use core::ptr::NonNull;

use motte_calls::frame::{self, Frame};
use motte_calls::{Channel, Status};

unsafe extern "C" {
    safe fn sgx_is_outside_enclave(start: *const u8, size: usize) -> i32;
    fn sgx_ocall(index: u32, argument: *mut u8) -> u32;
    fn sgx_ocalloc(size: usize) -> *mut u8;
    fn sgx_ocfree();
}

type Bridge = unsafe extern "C" fn(*mut u8) -> u32;

/// `g_ecall_table` with one public ECALL.
#[repr(C)]
pub struct EcallTable {
    count: usize,
    bridge: Bridge,
    is_private: u8,
    is_switchless: u8,
}

impl EcallTable {
    pub const fn new(bridge: Bridge) -> Self {
        Self {
            count: 1,
            bridge,
            is_private: 0,
            is_switchless: 0,
        }
    }
}

#[repr(C)]
struct NestingTable {
    ocall_count: usize,
    allowed: [u8; frame::OCALL_COUNT],
}

/// No OCALL allows a nested ECALL: the host could otherwise re-enter code that holds a lock.
#[unsafe(export_name = "g_dyn_entry_table")]
static NESTING: NestingTable = NestingTable {
    ocall_count: frame::OCALL_COUNT,
    allowed: [0; frame::OCALL_COUNT],
};

/// Lets [`crate::export!`] insist on a service that threads can share.
pub fn shared<T: Sync>(service: &'static T) -> &'static T {
    service
}

/// Serves one ECALL and returns its `sgx_status_t`.
///
/// # Safety
/// Call this only inside an enclave, where the host's memory belongs to no Rust value.
pub unsafe fn ecall(frame: *mut u8, serve: impl Fn(&[u8]) -> Result<Vec<u8>, Status>) -> u32 {
    let outside = sgx_is_outside_enclave(frame, frame::SIZE) != 0;
    let Some(frame) = NonNull::new(frame).filter(|_| outside) else {
        return Status::INVALID_PARAMETER.code();
    };
    // SAFETY: the range is the host's memory, and at worst faults. LFENCE keeps speculation from
    // using the pointer before that check.
    let frame = unsafe {
        core::arch::x86_64::_mm_lfence();
        Frame::new(frame)
    };
    let result = receive(&frame).and_then(|request| send(&frame, &serve(&request)?));
    result.map_or_else(Status::code, |()| 0)
}

/// The application that runs this enclave. Whatever it answers may be a lie.
#[derive(Clone, Copy, Debug)]
pub struct Host;

impl Channel for Host {
    fn call(&self, request: &[u8]) -> Result<Vec<u8>, Status> {
        with_frame(|frame| {
            send(frame, request)?;
            ocall(frame::OCALL_REQUEST, frame)?;
            receive(frame)
        })
    }
}

/// Reads the message that starts in `frame`. The OCALLs reuse the frame.
fn receive(frame: &Frame) -> Result<Vec<u8>, Status> {
    let mut message = Vec::new();
    while !frame.take(&mut message)? {
        ocall(frame::OCALL_PULL, frame)?;
    }
    Ok(message)
}

/// Pushes `message` to the host, except for its last part, which stays in `frame`.
fn send(frame: &Frame, message: &[u8]) -> Result<(), Status> {
    let mut rest = frame.put(message);
    while !rest.is_empty() {
        ocall(frame::OCALL_PUSH, frame)?;
        rest = frame.put(rest);
    }
    Ok(())
}

pub(crate) fn ocall(index: u32, frame: &Frame) -> Result<(), Status> {
    // SAFETY: the runtime only hands the pointer to the host.
    Status::check(unsafe { sgx_ocall(index, frame.as_ptr()) })
}

pub(crate) fn with_frame<T>(work: impl FnOnce(&Frame) -> Result<T, Status>) -> Result<T, Status> {
    // SAFETY: the runtime returns null or host memory of that size, valid until sgx_ocfree.
    let start = NonNull::new(unsafe { sgx_ocalloc(frame::SIZE) }).ok_or(Status::OUT_OF_MEMORY)?;
    // SAFETY: as above.
    let result = work(&unsafe { Frame::new(start) });
    // SAFETY: the frame is no longer used, and `work` never allocates another.
    unsafe { sgx_ocfree() };
    result
}
