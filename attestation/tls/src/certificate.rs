//! X.509 certificates that carry a quote.
//!
//! Only the key and the quote mean anything. The names, the dates and the self-signature are there
//! for TLS libraries that insist on them, and nothing here reads them.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use der::asn1::{AnyRef, BitStringRef, ObjectIdentifier, OctetStringRef};
use der::{Decode, Encode, Sequence};
use motte_abi::sgx::ReportData;
use motte_verifier::{Claims, Policy, Quote, Time, Verdict, verify_at};

use crate::{Error, Result, evidence};

/// TLS libraries take no longer handshake message by default.
pub const MAX_SIZE: usize = 64 << 10;

const SUBJECT_ALT_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
/// The TCG's DICE tagged evidence.
const EVIDENCE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.5.4.9");
/// The older form: a bare quote, whose report data is the SHA-256 of the key.
const BARE_QUOTE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113741.1.13.1");

const VERSION_3: u8 = 2;
const SERIAL_NUMBER: &[u8] = b"\x02\x01\x01";
/// An enclave does not know the date. RFC 5280 gives this end to a certificate that never expires.
const VALIDITY: &[u8] = b"\x30\x20\x17\x0d700101000000Z\x18\x0f99991231235959Z";

#[derive(Sequence)]
struct Certificate<'a> {
    body: Body<'a>,
    algorithm: AnyRef<'a>,
    signature: BitStringRef<'a>,
}

/// TBSCertificate.
#[derive(Sequence)]
struct Body<'a> {
    #[asn1(context_specific = "0", default = "Default::default")]
    version: u8,
    serial_number: AnyRef<'a>,
    algorithm: AnyRef<'a>,
    issuer: AnyRef<'a>,
    validity: AnyRef<'a>,
    subject: AnyRef<'a>,
    key: AnyRef<'a>,
    #[asn1(context_specific = "3", optional = "true")]
    extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Sequence)]
struct Extension<'a> {
    id: ObjectIdentifier,
    #[asn1(default = "Default::default")]
    is_critical: bool,
    value: &'a OctetStringRef,
}

/// What a certificate holds. Nothing in it has been verified.
pub struct Contents<'a> {
    /// The SubjectPublicKeyInfo.
    pub key: Vec<u8>,
    pub quote: &'a [u8],
    /// The quote vouches for the key only if it has this.
    pub report_data: ReportData,
}

impl<'a> Contents<'a> {
    pub fn parse(certificate: &'a [u8]) -> Result<Self> {
        if certificate.len() > MAX_SIZE {
            return Err(Error::certificate("it is larger than the limit of 64 KiB"));
        }
        let not_der = |error| Error::certificate(format_args!("it is not X.509 in DER: {error}"));
        let body = Certificate::from_der(certificate).map_err(not_der)?.body;
        let key = body.key.to_der().map_err(not_der)?;
        let extensions = body.extensions.unwrap_or_default();
        let find = |id| {
            extensions
                .iter()
                .find(|one| one.id == id)
                .map(|one| one.value.as_bytes())
        };
        let (quote, report_data) = match (find(EVIDENCE), find(BARE_QUOTE)) {
            (Some(evidence), _) => (
                evidence::quote_of(evidence).map_err(Error::certificate)?,
                evidence::report_data(&key),
            ),
            (None, Some(quote)) => (quote, evidence::padded_hash(&key)),
            (None, None) => return Err(Error::certificate("it carries no quote")),
        };
        Ok(Self {
            key,
            quote,
            report_data,
        })
    }
}

/// Judges a certificate's quote. One that is for another key fails at the step `report-data`.
///
/// A certificate is public, so this says something about a peer only after a handshake with that key.
pub fn judge(certificate: &[u8], policy: &Policy, now: Time) -> Result<Verdict> {
    let contents = Contents::parse(certificate)?;
    let quote = Quote::parse(contents.quote).map_err(Error::certificate)?;
    Ok(verify_at(&quote, policy, &contents.report_data, now))
}

/// The same as [`judge`], but a rejection is an error.
pub fn verify(certificate: &[u8], policy: &Policy, now: Time) -> Result<Claims> {
    let verdict = judge(certificate, policy, now)?;
    match verdict.is_accepted() {
        true => Ok(verdict.claims().clone()),
        false => Err(Error::Rejected(Box::new(verdict))),
    }
}

/// The parts of a new certificate. All but the quote are in DER.
pub struct Template<'a> {
    pub name: &'a [u8],
    /// GeneralNames, for clients that compare a host's name.
    pub alternative_names: Option<&'a [u8]>,
    pub key: &'a [u8],
    /// The AlgorithmIdentifier of the self-signature.
    pub algorithm: &'a [u8],
    /// Its report data must be [`evidence::report_data`] of the key.
    pub quote: &'a [u8],
}

impl Template<'_> {
    pub fn sign(&self, sign: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let malformed = |error: der::Error| Error::Identity(alloc::format!("{error}"));
        let evidence = evidence::with_quote(self.quote, self.key);
        let body = self.body(&evidence).map_err(malformed)?;
        let signature = sign(&body.to_der().map_err(malformed)?)?;
        let certificate = Certificate {
            algorithm: body.algorithm,
            signature: BitStringRef::from_bytes(&signature).map_err(malformed)?,
            body,
        };
        certificate.to_der().map_err(malformed)
    }

    fn body<'a>(&'a self, evidence: &'a [u8]) -> der::Result<Body<'a>> {
        let name = AnyRef::from_der(self.name)?;
        let extension = |id, value| {
            OctetStringRef::new(value).map(|value| Extension {
                id,
                is_critical: false,
                value,
            })
        };
        let mut extensions = vec![extension(EVIDENCE, evidence)?];
        if let Some(names) = self.alternative_names {
            extensions.push(extension(SUBJECT_ALT_NAME, names)?);
        }
        Ok(Body {
            version: VERSION_3,
            serial_number: AnyRef::from_der(SERIAL_NUMBER)?,
            algorithm: AnyRef::from_der(self.algorithm)?,
            issuer: name,
            validity: AnyRef::from_der(VALIDITY)?,
            subject: name,
            key: AnyRef::from_der(self.key)?,
            extensions: Some(extensions),
        })
    }
}
