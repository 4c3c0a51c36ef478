//! A private key, with the certificate that carries its quote.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt::Display;

use motte_abi::sgx::ReportData;
use ring::error::Unspecified;
use ring::pkcs8::Document;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use rustls::SignatureScheme;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;

use crate::certificate::Template;
use crate::{Error, Result, evidence, names};

/// CN=enclave.
const DEFAULT_NAME: &[u8] = b"\x30\x12\x31\x10\x30\x0e\x06\x03\x55\x04\x03\x0c\x07enclave";

/// For each kind of key, a scheme and its AlgorithmIdentifier.
const ALGORITHMS: [(SignatureScheme, &[u8]); 4] = [
    (
        SignatureScheme::ECDSA_NISTP256_SHA256,
        b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02",
    ),
    (
        SignatureScheme::ECDSA_NISTP384_SHA384,
        b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03",
    ),
    (
        SignatureScheme::RSA_PKCS1_SHA256,
        b"\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b\x05\x00",
    ),
    (SignatureScheme::ED25519, b"\x30\x05\x06\x03\x2b\x65\x70"),
];

/// Make one when the enclave starts, and use it for all connections.
#[derive(Clone)]
pub struct Identity(pub(crate) Arc<CertifiedKey>);

pub(crate) fn failure(cause: impl ToString) -> Error {
    Error::Identity(cause.to_string())
}

fn private_key(
    generated: core::result::Result<Document, Unspecified>,
) -> Result<PrivateKeyDer<'static>> {
    let key = generated.map_err(|_| failure("there are no random numbers"))?;
    Ok(PrivatePkcs8KeyDer::from(key.as_ref().to_vec()).into())
}

fn new_key() -> Result<PrivateKeyDer<'static>> {
    private_key(EcdsaKeyPair::generate_pkcs8(
        &ECDSA_P256_SHA256_ASN1_SIGNING,
        &SystemRandom::new(),
    ))
}

impl Identity {
    /// Makes a P-256 key. `quote` gets a quote with the given report data; in an enclave, pass
    /// `motte_enclave::quote`.
    pub fn generate<E: Display>(
        quote: impl FnOnce(&ReportData) -> core::result::Result<Vec<u8>, E>,
    ) -> Result<Self> {
        Self::with_key(&new_key()?, DEFAULT_NAME, quote)
    }

    /// The same with an Ed25519 key, by which a peer can tell this identity from the enclave's others.
    pub fn generate_ed25519<E: Display>(
        quote: impl FnOnce(&ReportData) -> core::result::Result<Vec<u8>, E>,
    ) -> Result<Self> {
        let key = private_key(Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()))?;
        Self::with_key(&key, DEFAULT_NAME, quote)
    }

    /// Makes a P-256 key for a server with a TLS library of its own, which needs the key: that is in PKCS #8. The
    /// certificate is for these DNS names or IP addresses, and a client can take it as its trust anchor.
    pub fn generate_for_hosts<E: Display>(
        hosts: &[impl AsRef<str>],
        quote: impl FnOnce(&ReportData) -> core::result::Result<Vec<u8>, E>,
    ) -> Result<(Self, Vec<u8>)> {
        let (hosts, key) = (names::of_hosts(hosts)?, new_key()?);
        let identity = Self::new(&key, &names::unique()?, Some(&hosts), quote)?;
        Ok((identity, key.secret_der().into()))
    }

    /// Takes a key of RSA with 2,048 to 4,096 bits, P-256, P-384 or Ed25519, and an X.509 name in DER.
    /// The quote vouches for whoever has the key, so that must never have left the enclave.
    pub fn with_key<E: Display>(
        key: &PrivateKeyDer,
        name: &[u8],
        quote: impl FnOnce(&ReportData) -> core::result::Result<Vec<u8>, E>,
    ) -> Result<Self> {
        Self::new(key, name, None, quote)
    }

    fn new<E: Display>(
        key: &PrivateKeyDer,
        name: &[u8],
        alternative_names: Option<&[u8]>,
        quote: impl FnOnce(&ReportData) -> core::result::Result<Vec<u8>, E>,
    ) -> Result<Self> {
        let key = any_supported_type(key).map_err(failure)?;
        let usable = |(scheme, algorithm)| Some((key.choose_scheme(&[scheme])?, algorithm));
        let parts = ALGORITHMS
            .into_iter()
            .find_map(usable)
            .zip(key.public_key());
        let ((signer, algorithm), public) =
            parts.ok_or(failure("this kind of key cannot sign it"))?;
        let template = Template {
            name,
            alternative_names,
            key: &public,
            algorithm,
            quote: &quote(&evidence::report_data(&public)).map_err(failure)?,
        };
        let certificate = template.sign(|body| signer.sign(body).map_err(failure))?;
        Ok(Self(Arc::new(CertifiedKey::new(
            vec![certificate.into()],
            key,
        ))))
    }

    /// In DER.
    pub fn certificate(&self) -> &[u8] {
        &self.0.cert[0]
    }
}
