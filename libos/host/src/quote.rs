//! Quotes, which the host makes from the kernel's reports.

use alloc::vec::Vec;

use libos_abi::layout::TRANSFER;
use libos_abi::request::Request;
use libos_core::{VolatileMut, host, keys};
use libos_task::{Errno, Result, ensure};
use motte_abi::attestation::{QuoteHeader, quoting_target};
use motte_abi::sgx::{ReportBody, ReportData};

use crate::call;

/// Four times the largest that a launch gives, and well within a call's reserve of heap.
const MAX_SIZE: usize = 32 << 10;

/// It holds this enclave's report with `data`. Its signatures are for whoever verifies it to check.
pub fn get(data: &ReportData) -> Result<Vec<u8>> {
    let report = keys::report(&zerocopy::transmute!(quoting_target()), data);
    host::bytes(TRANSFER).copy_from(report[..].into());
    let mut quote = alloc::vec![0; call(Request::Quote, [0; 3], MAX_SIZE, &[Errno::EIO])?];
    VolatileMut::from(&mut quote[..]).copy_from(host::bytes(TRANSFER).read_only());
    let body = quote.get(size_of::<QuoteHeader>()..).unwrap_or_default();
    let is_ours = body.starts_with(&report[..size_of::<ReportBody>()]);
    ensure(is_ours, Errno::EIO).map(|()| quote)
}
