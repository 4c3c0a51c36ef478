//! What this machine will measure when it boots an image. The firmware's part is taken from this boot.
//!
//! A wrong prediction approves a boot that never happens. It loses nothing: the launch is refused,
//! and the log of that boot then gives the right one.

use anyhow::{Context, Result};
use motte_initramfs::layout::esp::FOLDER;
use motte_tpm_client::pcrs;
use motte_verifier::boot::{self, PROGRAM_PCR, UnifiedImage};
use motte_verifier::event_log::EventLog;

const FIRMWARE_PCRS: [u32; 2] = [0, 2];

/// `log` is this boot's. It is empty where GRUB 2.06 has bypassed the kernel's EFI stub, which hands it over.
pub fn predict<'a>(image: &UnifiedImage, log: &'a [u8]) -> Result<EventLog<'a>> {
    let mut log = EventLog::parse(log)?;
    if log.of(PROGRAM_PCR).next().is_some() {
        let preamble = before_our_folder(&log).unwrap_or(boot::preamble(&log));
        image.replace_boot(&mut log, preamble);
        return Ok(log);
    }
    let mut log = image.standard_log();
    for pcr in FIRMWARE_PCRS {
        log.set_value(
            pcr,
            pcrs::value(pcr)?.context("there is no TPM 2.0 with a SHA-256 bank")?,
        );
    }
    Ok(log)
}

/// A boot through Motte's entry shows exactly what comes before it, however odd the firmware is.
fn before_our_folder(log: &EventLog) -> Option<usize> {
    let folder = format!("{FOLDER}/").replace('/', "\\");
    let folder: Vec<_> = folder.encode_utf16().flat_map(u16::to_le_bytes).collect();
    log.of(PROGRAM_PCR).position(|event| {
        let mut windows = event.text().windows(folder.len());
        windows.any(|bytes| bytes.eq_ignore_ascii_case(&folder))
    })
}
