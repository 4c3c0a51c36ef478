//! Signatures for Secure Boot: on the image for the firmware or shim, and on the module for Linux.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use motte_common::{files, tools};

use crate::{Kernel, read};

const MODULE_MAGIC: &[u8] = b"~Module signature appended~\n";
/// Linux's `struct module_signature`, which ends with the signature's length.
const MODULE_INFO_SIZE: usize = 12;

pub struct Signer {
    pub key: PathBuf,
    /// PEM or DER.
    pub certificate: PathBuf,
}

impl Signer {
    /// An RSA signature without attributes follows from the key and the module, so the image stays reproducible.
    pub(crate) fn sign_module(&self, module: &[u8], kernel: &Kernel) -> Result<Vec<u8>> {
        self.sign(module, |certificate, input, output| {
            let mut sign_file = tools::command(kernel.folder().join("build/scripts/sign-file"));
            tools::run(
                sign_file
                    .arg("sha256")
                    .arg(&self.key)
                    .args([certificate, input, output]),
            )
            .context("cannot sign the module with the tool in the kernel's headers")
        })
    }

    pub fn sign_image(&self, image: &[u8]) -> Result<Vec<u8>> {
        self.sign(image, |certificate, input, output| {
            let mut sbsign = tools::command("sbsign");
            sbsign
                .arg("--key")
                .arg(&self.key)
                .arg("--cert")
                .arg(certificate);
            tools::run(sbsign.arg("--output").args([output, input]))
                .context("cannot sign the image with the tool in the package sbsigntool")
        })
    }

    fn sign(
        &self,
        content: &[u8],
        tool: impl FnOnce(&Path, &Path, &Path) -> Result<String>,
    ) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        let [certificate, input, output] =
            ["certificate", "input", "output"].map(|name| folder.path().join(name));
        fs::write(&certificate, self.certificate_text()?)?;
        fs::write(&input, content)?;
        tool(&certificate, &input, &output)?;
        read(&output)
    }

    /// sbsign reads only PEM, and mokutil only DER.
    fn certificate_text(&self) -> Result<String> {
        const LABEL: &str = "CERTIFICATE";
        let file = files::read(&self.certificate, files::SMALL)?;
        let mut blocks = pem::parse_many(&file).unwrap_or_default().into_iter();
        let block = blocks.find(|block| block.tag() == LABEL);
        Ok(pem::encode(
            &block.unwrap_or_else(|| pem::Pem::new(LABEL, file)),
        ))
    }
}

/// DKMS signs with a key that each machine makes for itself.
pub fn without_signature(mut module: Vec<u8>) -> Result<Vec<u8>> {
    while let Some(rest) = module.strip_suffix(MODULE_MAGIC) {
        let length = rest
            .last_chunk()
            .map(|&bytes| u32::from_be_bytes(bytes) as usize);
        let end = length.and_then(|length| rest.len().checked_sub(MODULE_INFO_SIZE + length));
        module.truncate(end.context("the module's signature is damaged")?);
    }
    Ok(module)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_is_taken_off() {
        let signature = [b"abc", &[0; 11][..], &[3], MODULE_MAGIC].concat();
        for count in 0..3 {
            let module = [b"module".into(), signature.repeat(count)].concat();
            assert_eq!(without_signature(module).unwrap(), b"module");
        }
        assert!(without_signature(signature[1..].into()).is_err());
    }
}
