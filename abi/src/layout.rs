//! What `sgx_sign` tells the trusted runtime and the loader about an enclave.
//!
//! The runtime exports a [`GlobalData`] as the symbol `g_global_data`, and the signer fills it
//! in. An enclave's address range holds, from its base upwards:
//!
//! ```text
//! ELF segments | guard | heap | guard | reserved memory | thread 0 | thread 1 | ... | guard
//!
//! a thread:  guard | stack | guard | static TLS | control page | TCS | SSA frames
//!                                               ^ FS and GS
//! ```
//!
//! Guards are never added. The heap, the reserved memory and the stacks are added but not
//! extended, so the host chooses their first content. Everything else is measured: static TLS,
//! control pages and SSA frames start as zeros.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::PAGE_SIZE;

/// The name under which the runtime exports its [`GlobalData`].
pub const GLOBAL_DATA_SYMBOL: &str = "g_global_data";
/// Only enclaves linked for simulation define this symbol.
pub const SIMULATION_SYMBOL: &str = "g_global_data_sim";
/// The symbol that becomes every TCS's OENTRY.
pub const ENTRY_SYMBOL: &str = "enclave_entry";

/// The first bytes of [`GlobalData`] in every version.
pub const MAGIC: [u8; 8] = *b"MotteEnc";
/// The version described here. The meaning of a released version never changes; growth on
/// demand with SGX2 gets a new one, whose fields go into [`Layout::spare`].
pub const VERSION: u32 = 1;

/// A thread's control page starts this far below its TCS. FS and GS point there, and static TLS
/// ends there (x86-64 variant II). The runtime defines the page's content.
pub const CONTROL_PAGE_BELOW_TCS: u64 = PAGE_SIZE as u64;
/// A thread's first SSA frame starts this far above its TCS.
pub const SSA_ABOVE_TCS: u64 = PAGE_SIZE as u64;

/// [`Layout::tcs_policy`]: a TCS and its TLS stay with one host thread.
pub const TCS_POLICY_BIND: u32 = 0;
/// [`Layout::tcs_policy`]: a TCS is released, and its TLS reset, after each root ECALL.
pub const TCS_POLICY_UNBIND: u32 = 1;

/// [`Layout::flags`]: the reserved memory is executable.
pub const RESERVED_EXECUTABLE: u32 = 1 << 0;
/// [`Layout::flags`]: relocations patch read-only segments, so all segments are writable.
pub const TEXT_RELOCATIONS: u32 = 1 << 1;

/// Part of an enclave.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Region {
    /// From the enclave's base.
    pub offset: u64,
    pub size: u64,
}

/// The ELF file's PT_TLS segment; all zero if there is none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Tls {
    /// The initialised data, which is copied to `FS - size`. The rest of the block is zero.
    pub image: Region,
    /// The size of a thread's block, rounded up to its alignment, which is at most a page.
    pub size: u64,
}

/// Where the threads are. All are alike.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Threads {
    /// The offset of thread 0's TCS from the enclave's base.
    pub first_tcs: u64,
    /// The distance from one TCS to the next.
    pub stride: u64,
    pub count: u64,
    /// A thread's stack grows down from this far below its TCS.
    pub stack_top_below_tcs: u64,
    pub stack_size: u64,
    /// TCS.NSSA.
    pub ssa_frames: u32,
    /// SECS.SSAFRAMESIZE, which suffices for every XFRM that the signature allows.
    pub ssa_frame_pages: u32,
}

/// The measured description of an enclave. Offsets count from its base.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Layout {
    pub magic: [u8; 8],
    /// Set by the runtime; the signer writes the version that it finds.
    pub version: u32,
    pub flags: u32,
    /// SECS.SIZE, a power of two. Zero until the enclave is signed.
    pub enclave_size: u64,
    /// TCS.OENTRY.
    pub entry: u64,
    pub heap: Region,
    pub reserved: Region,
    pub tls: Tls,
    pub threads: Threads,
    pub tcs_policy: u32,
    /// The signer's pins, encoded as in SIGSTRUCT.SWDEFINED. This measured copy lets the
    /// runtime notice when a second signature has changed them.
    pub pins: u32,
    /// The size of the marshalling buffer, should the enclave run with one.
    pub marshal_buffer_size: u64,
    /// The MISCSELECT bits that the loader asks for where the machine has them.
    pub desired_misc_select: u32,
    /// Zero.
    pub spare: [u32; 25],
}

/// The content of `g_global_data`. The signer changes it behind the compiler's back, so the
/// runtime must keep it in a mutable static or read it with volatile loads.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct GlobalData {
    pub layout: Layout,
    /// In a signed file, the SIGSTRUCT, which survives `strip` here. The loader clears it, since
    /// a signature cannot be part of what it signs.
    pub sigstruct: [u8; 1808],
}

const _: () = assert!(size_of::<Layout>() == 256);

impl GlobalData {
    /// What the runtime is compiled with.
    pub const UNSIGNED: Self = {
        let mut data: Self = zerocopy::transmute!([0u8; size_of::<GlobalData>()]);
        data.layout.magic = MAGIC;
        data.layout.version = VERSION;
        data
    };
}

impl Threads {
    /// The offset of each TCS from the enclave's base.
    pub fn tcs_offsets(&self) -> impl Iterator<Item = u64> + use<> {
        let threads = *self;
        (0..threads.count).map(move |index| threads.first_tcs + index * threads.stride)
    }
}
