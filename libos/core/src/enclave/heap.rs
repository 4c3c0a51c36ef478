//! The kernel's heap, and the reservations that keep an allocation from ever failing.
//!
//! The EPC has no swap, and a failed allocation would end every process. So no system call starts unless
//! [`CALL_BOUND`] bytes are reserved for it, and one that needs more calls [`reserve`] first, and can fail
//! cleanly. Calls run one at a time and never sleep, so one reservation serves them all.
//!
//! The reservation is a block that is kept allocated. An allocation that finds no other memory frees it,
//! and the vCPU must then get it back with [`is_short`] and [`reserve`] before it starts another call.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Release;

use motte_x86::pte::{ACCESSED, DIRTY, NO_EXECUTE, PRESENT, WRITABLE};
use talc::{ErrOnOom, Span, Talc};

use super::{DIRECT_MAP, mmu, physical, vcpu};
use crate::page_table::make_entry;
use crate::{Frame, OutOfMemory, PAGE, PAGE_SIZE};

/// What any one call may allocate without asking.
pub const CALL_BOUND: usize = 128 << 10;

pub(super) const START: u64 = DIRECT_MAP + (320 << 30);
const END: u64 = START + (128 << 30);
const GROWTH: usize = 64 << 10;
/// Twice the bound, for the allocator's own overhead, and for the killing of a process.
const RESERVATION: Layout = Layout::new::<[u64; 2 * CALL_BOUND / 8]>();

struct Heap {
    talc: Talc<ErrOnOom>,
    /// What `talc` manages, from `START` on.
    span: Span,
    mapped_end: u64,
    reservation: Option<NonNull<u8>>,
}

struct Allocator(UnsafeCell<Heap>);

// SAFETY: only the holder of the kernel's lock allocates.
unsafe impl Sync for Allocator {}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(UnsafeCell::new(Heap {
    talc: Talc::new(ErrOnOom),
    span: Span::empty(),
    mapped_end: START,
    reservation: None,
}));

/// `work` must not allocate through Rust's allocator.
#[inline(always)]
fn with_heap<T>(work: impl FnOnce(&mut Heap) -> T) -> T {
    // SAFETY: the lock is held, and this file's callers keep the rule above.
    work(unsafe { &mut *ALLOCATOR.0.get() })
}

impl Heap {
    fn map_page(&mut self) -> Result<(), OutOfMemory> {
        // SAFETY: the kernel's tables are never freed.
        let entry = unsafe { make_entry(mmu::kernel_root(), self.mapped_end) }?;
        let frame = physical(Frame::recycled()?.into_offset());
        entry.store(
            frame | PRESENT | WRITABLE | ACCESSED | DIRTY | NO_EXECUTE,
            Release,
        );
        self.mapped_end += PAGE;
        Ok(())
    }

    /// Takes no frame unless there are enough, since the heap never gives one back.
    fn grow(&mut self, size: usize) -> Result<(), OutOfMemory> {
        let pages = size
            .saturating_add(PAGE_SIZE)
            .max(GROWTH)
            .div_ceil(PAGE_SIZE);
        if pages > crate::pool::total_and_free().1 || pages as u64 > (END - self.mapped_end) / PAGE
        {
            return Err(OutOfMemory);
        }
        let result = (0..pages).try_for_each(|_| self.map_page());
        let span = Span::new(START as *mut u8, self.mapped_end as *mut u8);
        // SAFETY: the span is mapped, holds the old one, and is used for nothing else.
        self.span = unsafe {
            match self.span.is_empty() {
                true => self.talc.claim(span).or(Err(OutOfMemory))?,
                false => self.talc.extend(self.span, span),
            }
        };
        result
    }

    #[inline]
    fn allocate(&mut self, layout: Layout) -> Result<NonNull<u8>, OutOfMemory> {
        loop {
            // SAFETY: no layout here is empty.
            match unsafe { self.talc.malloc(layout) } {
                Ok(block) => return Ok(block),
                Err(()) => self.grow(layout.size() + layout.align())?,
            }
        }
    }

    #[cold]
    fn allocate_from_reservation(&mut self, layout: Layout) -> *mut u8 {
        if let Some(block) = self.reservation.take() {
            // SAFETY: it was allocated with this layout.
            unsafe { self.talc.free(block, RESERVATION) };
        }
        vcpu::feign_interrupt();
        self.allocate(layout)
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: `talc` hands out each byte of the heap once.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        with_heap(|heap| match heap.allocate(layout) {
            Ok(block) => block.as_ptr(),
            Err(OutOfMemory) => heap.allocate_from_reservation(layout),
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        with_heap(|heap| unsafe { heap.talc.free(NonNull::new_unchecked(block), layout) });
    }
}

pub(super) fn set_up() {
    if reserve(0).is_err() {
        super::panic::refuse_host("motte: the host has no enclave memory (EPC) to start with");
    }
}

/// Whether the reservation has been used.
#[inline]
pub fn is_short() -> bool {
    with_heap(|heap| heap.reservation.is_none())
}

/// Makes sure that `size` bytes can be allocated now, in one block, and `CALL_BOUND` after them.
#[inline]
pub fn reserve(size: usize) -> Result<(), OutOfMemory> {
    with_heap(|heap| {
        if heap.reservation.is_none() {
            heap.reservation = Some(heap.allocate(RESERVATION)?);
        }
        if size > CALL_BOUND / 8 {
            let layout = Layout::from_size_align(size, 64).or(Err(OutOfMemory))?;
            let block = heap.allocate(layout)?;
            // SAFETY: it was just allocated.
            unsafe { heap.talc.free(block, layout) };
        }
        Ok(())
    })
}

/// A system call starts. Only the other back end checks its bound.
#[inline(always)]
pub fn begin_call() {}

#[inline(always)]
pub fn end_call(_number: u64) {}
