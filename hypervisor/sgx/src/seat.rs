//! A thread's hold on its TCS, under which it can look up the enclave's pages.

use motte_abi::x86::{Access, Exception, page_fault};

use crate::enclave::Enclave;
use crate::enter::Denied;
use crate::epc::{Epc, EpcPage, Kind, State};
use crate::require;

/// A TCS and its enclave. While a thread has taken it, the TCS is busy and the enclave loses no page.
#[derive(Clone, Copy)]
pub(crate) struct Seat<'a> {
    pub enclave: Enclave<'a>,
    pub tcs: EpcPage<'a>,
    /// The TCS's, while it is free.
    state: State,
}

impl<'a> Seat<'a> {
    /// `None` unless the frame is a TCS.
    pub fn at(epc: &'a Epc<'a>, frame: u64) -> Option<Self> {
        let tcs = epc.page(frame)?;
        let state = tcs.state().idle();
        let secs = epc.page(state.owner())?;
        (state.is(Kind::Tcs) && state.is_settled()).then_some(Self {
            enclave: Enclave { epc, secs },
            tcs,
            state,
        })
    }

    /// Fails if the TCS is busy, or no longer one of the enclave whose SECS lies in that frame.
    #[inline(always)]
    pub fn take(&self) -> Result<(), Denied> {
        require(self.tcs.hold(self.state), Exception::GP)?;
        if !self.enclave.admit() {
            self.tcs.let_go();
            return Err(Denied::Retry);
        }
        Ok(())
    }

    /// Ends a `take`.
    #[inline(always)]
    pub fn leave(&self) {
        self.enclave.dismiss();
        self.tcs.let_go();
    }
}

impl<'a> Enclave<'a> {
    /// The page at `address`, which is in the enclave's range, if it allows `access`.
    #[inline(always)]
    pub fn accessible(self, address: u64, access: Access) -> Result<EpcPage<'a>, Exception> {
        let page = self.present(address, access)?;
        let state = page.state();
        if state.grants(access.needs()) {
            Ok(page)
        } else {
            Err(refusal(state, address, access))
        }
    }

    /// The page at `address`, whatever it allows.
    #[inline(always)]
    pub fn present(self, address: u64, access: Access) -> Result<EpcPage<'a>, Exception> {
        let offset = self.offset(address).ok_or(Exception::GP)?;
        self.page_at(offset)
            .ok_or(Exception::page_fault(address, access, 0))
    }
}

/// As on SGX, the process's mapping objects before the EPCM does.
#[cold]
fn refusal(state: State, address: u64, access: Access) -> Exception {
    match state.withheld() {
        withheld if withheld.is_all() => Exception::page_fault(address, access, 0),
        withheld if withheld.contains(access.needs()) => {
            Exception::page_fault(address, access, page_fault::PRESENT)
        }
        _ => Exception::refused_by_sgx(address, access),
    }
}
