//! What an attested launch needs of QEMU's machine: firmware, a TPM and an IOMMU.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Context, Result};

use super::child::{self, Child};
use super::machine::Machine;
use super::session::Files;

/// The TPM's process, which must live as long as QEMU does.
pub struct Platform {
    _tpm: Child,
}

impl Platform {
    /// Starts the TPM and adds the devices to QEMU's command line.
    pub fn attach(qemu: &mut Command, machine: &Machine, files: &Files) -> Result<Self> {
        let fresh_state = files.scratch.join("tpm");
        let state = machine.options.state.as_ref().unwrap_or(&fresh_state);
        fs::create_dir_all(state).with_context(|| format!("cannot create {}", state.display()))?;

        let (tpm_end, qemu_end) = UnixStream::pair()?;
        let mut swtpm = Command::new("swtpm");
        let control = child::hand_over(&mut swtpm, tpm_end);
        // swtpm's options cannot quote a comma, so the folder is not named in them.
        swtpm
            .current_dir(state)
            .args(["socket", "--tpm2", "--tpmstate", "dir=.", "--terminate"])
            .args(["--ctrl", &format!("type=unixio,clientfd={control}")]);
        let tpm = Child::spawn(swtpm, "swtpm", &files.log)?;

        let control = child::hand_over(qemu, qemu_end);
        qemu.args(["-device", "amd-iommu,intremap=off"])
            .args(["-chardev", &format!("socket,id=tpm,fd={control}")])
            .args(["-tpmdev", "emulator,id=tpm,chardev=tpm"])
            .args(["-device", "tpm-tis,tpmdev=tpm"]);
        Ok(Self { _tpm: tpm })
    }
}
