//! `resign FILE [evictable]` gives a built application a signature of root's own, with the same MRENCLAVE.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use libos_runner::application::ApplicationFile;
use libos_runner::enclave::Image;

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let path = PathBuf::from(arguments.next().context("name the file")?);
    let mut head = ApplicationFile::open(&path)?.head;
    let mut settings = Image::SETTINGS;
    settings.resident = arguments.next().is_none();
    head.sigstruct.sw_defined = settings.to_sw_defined();
    let signed = &mut head.sigstruct;
    for number in [
        &mut signed.modulus,
        &mut signed.signature,
        &mut signed.q1,
        &mut signed.q2,
    ] {
        number.fill(0);
    }
    motte_image::sign_with_fitted_key(&mut head.sigstruct);
    Ok(File::options()
        .write(true)
        .open(path)?
        .write_all_at(&head.encode(), 0)?)
}
