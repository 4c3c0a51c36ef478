//! The command line.

use std::ffi::OsString;
use std::num::NonZero;

use libos_abi::layout::{CHUNK, MAX_MEMORY, MAX_VCPUS, MIN_MEMORY};
use libos_abi::{Manifest, Scheduler};
use motte_common::size::Size;

use crate::Publication;

const MOST_DEFAULT_CPUS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// The most memory that the program gets [default: the size of the EPC]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<u64>,
    /// How many CPUs the program gets [default: this machine's, up to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_VCPUS as i64))]
    pub cpus: Option<u32>,
    /// How the program's threads share the CPUs
    #[arg(long, value_name = "NAME", default_value = "fair")]
    scheduler: SchedulerName,
    /// Let the host's HOSTPORT reach the program's PORT; may be repeated
    #[arg(long, value_name = "[ADDRESS:]HOSTPORT:PORT[/udp]")]
    pub publish: Vec<Publication>,
    /// Print each system call
    #[arg(long)]
    trace: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchedulerName {
    Fair,
    RoundRobin,
}

fn parse_memory(text: &str) -> Result<u64, String> {
    match text.parse()? {
        Size(size @ MIN_MEMORY..=MAX_MEMORY) => Ok(size),
        _ => Err(format!(
            "it must be from {} to {}",
            Size(MIN_MEMORY),
            Size(MAX_MEMORY)
        )),
    }
}

impl Options {
    /// `memory` is the option's value, or the caller's default for it.
    pub fn manifest(&self, memory: u64) -> Manifest {
        let available = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let scheduler = match self.scheduler {
            SchedulerName::Fair => Scheduler::Fair,
            SchedulerName::RoundRobin => Scheduler::RoundRobin,
        };
        Manifest {
            version: Manifest::VERSION,
            vcpus: self
                .cpus
                .unwrap_or_else(|| available().min(MOST_DEFAULT_CPUS) as u32),
            memory: memory.clamp(MIN_MEMORY, MAX_MEMORY) / CHUNK * CHUNK,
            scheduler: scheduler.number(),
            trace: self.trace.into(),
        }
    }
}
