//! What `std` would provide: the allocator and the panic handler.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use motte_calls::frame::OCALL_PANIC;

use crate::Report;
use crate::boundary::{ocall, with_frame};

unsafe extern "C" {
    safe fn abort() -> !;
    fn memalign(alignment: usize, size: usize) -> *mut u8;
    fn realloc(block: *mut u8, size: usize) -> *mut u8;
    fn free(block: *mut u8);
}

/// What `malloc` and `realloc` guarantee.
const MALLOC_ALIGNMENT: usize = 16;

/// The trusted C library's heap, which C code in the same enclave shares.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: the C allocator is thread-safe and returns null or a block of the size and alignment.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a layout's alignment is a power of two.
        unsafe { memalign(layout.align().max(MALLOC_ALIGNMENT), layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller passes a block from this allocator.
        unsafe { free(block) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller passes a block from this allocator, its layout, and a size that is
        // valid with that alignment.
        unsafe {
            if layout.align() <= MALLOC_ALIGNMENT {
                return realloc(block, size);
            }
            let moved = memalign(layout.align(), size);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                free(block);
            }
            moved
        }
    }
}

/// The start of a panic's message. The heap may be what ran out.
struct Message {
    bytes: [u8; 512],
    length: usize,
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = &mut self.bytes[self.length..];
        let length = text.len().min(room.len());
        room[..length].copy_from_slice(&text.as_bytes()[..length]);
        self.length += length;
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    // A message can quote secrets, so only a debug enclave, which has none, shows it.
    if Report::of_this_enclave().is_ok_and(|report| report.is_debug()) {
        let mut message = Message {
            bytes: [0; 512],
            length: 0,
        };
        // Failing to show the message changes nothing.
        let _ = write!(message, "{info}");
        let _ = with_frame(|frame| {
            frame.put(&message.bytes[..message.length]);
            ocall(OCALL_PANIC, frame)
        });
    }
    abort()
}
