//! Turns an enclave's report into a quote. This needs no privilege and never waits for the TPM:
//! the launch has left its evidence with the kernel module, and the monitor signs.

pub mod key_id;
mod monitor;
mod simulation;

use std::io;

use motte_abi::attestation::{QUOTE_FIXED_SIZE, QuoteRequest, Signature};
use motte_abi::sgx::{Measurement, Report, TargetInfo};
use motte_verifier::crypto::fingerprint;
use motte_verifier::{Evidence, evidence, quote};

pub use monitor::Monitor;
pub use simulation::Simulation;

/// The holder of an attestation key.
pub trait Quoter {
    fn evidence(&self) -> io::Result<Vec<u8>>;

    /// Fails with `InvalidInput` for a report that is not to be believed.
    fn sign(&self, request: QuoteRequest) -> io::Result<Signature>;

    /// A report for `target` whose data is the SHA-256 of `nonce` and of one of this launch's quotes.
    fn receipt(&self, quote: &[u8], nonce: [u8; 16], target: TargetInfo) -> io::Result<Report>;

    /// Names the attestation key.
    fn key_fingerprint(&self) -> io::Result<Measurement> {
        let bytes = self.evidence()?;
        let evidence = Evidence::parse(&bytes).map_err(io::Error::other)?;
        Ok(fingerprint(&evidence.launch.key.key))
    }

    fn quote_size(&self) -> io::Result<usize> {
        Ok(QUOTE_FIXED_SIZE + self.evidence()?.len())
    }

    /// Quotes a report that was made for [`quoting_target`](motte_abi::attestation::quoting_target).
    fn quote(&self, report: &Report) -> io::Result<Vec<u8>> {
        let bytes = self.evidence()?;
        let evidence = Evidence::parse(&bytes).map_err(io::Error::other)?;
        let signature = self.sign(QuoteRequest {
            report: *report,
            evidence_digest: evidence::digest(&bytes),
            reserved: 0,
            signature: [0; 64],
        })?;
        Ok(quote::assemble(&report.body, &signature, &evidence))
    }
}
