//! Reads an enclave file and yields the pages that a loader adds.
//!
//! A signed enclave is its ELF file with the layout and the SIGSTRUCT written into
//! `g_global_data`; see [`motte_abi::layout`]. The signer measures the same [`Pages`] that the
//! loader adds, so the two cannot disagree.

#![forbid(unsafe_code)]

mod elf;
mod fitted_key;
mod global_data;
mod measure;
mod pages;

use std::fmt;

use motte_abi::layout::{Layout, Region, SIMULATION_SYMBOL, VERSION};
use motte_abi::sgx::{Rights, SigStruct};

pub use elf::Elf;
pub use fitted_key::sign_with_fitted_key;
pub use global_data::PlacedGlobalData;
pub use measure::measure;
pub use pages::{Pages, Run};

const PAGE: u64 = motte_abi::PAGE_SIZE as u64;

/// What is refused at once.
pub mod limits {
    /// The ELF file, with its debugging information.
    pub const FILE_SIZE: u64 = 4 << 30;
    pub const PROGRAM_HEADERS: usize = 64;
    /// Code and static data in memory.
    pub const IMAGE_SIZE: u64 = 4 << 30;
    /// One thread's thread-local variables.
    pub const TLS_SIZE: u64 = 64 << 20;
    /// One thread's SSA frames.
    pub const SSA_SIZE: u64 = 1 << 20;
    pub const THREADS: u64 = 4096;
    /// SECS.SIZE.
    pub const ENCLAVE_SIZE: u64 = 1 << motte_abi::sgx::Secs::MAX_SIZE_LOG2;
}

/// Why a file is not a usable enclave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The ELF file is damaged, or is not an enclave.
    Elf(String),
    Unsigned,
    /// The layout has a version that this release does not know.
    Version(u32),
    /// The layout contradicts itself or the file.
    Layout(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Elf(cause) => f.write_str(cause),
            Self::Unsigned => f.write_str("the enclave is not signed; run sgx_sign on it"),
            Self::Version(version) => write!(
                f,
                "the enclave has layout version {version}, but this release of Motte knows \
                 none above {VERSION}; upgrade Motte"
            ),
            Self::Layout(cause) => write!(f, "the enclave's layout is damaged: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

/// A signed enclave. Checking the signature is left to EINIT.
pub struct Enclave<'file> {
    pages: Pages<'file>,
    sigstruct: SigStruct,
    simulation: bool,
}

impl<'file> Enclave<'file> {
    pub fn parse(file: &'file [u8]) -> Result<Self, Error> {
        let elf = Elf::parse(file)?;
        let global_data = elf.global_data()?;
        if !global_data.is_signed() {
            return Err(Error::Unsigned);
        }
        Ok(Self {
            simulation: elf.symbol(SIMULATION_SYMBOL)?.is_some(),
            sigstruct: zerocopy::transmute!(global_data.content.sigstruct),
            pages: Pages::new(elf, global_data.content.layout)?,
        })
    }

    /// Gives SECS.SIZE, SECS.SSAFRAMESIZE and the offsets of the TCSs.
    pub fn layout(&self) -> &Layout {
        self.pages.layout()
    }

    /// Gives the attributes and MISCSELECT bits that the SECS must have.
    pub fn sigstruct(&self) -> &SigStruct {
        &self.sigstruct
    }

    /// Whether it was linked with `libsgx_trts_sim`.
    pub fn is_simulation(&self) -> bool {
        self.simulation
    }

    /// See [`Pages::runs`].
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        self.pages.runs()
    }

    /// See [`Pages::growth_regions`].
    pub fn growth_regions(&self) -> impl Iterator<Item = (Region, Rights)> {
        self.pages.growth_regions()
    }

    /// See [`Pages::measure`].
    pub fn measure(&self) -> [u8; 32] {
        self.pages.measure()
    }
}
