//! The signer's RSA keys.

use anyhow::{Context, Result, bail, ensure};
use motte_abi::sgx::{RsaNumber, SigStruct};
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey};
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, RsaPrivateKey, RsaPublicKey};

const MODULUS_BITS: usize = 8 * size_of::<RsaNumber>();
const EXPONENT: u32 = SigStruct::EXPONENT;

const HOW_TO_MAKE_ONE: &str = "make one with `openssl genrsa -3 -out key.pem 3072`";

/// A key that can sign enclaves, or its public half.
pub enum Key {
    Private(Box<RsaPrivateKey>),
    Public(RsaPublicKey),
}

impl Key {
    /// Reads PKCS #1, PKCS #8 or SubjectPublicKeyInfo, as PEM or DER.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = motte_text::decode(bytes);
        ensure!(
            !text.contains("ENCRYPTED"),
            "the key is encrypted; decrypt it with `openssl rsa`, or sign in two steps with \
             gendata and catsig"
        );
        let key = match first_pem_key(&text) {
            Some(pem) => Self::from_pem(&pem),
            None => Self::from_der(bytes),
        };
        let key = key.with_context(|| format!("not a valid RSA key; {HOW_TO_MAKE_ONE}"))?;

        let public = key.public();
        let (bits, exponent) = (public.n().bits(), public.e());
        if bits != MODULUS_BITS || *exponent != BigUint::from(EXPONENT) {
            bail!(
                "the key has {bits} bits and exponent {exponent}, but SGX needs {MODULUS_BITS} \
                 bits and exponent {EXPONENT}; {HOW_TO_MAKE_ONE}"
            );
        }
        Ok(key)
    }

    pub fn public(&self) -> RsaPublicKey {
        match self {
            Self::Private(key) => key.to_public_key(),
            Self::Public(key) => key.clone(),
        }
    }

    fn from_pem(pem: &str) -> Option<Self> {
        let private =
            RsaPrivateKey::from_pkcs1_pem(pem).or_else(|_| RsaPrivateKey::from_pkcs8_pem(pem));
        let public =
            RsaPublicKey::from_pkcs1_pem(pem).or_else(|_| RsaPublicKey::from_public_key_pem(pem));
        Self::either(private.ok(), public.ok())
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        let private =
            RsaPrivateKey::from_pkcs1_der(der).or_else(|_| RsaPrivateKey::from_pkcs8_der(der));
        let public =
            RsaPublicKey::from_pkcs1_der(der).or_else(|_| RsaPublicKey::from_public_key_der(der));
        Self::either(private.ok(), public.ok())
    }

    fn either(private: Option<RsaPrivateKey>, public: Option<RsaPublicKey>) -> Option<Self> {
        let private = private.map(Box::new).map(Self::Private);
        private.or(public.map(Self::Public))
    }
}

/// The first key in `text`, laid out as the strict decoder wants it. OpenSSL allows other text
/// around a key, indentation, and lines of any length.
fn first_pem_key(text: &str) -> Option<String> {
    let mut lines = text.lines().map(str::trim);
    let begin =
        lines.find(|line| line.starts_with("-----BEGIN ") && line.ends_with(" KEY-----"))?;
    let base64: Vec<char> = lines
        .take_while(|line| !line.starts_with("-----END "))
        .flat_map(str::chars)
        .collect();
    let mut pem = format!("{begin}\n");
    for line in base64.chunks(64) {
        pem.extend(line);
        pem.push('\n');
    }
    Some(pem + &begin.replacen("BEGIN", "END", 1))
}
