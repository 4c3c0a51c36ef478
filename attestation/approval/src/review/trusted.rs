//! What the owner trusts, as the measurements that a boot of it would make.

use anyhow::{Context, Result};
use motte_abi::sgx::Measurement;
use motte_abi::weakness::Weaknesses;
use motte_verifier::boot::{self, FILE_PCR, PROGRAM_PCR, UnifiedImage};
use motte_verifier::crypto::sha256;
use motte_verifier::{Policy, Step};

pub struct Trusted {
    pub reference: Option<Policy>,
    /// The name by which the review shows the image, and its digest.
    pub monitor: Option<(String, Measurement)>,
    /// Motte's boot image, and its name.
    pub image: Option<(String, UnifiedImage)>,
    pub parts: Vec<Part>,
    pub weaknesses: Weaknesses,
}

/// A part of the boot.
#[derive(Clone)]
pub struct Part {
    pub(super) name: String,
    pub(super) events: Vec<Event>,
}

#[derive(Clone, PartialEq)]
pub struct Event {
    pub pcr: u32,
    pub digest: Measurement,
    /// The kernel ends the programs and the initramfs ends the files, and each may replace only
    /// that. In another order, trusted parts could make a boot that runs something else.
    pub is_last: bool,
}

impl Event {
    fn new(pcr: u32, digest: Measurement) -> Self {
        Self {
            pcr,
            digest,
            is_last: false,
        }
    }

    fn last(self) -> Self {
        Self {
            is_last: true,
            ..self
        }
    }
}

impl Part {
    pub fn kernel(name: String, image: &[u8]) -> Result<Self> {
        let program = boot::kernel_digest(image).with_context(|| name.clone())?;
        let events = vec![Event::new(PROGRAM_PCR, program).last()];
        Ok(Self { name, events })
    }

    pub fn initramfs(name: String, content: &[u8]) -> Self {
        let events = vec![Event::new(FILE_PCR, sha256(&[content])).last()];
        Self { name, events }
    }

    pub(super) fn image(name: String, image: &UnifiedImage) -> Self {
        let events = image.events().map(|event| Event {
            pcr: event.pcr,
            digest: event.digest,
            is_last: event.digest == image.program || event.step() == Step::Initramfs,
        });
        let events = events.collect();
        Self { name, events }
    }

    pub fn command_line(text: &str) -> Self {
        Self {
            name: "the given command line".into(),
            events: vec![Event::new(FILE_PCR, boot::command_line_digest(text))],
        }
    }
}
