//! A counted reference to a page of memory.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::num::NonZero;
use core::sync::atomic::AtomicU32;

use crate::{OutOfMemory, PAGE_SIZE, VolatileMut, back_end, pool};

/// A page that processes may map, and so may be changing. The kernel keeps none of its own structures in
/// one that safe code can hold. Like an `Rc`, it is freed with its last clone.
#[derive(PartialEq, Eq)]
pub struct Frame(NonZero<u64>, PhantomData<*const ()>);

impl Frame {
    /// It holds what its last user left, so the caller must overwrite whatever a process will see.
    #[inline]
    pub fn recycled() -> Result<Self, OutOfMemory> {
        // SAFETY: the new frame's reference is the result's.
        pool::allocate().map(|offset| unsafe { Self::from_offset(offset) })
    }

    #[inline]
    pub fn zeroed() -> Result<Self, OutOfMemory> {
        Self::recycled().inspect(|frame| frame.bytes().zero())
    }

    #[inline]
    pub fn bytes(&self) -> VolatileMut<'_> {
        // SAFETY: the frame lives as long as `self`, and nothing borrows it as plain data.
        unsafe { VolatileMut::new(back_end::pointer(self.offset()), PAGE_SIZE) }
    }

    /// The aligned word at this offset in the frame.
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset < PAGE_SIZE && offset.is_multiple_of(4));
        // SAFETY: as for `bytes`, and the word lies in the frame.
        unsafe { AtomicU32::from_ptr(back_end::pointer(self.offset() + offset as u64).cast()) }
    }

    /// How many clones and page-table entries refer to it, with this one.
    #[inline]
    pub fn references(&self) -> u32 {
        // SAFETY: `self` is a reference.
        unsafe { pool::references(self.offset()) }.get()
    }

    /// From the enclave's base.
    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.0.get()
    }

    /// Keeps the reference.
    #[inline]
    pub(crate) fn into_offset(self) -> u64 {
        ManuallyDrop::new(self).offset()
    }

    /// # Safety
    /// The caller has a reference to that frame, which becomes the result's.
    #[inline]
    pub(crate) unsafe fn from_offset(offset: u64) -> Self {
        // SAFETY: the pool does not start at 0.
        Self(unsafe { NonZero::new_unchecked(offset) }, PhantomData)
    }

    /// # Safety
    /// Something has a reference to that frame.
    #[inline]
    pub(crate) unsafe fn share(offset: u64) -> Self {
        // SAFETY: the caller's promise, and the new reference is counted.
        unsafe {
            let count = pool::references(offset);
            count.set(
                count
                    .get()
                    .checked_add(1)
                    .expect("a frame has fewer references"),
            );
            Self::from_offset(offset)
        }
    }
}

impl Clone for Frame {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: `self` is a reference.
        unsafe { Self::share(self.offset()) }
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self` is a reference, and ends here.
        unsafe { pool::release(self.offset()) }
    }
}
