//! The file that `motte build` makes. docs/build.md has its format.
//!
//! Its head holds all that the enclave starts with: the SIGSTRUCT, the manifest and the kernel. The root
//! image follows, and is read only as the kernel asks.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libos_abi::Manifest;
use libos_abi::layout::{APPLICATION, MAX_MEMORY, MAX_VCPUS, MIN_MEMORY};
use libos_abi::request::BLOCK;
use libos_manifest::Application;
use motte_abi::sgx::SigStruct;
use zerocopy::{FromBytes, IntoBytes};

use crate::enclave::Image;

const MAGIC: [u8; 8] = *b"MOTTEAPP";
const VERSION: u32 = 1;
const MAX_KERNEL: usize = 32 << 20;
pub const MAX_MANIFEST: usize = (APPLICATION.end - APPLICATION.start) as usize;

libos_abi::plain_data! {
    struct Header {
        magic: [u8; 8],
        version: u32,
        /// The CRC-32 of the rest of the head. It names an accident; the measurement stops a forgery.
        checksum: u32,
        kernel_size: u32,
        /// Where the root image starts, and how long it is, in blocks.
        head_blocks: u32,
        image_blocks: u64,
        manifest: Manifest,
        sigstruct: SigStruct,
    }
}

const CHECKED: usize = std::mem::offset_of!(Header, kernel_size);

pub struct Head {
    pub sigstruct: SigStruct,
    pub manifest: Manifest,
    pub application: Application,
    /// The ELF file.
    pub kernel: Vec<u8>,
    /// Of the root image, with its verity tree.
    pub image_blocks: u64,
}

impl Head {
    /// Where the root image starts in the file.
    pub fn size(&self) -> u64 {
        let size = size_of::<Header>() + self.application.encode().len() + self.kernel.len();
        size.next_multiple_of(BLOCK) as u64
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut header = Header {
            magic: MAGIC,
            version: VERSION,
            checksum: 0,
            kernel_size: self.kernel.len() as u32,
            head_blocks: (self.size() / BLOCK as u64) as u32,
            image_blocks: self.image_blocks,
            manifest: self.manifest,
            sigstruct: self.sigstruct,
        };
        let mut bytes = [header.as_bytes(), &self.application.encode(), &self.kernel].concat();
        bytes.resize(self.size() as usize, 0);
        header.checksum = crc32fast::hash(&bytes[CHECKED..]);
        bytes[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        bytes
    }

    fn read(file: &File) -> Result<Self> {
        const CUT_SHORT: &str = "it is cut short";
        const DAMAGED: &str = "it is damaged";
        ensure!(
            is_application(file),
            "`motte build` did not make it. To run a program of this machine, write `motte run -- PROGRAM`"
        );
        let mut bytes = vec![0; size_of::<Header>()];
        file.read_exact_at(&mut bytes, 0).context(CUT_SHORT)?;
        let header = Header::read_from_bytes(&bytes).expect("it has that size");
        ensure!(
            header.version == VERSION,
            "it has format version {}, and this Motte knows only {VERSION}",
            header.version
        );
        let size = header.head_blocks as usize * BLOCK;
        ensure!((BLOCK..=MAX_KERNEL).contains(&size), DAMAGED);
        bytes.resize(size, 0);
        file.read_exact_at(&mut bytes, 0).context(CUT_SHORT)?;
        ensure!(
            crc32fast::hash(&bytes[CHECKED..]) == header.checksum,
            DAMAGED
        );

        let (manifest, mut rest) = (header.manifest, &bytes[size_of::<Header>()..]);
        let is_sane = (1..=MAX_VCPUS).contains(&(manifest.vcpus as usize))
            && (MIN_MEMORY..=MAX_MEMORY).contains(&manifest.memory)
            && manifest.application_size as usize <= MAX_MANIFEST;
        ensure!(is_sane && manifest.version == Manifest::VERSION, DAMAGED);
        let encoded = rest.split_off(..manifest.application_size as usize);
        let head = Self {
            sigstruct: header.sigstruct,
            manifest,
            application: encoded.and_then(Application::decode).context(DAMAGED)?,
            kernel: rest
                .get(..header.kernel_size as usize)
                .context(DAMAGED)?
                .into(),
            image_blocks: header.image_blocks,
        };
        ensure!(head.size() == size as u64, DAMAGED);
        let image_size = file.metadata()?.len() - head.size();
        ensure!(image_size / BLOCK as u64 >= head.image_blocks, CUT_SHORT);
        Ok(head)
    }

    /// The pages that the enclave starts with.
    pub fn image(&self) -> Result<Image> {
        Image::with_application(&self.kernel, &self.manifest, &self.application.encode())
    }
}

/// Whether it starts as a built application does.
pub fn is_application(file: &File) -> bool {
    let mut start = [0; MAGIC.len()];
    file.read_exact_at(&mut start, 0).is_ok() && start == MAGIC
}

pub struct ApplicationFile {
    pub head: Head,
    pub file: File,
}

impl ApplicationFile {
    pub fn open(path: &Path) -> Result<Self> {
        let advice = match path.components().count() {
            1 => ". To run a program of this machine, write `motte run -- PROGRAM`",
            _ => "",
        };
        let file = File::open(path)
            .map_err(|error| anyhow::anyhow!("cannot open {}: {error}{advice}", path.display()))?;
        let head = Head::read(&file).with_context(|| path.display().to_string())?;
        Ok(Self { head, file })
    }
}
