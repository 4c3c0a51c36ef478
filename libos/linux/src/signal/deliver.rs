//! Taking a signal.

use libos_task::Errno;
use linux_raw_sys::general::{SA_NODEFER, SA_RESETHAND, SA_RESTART};

use super::{Action, Signal, SignalInfo, SignalSet, frame};
use crate::call::Call;
use crate::process::Status;
use crate::syscall::trace;

const SYSCALL_LENGTH: u64 = 2;

/// Returns false if no signal is left that the thread does not block.
pub fn deliver_next(call: &mut Call) -> bool {
    let Some(info) = call
        .thread
        .take_signal(SignalSet::ALL - call.thread.blocked_signals())
    else {
        return false;
    };
    let (signal, action) = (info.signal, call.process.action(info.signal));
    trace::signal(call, signal);
    if action.discards(signal) {
    } else if !action.is_default() {
        run_handler(call, &info, &action);
    } else if !SignalSet::STOPPING.contains(signal) {
        call.process.exit(Status::Killed(signal));
    } else if signal == Signal::STOP || !call.process.group().is_orphaned() {
        call.process.stop(signal);
    }
    true
}

fn run_handler(call: &mut Call, info: &SignalInfo, action: &Action) {
    let (thread, has) = (call.thread, |flag: u32| action.flags & u64::from(flag) != 0);
    let mut registers = call.context.registers();
    match thread.continuation.suspension.take() {
        Some(Errno::ERESTARTSYS) if has(SA_RESTART) => registers.rip -= SYSCALL_LENGTH,
        Some(Errno::ERESTARTNOINTR) => registers.rip -= SYSCALL_LENGTH,
        Some(_) => registers.gprs.rax = u64::from(Errno::EINTR.number()).wrapping_neg(),
        None => {}
    }
    thread.end_call();
    call.context.set_registers(&registers);
    if has(SA_RESETHAND) {
        call.process.set_action(
            info.signal,
            Action {
                handler: 0,
                ..*action
            },
        );
    }
    let mask_to_restore = thread
        .signals
        .saved
        .take()
        .unwrap_or(thread.blocked_signals());
    if frame::push(call, info, action, mask_to_restore).is_ok() {
        let own = if has(SA_NODEFER) {
            SignalSet::NONE
        } else {
            info.signal.into()
        };
        thread.block_signals(thread.blocked_signals() | action.mask | own);
    } else if info.signal == Signal::SEGV {
        call.process.exit(Status::Killed(Signal::SEGV));
    } else {
        thread.force(SignalInfo::from_kernel(Signal::SEGV));
    }
}
