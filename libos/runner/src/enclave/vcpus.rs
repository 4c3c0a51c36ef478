//! One thread for each vCPU, which enters the enclave and serves its requests in turn.

use std::convert::Infallible;
use std::ffi::{c_int, c_void};

use anyhow::{Context, Result};
use motte_loader::bare::is_aep;
use rustix::thread::{MembarrierCommand, membarrier};

use super::load::Enclave;
use crate::Vcpu;
use crate::process::{Process, die_of, fail, set_action};

/// The enclave's exceptions arrive as signals at the AEP.
extern "C" fn handle_exception(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passes these two structures.
    let (info, context) = unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) };
    let was_sent_by_process = info.si_code <= 0;
    if was_sent_by_process || !is_aep(context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize) {
        die_of(signal);
    }
    // The kernel cannot own #DB, so a program's debug trap comes here. At the AEP this thread holds no
    // lock, and so it may do more than a handler usually can.
    if signal != libc::SIGTRAP {
        fail(format_args!(
            "the enclave's kernel has crashed, with signal {signal}"
        ));
    }
}

/// The kernel preempts at Linux's interrupts. A `nohz_full` CPU gets none, unless a timer counts CPU time.
fn keep_tick() {
    let (never, far_off) = (
        libc::timeval {
            tv_sec: 0,
            tv_usec: 0,
        },
        libc::timeval {
            tv_sec: 1 << 32,
            tv_usec: 0,
        },
    );
    let timer = libc::itimerval {
        it_interval: never,
        it_value: far_off,
    };
    // SAFETY: the call only reads the structure.
    unsafe { libc::setitimer(libc::ITIMER_VIRTUAL, &timer, std::ptr::null_mut()) };
}

fn run_one(process: &Process, enclave: &Enclave, index: usize) -> ! {
    let (vcpu, entry) = (
        Vcpu::new(index).unwrap_or_else(|error| fail(error)),
        enclave.entry(index),
    );
    let mut reply = [0; 4];
    loop {
        // SAFETY: only this thread has this index, and the enclave's host memory is `buffer`.
        let request = unsafe { entry.exchange(reply) };
        reply = process.serve(&vcpu, request, |request, argument| {
            enclave.serve(request, argument)
        });
    }
}

/// The calling thread becomes the first vCPU.
pub fn run(process: &'static Process, enclave: Enclave, count: usize) -> Result<Infallible> {
    let enclave = &*Box::leak(Box::new(enclave));
    // With a second thread, this would wait for an RCU grace period.
    membarrier(MembarrierCommand::RegisterPrivateExpedited).context("cannot use membarrier")?;
    keep_tick();
    for signal in [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGILL,
        libc::SIGFPE,
        libc::SIGTRAP,
    ] {
        set_action(signal, Some(handle_exception));
    }
    process.attach();
    for index in 1..count {
        let thread = std::thread::Builder::new().name(format!("vcpu{index}"));
        thread
            .spawn(move || run_one(process, enclave, index))
            .context("cannot start a thread for a vCPU")?;
    }
    run_one(process, enclave, 0)
}
