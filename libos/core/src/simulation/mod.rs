//! The back end for tests: the kernel is a thread of an ordinary process, with one vCPU.
//!
//! Each thread that uses this crate has a kernel of its own. Its frames lie in a memory file, and the page
//! tables are the real ones. A traced process stands in for the MMU of each.

pub(crate) mod keys;
mod mmu;
mod tracee;

pub mod domain {
    //! See the enclave's back end.

    use std::panic::{AssertUnwindSafe, catch_unwind};

    use crate::Panicked;

    pub fn call<A: Copy, R: Copy>(function: fn(A) -> R, argument: A) -> Result<R, Panicked> {
        catch_unwind(AssertUnwindSafe(|| function(argument))).or(Err(Panicked))
    }
}

pub mod heap;

use std::arch::x86_64::__cpuid_count;
use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::ops::Deref;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use libos_abi::layout::{BUFFER_SIZE, CHUNK, FRAMES};
use libos_abi::request::Words;
use libos_abi::{Manifest, Scheduler};
use motte_abi::sgx::SigStruct;

#[cfg(feature = "cipher")]
pub(crate) use libos_cipher::libos_aes_gcm as aes_gcm;
pub(crate) use mmu::{Mmu, run, save};

use crate::OutOfMemory;

type Buffer = [AtomicU64; BUFFER_SIZE / 8];

/// The time between two interrupts.
const TICK: Duration = Duration::from_millis(4);

struct Machine {
    manifest: Manifest,
    memory: File,
    base: *mut u8,
    buffer: &'static Buffer,
    host: Box<dyn Fn(Words) -> Words>,
    next_tick: Cell<Instant>,
}

thread_local! {
    static MACHINE: OnceCell<&'static Machine> = const { OnceCell::new() };
    static APPLICATION: Cell<&'static [u8]> = const { Cell::new(&[]) };
}

impl Machine {
    fn new(
        manifest: Manifest,
        buffer: &'static Buffer,
        host: Box<dyn Fn(Words) -> Words>,
    ) -> &'static Self {
        assert_eq!(manifest.vcpus, 1, "simulation has one vCPU");
        let (memory, size) = (memory_file(), FRAMES + manifest.memory);
        memory.set_len(size).expect("a memory file can grow");
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, which is never removed.
        let base = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                size as usize,
                rights,
                libc::MAP_SHARED,
                memory.as_raw_fd(),
                0,
            )
        };
        assert!(base != libc::MAP_FAILED);
        let next_tick = Cell::new(Instant::now());
        Box::leak(Box::new(Self {
            manifest,
            memory,
            base: base.cast(),
            buffer,
            host,
            next_tick,
        }))
    }
}

fn memory_file() -> File {
    // SAFETY: the name is a C string, and the descriptor is new.
    unsafe {
        let descriptor = libc::memfd_create(c"libos".as_ptr(), libc::MFD_CLOEXEC);
        assert!(descriptor >= 0);
        File::from_raw_fd(descriptor)
    }
}

/// Gives this thread's kernel its settings and its host. Without this, it has 64 MiB and no host.
pub fn simulate(
    manifest: Manifest,
    buffer: &'static Buffer,
    host: impl Fn(Words) -> Words + 'static,
) {
    let is_first = MACHINE.with(|machine| {
        machine
            .set(Machine::new(manifest, buffer, Box::new(host)))
            .is_ok()
    });
    assert!(is_first, "this thread's kernel has started already");
}

/// Makes this thread's kernel that of a built application, with this encoded manifest.
pub fn simulate_application(application: &[u8], sigstruct: &SigStruct) {
    APPLICATION.set(application.to_vec().leak());
    keys::simulate_signature(sigstruct);
}

/// For tests: one vCPU, 64 MiB, and an empty buffer.
pub fn test_settings() -> (Manifest, &'static Buffer) {
    let manifest = Manifest {
        version: Manifest::VERSION,
        vcpus: 1,
        memory: 64 << 20,
        scheduler: Scheduler::Fair.number(),
        trace: 0,
        application_size: 0,
        is_quiet: 0,
    };
    let words: Vec<_> = (0..BUFFER_SIZE / 8).map(|_| AtomicU64::new(0)).collect();
    let buffer = (&*words.leak()).try_into().expect("it has that length");
    (manifest, buffer)
}

fn machine() -> &'static Machine {
    let without_host = || {
        let (manifest, buffer) = test_settings();
        Machine::new(
            manifest,
            buffer,
            Box::new(|request| panic!("no host serves {request:?}")),
        )
    };
    MACHINE.with(|machine| *machine.get_or_init(without_host))
}

pub fn manifest() -> &'static Manifest {
    &machine().manifest
}

pub fn application() -> &'static [u8] {
    APPLICATION.get()
}

#[cfg(feature = "cipher")]
pub(crate) fn take_vector_registers() {}

pub(crate) fn pointer(offset: u64) -> *mut u8 {
    machine().base.wrapping_add(offset as usize)
}

pub(crate) fn physical(offset: u64) -> u64 {
    offset
}

pub(crate) fn highest_address() -> u64 {
    u64::MAX
}

pub(crate) fn buffer() -> &'static Buffer {
    machine().buffer
}

pub(crate) fn add_chunk(_offset: u64) -> Result<(), OutOfMemory> {
    Ok(())
}

/// # Safety
/// No part of the chunk is in use.
pub(crate) unsafe fn remove_chunk(offset: u64) {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(pointer(offset).cast(), CHUNK as usize, libc::MADV_REMOVE) };
}

pub(crate) fn call_host(words: Words) -> Words {
    heap::uncounted(|| (machine().host)(words))
}

pub(crate) fn unlocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub fn spin_unlocked(_flag: &AtomicBool, _spins: usize) {}

pub fn index() -> usize {
    0
}

pub fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let result = __cpuid_count(leaf, subleaf);
    [result.eax, result.ebx, result.ecx, result.edx]
}

pub fn was_interrupted() -> bool {
    Instant::now() >= machine().next_tick.get()
}

pub fn take_interrupt() -> bool {
    let was_interrupted = was_interrupted();
    if was_interrupted {
        machine().next_tick.set(Instant::now() + TICK);
    }
    was_interrupted
}

/// A value that each thread's kernel has once. See [`kernel_local!`](crate::kernel_local).
pub struct KernelLocal<T: 'static>(pub fn() -> &'static T);

impl<T> KernelLocal<T> {
    pub fn leak(value: T) -> &'static T {
        heap::uncounted(|| Box::leak(Box::new(value)))
    }
}

impl<T> Deref for KernelLocal<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0()
    }
}

/// Declares statics that belong to the kernel, and that its lock guards.
#[macro_export]
macro_rules! kernel_local {
    ($($(#[$meta:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {$(
        $(#[$meta])*
        $visibility static $name: $crate::KernelLocal<$type> = $crate::KernelLocal(|| {
            extern crate std;
            std::thread_local!(static VALUE: &'static $type = $crate::KernelLocal::leak($value));
            VALUE.with(|value| *value)
        });
    )*};
}
