//! The structures from which an enclave is built.

use super::Measurement;
use crate::plain_data;

plain_data! {
    /// ATTRIBUTES: an enclave's flags and the XSAVE features that it runs with.
    #[derive(Default)]
    pub struct Attributes: 16 {
        pub flags: u64,
        pub xfrm: u64,
    }

    /// SECS, the SGX Enclave Control Structure.
    pub struct Secs: 4096 {
        pub size: u64,
        pub base: u64,
        /// In pages.
        pub ssa_frame_size: u32,
        pub misc_select: u32,
        pub reserved1: [u8; 24],
        pub attributes: Attributes,
        pub mr_enclave: Measurement,
        pub reserved2: [u8; 32],
        pub mr_signer: Measurement,
        pub reserved3: [u8; 32],
        pub config_id: [u8; 64],
        pub isv_prod_id: u16,
        pub isv_svn: u16,
        pub config_svn: u16,
        pub reserved4: [u8; 3834],
    }

    /// The defined head of a TCS, the Thread Control Structure. The rest of its page is zero.
    #[derive(Default)]
    pub struct Tcs: 72 {
        pub state: u64,
        pub flags: u64,
        pub ossa: u64,
        pub cssa: u32,
        pub nssa: u32,
        pub oentry: u64,
        pub aep: u64,
        pub ofs_base: u64,
        pub ogs_base: u64,
        pub fs_limit: u32,
        pub gs_limit: u32,
    }

    /// SECINFO: the type and rights of a page.
    pub struct SecInfo: 64 {
        pub flags: u64,
        pub reserved: [u8; 56],
    }
}

impl Attributes {
    pub const INIT: u64 = 1 << 0;
    pub const DEBUG: u64 = 1 << 1;
    pub const MODE64BIT: u64 = 1 << 2;
    pub const PROVISION_KEY: u64 = 1 << 4;
    pub const EINITTOKEN_KEY: u64 = 1 << 5;
    pub const KSS: u64 = 1 << 7;

    /// x87 and SSE, which every XFRM holds.
    pub const XFRM_LEGACY: u64 = 0b11;

    /// The bits that are set both here and in `mask`.
    pub const fn masked(self, mask: Self) -> Self {
        Self {
            flags: self.flags & mask.flags,
            xfrm: self.xfrm & mask.xfrm,
        }
    }
}

impl Secs {
    /// MISCSELECT bit: report #PF and #GP in the SSA frame.
    pub const MISC_EXINFO: u32 = 1;

    /// Motte's largest enclave is 256 GiB.
    pub const MAX_SIZE_LOG2: u32 = 38;
}

impl Tcs {
    pub const DBGOPTIN: u64 = 1;
}

/// SECINFO.FLAGS.PT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum PageType {
    Secs = 0,
    Tcs = 1,
    Reg = 2,
    Va = 3,
    Trim = 4,
}

impl PageType {
    pub const fn from_number(number: u64) -> Option<Self> {
        Some(match number {
            0 => Self::Secs,
            1 => Self::Tcs,
            2 => Self::Reg,
            3 => Self::Va,
            4 => Self::Trim,
            _ => return None,
        })
    }
}

bitflags::bitflags! {
    /// SECINFO.FLAGS.{R, W, X}.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Rights: u8 {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
    }
}

impl Rights {
    /// Paging has no way to allow writing alone.
    pub const fn is_legal(self) -> bool {
        self.contains(Self::READ) || !self.contains(Self::WRITE)
    }
}

impl SecInfo {
    pub const PENDING: u64 = 1 << 3;
    pub const MODIFIED: u64 = 1 << 4;
    /// Permission restriction in progress.
    pub const PR: u64 = 1 << 5;

    pub const fn new(page_type: PageType, rights: Rights) -> Self {
        Self {
            flags: (page_type as u64) << 8 | rights.bits() as u64,
            reserved: [0; 56],
        }
    }

    pub const fn rights(&self) -> Rights {
        Rights::from_bits_truncate(self.flags as u8)
    }

    pub const fn page_type(&self) -> Option<PageType> {
        PageType::from_number(self.flags >> 8 & 0xff)
    }
}
