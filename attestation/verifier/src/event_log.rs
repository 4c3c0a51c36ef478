//! The firmware's event log, in the crypto-agile format of the TCG PC Client Platform
//! Firmware Profile.
//!
//! The TPM vouches only for the digests and their order. Types and descriptions serve to name
//! an event for people, and never decide whether a quote is accepted.

use motte_abi::attestation::{BOOT_PCRS, MAX_EVIDENCE_SIZE};
use motte_abi::sgx::Measurement;

use crate::Step;
use crate::error::{Error, Result, ensure};
use crate::reader::{Reader, with_sections};

const EV_NO_ACTION: u32 = 3;
const EV_SEPARATOR: u32 = 4;
const EV_EVENT_TAG: u32 = 6;
const EV_S_CRTM_VERSION: u32 = 8;
const EV_EFI_BOOT_SERVICES_APPLICATION: u32 = 0x8000_0003;
const EV_EFI_PLATFORM_FIRMWARE_BLOB: u32 = 0x8000_0008;
/// The tags with which Linux's EFI stub measures.
const TAG_INITRD: [u8; 4] = 0x8f3b_22ec_u32.to_le_bytes();
const TAG_LOAD_OPTIONS: [u8; 4] = 0x8f3b_22ed_u32.to_le_bytes();
const ALG_SHA256: u16 = 0x0b;
const MAX_ALGORITHMS: u32 = 16;
pub(crate) const LONGEST_DESCRIPTION: usize = 60;
const SIGNATURE: &[u8; 16] = b"Spec ID Event03\0";
const STARTUP_LOCALITY: &[u8] = b"StartupLocality\0";

#[derive(Clone, Debug)]
pub struct Event<'a> {
    pub pcr: u32,
    pub digest: Measurement,
    kind: u32,
    data: &'a [u8],
}

#[derive(Clone, Debug, Default)]
pub struct EventLog<'a> {
    /// The events of [`BOOT_PCRS`], in order.
    pub events: Vec<Event<'a>>,
    /// The last byte of PCR 0 before its first event.
    pub startup_locality: u8,
}

impl<'a> EventLog<'a> {
    /// Firmware that measures nothing leaves an empty log.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut log = Self::default();
        if bytes.is_empty() {
            return Ok(log);
        }
        let mut reader = Reader::new("the event log", bytes, MAX_EVIDENCE_SIZE)?;
        let sizes = digest_sizes(&mut reader)?;
        while !reader.rest().is_empty() {
            let (pcr, kind) = (reader.u32()?, reader.u32()?);
            let digest = sha256_digest(&mut reader, &sizes)?;
            let data = reader.section()?;
            if kind == EV_NO_ACTION {
                if let Some(&[locality]) = data.strip_prefix(STARTUP_LOCALITY) {
                    log.startup_locality = locality;
                }
            } else if BOOT_PCRS.contains(&pcr) {
                let missing = || Error(format!("an event of PCR {pcr} has no SHA-256 digest"));
                let digest = digest.ok_or_else(missing)?;
                log.events.push(Event {
                    pcr,
                    digest,
                    kind,
                    data,
                });
            }
        }
        Ok(log)
    }

    pub fn of(&self, pcr: u32) -> impl Iterator<Item = &Event<'a>> {
        self.events.iter().filter(move |event| event.pcr == pcr)
    }

    /// A log of only what a verifier uses: these events, their SHA-256 digests, and at most
    /// `longest_text` characters of each description.
    pub(crate) fn condensed(&self, longest_text: usize) -> Vec<u8> {
        // A client platform, version 2.0 and 64-bit firmware; one algorithm; no vendor's data.
        let header = [
            SIGNATURE,
            &[0, 0, 0, 0, 0, 2, 0, 2][..],
            &1u32.to_le_bytes(),
            &ALG_SHA256.to_le_bytes(),
            &(size_of::<Measurement>() as u16).to_le_bytes(),
            &[0],
        ];
        let old_format = [&[0; 4], &EV_NO_ACTION.to_le_bytes()[..], &[0; 20]];
        let mut log = with_sections(&old_format.concat(), &[&header.concat()]);
        if self.startup_locality != 0 {
            let data = [STARTUP_LOCALITY, &[self.startup_locality]].concat();
            log.extend(record(0, EV_NO_ACTION, &[0; 32], &data));
        }
        for event in &self.events {
            let data = match event.step() {
                Step::Initramfs | Step::CommandLine => &event.data[..TAG_INITRD.len()],
                _ => event.printable(longest_text),
            };
            log.extend(record(event.pcr, event.kind, &event.digest, data));
        }
        log
    }
}

fn record(pcr: u32, kind: u32, digest: &Measurement, data: &[u8]) -> Vec<u8> {
    let pcr_kind_and_count = [pcr, kind, 1].map(u32::to_le_bytes);
    let head = [
        pcr_kind_and_count.as_flattened(),
        &ALG_SHA256.to_le_bytes(),
        digest,
    ];
    with_sections(&head.concat(), &[data])
}

/// Reads the first event, which has the old format and lists each algorithm and its size.
fn digest_sizes(log: &mut Reader) -> Result<Vec<(u16, u16)>> {
    let _pcr_type_and_sha1 = log.bytes(4 + 4 + 20)?;
    let mut header = Reader::new("the event log's header", log.section()?, MAX_EVIDENCE_SIZE)?;
    ensure!(
        header.bytes(16)? == SIGNATURE,
        "the event log is not that of a TPM 2.0"
    );
    let _class_and_versions = header.bytes(8)?;
    let count = header.u32()?;
    ensure!(
        count <= MAX_ALGORITHMS,
        "the event log names {count} algorithms"
    );
    (0..count)
        .map(|_| Ok((header.u16()?, header.u16()?)))
        .collect()
}

fn sha256_digest(log: &mut Reader, sizes: &[(u16, u16)]) -> Result<Option<Measurement>> {
    let mut sha256 = None;
    for _ in 0..log.u32()? {
        let algorithm = log.u16()?;
        let unknown = || {
            Error(format!(
                "the event log uses the unlisted algorithm {algorithm:#x}"
            ))
        };
        let (_, size) = sizes
            .iter()
            .find(|(id, _)| *id == algorithm)
            .ok_or_else(unknown)?;
        let digest = log.bytes((*size).into())?;
        if algorithm == ALG_SHA256 {
            sha256 = digest.try_into().ok();
        }
    }
    Ok(sha256)
}

impl<'a> Event<'a> {
    /// The event's own account of itself, without a terminator.
    pub fn text(&self) -> &'a [u8] {
        self.data.strip_suffix(&[0]).unwrap_or(self.data)
    }

    /// The part of the boot chain that this event says it belongs to.
    pub fn step(&self) -> Step {
        match self.kind {
            EV_EVENT_TAG if self.data.starts_with(&TAG_INITRD) => Step::Initramfs,
            EV_EVENT_TAG if self.data.starts_with(&TAG_LOAD_OPTIONS) => Step::CommandLine,
            EV_EFI_BOOT_SERVICES_APPLICATION => Step::Kernel,
            _ if self.pcr <= 4 => Step::Firmware,
            _ => Step::BootLoader,
        }
    }

    /// The start of the data if that is printable ASCII, or else nothing.
    fn printable(&self, longest: usize) -> &[u8] {
        let text = self.text();
        if text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            &text[..text.len().min(longest)]
        } else {
            &[]
        }
    }

    /// One short line of printable ASCII.
    pub fn description(&self) -> String {
        let text = self.printable(LONGEST_DESCRIPTION);
        match self.step() {
            Step::Initramfs => "initramfs".into(),
            Step::CommandLine => "command line".into(),
            Step::Kernel => "kernel or boot loader".into(),
            _ if self.kind == EV_SEPARATOR => "separator".into(),
            _ if self.kind == EV_S_CRTM_VERSION => "firmware version".into(),
            _ if self.kind == EV_EFI_PLATFORM_FIRMWARE_BLOB => "firmware".into(),
            _ if !text.is_empty() => String::from_utf8_lossy(text).into(),
            _ => format!("event of type {:#x}", self.kind),
        }
    }
}
