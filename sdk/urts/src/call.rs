//! One command for an enclave, on a TCS that the calling thread holds.

use std::cell::Cell;
use std::ptr;

use motte_abi::call::{Status, exit};

use crate::enclave::Enclave;
use crate::gate::{Door, Exit};
use crate::serve::OcallTable;
use crate::{crash, host_thread::HostThread, pool::Seat};

/// An exception as Linux saw it. The monitor shows it only the page of a page fault.
#[derive(Clone, Copy)]
pub struct Fault {
    pub vector: u8,
    pub address: usize,
}

/// An ECALL in progress. It lives on the stack of the thread that makes it.
pub struct Call<'a> {
    pub enclave: &'a Enclave,
    /// The TCS that it runs on.
    pub door: &'a Door,
    pub outer: *const Call<'static>,
    pub ocalls: *const OcallTable,
    /// If this call has claimed the TCS: its seat, and who holds that afterwards.
    lease: Option<(&'a Seat, u32)>,
    /// Whether the enclave is waiting for an OCALL. If not, host code runs on this thread only
    /// because a signal has interrupted the enclave.
    pub in_ocall: Cell<bool>,
    pub fault: Cell<Option<Fault>>,
    /// The latest fault that went to the enclave's handlers.
    pub delivered: Cell<Option<Fault>>,
}

impl<'a> Call<'a> {
    /// A call on a TCS that the thread holds already, and keeps.
    #[inline(always)]
    pub fn new(
        enclave: &'a Enclave,
        door: &'a Door,
        thread: &HostThread,
        ocalls: *const OcallTable,
    ) -> Self {
        Self {
            enclave,
            door,
            outer: thread.call.get(),
            ocalls,
            lease: None,
            in_ocall: Cell::new(false),
            fault: Cell::new(None),
            delivered: Cell::new(None),
        }
    }

    /// A root ECALL on the TCS with this index, which the thread has claimed for it.
    pub fn root(
        enclave: &'a Enclave,
        index: usize,
        ocalls: *const OcallTable,
        next_holder: u32,
    ) -> Self {
        Self::new(
            enclave,
            &enclave.doors[index],
            HostThread::current(),
            ocalls,
        )
        .releasing(&enclave.pool.seats()[index], next_holder)
    }

    /// Passes the seat on if the enclave ends the call itself, which leaves the TCS fit for another.
    #[inline(always)]
    pub fn releasing(self, seat: &'a Seat, next_holder: u32) -> Self {
        Self {
            lease: Some((seat, next_holder)),
            ..self
        }
    }

    /// # Safety
    ///
    /// The calling `thread` holds the TCS. The OCALL table is null or valid, and the argument suits
    /// the command.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        thread: &HostThread,
        command: i64,
        argument: usize,
        flags: u64,
    ) -> Status {
        thread.call.set(ptr::from_ref(self).cast());
        // SAFETY: the caller's promise.
        let left = unsafe { self.door.enter(command, argument, self.door.area, flags) };
        if left.reason != exit::RETURN {
            std::hint::cold_path();
            // SAFETY: the caller's promise.
            return unsafe { self.see_through(left) };
        }
        self.end(thread, self.lease);
        Status(left.value as u32)
    }

    /// The rest of [`run`](Self::run), if the enclave's first exit was not its return.
    #[inline(never)]
    unsafe fn see_through(&self, left: Exit) -> Status {
        // SAFETY: the caller's promise.
        let (status, lease) = match (unsafe { self.serve(left) }, self.fault.get()) {
            (Ok(status), None) => (status, self.lease),
            (Ok(status), Some(fault)) => (crash::announce(self, fault, status), None),
            (Err(status), _) => (status, None),
        };
        self.end(HostThread::current(), lease);
        status
    }

    #[inline(always)]
    fn end(&self, thread: &HostThread, lease: Option<(&Seat, u32)>) {
        thread.call.set(self.outer);
        match lease {
            Some((seat, holder)) => seat.release(holder),
            None => std::hint::cold_path(),
        }
    }
}
