//! The `motte` command. Each subcommand is a module with a `run`.

mod control;
mod doctor;
mod exec;
mod installation;
mod launch;
mod log;
mod mode;
mod new;
mod output;
mod region;
mod size;
mod status;
mod unload;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// SGX enclaves on any AMD or Intel server
#[derive(Parser)]
#[command(name = "motte", version)]
enum Command {
    /// Run a command on an emulated server, under the monitor
    Vm(vm::Options),
    /// Run a command, choosing how its enclaves are isolated
    Exec(exec::Options),
    /// Create a small project that builds and runs
    New(new::Options),
    /// Show what runs
    Status(status::Options),
    /// Show why the monitor cannot run here, and the fixes
    Doctor,
    /// Start the monitor beneath the running Linux
    Launch(launch::Options),
    /// Stop the monitor
    Unload,
    /// Print the monitor's log
    Log,
    /// The part of `motte vm` that runs inside the emulated server
    #[command(hide = true)]
    VmAgent(vm::agent::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Vm(options) => options.run(),
        Command::Exec(options) => options.run(),
        Command::New(options) => options.run(),
        Command::Status(options) => options.run(),
        Command::Doctor => doctor::run(),
        Command::Launch(options) => options.run(),
        Command::Unload => unload::run(),
        Command::Log => log::run(),
        Command::VmAgent(options) => options.run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("motte: {error:#}");
        ExitCode::FAILURE
    })
}
