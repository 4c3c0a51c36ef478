//! Uses the machine as runtimes that were built for SGX hardware do: through Linux's ioctls, its
//! vDSO and ENCLU, with nothing of Motte's SDK. It runs under the monitor, in mode GU or HU.

mod cgroup;
mod cpuid;
mod enclave;
mod epc_limits;
mod evicted;
mod faults;
mod host_tables;
mod kernel;
mod limits;
mod loading;
mod occlum;
mod random;
mod sharing;
mod vdso;

use std::process::ExitCode;

fn main() -> ExitCode {
    let parts: Vec<String> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        eprintln!("usage: stock-interface PART...; main.rs lists the parts");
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
            "evicted" => evicted::check(),
            "environment" => limits::environment(),
            "buffer-on-disk" => limits::buffer_on_disk(),
            "locked-memory" => limits::locked_memory(),
            "quote-copy" => limits::quote_copy(),
            "neighbours" => sharing::neighbours(),
            "cgroup-limit" => sharing::cgroup_limit(),
            "swap" => sharing::swap(),
            "user-share" => sharing::user_share(),
            "container-share" => sharing::container_share(),
            "epc-limits" => epc_limits::check(),
            "batches" => sharing::batches(),
            "random" => random::check(),
            _ => panic!("there is no part '{part}'"),
        }
    }
    ExitCode::SUCCESS
}
