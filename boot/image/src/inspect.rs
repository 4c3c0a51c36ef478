//! What a boot of an image will measure and launch, from its file alone.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::SettingsEvent;
use motte_abi::launch::{IMAGE_MAGIC, ImageHeader};
use motte_abi::sgx::Measurement;
use motte_abi::weakness::Weaknesses;
use motte_common::files;
use motte_initramfs::layout::{Launch, image};
use motte_initramfs::read;
use motte_stub::pe::Headers;
use motte_stub::section;
use motte_verifier::boot::{UnifiedImage, kernel_digest};
use motte_verifier::crypto::sha256;
use object::pe::IMAGE_DIRECTORY_ENTRY_SECURITY;
use object::read::pe::PeFile64;
use zerocopy::FromBytes;

const FOREIGN: &str = "this is not a boot image of Motte's";

pub struct Image {
    pub release: String,
    pub boot: UnifiedImage,
    pub monitor: Measurement,
    pub security_version: u32,
    pub launch: Launch,
}

impl Image {
    pub fn open(path: &Path, shim: Option<&Path>) -> Result<Self> {
        let image = Self::parse(&files::read(path, files::LARGE)?);
        image
            .with_context(|| path.display().to_string())?
            .through(shim)
    }

    pub fn parse(file: &[u8]) -> Result<Self> {
        let headers = Headers::parse(file).context(FOREIGN)?;
        let content = |name| {
            headers
                .section(name)
                .and_then(|section| section.content(file))
                .context(FOREIGN)
        };
        let text = |name| -> Result<String> {
            let bytes = content(name)?;
            ensure!(
                bytes.iter().all(|byte| (b' '..=b'~').contains(byte)),
                FOREIGN
            );
            Ok(String::from_utf8(bytes.into())?)
        };
        content(section::RESERVATION)?;
        let initramfs = content(section::INITRAMFS)?;
        let mut files = HashMap::new();
        read::visit_all(initramfs, &mut |entry, content| {
            let name = [image::MONITOR, image::LAUNCH]
                .into_iter()
                .find(|&name| name == entry.name());
            files.extend(name.map(|name| (name, content.to_vec())));
            Ok(())
        })
        .context("the image's initramfs is damaged")?;
        let monitor = files.get(image::MONITOR).context(FOREIGN)?;
        let release = text(section::RELEASE)?;
        ensure!(!release.contains(['/', ' ']), FOREIGN);
        Ok(Self {
            release,
            boot: UnifiedImage {
                shim: None,
                program: kernel_digest(file)?,
                command_line: text(section::COMMAND_LINE)?,
                initramfs: sha256(&[initramfs]),
            },
            monitor: sha256(&[monitor]),
            security_version: security_version(monitor)?,
            launch: Launch::parse(files.get(image::LAUNCH).context(FOREIGN)?)?,
        })
    }

    /// What its monitor will measure on a machine with these weaknesses.
    pub fn settings(&self, weaknesses: Weaknesses) -> SettingsEvent {
        let Launch { config, owner, .. } = self.launch;
        SettingsEvent::new(
            self.security_version,
            config.flags,
            config.modes,
            weaknesses,
            owner,
        )
    }

    /// The same image, started by this shim.
    pub fn through(mut self, shim: Option<&Path>) -> Result<Self> {
        if let Some(path) = shim {
            let digest = kernel_digest(&files::read(path, files::LARGE)?);
            self.boot.shim = Some(digest.with_context(|| path.display().to_string())?);
        }
        Ok(self)
    }
}

/// Whether an EFI program has a signature, by whatever key.
pub fn is_signed(file: &[u8]) -> bool {
    PeFile64::parse(file).is_ok_and(|file| {
        file.data_directory(IMAGE_DIRECTORY_ENTRY_SECURITY)
            .is_some()
    })
}

pub fn security_version(monitor: &[u8]) -> Result<u32> {
    let header = ImageHeader::read_from_prefix(monitor).ok();
    let header = header.filter(|(header, _)| header.magic == IMAGE_MAGIC);
    let (header, _) = header.context("this is no monitor image")?;
    ensure!(
        header.version_tag == ImageHeader::VERSION_TAG,
        "this image does not state its security version, as that of every release does"
    );
    Ok(header.version)
}
