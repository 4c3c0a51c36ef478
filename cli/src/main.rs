//! The `motte` command. It parses the arguments, reads and writes the user's files, and prints. The
//! work is done by the libraries beside it and in `attestation/`.

mod aesm;
mod approve;
mod child;
mod enroll;
mod epc_limit;
mod exec;
mod launch;
mod manual;
mod new;
mod policy;
mod quote_file;
mod run;
mod self_test;
mod signature;
mod status;
mod tls_server;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use motte_common::control::Control;
use motte_common::{output, process};
use motte_quoting::Monitor;

/// SGX enclaves on any AMD or Intel server
#[derive(Parser)]
#[command(name = "motte", version)]
enum Command {
    /// Run a command on an emulated server, under the monitor
    Vm(Box<motte_vm::Options>),
    /// Run an unchanged Linux program, or a built application, in an enclave
    Run(run::Options),
    /// Make a signed application from a container image or a folder
    Build(Box<libos_application::build::Options>),
    /// Show what a built application is, and what it may do
    Inspect(libos_application::inspect::Options),
    /// Run a command, choosing how its enclaves are isolated
    Exec(exec::Options),
    /// Create a small project that builds and runs
    New(new::Options),
    /// Show what runs
    Status(status::Options),
    /// Limit the enclave memory of a cgroup
    EpcLimit(epc_limit::Options),
    /// Show why the monitor cannot run here, and the fixes
    Doctor,
    /// Have this machine launch the monitor at each boot
    Setup(Box<motte_setup::Options>),
    /// Build the boot image for other machines, or show what one measures
    #[command(subcommand)]
    Image(motte_setup::image::Command),
    /// Try enclaves on this machine, and write a report
    SelfTest(self_test::Options),
    /// Start the monitor beneath the running Linux
    Launch(launch::Options),
    /// Offer enclaves, if this launch has the keys of the last; else name what changed
    Keys(motte_keys::Options),
    /// Stop the monitor
    Unload,
    /// Print the monitor's log
    Log,
    /// Print a policy that accepts an enclave on this machine as it is now booted
    Policy(policy::Options),
    /// Check a quote against a policy
    Verify(verify::Options),
    /// Give quotes to stock SGX runtimes, on the socket of Intel's AESM
    Aesm(aesm::Options),
    /// Have an authority certify this machine's TPM
    #[command(subcommand)]
    Enroll(enroll::Command),
    /// Let a new kernel or monitor open the sealed data, before rebooting into it
    #[command(subcommand)]
    Approve(approve::Command),
    /// Have the TPM quote the launch again; `motte launch` does it once
    Evidence,
    /// Close the launch's PCR, where an initramfs does not launch
    Cap,
    /// Write the manual pages and the shells' completions
    #[command(hide = true)]
    Manual(manual::Options),
    /// The part of `motte vm` that runs inside the emulated server
    #[command(hide = true)]
    VmAgent(motte_vm::agent::Options),
}

fn main() -> ExitCode {
    process::exit_code(run(Command::parse()))
}

fn run(command: Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Vm(options) => options.run(),
        Command::Run(options) => run::run(&options),
        Command::Build(options) => options.run().map(done),
        Command::Inspect(options) => options.run().map(done),
        Command::Exec(options) => options.run(),
        Command::New(options) => options.run(),
        Command::Status(options) => options.run(),
        Command::EpcLimit(options) => options.run().map(done),
        Command::Doctor => motte_setup::doctor::run(),
        Command::Setup(options) => options.run(),
        Command::Image(command) => command.run().map(done),
        Command::SelfTest(options) => options.run(),
        Command::Manual(options) => options.run(),
        Command::Launch(options) => options.run(),
        Command::Keys(options) => options.run().map(done),
        Command::Unload => Control::open()?.unload().map(done),
        Command::Log => output::print(Control::open()?.log()?).map(done),
        Command::Policy(options) => options.run(),
        Command::Verify(options) => options.run(),
        Command::Aesm(options) => options.run(),
        Command::Enroll(command) => command.run(),
        Command::Approve(command) => command.run(),
        Command::Evidence => motte_launcher::evidence::publish(&Monitor::open()?).map(done),
        Command::Cap => motte_launcher::cap().map(done),
        Command::VmAgent(options) => options.run(),
    }
}
