//! What the monitor tells the operator. New fields take the place of reserved ones.

use crate::launch::{Config, Range};
use crate::settings::ReportedSettings;
use crate::sgx::{Attributes, Measurement};
use crate::weakness::Weaknesses;

crate::plain_data! {
    /// Events since the launch, summed over the CPUs. For an enclave that is not a debug one, only
    /// what Linux sees anyway is counted: each entry, and one exit for it.
    #[derive(Default)]
    pub struct Counters: 128 {
        /// Every VM exit, from Linux or from an enclave.
        pub vm_exits: u64,
        /// The VM exits in which Linux ran CPUID.
        pub cpuid_exits: u64,
        /// The VM exits in which Linux made a hypercall.
        pub hypercalls: u64,
        /// Switches from a HU-enclave's ring 3 to the monitor.
        pub ring_switches: u64,
        pub eenters: u64,
        pub eresumes: u64,
        pub eexits: u64,
        pub asynchronous_exits: u64,
        /// Exits that mapped a page of `shared` host memory.
        pub host_page_faults: u64,
        /// Times that Linux or a device was caught touching protected memory. A burst can
        /// count once.
        pub blocked_accesses: u64,
        pub tlb_flushes: u64,
        pub reserved: [u64; 5],
    }

    pub struct Status: 512 {
        /// 1 if the monitor runs. Otherwise only `launch_error` and the weaknesses mean anything.
        pub running: u32,
        /// The [`LaunchError`](crate::launch::LaunchError) of the last launch, or 0.
        pub launch_error: u32,
        /// The hardware interface's name, padded with zeros.
        pub back_end: [u8; 8],
        pub cpus: u32,
        pub paging_levels: u32,
        pub config: Config,
        pub monitor_memory: Range,
        pub epc: Range,
        pub free_pages: u64,
        pub enclaves: u64,
        pub counters: Counters,
        /// A set of [`Protection::bit`](crate::attestation::Protection::bit).
        pub protections: u32,
        /// What the last launch found, if `knows_weaknesses` is 1.
        pub weaknesses: Weaknesses,
        pub knows_weaknesses: u32,
        /// 1 from the launch until [`OFFER_ENCLAVES`](crate::ioctl::OFFER_ENCLAVES).
        pub withholds_enclaves: u32,
        /// The same for two launches if each opens what the other has sealed, versions permitting.
        pub key_fingerprint: [u8; 32],
        pub reserved: [u8; 200],
    }

    pub struct EnclaveStatus: 192 {
        /// The process that created it.
        pub pid: u32,
        /// The [`ErrorCode`](crate::sgx::ErrorCode) of its last EINIT, or 0.
        pub init_error: u32,
        /// In a list, 0 for another user's enclave unless the caller has CAP_SYS_PTRACE.
        pub base: u64,
        pub size: u64,
        /// EPC pages charged to it, with its SECS and page tables.
        pub pages: u64,
        pub attributes: Attributes,
        pub settings: ReportedSettings,
        pub threads_inside: u32,
        pub mr_enclave: Measurement,
        pub mr_signer: Measurement,
        /// Its pages that are outside the EPC.
        pub evicted_pages: u64,
        pub reserved: [u8; 64],
    }

    /// What the kernel module keeps for a cgroup.
    pub struct EpcLimitStatus: 1024 {
        /// The cgroup's id, which is its folder's inode number.
        pub cgroup: u64,
        /// As [`SetEpcLimit`](crate::ioctl::SetEpcLimit) gave it.
        pub bytes: u64,
        /// Its enclaves' pages, evicted or not, with their SECSs and page tables.
        pub pages: u64,
        pub enclaves: u64,
        /// The requests for pages that the limit has refused.
        pub refusals: u64,
        pub reserved: [u8; 24],
        /// In the caller's cgroup namespace. It ends with a zero, and is cut short if need be.
        pub path: [u8; 960],
    }

    /// A piece of the monitor's log, which is UTF-8 text in a ring.
    pub struct LogChunk: 4096 {
        /// In: where to start, counted from the launch. Out: where the next piece starts.
        pub position: u64,
        /// Out: the bytes of `text` in use; 0 at the end of the log.
        pub length: u64,
        pub text: [u8; 4080],
    }
}
