//! `libsgx_quote_ex`: `sgx_uae_quote_ex.h`. There is one kind of attestation key.

use motte_abi::attestation::quoting_target;
use motte_abi::sgx::{Measurement, Report, TargetInfo};
use motte_quoting::Monitor;
use motte_verifier::Evidence;
use motte_verifier::crypto::fingerprint;

use crate::error::{Error, Result, bytes, give, require, sgx_status};
use crate::quoting::{quote_size, with_quoter, write_quote};

/// `sgx_att_key_id_ext_t`.
type KeyId = [u8; 256];

/// `sgx_qe_report_info_t`.
#[repr(C, packed)]
pub struct Receipt {
    nonce: [u8; 16],
    target: TargetInfo,
    report: Report,
}

const MRSIGNER_LENGTH: usize = 4;
const ALGORITHM: usize = 154;
const ECDSA_P256: [u8; 4] = [2, 0, 0, 0];
const LIST_HEADER_SIZE: usize = 8;

fn own_key() -> KeyId {
    let mut id = [0; 256];
    id[MRSIGNER_LENGTH] = 32;
    id[ALGORITHM..][..4].copy_from_slice(&ECDSA_P256);
    id
}

/// Programs carry the identifier of Intel's ECDSA key as a constant, so only the algorithm counts.
fn is_ecdsa(id: &[u8]) -> bool {
    id.get(ALGORITHM..ALGORITHM + 4) == Some(&ECDSA_P256)
}

/// # Safety
///
/// See the crate's contract.
unsafe fn check_key(id: *const KeyId) -> Result {
    // SAFETY: the caller's promise.
    let id = unsafe { id.as_ref() }.ok_or(Error::InvalidParameter)?;
    is_ecdsa(id).then_some(()).ok_or(Error::UnknownKey)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sgx_get_supported_att_key_id_num(count: *mut u32) -> u32 {
    // SAFETY: the crate's contract.
    sgx_status(|| unsafe { give(count, 1) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sgx_get_supported_att_key_ids(keys: *mut KeyId, count: u32) -> u32 {
    // SAFETY: the crate's contract.
    sgx_status(|| require(count == 1).and_then(|()| unsafe { give(keys, own_key()) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sgx_select_att_key_id(
    list: *const u8,
    size: u32,
    selected: *mut KeyId,
) -> u32 {
    sgx_status(|| {
        if !list.is_null() || size != 0 {
            // SAFETY: the crate's contract.
            let ids = unsafe { bytes(list, size) }?.get(LIST_HEADER_SIZE..);
            let mut ids = ids
                .ok_or(Error::InvalidParameter)?
                .chunks_exact(size_of::<KeyId>());
            ids.find(|id| is_ecdsa(id)).ok_or(Error::UnknownKey)?;
        }
        // SAFETY: the crate's contract.
        unsafe { give(selected, own_key()) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sgx_init_quote_ex(
    key: *const KeyId,
    target: *mut TargetInfo,
    public_id_size: *mut usize,
    public_id: *mut Measurement,
) -> u32 {
    // SAFETY: the crate's contract, and `public_id` is written only if it has room.
    sgx_status(|| unsafe {
        check_key(key)?;
        require(!public_id_size.is_null())?;
        let evidence = with_quoter(|quoter| quoter.evidence())?;
        if !public_id.is_null() {
            require(public_id_size.read_unaligned() >= size_of::<Measurement>())?;
            let evidence =
                Evidence::parse(&evidence).map_err(|error| Error::NoEvidence.because(error))?;
            give(public_id, fingerprint(&evidence.launch.key.key))?;
        }
        give(public_id_size, size_of::<Measurement>())?;
        give(target, quoting_target())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sgx_get_quote_size_ex(key: *const KeyId, size: *mut u32) -> u32 {
    // SAFETY: the crate's contract.
    sgx_status(|| unsafe { check_key(key).and_then(|()| give(size, quote_size()?)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sgx_get_quote_ex(
    report: *const Report,
    key: *const KeyId,
    receipt: *mut Receipt,
    quote: *mut u8,
    size: u32,
) -> u32 {
    // SAFETY: the crate's contract.
    sgx_status(|| unsafe {
        check_key(key)?;
        write_quote(report, quote, size)?;
        if let Some(receipt) = receipt.as_mut() {
            if cfg!(feature = "simulation") {
                return Err(Error::NoArchitecturalEnclave
                    .because("simulation has no monitor to fill in qe_report_info"));
            }
            receipt.report =
                Monitor::open()?.receipt(bytes(quote, size)?, receipt.nonce, receipt.target)?;
        }
        Ok(())
    })
}
