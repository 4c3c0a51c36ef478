//! The kernel's lock.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use libos_abi::request::Request;

use super::{exit, mmu, switch, vcpu};

#[repr(align(64))]
struct Lock(AtomicU32);

static LOCK: Lock = Lock(AtomicU32::new(0));

/// Longer than most system calls take.
const SPINS: usize = 2000;

/// This form compiles to one BTS.
#[inline(always)]
fn try_acquire() -> bool {
    LOCK.0.fetch_or(1, Acquire) & 1 == 0
}

#[inline(always)]
pub fn acquire() {
    if !try_acquire() {
        wait();
    }
}

/// Linux may have descheduled the holder, perhaps for this very thread.
#[cold]
fn wait() {
    loop {
        for _ in 0..SPINS {
            if LOCK.0.load(Relaxed) == 0 && try_acquire() {
                return;
            }
            let vcpu = vcpu::current();
            if vcpu.must_unload.load(Relaxed) {
                vcpu.must_unload.store(false, Relaxed);
                mmu::load_kernel_table(vcpu);
            }
            spin_loop();
        }
        exit::call_host([Request::Yield.number().into(), 0, 0, 0]);
    }
}

/// # Safety
/// This vCPU holds the lock. Until it acquires it again, it runs no safe code of other crates, and touches
/// only its own page and the thread that it has loaded.
#[inline(always)]
pub unsafe fn release() {
    LOCK.0.store(0, Release);
}

/// `work` must touch nothing that the lock guards.
pub fn unlocked<T>(work: impl FnOnce() -> T) -> T {
    // Another vCPU may take over the thread, or drop its page table.
    switch::save_loaded();
    mmu::load_kernel_table(vcpu::current());
    // SAFETY: safe code holds the lock, and this crate's callers keep the rule above.
    unsafe { release() };
    let result = work();
    acquire();
    result
}

/// Lets other vCPUs run kernel code until `flag` is set, or for so many spins.
pub fn spin_unlocked(flag: &AtomicBool, spins: usize) {
    unlocked(|| {
        for _ in (0..spins).take_while(|_| !flag.load(Relaxed)) {
            spin_loop();
        }
    });
}
