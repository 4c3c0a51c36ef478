//! Lays out, measures and signs an enclave: the work behind `sgx_sign`.

#![forbid(unsafe_code)]

pub mod config;
pub mod dump;
pub mod key;
mod plan;
pub mod sigstruct;

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use motte_abi::layout::GlobalData;
use motte_abi::sgx::SigStruct;
use motte_image::{Elf, Pages};
use zerocopy::IntoBytes;

use config::Config;

const PAGE: u64 = motte_abi::PAGE_SIZE as u64;

/// What the signer would otherwise refuse.
#[derive(Clone, Copy, Default)]
pub struct Allowances {
    pub already_signed: bool,
    pub text_relocations: bool,
    pub init_section: bool,
}

/// An enclave that is laid out, and waits for its signature.
pub struct Unsigned<'file> {
    file: &'file [u8],
    global_data: Range<usize>,
    pub pages: Pages<'file>,
    pub warnings: Vec<String>,
}

impl<'file> Unsigned<'file> {
    pub fn new(file: &'file [u8], config: &Config, allow: Allowances) -> Result<Self> {
        let elf = Elf::parse(file)?;
        let global_data = elf.global_data()?;
        ensure!(
            allow.already_signed || !global_data.is_signed(),
            "already signed; pass -resign to sign it again"
        );
        elf.check_self_contained()?;

        let mut warnings = Vec::new();
        let mut object = |allowed: bool, problem: String, fix: &str| {
            if !allowed {
                bail!("{problem}; {fix}");
            }
            warnings.push(problem);
            Ok(())
        };
        if let Some(address) = elf.text_relocation()? {
            object(
                allow.text_relocations,
                format!("a text relocation at {address:#x} needs the code to be writable"),
                "compile with -fpie, or pass -ignore-rel-error",
            )?;
        }
        if elf.has_section(".init") {
            object(
                allow.init_section,
                "the code in the .init section will not run".into(),
                "link with -nostartfiles, or pass -ignore-init-sec-error",
            )?;
        }

        let layout = plan::plan(&elf, config)?;
        Ok(Self {
            file,
            global_data: global_data.file_range,
            pages: Pages::new(elf, layout)?,
            warnings,
        })
    }

    /// The signed file.
    pub fn finish(&self, sigstruct: SigStruct) -> Vec<u8> {
        let global_data = GlobalData {
            layout: *self.pages.layout(),
            sigstruct: zerocopy::transmute!(sigstruct),
        };
        let mut file = self.file.to_vec();
        file[self.global_data.clone()].copy_from_slice(global_data.as_bytes());
        file
    }
}

/// A size for people, such as `16.0 MiB`.
pub fn show_size(bytes: u64) -> String {
    let (unit, shift) = match bytes {
        0..0x10_0000 => ("KiB", 10),
        0x10_0000..0x4000_0000 => ("MiB", 20),
        _ => ("GiB", 30),
    };
    format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64)
}
