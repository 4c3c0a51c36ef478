//! What the doctor learns about how the machine booted.

use std::fs;
use std::path::Path;

use motte_abi::attestation::LAUNCH_PCR;
use motte_common::efi;
use motte_initramfs::layout::LAUNCH_FAILURE;

use super::facts::read;
use crate::{BOOT_FAILURE, ownerless};

const TPM: &str = "/sys/class/tpm/tpm0";

#[derive(Default)]
pub struct Boot {
    pub is_uefi: bool,
    pub is_secure: bool,
    pub lacks_sha256_bank: bool,
    pub launch_pcr_is_used: bool,
    pub has_headers: bool,
    pub launch_failure: Option<String>,
    pub keys_have_drifted: bool,
    /// Why this boot is an ordinary one, though an image is installed.
    pub boot_failure: Option<String>,
}

impl Boot {
    pub fn gather() -> Self {
        let tpm = Path::new(TPM);
        let has_other_bank = ["pcr-sha1", "pcr-sha384"]
            .iter()
            .any(|bank| tpm.join(bank).exists());
        let release = read("/proc/sys/kernel/osrelease");
        Self {
            is_uefi: Path::new("/sys/firmware/efi").exists(),
            is_secure: efi::is_secure_boot_on(),
            lacks_sha256_bank: has_other_bank && !tpm.join("pcr-sha256").exists(),
            launch_pcr_is_used: is_extended(LAUNCH_PCR) == Some(true),
            has_headers: Path::new(&format!("/lib/modules/{}/build", release.trim())).exists(),
            launch_failure: reason(LAUNCH_FAILURE).or_else(|| reason(ownerless::LAUNCH_FAILURE)),
            keys_have_drifted: ownerless::has_drifted(),
            boot_failure: reason(BOOT_FAILURE),
        }
    }
}

fn reason(path: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let lines = text.lines().map(|line| line.trim_start_matches("motte: "));
    Some(lines.collect::<Vec<_>>().join(" "))
}

/// `None` if Linux does not show the PCR.
fn is_extended(pcr: u32) -> Option<bool> {
    let digits = fs::read_to_string(format!("{TPM}/pcr-sha256/{pcr}")).ok()?;
    Some(digits.trim().bytes().any(|digit| digit != b'0'))
}
