//! What this library takes from the enclave's C library.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ffi::c_void;

use crate::error::Error;

/// An `sgx_thread_mutex_t`.
type RawMutex = [u64; 5];

unsafe extern "C" {
    safe fn abort() -> !;
    safe fn __errno_location() -> *mut i32;
    safe fn memalign(alignment: usize, size: usize) -> *mut u8;
    fn free(memory: *mut u8);
    safe fn sgx_is_within_enclave(start: *const c_void, size: usize) -> i32;
    fn sgx_thread_mutex_init(mutex: *mut RawMutex, attributes: *const c_void) -> i32;
    fn sgx_thread_mutex_lock(mutex: *mut RawMutex) -> i32;
    fn sgx_thread_mutex_unlock(mutex: *mut RawMutex) -> i32;
}

pub fn set_errno(error: Error) {
    // SAFETY: the pointer leads to this thread's own errno.
    unsafe { *__errno_location() = error.0 };
}

pub fn is_within_enclave(start: *const c_void, size: usize) -> bool {
    sgx_is_within_enclave(start, size) != 0
}

/// A lock whose waiters sleep, since its holder makes OCALLs.
pub struct Mutex<T> {
    raw: UnsafeCell<RawMutex>,
    value: UnsafeCell<T>,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        let mut raw = RawMutex::default();
        // SAFETY: `raw` has the C type's size, and an unlocked mutex holds no pointer to itself.
        unsafe { sgx_thread_mutex_init(&mut raw, core::ptr::null()) };
        Self {
            raw: raw.into(),
            value: value.into(),
        }
    }

    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock makes the reference to the value unique while `action` runs.
        unsafe {
            if sgx_thread_mutex_lock(self.raw.get()) != 0 {
                abort();
            }
            let result = action(&mut *self.value.get());
            sgx_thread_mutex_unlock(self.raw.get());
            result
        }
    }
}

struct Heap;

// SAFETY: memalign gives null, or fresh memory of the size and alignment asked for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        memalign(layout.align().max(size_of::<usize>()), layout.size())
    }

    unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
        // SAFETY: the caller had it from `alloc`.
        unsafe { free(memory) }
    }
}

#[global_allocator]
static HEAP: Heap = Heap;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
