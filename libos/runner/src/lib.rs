//! The host's side of `motte run`: it loads the kernel into an enclave, and serves its requests.
//!
//! A [`Runner`] answers the requests of [`libos_abi`] with the host's sockets, files and standard streams.
//! [`process`] makes this whole process the stand-in for the program, with its signals, terminal and exit
//! status. [`enclave`] builds the enclave and runs its vCPUs. None of this is trusted by the kernel.

pub mod application;
mod buffer;
mod clock;
mod disks;
pub mod enclave;
mod files;
mod inodes;
mod mailbox;
mod options;
pub mod process;
mod publish;
pub mod quotes;
mod reactor;
mod runner;
mod stdio;

pub use buffer::Buffer;
pub use disks::Disk;
pub use options::{Binding, Options, SchedulerName, parse_cpus, parse_memory};
pub use publish::Publication;
pub use runner::{Outcome, Runner, Vcpu};

/// The word that stands for a count or an error in a reply.
fn reply_word(result: std::io::Result<usize>) -> u64 {
    match result {
        Ok(count) => count as u64,
        Err(error) => -error.raw_os_error().unwrap_or(libc::EIO) as u64,
    }
}

/// The runner's locks are poisoned only by a panic, which ends the process.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
