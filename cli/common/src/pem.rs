//! P-256 keys and certificates in the files that `openssl` reads and writes. As there, a file may hold other
//! blocks beside the key, such as its parameters, its public half or a certificate.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::PublicKey;
use motte_verifier::crypto::{PUBLIC_KEY_PREFIX, SigningKey};
use p256::SecretKey;
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::pkcs8::DecodePrivateKey;
use pem::{EncodeConfig, LineEnding, Pem};

use crate::files;

const PUBLIC_KEY_LABEL: &str = "PUBLIC KEY";

fn blocks(bytes: &[u8], path: &Path) -> Result<Vec<Pem>> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Pasting leaves blank lines, and the parser would take all before one for headers.
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    pem::parse_many(Vec::from_iter(lines).join("\n"))
        .with_context(|| format!("{} has an encrypted or damaged PEM block", path.display()))
}

pub fn read_signing_key(path: &Path) -> Result<SigningKey> {
    let secret = blocks(&files::read(path, files::SMALL)?, path)?
        .iter()
        .find_map(|block| match block.tag() {
            "PRIVATE KEY" => SecretKey::from_pkcs8_der(block.contents()).ok(),
            "EC PRIVATE KEY" => SecretKey::from_sec1_der(block.contents()).ok(),
            _ => None,
        });
    // The public half is optional in both formats, so it is computed.
    let key = secret.and_then(|secret| {
        let point = secret.public_key().to_sec1_point(false);
        SigningKey::from_parts(&secret.to_bytes(), point.as_bytes())
    });
    key.with_context(|| {
        format!(
            "{} holds no unencrypted private P-256 key in PEM; convert it with `openssl pkey`, or make \
             one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`",
            path.display()
        )
    })
}

pub fn read_public_key(path: &Path) -> Result<PublicKey> {
    let blocks = blocks(&files::read(path, files::SMALL)?, path)?;
    let block = blocks.iter().find(|block| block.tag() == PUBLIC_KEY_LABEL);
    let point = block.and_then(|block| block.contents().strip_prefix(PUBLIC_KEY_PREFIX));
    point
        .and_then(|point| point.try_into().ok())
        .with_context(|| {
            format!(
                "{} is not a public P-256 key; `openssl pkey -pubout` writes one",
                path.display()
            )
        })
}

/// The file's certificates in DER, one after the other. It may hold them in that form, or in PEM.
pub fn read_certificates(path: &Path) -> Result<Vec<u8>> {
    /// A SEQUENCE whose length takes two bytes.
    const DER_START: [u8; 2] = [0x30, 0x82];
    let bytes = files::read(path, files::SMALL)?;
    if bytes.starts_with(&DER_START) {
        return Ok(bytes);
    }
    let certificates = blocks(&bytes, path)?
        .into_iter()
        .filter(|block| block.tag() == "CERTIFICATE");
    let der: Vec<_> = certificates.flat_map(Pem::into_contents).collect();
    ensure!(
        !der.is_empty(),
        "{} holds no certificate in PEM or DER",
        path.display()
    );
    Ok(der)
}

pub fn public_key_text(key: &PublicKey) -> String {
    text(PUBLIC_KEY_LABEL, &[PUBLIC_KEY_PREFIX, key].concat())
}

pub fn certificate_text(der: &[u8]) -> String {
    text("CERTIFICATE", der)
}

fn text(label: &str, der: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}
