//! Finds the SIGSTRUCT in what Motte's and other runtimes' signing tools write.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libos_runner::application::is_application;
use motte_abi::sgx::SigStruct;
use motte_common::files;
use motte_image::Enclave;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use zerocopy::FromBytes;

/// Intel's `sgx_sign` fills this section with one note, which holds its metadata.
const INTEL_SECTION: &str = ".note.sgxmeta";
const INTEL_MAGIC: [u8; 8] = 0x86a8_0294_635d_0e4c_u64.to_le_bytes();
/// After the note's header and its name, `sgx_metadata`, which is not padded.
const INTEL_METADATA: usize = 12 + 13;
const INTEL_SIGSTRUCT: usize = 64;

pub fn read(path: &Path) -> Result<SigStruct> {
    // Only a regular file can be opened twice.
    if path.is_file() && File::open(path).is_ok_and(|file| is_application(&file)) {
        return Ok(libos_application::inspect::check(path)?.head.sigstruct);
    }
    of(&files::read(path, files::LARGE)?).with_context(|| path.display().to_string())
}

fn of(file: &[u8]) -> Result<SigStruct> {
    if file.starts_with(&SigStruct::HEADER) {
        return whole(file);
    }
    ensure!(
        file.starts_with(&object::elf::ELFMAG),
        "this is neither a signed enclave nor a SIGSTRUCT, such as Gramine's .sig file"
    );
    let elf = ElfFile64::<LittleEndian>::parse(file).ok();
    match elf.and_then(|elf| elf.section_by_name(INTEL_SECTION)?.data().ok()) {
        Some(note) => in_intel_note(note),
        None => Ok(*Enclave::parse(file)?.sigstruct()),
    }
}

fn in_intel_note(note: &[u8]) -> Result<SigStruct> {
    let metadata = note.get(INTEL_METADATA..).unwrap_or_default();
    ensure!(
        metadata.starts_with(&INTEL_MAGIC),
        "the enclave is not signed; run Intel's sgx_sign on it"
    );
    let bytes = metadata.get(INTEL_SIGSTRUCT..INTEL_SIGSTRUCT + size_of::<SigStruct>());
    whole(bytes.context("the enclave's metadata is cut short")?)
}

fn whole(bytes: &[u8]) -> Result<SigStruct> {
    SigStruct::read_from_bytes(bytes)
        .ok()
        .filter(|found| (found.header, found.header2) == (SigStruct::HEADER, SigStruct::HEADER2))
        .context("the SIGSTRUCT is damaged, or is not 1808 bytes long")
}

#[cfg(test)]
mod tests {
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;

    fn sigstruct() -> SigStruct {
        SigStruct {
            header: SigStruct::HEADER,
            header2: SigStruct::HEADER2,
            enclave_hash: [7; 32],
            ..SigStruct::new_zeroed()
        }
    }

    fn error(result: Result<SigStruct>) -> String {
        result.map(drop).unwrap_err().to_string()
    }

    #[test]
    fn a_bare_sigstruct_must_be_whole() {
        let sigstruct = sigstruct();
        let bytes = sigstruct.as_bytes();
        assert_eq!(of(bytes).unwrap().enclave_hash, [7; 32]);
        assert!(error(of(&bytes[..1807])).contains("1808 bytes"));
        assert!(error(of(&[bytes, b"\n"].concat())).contains("1808 bytes"));
        assert!(error(of(b"sgx.debug = false")).contains("Gramine's .sig"));
    }

    #[test]
    fn intels_note_must_be_signed_and_whole() {
        let head = [&[0; 12][..], b"sgx_metadata\0", &INTEL_MAGIC, &[0; 56]].concat();
        let note = [&head, sigstruct().as_bytes(), &[0; 100]].concat();
        assert_eq!(in_intel_note(&note).unwrap().enclave_hash, [7; 32]);
        assert!(error(in_intel_note(&note[..1000])).contains("cut short"));
        assert!(error(in_intel_note(&[0; 2000])).contains("not signed"));
    }
}
