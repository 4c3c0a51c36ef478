//! The ECALLs of `sgx_edger8r.h`: finding the enclave, and a TCS for the calling thread.

use std::ffi::c_int;
use std::ptr;

use motte_abi::call::{Status, command};

use crate::call::Call;
use crate::host_thread::{self, HostThread};
use crate::pool::FREE;
use crate::{enclave::Enclave, registry, serve::OcallTable};

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_ecall(
    id: u64,
    index: c_int,
    ocalls: *const OcallTable,
    argument: usize,
) -> Status {
    let thread = HostThread::current();
    let Some(enclave) = registry::get(id) else {
        return Status::INVALID_ENCLAVE_ID;
    };
    // SAFETY: the arguments come from generated code.
    unsafe {
        on_last_tcs(&enclave, thread, index, ocalls, argument).unwrap_or_else(|| {
            std::hint::cold_path();
            ecall(&enclave, index, ocalls, argument, false)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_ecall_switchless(
    id: u64,
    index: c_int,
    ocalls: *const OcallTable,
    argument: usize,
) -> Status {
    let Some(enclave) = registry::get(id) else {
        return Status::INVALID_ENCLAVE_ID;
    };
    // SAFETY: the arguments come from generated code.
    unsafe { ecall(&enclave, index, ocalls, argument, true) }
}

/// A short cut through [`ecall`] for a thread that is in no other call, and finds the TCS as it
/// left it. If anything else is the case, this does nothing.
#[inline(always)]
unsafe fn on_last_tcs(
    enclave: &Enclave,
    thread: &HostThread,
    index: c_int,
    ocalls: *const OcallTable,
    argument: usize,
) -> Option<Status> {
    let is_usual = index >= 0
        && thread.call.get().is_null()
        && enclave.has_short_cut()
        && enclave.latest_ocalls() == ocalls;
    let id = thread.known_id().filter(|_| is_usual)?;
    let (door, seat) = enclave.door_and_seat(thread.hint.get())?;
    let holder = enclave.policy.idle_holder(id);
    seat.claim(holder, id).then_some(())?;
    let call = Call::new(enclave, door, thread, ocalls).releasing(seat, holder);
    // SAFETY: the caller's promise.
    Some(unsafe { call.run(thread, index.into(), argument, enclave.policy.flags) })
}

/// # Safety
///
/// The OCALL table is null or valid, and the argument suits the ECALL.
#[inline(never)]
unsafe fn ecall(
    enclave: &Enclave,
    index: c_int,
    ocalls: *const OcallTable,
    argument: usize,
    is_switchless: bool,
) -> Status {
    let command = i64::from(index);
    if command < 0 && command != command::SWITCHLESS {
        return Status::INVALID_FUNCTION;
    }
    enclave.remember_ocalls(ocalls);
    if let Some(workers) = enclave.switchless.get()
        && command >= 0
        // SAFETY: the caller's promise.
        && let Some(status) = unsafe { workers.offer(is_switchless, index, ocalls, argument) }
    {
        return status;
    }
    if let Err(status) = enclave.health() {
        return status;
    }
    let is_child = enclave.forks != host_thread::forks();
    if is_child && enclave.memory.has_buffer() {
        // The enclave sees only the parent's copy of the buffer.
        return Status::ENCLAVE_LOST;
    }
    let thread = HostThread::current();
    let outer = thread.calls().find(|call| ptr::eq(call.enclave, enclave));
    if let Some(outer) = outer.filter(|outer| outer.in_ocall.get()) {
        // SAFETY: the caller's promise, and the outer call holds the TCS.
        return unsafe {
            Call::new(enclave, outer.door, thread, ocalls).run(thread, command, argument, 0)
        };
    }
    let id = thread.id();
    let claim = || enclave.pool.claim(id, enclave.policy, thread.hint.get());
    let claim = match claim().map_or_else(|| enclave.claim_by_growing(&claim), Ok) {
        Ok(claim) => claim,
        Err(status) => return status,
    };
    thread.hint.set(claim.index);

    // A child may end without notice, and must not leave its parent short of threads.
    let may_stay = thread.can_bind.get() && !is_child && outer.is_none();
    let holder = if may_stay {
        enclave.policy.idle_holder(id)
    } else {
        FREE
    };
    let call = Call::root(enclave, claim.index, ocalls, holder);
    // SAFETY: the caller's promise.
    unsafe { call.run(thread, command, argument, claim.flags) }
}
