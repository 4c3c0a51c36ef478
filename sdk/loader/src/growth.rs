//! The host's part in giving a running enclave more pages and threads, and in taking pages back.

use std::io;
use std::sync::atomic::Ordering;

use motte_abi::call::{Status, command};
use motte_abi::growth::{Change, PageRequest};

use crate::call::Call;
use crate::{enclave::Enclave, error::warn, host_thread::HostThread, tcs_pool::Claim};
use crate::{mapping::READ_WRITE, serve::Ocalls};

/// An enclave that is not resident accepts this much before more is added, so that a page is not
/// evicted in between.
const ADDED_AT_ONCE: usize = 2 << 20;

impl Enclave {
    /// Serves [`motte_abi::call::exit::CHANGE_PAGES`]. Under `buffer` the enclave may be hostile.
    #[cold]
    pub(crate) fn change_pages(&self, request: usize) -> usize {
        let is_inside = |request: &PageRequest| request.offset + request.size <= self.space.size;
        let Some(mut request) = PageRequest::unpack(request).filter(is_inside) else {
            return 0;
        };
        if request.change == Change::Add && !self.identity.settings.resident {
            request.size = request.size.min(ADDED_AT_ONCE);
        }
        let outcome = match &self.device {
            None => self.simulate(request),
            Some(device) => device.change_pages(request),
        };
        outcome.unwrap_or_else(|error| {
            self.warn_once(request.change, &error);
            0
        })
    }

    fn simulate(&self, request: PageRequest) -> io::Result<usize> {
        let PageRequest { offset, size, .. } = request;
        match request.change {
            Change::Add => self.space.protect(offset, size, READ_WRITE),
            Change::Remove => self.space.discard(offset, size),
            Change::Trim | Change::MakeTcs | Change::Track => Ok(()),
        }
        .map(|()| size)
        .map_err(|error| io::Error::other(error.message))
    }

    /// Only once: a program may well allocate until it fails, again and again.
    fn warn_once(&self, change: Change, error: &io::Error) {
        if self.was_refused_pages.swap(true, Ordering::Relaxed) {
            return;
        }
        let name = self.name();
        match error.kind() {
            io::ErrorKind::OutOfMemory => warn(format_args!(
                "{name} cannot grow: enclave memory (EPC) is full, or this container's limit is \
                 reached. `motte status` shows what is free; end other enclaves, or give Motte \
                 more (`motte vm --epc SIZE`)"
            )),
            _ => warn(format_args!("{name}: cannot {change} its pages: {error}")),
        }
    }

    /// A TCS from `claim`, which has just found none. A dead worker's comes first, and then the
    /// enclave makes more if it may.
    #[cold]
    #[inline(never)]
    pub(crate) fn claim_by_growing(
        &self,
        claim: &dyn Fn() -> Option<Claim>,
    ) -> Result<Claim, Status> {
        if let Some(claim) = self.finish_orphans().then(claim).flatten() {
            return Ok(claim);
        }
        let thread = HostThread::current();
        while self.pool.first_unbuilt().is_some() {
            let builder = self.pool.claim_builder().ok_or(Status::OUT_OF_TCS)?;
            // Another thread may have left or built one meanwhile.
            let outcome = match claim() {
                None => self.build_thread(thread, builder).map(|()| claim()),
                found => Ok(found),
            };
            if let Ok(Some(_)) = outcome {
                while self.pool.free_slots() < self.spare_threads
                    && self.build_thread(thread, builder).is_ok()
                {}
            }
            self.pool.release_builder();
            match outcome {
                Ok(Some(claim)) => return Ok(claim),
                Ok(None) => {}
                Err(status) => return Err(status),
            }
        }
        claim().ok_or(Status::OUT_OF_TCS)
    }

    fn build_thread(&self, thread: &HostThread, builder: usize) -> Result<(), Status> {
        let index = self.pool.first_unbuilt().ok_or(Status::OUT_OF_TCS)?;
        let call = Call::new(
            self,
            &self.entries[builder],
            thread,
            Ocalls::table(std::ptr::null()),
        );
        self.health()?;
        // SAFETY: the command takes no pointer, and makes no OCALL.
        match unsafe { call.run(thread, command::ADD_THREAD, index, 0) } {
            Status::SUCCESS => self.tell_debugger_of(index),
            status => return Err(status),
        }
        self.pool.free(index);
        Ok(())
    }
}
