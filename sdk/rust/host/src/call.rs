//! The application's end of [`motte_calls::frame`].

use std::any::Any;
use std::borrow::Cow;
use std::cell::Cell;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};

use motte_calls::Status;
use motte_calls::frame::{self, Frame};

use crate::Enclave;

unsafe extern "C" {
    fn sgx_ecall(id: u64, index: i32, table: &OcallTable, argument: *mut u8) -> u32;
    safe fn motte_buffer_of(id: u64) -> Buffer;
    fn motte_buffer_alloc(id: u64, size: usize) -> *mut u8;
    fn motte_buffer_free(id: u64, block: *mut u8);
}

/// `motte_buffer_t`.
#[repr(C)]
struct Buffer {
    base: usize,
    size: usize,
}

impl Buffer {
    /// An enclave without a buffer shares all memory, so no pointer of its own is off limits.
    fn allows_frame_at(&self, start: usize) -> bool {
        let end = start.wrapping_sub(self.base).checked_add(frame::SIZE);
        self.size == 0 || end.is_some_and(|end| end <= self.size)
    }
}

#[repr(C)]
struct OcallTable {
    count: usize,
    bridges: [unsafe extern "C" fn(*mut u8) -> u32; frame::OCALL_COUNT],
}

static OCALLS: OcallTable = OcallTable {
    count: frame::OCALL_COUNT,
    bridges: [bridge::<0>, bridge::<1>, bridge::<2>, bridge::<3>],
};

/// An ECALL in progress.
struct Call<'a> {
    enclave: &'a Enclave,
    buffer: Buffer,
    outgoing: Cow<'a, [u8]>,
    sent: usize,
    incoming: Vec<u8>,
    /// A panic cannot unwind through the enclave, so it waits here for the ECALL to return.
    panic: Option<Box<dyn Any + Send>>,
}

thread_local! {
    /// The innermost `Call` of this thread.
    static CURRENT: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) };
}

pub fn ecall(enclave: &Enclave, request: &[u8]) -> Result<Vec<u8>, Status> {
    // SAFETY: this returns null or a block of that size, which the enclave can reach.
    let block = unsafe { motte_buffer_alloc(enclave.id, frame::SIZE) };
    // SAFETY: the block is freed only after the frame's last use.
    let frame = unsafe { Frame::new(NonNull::new(block).ok_or(Status::OUT_OF_MEMORY)?) };
    let mut call = Call {
        enclave,
        buffer: motte_buffer_of(enclave.id),
        outgoing: request.into(),
        sent: 0,
        incoming: Vec::new(),
        panic: None,
    };
    call.put_next(&frame);

    let outer = CURRENT.replace((&raw mut call).cast());
    // SAFETY: the table and the frame are what `motte-enclave` expects.
    let status = unsafe { sgx_ecall(enclave.id, frame::ECALL, &OCALLS, block) };
    CURRENT.set(outer);

    let reply = Status::check(status).and_then(|()| call.take_last(&frame));
    // SAFETY: the block came from motte_buffer_alloc.
    unsafe { motte_buffer_free(enclave.id, block) };
    if let Some(payload) = call.panic {
        panic::resume_unwind(payload);
    }
    reply
}

/// # Safety
/// Only the runtime calls this, with the argument of an OCALL.
unsafe extern "C" fn bridge<const INDEX: u32>(argument: *mut u8) -> u32 {
    // SAFETY: a non-null CURRENT is a `Call` whose `ecall` waits further up this thread's stack.
    // An ECALL that a handler makes has a `Call` of its own.
    let Some(call) = (unsafe { CURRENT.get().cast::<Call>().as_mut() }) else {
        return Status::UNEXPECTED.code();
    };
    let allowed = call.buffer.allows_frame_at(argument.addr());
    let Some(start) = NonNull::new(argument).filter(|_| allowed) else {
        return Status::INVALID_PARAMETER.code();
    };
    // SAFETY: the frame is in the enclave's buffer, or the enclave could write there itself.
    let frame = unsafe { Frame::new(start) };
    let result = panic::catch_unwind(AssertUnwindSafe(|| call.ocall(INDEX, &frame)));
    let result = result.unwrap_or_else(|payload| {
        call.panic = Some(payload);
        Err(Status::UNEXPECTED)
    });
    result.map_or_else(Status::code, |()| 0)
}

impl Call<'_> {
    fn ocall(&mut self, index: u32, frame: &Frame) -> Result<(), Status> {
        match index {
            frame::OCALL_PULL => self.put_next(frame),
            frame::OCALL_PUSH => _ = self.take(frame)?,
            frame::OCALL_REQUEST => {
                let request = self.take_last(frame)?;
                self.outgoing = (self.enclave.serve)(&request)?.into();
                self.sent = 0;
                self.put_next(frame);
            }
            _ => {
                let mut text = Vec::new();
                frame.take(&mut text)?;
                eprintln!("enclave {}", String::from_utf8_lossy(&text));
            }
        }
        Ok(())
    }

    fn put_next(&mut self, frame: &Frame) {
        self.sent = self.outgoing.len() - frame.put(&self.outgoing[self.sent..]).len();
    }

    /// A message that fails halfway must not become the start of the next one.
    fn take(&mut self, frame: &Frame) -> Result<bool, Status> {
        frame
            .take(&mut self.incoming)
            .inspect_err(|_| self.incoming.clear())
    }

    fn take_last(&mut self, frame: &Frame) -> Result<Vec<u8>, Status> {
        let is_last = self.take(frame)?;
        let message = mem::take(&mut self.incoming);
        is_last.then_some(message).ok_or(Status::INVALID_PARAMETER)
    }
}
