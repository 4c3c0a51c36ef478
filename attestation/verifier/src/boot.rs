//! A boot chain: what each PCR holds. Also what a new boot image, kernel, initramfs or
//! command line will add there.

use alloc::{format, string::String, vec, vec::Vec};

use motte_abi::attestation::BOOT_PCRS;
use motte_abi::sgx::Measurement;

use crate::Step;
use crate::crypto::sha256;
use crate::error::{Error, Result, ensure};
use crate::event_log::{Event, EventLog};
use crate::pcr::Pcr;
use crate::reader::Reader;

/// The first of [`BOOT_PCRS`], 0 and 2, hold the firmware. The others hold what it has started.
pub(crate) const FIRMWARE_PCRS: usize = 2;
/// The firmware and shim measure each EFI program here.
pub const PROGRAM_PCR: u32 = 4;
/// Linux's EFI stub measures its command line here, and then its initramfs.
pub const FILE_PCR: u32 = 9;
/// What the TCG's profile has the firmware put in [`PROGRAM_PCR`] before the first program.
const STANDARD_PREAMBLE: [&[u8]; 2] = [b"Calling EFI Application from Boot Option", &[0; 4]];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BootChain {
    /// For each of [`BOOT_PCRS`].
    pub pcrs: [Pcr; BOOT_PCRS.len()],
    /// A policy may name this too. No key depends on it.
    pub pcr7: Option<Pcr>,
}

impl BootChain {
    pub fn of(log: &EventLog) -> Self {
        Self {
            pcrs: BOOT_PCRS.map(|pcr| log.pcr(pcr)),
            pcr7: None,
        }
    }

    /// This chain, with the firmware's part taken from another.
    pub(crate) fn on_firmware(&self, firmware: &Self) -> Self {
        let mut pcrs = self.pcrs.clone();
        pcrs[..FIRMWARE_PCRS].clone_from_slice(&firmware.pcrs[..FIRMWARE_PCRS]);
        let pcr7 = firmware.pcr7.clone();
        Self { pcrs, pcr7 }
    }

    pub fn pcr_values(&self) -> [Measurement; BOOT_PCRS.len()] {
        self.pcrs.each_ref().map(Pcr::value)
    }
}

/// All that a boot of Motte's image measures after the firmware. Signatures play no part in it.
#[derive(Clone, Debug)]
pub struct UnifiedImage {
    /// The Authenticode hashes of the shim that starts the image, if one does, and of the image.
    pub shim: Option<Measurement>,
    pub program: Measurement,
    pub command_line: String,
    pub initramfs: Measurement,
}

impl UnifiedImage {
    pub fn events<'a>(&self) -> impl Iterator<Item = Event<'a>> + use<'a> {
        let programs = self.shim.into_iter().chain([self.program]);
        let programs = programs.map(|digest| Event::new(PROGRAM_PCR, digest, Step::Kernel));
        programs.chain([
            Event::new(
                FILE_PCR,
                command_line_digest(&self.command_line),
                Step::CommandLine,
            ),
            Event::new(FILE_PCR, self.initramfs, Step::Initramfs),
        ])
    }

    /// Turns the log of any boot into that of this image on the same firmware, whose own are the
    /// first `preamble` events of [`PROGRAM_PCR`].
    pub fn replace_boot(&self, log: &mut EventLog, preamble: usize) {
        let mut positions = 0..;
        (log.events).retain(|event| event.pcr != PROGRAM_PCR || positions.next() < Some(preamble));
        for &pcr in BOOT_PCRS.iter().filter(|&&pcr| pcr > PROGRAM_PCR) {
            log.set_value(pcr, [0; 32]);
        }
        log.events.extend(self.events());
    }

    /// Its boot on the firmware of another, whatever that one started.
    pub fn in_place_of(&self, other: &BootChain) -> BootChain {
        let mut chain = BootChain::of(&self.standard_log()).on_firmware(other);
        let (own, others) = (&mut chain.pcrs[FIRMWARE_PCRS], &other.pcrs[FIRMWARE_PCRS]);
        if let Some(last) = others.digests.iter().position(is_separator) {
            own.start = others.start;
            own.digests.splice(
                ..STANDARD_PREAMBLE.len(),
                others.digests[..=last].iter().copied(),
            );
        }
        chain
    }

    /// Its boot on firmware that keeps to the TCG's profile, without that firmware's own PCRs.
    pub fn standard_log(&self) -> EventLog<'static> {
        let mut log = EventLog::default();
        let preamble =
            STANDARD_PREAMBLE.map(|data| Event::new(PROGRAM_PCR, sha256(&[data]), Step::Firmware));
        log.events.extend(preamble.into_iter().chain(self.events()));
        log
    }
}

/// How many events of [`PROGRAM_PCR`] are the firmware's own, so that any boot has them. A server's
/// firmware may run programs of its own before the separator. After it come the attempts to boot.
pub fn preamble(log: &EventLog) -> usize {
    let events: Vec<_> = log.of(PROGRAM_PCR).collect();
    match events.iter().position(|event| is_separator(&event.digest)) {
        Some(position) => position + 1,
        // A quote has folded it into an earlier value.
        None => events
            .iter()
            .take_while(|event| event.step() != Step::Kernel)
            .count(),
    }
}

fn is_separator(digest: &Measurement) -> bool {
    *digest == sha256(&[STANDARD_PREAMBLE[1]])
}

/// Linux's EFI stub measures its load options, which are UTF-16 with a terminator.
pub fn command_line_digest(text: &str) -> Measurement {
    let units = text.encode_utf16().chain([0]);
    sha256(&[&units.flat_map(u16::to_le_bytes).collect::<Vec<_>>()])
}

/// The firmware measures a PE32+ image by its Authenticode hash.
pub fn kernel_digest(image: &[u8]) -> Result<Measurement> {
    const NAME: &str = "the file";
    let range = |start: usize, size: usize| {
        let bytes = image.get(start..).and_then(|rest| rest.get(..size));
        bytes.ok_or_else(|| Error(format!("{NAME} is cut short, or is not an EFI program")))
    };
    let number = |at: usize| Ok(Reader::new(NAME, range(at, 4)?, 4)?.u32()? as usize);
    ensure!(image.starts_with(b"MZ"), "{NAME} is not an EFI program");
    let file_header = number(0x3c)? + 4;
    let optional_header = file_header + 20;
    ensure!(
        range(file_header - 4, 4)? == b"PE\0\0" && range(optional_header, 2)? == b"\x0b\x02",
        "{NAME} is not a 64-bit EFI program"
    );
    let (checksum, certificates) = (optional_header + 64, optional_header + 144);
    let headers_size = number(optional_header + 60)?;
    ensure!(
        headers_size >= certificates + 8,
        "{NAME}'s headers are too short"
    );
    let headers = range(0, headers_size)?;

    let section_table = optional_header + (number(file_header + 16)? & 0xffff);
    let mut sections = (0..number(file_header)? >> 16)
        .map(|index| section_table + 40 * index)
        .map(|entry| Ok((number(entry + 20)?, number(entry + 16)?)))
        .collect::<Result<Vec<_>>>()?;
    sections.sort_unstable();
    let hashed = headers_size + sections.iter().map(|(_, size)| size).sum::<usize>();
    let end = image.len().saturating_sub(number(certificates + 4)?);
    ensure!(hashed <= end, "{NAME}'s sections are larger than the file");

    let mut parts = vec![
        &headers[..checksum],
        &headers[checksum + 4..certificates],
        &headers[certificates + 8..],
    ];
    for (start, size) in sections {
        parts.push(range(start, size)?);
    }
    parts.push(&image[hashed..end]);
    Ok(sha256(&parts))
}
