//! The fuzzers on the simulated kernel.

use std::backtrace::Backtrace;
use std::cell::OnceCell;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use libos_core::heap::{self, CountingAllocator};
use libos_fuzz::{Buffer, Campaign, End, Fuzzer, MockHost, Report, Run};
use motte_abi::sgx::{Attributes, SigStruct};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use zerocopy::FromZeros;

/// The enclave's has 128 KiB, and a debug build takes several times as much.
const STACK_SIZE: usize = 1 << 20;
/// In a report of the heap, this number stands for a call that has not ended, or for none.
const OUTSIDE_CALLS: u64 = 999;
const PATIENCE: Duration = Duration::from_secs(3);

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

thread_local! {
    static HOST: OnceCell<Arc<MockHost>> = const { OnceCell::new() };
}

/// Fuzz the kernel of `motte run`, without an enclave
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    campaign: Campaign,
}

/// The hook runs before a domain can catch the panic.
fn report_panics(is_verbose: bool) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let Some(host) = HOST.with(|host| host.get().cloned()) else {
            return report(panic);
        };
        if is_verbose {
            println!("{}", Backtrace::force_capture());
        }
        let text = panic.payload_as_str().unwrap_or_default();
        let place = panic.location().map_or(String::new(), ToString::to_string);
        host.end(End::Finding(match text.contains("more than it reserved") {
            true => format!("heap: {text}"),
            false => format!("panic: {text} at {place}"),
        }))
    }));
}

/// Does in the kernel's thread what the kernel must not.
fn trip(oracle: &str) {
    match oracle {
        "panic" => _ = libos_core::domain::call(|index: usize| [0][index], 1),
        "heap" => {
            heap::begin_call();
            std::hint::black_box(vec![0u8; heap::CALL_BOUND + 1]);
            heap::end_call(0);
        }
        "hang" => loop {
            std::hint::spin_loop();
        },
        _ => {}
    }
}

/// The kernel and its tracees take turns, which is several times as fast on one CPU.
fn stay_on_this_cpu() {
    let mut set = CpuSet::new();
    set.set(sched_getcpu());
    let _ = sched_setaffinity(None, &set);
}

fn perform(run: &Run) -> Result<Report> {
    let new_buffer = || Ok(Buffer(libos_core::test_settings().1));
    run.perform(new_buffer, |host, application| {
        let control = run.control.unwrap_or_default().to_owned();
        let vcpu = move || {
            stay_on_this_cpu();
            HOST.with(|own| _ = own.set(host.clone()));
            let mut sigstruct = SigStruct::new_zeroed();
            sigstruct.attributes.flags = Attributes::KSS;
            libos_core::simulate_application(&application, &sigstruct);
            let (manifest, buffer) = (*host.manifest(), host.buffer());
            let serve = move |words| {
                // The start and the host's completions must keep to the bound as well.
                heap::end_call(OUTSIDE_CALLS);
                host.serve(0, words, |_, _| Ok(()))
            };
            libos_core::simulate(manifest, buffer.0, serve);
            trip(&control);
            heap::begin_call();
            libos_linux::run_vcpu()
        };
        std::thread::Builder::new()
            .stack_size(STACK_SIZE)
            .spawn(vcpu)?;
        Ok(())
    })
}

/// A fault in the simulation could let the hostile process make Linux's own system calls.
fn ensure_no_network() -> Result<()> {
    let has_addresses = |table| {
        let text = std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        text.contains(['.', '0'])
    };
    ensure!(
        std::fs::exists("/proc/net/dev")?
            && !["fib_trie", "if_inet6"].into_iter().any(has_addresses),
        "this fuzzer runs only where there is no network; start it with `unshare --map-root-user --net`"
    );
    Ok(())
}

fn main() -> Result<ExitCode> {
    let Arguments { campaign } = Arguments::parse();
    if campaign.fuzzer == Fuzzer::SystemCalls {
        ensure_no_network()?;
    }
    report_panics(campaign.verbose);
    campaign.conduct(1, PATIENCE, &perform)
}
