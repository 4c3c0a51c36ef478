//! The files that these commands read and write.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use motte_abi::attestation::PublicKey;
use motte_verifier::crypto::{PUBLIC_KEY_PREFIX, SigningKey};
use motte_verifier::{Policy, policy};

/// More than any key, approval or enrollment message takes.
pub const SMALL: usize = 64 << 10;
/// More than any kernel, initramfs or enclave takes.
pub const LARGE: usize = 2 << 30;

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= limit,
        "{} is larger than the limit of {limit} bytes",
        path.display()
    );
    Ok(bytes)
}

/// Leaves the whole file or none.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let attempt = || -> Result<()> {
        if path.exists() && !path.is_file() {
            return Ok(std::fs::write(path, bytes)?);
        }
        let mut file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        Ok(file.persist(path).map(drop)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn read_policy(path: &Path) -> Result<Policy> {
    Policy::parse(&read(path, policy::MAX_SIZE)?).with_context(|| path.display().to_string())
}

/// The content of the file's first PEM block with this label.
fn read_pem(path: &Path, label: &str) -> Result<Option<Vec<u8>>> {
    use base64ct::{Base64, Encoding};

    let text = motte_text::decode(&read(path, SMALL)?);
    let body = text.split_once(&format!("-----BEGIN {label}-----"));
    let body = body.and_then(|(_, rest)| rest.split_once("-----END"));
    Ok(body.and_then(|(body, _)| {
        Base64::decode_vec(&body.split_whitespace().collect::<String>()).ok()
    }))
}

pub fn read_signing_key(path: &Path) -> Result<SigningKey> {
    let key = read_pem(path, "PRIVATE KEY")?.and_then(|der| SigningKey::from_pkcs8(&der));
    key.ok_or_else(|| {
        anyhow!(
            "{} is not an unencrypted P-256 key in PKCS #8; convert it with `openssl pkey`, or make \
             one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`",
            path.display()
        )
    })
}

pub fn read_public_key(path: &Path) -> Result<PublicKey> {
    let der = read_pem(path, "PUBLIC KEY")?.unwrap_or_default();
    let key = der
        .strip_prefix(PUBLIC_KEY_PREFIX)
        .and_then(|point| point.try_into().ok());
    key.ok_or_else(|| {
        anyhow!(
            "{} is not a public P-256 key; `openssl pkey -pubout` writes one",
            path.display()
        )
    })
}

pub fn public_key_pem(key: &PublicKey) -> String {
    use base64ct::{Base64, Encoding};

    let text = Base64::encode_string(&[PUBLIC_KEY_PREFIX, key].concat());
    let (first, second) = text.split_at(64);
    format!("-----BEGIN PUBLIC KEY-----\n{first}\n{second}\n-----END PUBLIC KEY-----\n")
}
