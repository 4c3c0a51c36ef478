//! What an enclave signed with `<IsolationMode>p</IsolationMode>` can do in its own ring 0.
//!
//! These are the functions of `motte_privileged.h`, which gives the details. Addresses and sizes
//! of pages are multiples of [`PAGE_SIZE`]. A change to a page holds at once for the calling
//! thread, and for another from its next ECALL or [`refresh`].

#![no_std]

use core::ffi::{c_int, c_void};
use core::fmt;
use core::ops::{BitOr, ControlFlow};
use core::ptr::{self, null_mut};

pub const PAGE_SIZE: usize = 4096;
/// Addresses from here on are free for [`map`].
pub const ALIAS_BASE: usize = 0xffff_8000_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The enclave does not run in mode p.
    NotPrivileged,
    InvalidParameter,
    /// The heap has no room for a page table.
    OutOfMemory,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotPrivileged => "the enclave does not run in mode p",
            Self::InvalidParameter => "a range is misaligned, unmapped or not the enclave's",
            Self::OutOfMemory => "the heap has no room for a page table",
        })
    }
}

impl core::error::Error for Error {}

pub type Result<T> = core::result::Result<T, Error>;

fn check(status: u32) -> Result<()> {
    match status {
        0 => Ok(()),
        3 => Err(Error::OutOfMemory),
        8 => Err(Error::NotPrivileged),
        _ => Err(Error::InvalidParameter),
    }
}

/// Writing and executing imply reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Rights(u32);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const EXECUTE: Self = Self(4);
    /// Ring 3 has the other rights too.
    pub const USER: Self = Self(8);
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8_to_r15: [u64; 8],
    pub rflags: u64,
    pub rip: u64,
}

/// What a fault handler sees. It resumes with the `registers` that it leaves here.
#[repr(C)]
#[non_exhaustive]
pub struct Fault {
    pub registers: Registers,
    pub vector: u32,
    kind: u32,
    /// Of a page fault.
    pub address: u64,
    pub error_code: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Verdict {
    /// Leave the fault to the handlers of `sgx_register_exception_handler`.
    Decline = 0,
    Resume = -1,
}

pub type FaultHandler = extern "C" fn(&mut Fault) -> Verdict;

/// A thread in ring 3.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct User {
    pub registers: Registers,
    pub fs_base: u64,
    vector: u32,
    error_code: u32,
    address: u64,
}

/// Why ring 3 stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The handler of a system call said so.
    Asked,
    Fault {
        vector: u32,
        error_code: u32,
        address: u64,
    },
}

type SyscallHandler = unsafe extern "C" fn(&mut User, *mut c_void) -> c_int;

unsafe extern "C" {
    fn motte_protect(address: *const u8, size: usize, rights: Rights) -> u32;
    fn motte_map(address: *const u8, source: *const u8, size: usize, rights: Rights) -> u32;
    fn motte_unmap(address: *const u8, size: usize) -> u32;
    fn motte_dirty_pages(address: usize, size: usize, bitmap: *mut u64, clear: c_int) -> u32;
    safe fn motte_refresh() -> u32;
    fn motte_set_fault_handler(vector: u32, handler: Option<FaultHandler>) -> u32;
    fn motte_user_run(user: &mut User, handler: SyscallHandler, argument: *mut c_void) -> u32;
    safe fn motte_user_may(address: u64, size: usize, rights: Rights) -> c_int;
    safe fn motte_interrupt_count(count: &mut u64) -> u32;
    safe fn motte_check_interrupts(guard: &mut InterruptGuard) -> u32;
}

/// Sets the rights of mapped pages.
///
/// # Safety
///
/// The pages are the caller's own. With [`Rights::USER`], ring 3 can read or change all of them.
pub unsafe fn protect(address: *const u8, size: usize, rights: Rights) -> Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { motte_protect(address, size, rights) })
}

/// Makes `address` show the memory that the enclave was loaded with at `source`.
///
/// # Safety
///
/// Both ranges are the caller's own. The compiler does not know that they are now one.
pub unsafe fn map(
    address: *const u8,
    source: *const u8,
    size: usize,
    rights: Rights,
) -> Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { motte_map(address, source, size, rights) })
}

/// # Safety
///
/// The pages are the caller's own.
pub unsafe fn unmap(address: *const u8, size: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { motte_unmap(address, size) })
}

/// Sets bit N of `bitmap` if page N was written. With `clear`, the pages then count as clean.
pub fn dirty_pages(address: *const u8, size: usize, bitmap: &mut [u64], clear: bool) -> Result<()> {
    if bitmap.len() < size.div_ceil(64 * PAGE_SIZE) {
        return Err(Error::InvalidParameter);
    }
    // SAFETY: the bitmap is large enough, and no mapping changes.
    check(unsafe { motte_dirty_pages(address.addr(), size, bitmap.as_mut_ptr(), clear.into()) })
}

/// Starts tracking writes to these pages.
pub fn mark_clean(address: *const u8, size: usize) -> Result<()> {
    // SAFETY: no mapping changes.
    check(unsafe { motte_dirty_pages(address.addr(), size, null_mut(), 1) })
}

/// Makes the calling thread see every change that other threads have made.
pub fn refresh() -> Result<()> {
    check(motte_refresh())
}

/// # Safety
///
/// The handler is sound wherever it interrupts, as a signal handler must be.
pub unsafe fn set_fault_handler(vector: u32, handler: Option<FaultHandler>) -> Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { motte_set_fault_handler(vector, handler) })
}

impl User {
    pub fn new(registers: Registers) -> Self {
        Self {
            registers,
            ..Self::default()
        }
    }

    /// Runs ring 3 until it faults, or until `on_syscall` breaks. It reaches only the pages that
    /// have been given [`Rights::USER`].
    pub fn run<F: FnMut(&mut Self) -> ControlFlow<()>>(
        &mut self,
        mut on_syscall: F,
    ) -> Result<Stop> {
        const STOPPED: u32 = 256;
        unsafe extern "C" fn serve<F: FnMut(&mut User) -> ControlFlow<()>>(
            user: &mut User,
            closure: *mut c_void,
        ) -> c_int {
            // SAFETY: `run` passes its closure.
            unsafe { (*closure.cast::<F>())(user).is_break().into() }
        }
        // SAFETY: the handler gets the argument that it expects.
        check(unsafe { motte_user_run(self, serve::<F>, ptr::from_mut(&mut on_syscall).cast()) })?;
        Ok(match *self {
            Self {
                vector: STOPPED, ..
            } => Stop::Asked,
            Self {
                vector,
                error_code,
                address,
                ..
            } => Stop::Fault {
                vector,
                error_code,
                address,
            },
        })
    }
}

/// Whether ring 3 has these rights on every byte of a range.
pub fn user_may(address: u64, size: usize, rights: Rights) -> bool {
    motte_user_may(address, size, rights) != 0
}

/// How often Linux has taken the CPU from the calling thread's TCS.
pub fn interrupt_count() -> Result<u64> {
    let mut count = 0;
    check(motte_interrupt_count(&mut count)).map(|()| count)
}

/// Watches for too many interrupts between two checks.
#[repr(C)]
pub struct InterruptGuard {
    limit: u64,
    alarm: Option<extern "C" fn(interrupts: u64)>,
    state: [u64; 2],
}

impl InterruptGuard {
    /// Without an `alarm`, passing the limit aborts the enclave.
    pub const fn new(limit: u64, alarm: Option<extern "C" fn(interrupts: u64)>) -> Self {
        Self {
            limit,
            alarm,
            state: [0; 2],
        }
    }

    /// Call it after each fixed amount of work. The first call only takes note.
    pub fn check(&mut self) -> Result<()> {
        check(motte_check_interrupts(self))
    }
}
