//! Turns the kernel's reports into quotes.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use motte_abi::sgx::Report;
use motte_quoting::{Monitor, Quoter, Simulation};
use zerocopy::FromBytes;

static SIMULATION: OnceLock<Simulation> = OnceLock::new();

/// For a process without a monitor. Its quotes claim no protection.
pub fn simulate() {
    SIMULATION.get_or_init(Simulation::default);
}

/// Replaces the report at the start of `transfer` by its quote, and returns that one's size.
pub(crate) fn serve(transfer: &mut [u8]) -> io::Result<usize> {
    let (report, _) = Report::read_from_prefix(transfer).or(Err(ErrorKind::InvalidInput))?;
    let quote = match SIMULATION.get() {
        Some(simulation) => simulation.quote(&report),
        None => Monitor::open().and_then(|monitor| monitor.quote(&report)),
    };
    // The program learns only of an error.
    let quote = quote.inspect_err(|error| {
        let _ = writeln!(io::stderr(), "motte: cannot quote the enclave: {error}");
    })?;
    io::Read::read(&mut &quote[..], transfer)
}
