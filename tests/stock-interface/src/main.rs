//! Uses the machine as runtimes that were built for SGX hardware do: through Linux's ioctls, its
//! vDSO and ENCLU, with nothing of Motte's SDK. It runs under the monitor, in mode GU or HU.

mod cpuid;
mod enclave;
mod faults;
mod host_tables;
mod loading;
mod occlum;
mod vdso;

use std::process::ExitCode;

fn main() -> ExitCode {
    let parts: Vec<String> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        eprintln!("usage: stock-interface cpuid|loading|faults|occlum|quote|host-tables...");
        return ExitCode::from(2);
    }
    for part in parts {
        match &*part {
            "cpuid" => cpuid::check(),
            "loading" => loading::check(),
            "faults" => faults::check(),
            "occlum" => occlum::check(),
            "quote" => occlum::print_quote(),
            "host-tables" => host_tables::check(),
            _ => panic!("there is no part '{part}'"),
        }
    }
    ExitCode::SUCCESS
}
