//! What Linux may learn of an enclave: EDBGRD, EDBGWR and its public description.

use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::sgx::{Attributes, ErrorCode, Tcs};
use motte_abi::status::EnclaveStatus;
use zerocopy::FromZeros;

use crate::atomic::AtomicU64;
use crate::enclave::{CHILDREN, EVICTED, IDENTITY, Locked, SHAPE, TABLES};
use crate::epc::{Kind, PAGE, Slot};
use crate::{Failure, Sgx, require};

impl Sgx<'_> {
    pub fn edbgrd(&self, physical: u64) -> Result<u64, Failure> {
        self.debug(
            physical,
            |offset| offset < size_of::<Tcs>(),
            |word| word.load(Relaxed),
        )
    }

    pub fn edbgwr(&self, physical: u64, value: u64) -> Result<(), Failure> {
        self.debug(
            physical,
            |offset| offset == offset_of!(Tcs, flags),
            |word| word.store(value, Relaxed),
        )
    }

    fn debug<T>(
        &self,
        physical: u64,
        open_in_tcs: impl FnOnce(usize) -> bool,
        access: impl FnOnce(&AtomicU64) -> T,
    ) -> Result<T, Failure> {
        let offset = (physical % PAGE) as usize;
        require(offset.is_multiple_of(8), Failure::INVALID)?;
        let page = self
            .epc
            .page(physical - offset as u64)
            .ok_or(Failure::INVALID)?;
        let enclave = self.lock_owner(page)?;
        let state = page.state();
        require(
            state.is(Kind::Regular) || (state.is(Kind::Tcs) && open_in_tcs(offset)),
            Failure::INVALID,
        )?;
        let flags = enclave.secs.get(IDENTITY).attributes.flags;
        require(
            flags & Attributes::DEBUG != 0 && state.is_settled(),
            Failure::Sgx(ErrorCode::PageNotDebuggable),
        )?;
        Ok(access(page.word(Slot::at(offset))))
    }

    pub fn describe(&self, secs: u64) -> Result<EnclaveStatus, Failure> {
        let enclave = Locked::new(&self.epc, secs)?;
        let (shape, identity) = (enclave.secs.get(SHAPE), enclave.secs.get(IDENTITY));
        Ok(EnclaveStatus {
            base: shape.base,
            size: shape.size,
            pages: 1 + enclave.secs.get(CHILDREN) + enclave.secs.get(TABLES),
            attributes: identity.attributes,
            settings: identity.settings,
            threads_inside: enclave.threads_inside() as u32,
            mr_enclave: identity.mr_enclave,
            mr_signer: identity.mr_signer,
            evicted_pages: enclave.secs.get(EVICTED),
            ..EnclaveStatus::new_zeroed()
        })
    }
}
