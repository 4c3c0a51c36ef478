//! The command line.

use std::ffi::{OsStr, OsString};
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use libos_abi::layout::{CHUNK, MAX_MEMORY, MAX_VCPUS, MIN_MEMORY};
use libos_abi::{Manifest, Scheduler};
use motte_common::size::Size;

use crate::Publication;

const MOST_DEFAULT_CPUS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// The most memory that a PROGRAM gets [default: the size of the EPC]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, conflicts_with = "application")]
    pub memory: Option<u64>,
    /// How many CPUs a PROGRAM gets [default: this machine's, up to 8]
    #[arg(long, value_name = "N", value_parser = parse_cpus, conflicts_with = "application")]
    pub cpus: Option<u32>,
    /// How a PROGRAM's threads share the CPUs [default: fair]
    #[arg(long, value_name = "NAME", conflicts_with = "application")]
    scheduler: Option<SchedulerName>,
    /// Print each system call of a PROGRAM
    #[arg(long, conflicts_with = "application")]
    trace: bool,
    /// Let the host's HOSTPORT reach the program's PORT; may be repeated
    #[arg(long, value_name = "[ADDRESS:]HOSTPORT:PORT[/udp]")]
    pub publish: Vec<Publication>,
    /// Keep FILE's volume PATH in HOSTFILE, which is created if it is missing; may be repeated
    #[arg(long, value_name = "PATH=HOSTFILE", value_parser = binding_parser(), requires = "application")]
    pub volume: Vec<Binding>,
    /// Give FILE this content for a file that its manifest takes from the host [default: the host's PATH]
    #[arg(long, value_name = "PATH=HOSTFILE", value_parser = binding_parser(), requires = "application")]
    pub host_file: Vec<Binding>,
    /// An application from `motte build`
    #[arg(value_name = "FILE")]
    pub application: Option<PathBuf>,
    /// A program of this machine and its arguments; after FILE, further arguments if its manifest allows them
    #[arg(
        value_name = "PROGRAM",
        last = true,
        required_unless_present = "application"
    )]
    pub command: Vec<OsString>,
}

/// A path in the enclave, and the host's file for it.
#[derive(Clone)]
pub struct Binding {
    pub path: PathBuf,
    pub host_file: PathBuf,
}

fn binding_parser() -> impl TypedValueParser<Value = Binding> {
    OsStringValueParser::new().try_map(|text| {
        let parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
        match parts.map(OsStr::from_bytes).collect::<Vec<_>>()[..] {
            [path, host_file] if !path.is_empty() && !host_file.is_empty() => Ok(Binding {
                path: path.into(),
                host_file: host_file.into(),
            }),
            _ => {
                Err("it needs the path in the enclave and the host's file, as in /data=data.volume")
            }
        }
    })
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum SchedulerName {
    #[default]
    Fair,
    RoundRobin,
}

impl From<SchedulerName> for Scheduler {
    fn from(name: SchedulerName) -> Self {
        match name {
            SchedulerName::Fair => Self::Fair,
            SchedulerName::RoundRobin => Self::RoundRobin,
        }
    }
}

pub fn parse_memory(text: &str) -> Result<u64, String> {
    match text.parse()? {
        Size(size @ MIN_MEMORY..=MAX_MEMORY) => Ok(size / CHUNK * CHUNK),
        _ => Err(format!(
            "it must be from {} to {}",
            Size(MIN_MEMORY),
            Size(MAX_MEMORY)
        )),
    }
}

pub fn parse_cpus(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(count @ 1..=MAX_VCPUS) => Ok(count as u32),
        _ => Err(format!("it must be from 1 to {MAX_VCPUS}")),
    }
}

impl Options {
    /// For a program of the host's. `memory` is the option's value, or the caller's default for it.
    pub fn manifest(&self, memory: u64) -> Manifest {
        let available = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Manifest {
            version: Manifest::VERSION,
            vcpus: self
                .cpus
                .unwrap_or_else(|| available().min(MOST_DEFAULT_CPUS) as u32),
            memory: memory.clamp(MIN_MEMORY, MAX_MEMORY) / CHUNK * CHUNK,
            scheduler: Scheduler::from(self.scheduler.unwrap_or_default()).number(),
            trace: self.trace.into(),
            application_size: 0,
            is_quiet: 0,
        }
    }
}
