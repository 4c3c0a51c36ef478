//! An ECALL: finding a TCS, entering, and serving OCALLs until the enclave returns.

use std::cell::Cell;
use std::ptr;

use motte_abi::call::{NEW_THREAD, Status, command, exit};

use crate::enclave::Enclave;
use crate::gate::{self, Exit};
use crate::host_thread::{self, HostThread};
use crate::{SIMULATION, crash, pool::Claim, simulation};

/// What `sgx_edger8r` generates for the application.
#[repr(C)]
pub struct OcallTable {
    count: usize,
    bridges: [Option<unsafe extern "C" fn(parameters: usize) -> Status>; 0],
}

/// An exception as Linux saw it. The monitor shows it only the page of a page fault.
#[derive(Clone, Copy)]
pub struct Fault {
    pub vector: u8,
    pub address: usize,
}

/// An ECALL in progress. It lives on the stack of the thread that makes it.
pub struct Call<'a> {
    pub enclave: &'a Enclave,
    /// Which TCS it runs on.
    pub index: usize,
    pub outer: *const Call<'static>,
    /// Whether the enclave is waiting for an OCALL. If not, host code runs on this thread only
    /// because a signal has interrupted the enclave.
    pub in_ocall: Cell<bool>,
    pub fault: Cell<Option<Fault>>,
    /// The latest fault that went to the enclave's handlers.
    pub delivered: Cell<Option<Fault>>,
}

/// One command for an enclave.
#[derive(Clone, Copy)]
pub struct Request {
    pub command: i64,
    pub argument: usize,
    pub flags: u64,
    pub ocalls: *const OcallTable,
}

/// Makes an ECALL from the calling thread.
///
/// # Safety
///
/// The request's OCALL table is null or valid, and its argument suits its command.
#[inline(always)]
pub unsafe fn ecall(enclave: &Enclave, mut request: Request) -> Status {
    if let Err(status) = enclave.health() {
        return status;
    }
    let thread = HostThread::current();
    let is_child = enclave.forks != host_thread::forks();
    if is_child && enclave.memory.has_buffer() {
        // The enclave sees only the parent's copy of the buffer.
        return Status::ENCLAVE_LOST;
    }
    let outer = thread.calls().find(|call| ptr::eq(call.enclave, enclave));
    if let Some(outer) = outer.filter(|outer| outer.in_ocall.get()) {
        // SAFETY: the caller's promise.
        return unsafe { nested(outer, thread, request) };
    }
    let id = thread.id();
    let (pool, binds) = (&enclave.pool, enclave.binds_threads);
    let claim = match pool.claim(id, binds, thread.hint.get()) {
        Some(claim) => claim,
        None => match enclave.claim_by_growing(&move || pool.claim(id, binds, 0)) {
            Ok(claim) => claim,
            Err(status) => return status,
        },
    };
    thread.hint.set(claim.index);
    request.flags = if claim.is_new { NEW_THREAD } else { 0 };
    // A child may end without notice, and must not leave its parent short of threads.
    let stays = enclave.binds_threads && thread.can_bind.get() && !is_child && outer.is_none();
    // SAFETY: the caller's promise.
    unsafe { root(enclave, thread, claim, stays.then_some(id), request) }
}

#[inline(never)]
unsafe fn nested(outer: &Call, thread: &HostThread, request: Request) -> Status {
    // SAFETY: the caller's promise.
    unsafe { run(outer.enclave, thread, outer.index, request) }.0
}

/// Runs a root ECALL on a claimed TCS, and then frees the TCS or binds it to a thread.
///
/// # Safety
///
/// As for [`ecall`].
#[inline(always)]
pub unsafe fn root(
    enclave: &Enclave,
    thread: &HostThread,
    claim: Claim,
    bind_to: Option<u32>,
    request: Request,
) -> Status {
    // SAFETY: the caller's promise.
    let (status, is_idle) = unsafe { run(enclave, thread, claim.index, request) };
    if is_idle {
        enclave.pool.release(claim.index, bind_to);
    }
    status
}

/// Also tells whether the enclave ended the call itself, which leaves the TCS fit for another.
///
/// # Safety
///
/// As for [`ecall`], and the caller holds the TCS.
#[inline(always)]
pub unsafe fn run(
    enclave: &Enclave,
    thread: &HostThread,
    index: usize,
    request: Request,
) -> (Status, bool) {
    let call = Call {
        enclave,
        index,
        outer: thread.call.get(),
        in_ocall: Cell::new(false),
        fault: Cell::new(None),
        delivered: Cell::new(None),
    };
    thread.call.set(ptr::from_ref(&call).cast());
    let (area, size) = enclave.memory.area(index);
    let door = &enclave.doors[index];
    // SAFETY: this thread holds the TCS.
    let left = unsafe {
        gate::enter(
            request.command,
            request.argument,
            area,
            door,
            size,
            request.flags,
        )
    };
    let outcome = match left.reason {
        exit::RETURN => Ok(Status(left.value as u32)),
        // SAFETY: the caller's promise.
        _ => unsafe { call.serve(left, request.ocalls) },
    };
    let result = match (outcome, call.fault.get()) {
        (Ok(status), None) => (status, true),
        (Ok(status), Some(fault)) => (crash::announce(&call, fault, status), false),
        (Err(status), _) => (status, false),
    };
    thread.call.set(call.outer);
    result
}

/// Further OCALL areas, which last until the end of the ECALL.
struct Areas<'a>(&'a Enclave, Vec<usize>);

impl Areas<'_> {
    fn add(&mut self, size: usize) -> usize {
        let area = self.0.memory.allocate(size);
        self.1.extend(area);
        area.unwrap_or(0)
    }

    fn clear(&mut self) {
        // SAFETY: each came from `allocate`, and only the enclave has used it.
        self.1
            .drain(..)
            .for_each(|area| unsafe { self.0.memory.free(area) });
    }
}

impl Drop for Areas<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Call<'_> {
    /// Answers the enclave's requests until it returns, or until the call must be abandoned.
    #[inline(never)]
    unsafe fn serve(&self, mut left: Exit, ocalls: *const OcallTable) -> Result<Status, Status> {
        let (enclave, forks) = (self.enclave, host_thread::forks());
        let door = &enclave.doors[self.index];
        let mut areas = Areas(enclave, Vec::new());
        loop {
            let answer = match left.reason {
                // SAFETY: the caller's promise.
                0.. => unsafe { self.ocall(ocalls, left.reason as usize, left.value) }.0 as usize,
                exit::RETURN => return Ok(Status(left.value as u32)),
                exit::EXTEND_AREA => areas.add(left.value),
                exit::CHANGE_PAGES => enclave.change_pages(left.value),
                exit::REPLACE_AREA => {
                    areas.clear();
                    areas.add(left.value)
                }
                // SAFETY: a simulated enclave is part of the process, and trusted as such.
                exit::SIMULATE_LEAF if SIMULATION => unsafe {
                    simulation::leaf(enclave, left.value)
                },
                _ => Status::INVALID_FUNCTION.0 as usize,
            };
            enclave.health()?;
            // If the OCALL forked, the thread in the enclave is still the parent's.
            if forks != host_thread::forks() {
                return Err(Status::ENCLAVE_LOST);
            }
            // SAFETY: this thread holds the TCS.
            left = unsafe { gate::enter(command::OCALL_RETURN, answer, 0, door, 0, 0) };
        }
    }

    /// Under `buffer` the enclave may be hostile, and both numbers are its choice.
    #[inline]
    unsafe fn ocall(&self, table: *const OcallTable, index: usize, parameters: usize) -> Status {
        let memory = &self.enclave.memory;
        if memory.has_buffer() && parameters != 0 && !memory.buffer.contains(&parameters) {
            return Status::INVALID_PARAMETER;
        }
        // SAFETY: the table is null, or has `count` bridges.
        let bridge = unsafe {
            let exists = !table.is_null() && index < (*table).count;
            exists
                .then(|| (*table).bridges.as_ptr().add(index).read())
                .flatten()
        };
        let Some(bridge) = bridge else {
            return Status::INVALID_FUNCTION;
        };
        self.in_ocall.set(true);
        // SAFETY: a bridge checks the pointers among its parameters.
        let status = unsafe { bridge(parameters) };
        self.in_ocall.set(false);
        status
    }
}
