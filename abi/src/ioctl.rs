//! The ioctls of `/dev/sgx_enclave` and `/dev/motte`.

use crate::attestation::{LaunchRecord, PublicKey, QuoteRequest, ReceiptRequest};
pub use crate::hypercall::MAX_BUFFER_SIZE;
use crate::launch::{Config, Range};
use crate::status::{EnclaveStatus, LogChunk, Status};

/// Linux's SGX device. It exists from [`OFFER_ENCLAVES`] until the monitor is unloaded.
pub const ENCLAVE_DEVICE: &str = "/dev/sgx_enclave";
/// Linux's device for the right to provisioning keys. It comes and goes with the other.
pub const PROVISION_DEVICE: &str = "/dev/sgx_provision";
/// The monitor's control device. It exists while the module is loaded.
pub const CONTROL_DEVICE: &str = "/dev/motte";
/// Takes [`STATUS`] and the two requests about EPC limits, for a container that may open no device.
/// Opening it needs CAP_SYS_RESOURCE.
pub const LIMITS_FILE: &str = "/proc/driver/motte";

const SGX: u32 = 0xa4;
const MOTTE: u32 = 0xa5;
const IN: u32 = 1;
const OUT: u32 = 2;

const fn request<T>(direction: u32, family: u32, number: u32) -> u32 {
    direction << 30 | (size_of::<T>() as u32) << 16 | family << 8 | number
}

/// Fails with ENOMEM when the EPC is full or a limit is reached, as do `ADD_PAGES` and `CONFIGURE`.
/// The enclave comes under the caller's [limit](SET_EPC_LIMIT). From then on, requests and mappings
/// fail with EACCES for a process that is not under the same one, and the enclave is destroyed once
/// no process is.
pub const ENCLAVE_CREATE: u32 = request::<EnclaveCreate>(IN, SGX, 0);
/// Always finishes its whole range, unless it fails.
pub const ENCLAVE_ADD_PAGES: u32 = request::<EnclaveAddPages>(IN | OUT, SGX, 1);
/// Fails with EPERM when EINIT does; `ENCLAVE_STATUS` then gives the code.
pub const ENCLAVE_INIT: u32 = request::<EnclaveInit>(IN, SGX, 2);
/// Allows ATTRIBUTES.PROVISIONKEY to whoever could open [`PROVISION_DEVICE`].
pub const ENCLAVE_PROVISION: u32 = request::<EnclaveProvision>(IN, SGX, 3);
/// On a resident enclave, fails with EPERM unless it names all rights.
pub const ENCLAVE_RESTRICT_PERMISSIONS: u32 = request::<EnclaveModify>(IN | OUT, SGX, 5);
/// Fails with EPERM where a resident enclave has not consented.
pub const ENCLAVE_MODIFY_TYPES: u32 = request::<EnclaveModify>(IN | OUT, SGX, 6);
pub const ENCLAVE_REMOVE_PAGES: u32 = request::<EnclavePages>(IN | OUT, SGX, 7);
/// At most once, between `ENCLAVE_CREATE` and `ENCLAVE_INIT`.
pub const ENCLAVE_CONFIGURE: u32 = request::<EnclaveConfigure>(IN, MOTTE, 0x10);
pub const ENCLAVE_STATUS: u32 = request::<EnclaveStatus>(OUT, MOTTE, 0x11);
/// EAUG for each page of the range that the enclave lacks, without the fault that Linux's driver
/// needs. Fails with ENOMEM when the EPC is full. A resident enclave gets no page at all if the whole
/// range is more than it could have, and neither does one whose limit lacks room for it.
pub const ENCLAVE_AUGMENT: u32 = request::<EnclavePages>(IN | OUT, MOTTE, 0x12);

/// Needs CAP_SYS_MODULE. Fails with EEXIST if the monitor runs, and with ENODEV if the
/// launch is refused; `STATUS` then gives the reason.
pub const LAUNCH: u32 = request::<Launch>(IN, MOTTE, 0);
/// Needs CAP_SYS_MODULE. Fails with EBUSY while an enclave lives, ENODEV without a monitor.
pub const UNLOAD: u32 = request::<()>(0, MOTTE, 1);
pub const STATUS: u32 = request::<Status>(OUT, MOTTE, 2);
/// Needs CAP_SYSLOG. After a refused launch, it gives that launch's log.
pub const LOG: u32 = request::<LogChunk>(IN | OUT, MOTTE, 3);
/// Lists [`EnclaveStatus`].
pub const LIST_ENCLAVES: u32 = request::<List>(IN | OUT, MOTTE, 4);
/// Adds the SGX devices, unless they are there. Needs CAP_SYS_MODULE, and a monitor or else ENODEV.
pub const OFFER_ENCLAVES: u32 = request::<()>(0, MOTTE, 5);
/// Needs CAP_SYS_RESOURCE. Fails with EBUSY if a cgroup above or below has a limit, EBADF for what is
/// no cgroup v2, and EXDEV if that was not opened through a mount of the whole hierarchy.
pub const SET_EPC_LIMIT: u32 = request::<SetEpcLimit>(IN, MOTTE, 6);
/// Lists [`EpcLimitStatus`](crate::status::EpcLimitStatus). Without CAP_SYS_RESOURCE, only those in
/// the caller's cgroup namespace.
pub const LIST_EPC_LIMITS: u32 = request::<List>(IN | OUT, MOTTE, 7);
/// Like the next four, fails with ENODEV without a monitor.
pub const LAUNCH_RECORD: u32 = request::<LaunchRecord>(OUT, MOTTE, 0x20);
/// Needs CAP_SYS_ADMIN. The module keeps the bytes, unread, until the monitor is unloaded.
pub const PUBLISH_EVIDENCE: u32 = request::<EvidenceBuffer>(IN, MOTTE, 0x21);
/// Copies the evidence if it fits, and always gives its size: 0 if there is none.
pub const EVIDENCE: u32 = request::<EvidenceBuffer>(IN | OUT, MOTTE, 0x22);
/// Fails with EBADMSG if EREPORT did not make the report for the quoting target.
pub const QUOTE: u32 = request::<QuoteRequest>(IN | OUT, MOTTE, 0x23);
/// Fails with EBADMSG if this launch did not sign the quote.
pub const RECEIPT: u32 = request::<ReceiptRequest>(IN | OUT, MOTTE, 0x24);

crate::plain_data! {
    pub struct EnclaveCreate: 8 {
        /// The address of a [`Secs`](crate::sgx::Secs).
        pub src: u64,
    }

    pub struct EnclaveAddPages: 48 {
        /// Page-aligned, like `offset` and `length`.
        pub src: u64,
        pub offset: u64,
        pub length: u64,
        /// The address of a [`SecInfo`](crate::sgx::SecInfo).
        pub secinfo: u64,
        pub flags: u64,
        /// Out: the bytes added.
        pub count: u64,
    }

    pub struct EnclaveInit: 8 {
        /// The address of a [`SigStruct`](crate::sgx::SigStruct).
        pub sigstruct: u64,
    }

    pub struct EnclaveProvision: 8 {
        pub fd: u64,
    }

    #[derive(Default)]
    pub struct EnclaveModify: 40 {
        pub offset: u64,
        pub length: u64,
        /// The rights to keep, or the new [`PageType`](crate::sgx::PageType).
        pub value: u64,
        /// In: 0. Out: the leaf's [`ErrorCode`](crate::sgx::ErrorCode).
        pub result: u64,
        /// In: 0. Out: the bytes done.
        pub count: u64,
    }

    #[derive(Default)]
    pub struct EnclavePages: 24 {
        pub offset: u64,
        pub length: u64,
        /// In: 0. Out: the bytes done.
        pub count: u64,
    }

    /// The settings that the application requests. EINIT checks them against the signed ones.
    #[derive(Default)]
    pub struct EnclaveConfigure: 32 {
        /// A [`Mode`](crate::settings::Mode), or 0 to leave it to `MOTTE_MODE`.
        pub mode: u32,
        /// A [`HostMemory`](crate::settings::HostMemory), or 0.
        pub host_memory: u32,
        /// The marshalling buffer: whole writable pages outside the enclave's range, up to
        /// [`MAX_BUFFER_SIZE`]. They stay pinned, within the user's RLIMIT_MEMLOCK or else EDQUOT,
        /// until the enclave is gone. Give one exactly when the host memory will be `buffer`.
        /// Pages that Linux writes back to a disk give EFAULT.
        pub buffer: u64,
        pub buffer_size: u64,
        /// [`Self::RESIDENT`] or 0.
        pub flags: u64,
    }

    pub struct Launch: 168 {
        /// The address and size of `monitor.bin`.
        pub image: u64,
        pub image_size: u64,
        /// The memory that `memmap=` reserved.
        pub region: Range,
        /// 0 for all that the monitor leaves of the region.
        pub epc_size: u64,
        pub config: Config,
        /// The key that approves upgrades, or [`NO_OWNER`](crate::attestation::NO_OWNER).
        pub owner: PublicKey,
    }

    pub struct EvidenceBuffer: 16 {
        pub address: u64,
        pub size: u64,
    }

    pub struct List: 16 {
        /// The address of an array.
        pub array: u64,
        /// In: its length. Out: how many entries there are, which can be more.
        pub count: u64,
    }

    pub struct SetEpcLimit: 16 {
        /// A descriptor of the cgroup's folder.
        pub cgroup: u64,
        /// The most that its enclaves may have together, [`Self::NONE`] or [`Self::REQUIRED`].
        pub bytes: u64,
    }
}

impl SetEpcLimit {
    pub const NONE: u64 = u64::MAX;
    /// In this cgroup and below, `ENCLAVE_CREATE` waits for a limit, and fails without one.
    pub const REQUIRED: u64 = u64::MAX - 1;
    /// The highest that is a number of bytes.
    pub const MAX: u64 = u64::MAX - 2;
}

impl EnclaveAddPages {
    pub const MEASURE: u64 = 1;
}

impl EnclaveConfigure {
    /// The signature will ask for residence. Without this hint, such an enclave is paged while it
    /// is built, and only `ENCLAVE_INIT` finds out that it does not fit.
    pub const RESIDENT: u64 = 1;
}
