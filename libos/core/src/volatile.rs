//! Bytes that a process or the host may change at any moment.
//!
//! Rust's slices promise that nobody does, so such bytes are never borrowed as one. They can only be
//! copied, by instructions that the compiler can neither repeat nor look into.

use core::arch::asm;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::AtomicU64;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Bytes that can be read for `'a`.
#[derive(Clone, Copy)]
pub struct Volatile<'a> {
    start: *const u8,
    length: usize,
    lifetime: PhantomData<&'a [u8]>,
}

/// Bytes that can be read and written for `'a`.
#[derive(Clone, Copy)]
pub struct VolatileMut<'a>(Volatile<'a>);

/// # Safety
/// Both ranges are valid.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "rep movsq", "mov ecx, {rest:e}", "rep movsb",
            rest = in(reg) length % 8,
            inout("rcx") length / 8 => _, inout("rsi") from => _, inout("rdi") to => _,
            options(nostack, preserves_flags),
        );
    }
}

impl Volatile<'_> {
    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// Panics like a slice.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length);
        let start = self.start.wrapping_add(range.start);
        Self {
            start,
            length: range.end - range.start,
            ..self
        }
    }

    #[inline]
    pub fn skip(self, count: usize) -> Self {
        self.slice(count..self.length)
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline]
    pub fn take(self, count: usize) -> Self {
        Self {
            length: self.length.min(count),
            ..self
        }
    }

    /// A copy of the value at the start. Panics if there are too few bytes.
    #[inline]
    pub fn read<T: FromBytes>(self) -> T {
        assert!(size_of::<T>() <= self.length);
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the length was checked, and any bytes are a valid T.
        unsafe {
            copy(self.start, value.as_mut_ptr().cast(), size_of::<T>());
            value.assume_init()
        }
    }
}

impl<'a> VolatileMut<'a> {
    /// # Safety
    /// The bytes are valid for `'a`, and nothing borrows them as plain data meanwhile.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self(Volatile {
            start,
            length,
            lifetime: PhantomData,
        })
    }

    #[inline]
    pub fn read_only(self) -> Volatile<'a> {
        self.0
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.length
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self(self.0.skip(count))
    }

    #[inline]
    pub fn take(self, count: usize) -> Self {
        Self(self.0.take(count))
    }

    /// Copies as many bytes as both have, and returns their number.
    #[inline]
    pub fn copy_from(self, from: Volatile) -> usize {
        let length = self.len().min(from.length);
        // SAFETY: both have that many.
        unsafe { copy(from.start, self.0.start.cast_mut(), length) };
        length
    }

    /// Puts a value at the start. Panics if there are too few bytes.
    #[inline]
    pub fn write<T: IntoBytes + Immutable>(self, value: &T) {
        self.slice(0..size_of::<T>())
            .copy_from(value.as_bytes().into());
    }

    #[inline]
    pub fn zero(self) {
        // SAFETY: it writes just these bytes.
        unsafe {
            asm!(
                "rep stosq", "mov ecx, {rest:e}", "rep stosb",
                rest = in(reg) self.len() % 8, in("rax") 0u64,
                inout("rcx") self.len() / 8 => _, inout("rdi") self.0.start => _,
                options(nostack, preserves_flags),
            );
        }
    }
}

impl<'a> From<&'a [u8]> for Volatile<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr(),
            length: bytes.len(),
            lifetime: PhantomData,
        }
    }
}

impl<'a> From<&'a mut [u8]> for VolatileMut<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the exclusive borrow lasts for 'a.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }
}

impl<'a> From<&'a [AtomicU64]> for VolatileMut<'a> {
    #[inline]
    fn from(words: &'a [AtomicU64]) -> Self {
        // SAFETY: atomic words may be written through a shared borrow.
        unsafe { Self::new(words.as_ptr().cast_mut().cast(), size_of_val(words)) }
    }
}
