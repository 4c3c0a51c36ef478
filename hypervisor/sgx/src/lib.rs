//! SGX's rules: who owns which page, how an enclave is built, entered and left, and which
//! keys it gets. Nothing here touches hardware, so all of it is tested on the host.
//!
//! There is no allocator. An enclave's state lives in its SECS and TCS pages, and its page
//! tables in pages that were donated to it. Every request first makes its checks, in the
//! order of the SDM, and changes nothing unless it succeeds.

#![no_std]
#![forbid(unsafe_code)]

mod accept;
pub mod atomic;
mod build;
mod debug;
mod enclave;
mod enter;
mod epc;
mod exit;
mod init;
mod keys;
mod landing;
mod lookup;
mod measure;
mod modify;
mod operands;
mod page_map;
mod paging;
mod pass;
mod remove;
mod requests;
mod seat;
mod signature;
mod thread;

use core::sync::atomic::Ordering::Relaxed;

use motte_abi::hypercall;
use motte_abi::sgx::{Attributes, ErrorCode, Secs};

pub use accept::Outcome;
use atomic::AtomicU64;
pub use enter::Denied;
pub use epc::Epc;
pub use init::{Wishes, bind_settings};
pub use keys::{Identity, Keys, RootKey, SECURITY_VERSION};
pub use landing::Origin;
pub use measure::Compress;
pub use paging::PagingKey;
pub use pass::Pass;
pub use requests::Host;
pub use thread::Thread;

/// Why a request of Linux failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Request(hypercall::Error),
    Sgx(ErrorCode),
}

impl Failure {
    /// Where ENCLS would raise #GP or #PF.
    pub const INVALID: Self = Self::Request(hypercall::Error::Invalid);
    pub const BUSY: Self = Self::Request(hypercall::Error::Busy);
    pub const WRONG_STATE: Self = Self::Request(hypercall::Error::WrongState);
    pub const RESIDENT: Self = Self::Sgx(ErrorCode::Resident);

    /// What the hypercall returns.
    pub const fn number(self) -> u64 {
        match self {
            Self::Request(error) => error as u64,
            Self::Sgx(code) => code as u64,
        }
    }
}

/// One check of a leaf.
fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |all, byte| all | byte) == 0
}

/// What this machine offers its enclaves.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The XSAVE features that XFRM may name. Their state fits in a page beside GPRSGX.
    pub xfrm: u64,
    /// A set of [`Mode::bit`](motte_abi::settings::Mode::bit).
    pub modes: u32,
    pub linear_address_bits: u32,
}

impl Capabilities {
    pub const ATTRIBUTES: u64 =
        Attributes::DEBUG | Attributes::MODE64BIT | Attributes::PROVISION_KEY | Attributes::KSS;
    pub const MISC_SELECT: u32 = Secs::MISC_EXINFO;
}

/// The SGX of one machine, shared by all its CPUs.
pub struct Sgx<'a> {
    epc: Epc<'a>,
    capabilities: Capabilities,
    compress: Compress,
    /// How many enclaves live, or `SHUT_DOWN`.
    enclaves: AtomicU64,
    next_id: AtomicU64,
}

const SHUT_DOWN: u64 = u64::MAX;

impl<'a> Sgx<'a> {
    pub fn new(epc: Epc<'a>, capabilities: Capabilities) -> Self {
        Self {
            epc,
            capabilities,
            compress: sha2::block_api::compress256,
            enclaves: AtomicU64::new(0),
            next_id: AtomicU64::new(1),
        }
    }

    /// Measures pages with `compress`, if there is one, in place of portable code.
    pub fn with_sha256(self, compress: Option<Compress>) -> Self {
        Self {
            compress: compress.unwrap_or(self.compress),
            ..self
        }
    }

    pub fn free_pages(&self) -> u64 {
        self.epc.free_pages()
    }

    pub fn enclaves(&self) -> u64 {
        match self.enclaves.load(Relaxed) {
            SHUT_DOWN => 0,
            count => count,
        }
    }
}
