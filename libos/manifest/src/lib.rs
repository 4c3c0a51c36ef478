//! What a built application runs, and what its host may supply.
//!
//! `motte build` encodes an [`Application`] with Borsh, into pages that the enclave's measurement covers.
//! Built files are stored, so another layout needs another `libos_abi::Manifest::VERSION`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;

/// Where `motte build` puts the agent, in the root image.
pub const AGENT_PATH: &str = "/.motte/agent";

macro_rules! encoded {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
        $item
    )*};
}

encoded! {
    pub struct Application {
        pub name: String,
        pub security_version: u16,
        /// A volume that a lower version has sealed is refused.
        pub least_security_version: u16,
        /// MRSIGNER, if there are volumes. Under another signature root would have their keys.
        pub signer: Option<[u8; 32]>,
        pub root: RootImage,
        /// A path in the image.
        pub program: String,
        /// With the program's name first.
        pub arguments: Vec<String>,
        /// Each is `NAME=VALUE`.
        pub variables: Vec<String>,
        pub directory: String,
        pub uid: u32,
        pub gid: u32,
        pub groups: Vec<u32>,
        pub volumes: Vec<Volume>,
        /// Whether a file's content that cannot be read is an error for the program, and not the enclave's end.
        pub salvage: bool,
        pub ports: Vec<Port>,
        pub host: Host,
        pub tls: Option<Tls>,
        pub key_service: Option<KeyService>,
    }

    /// An EROFS file system under a dm-verity tree.
    pub struct RootImage {
        pub root_hash: [u8; 32],
        pub salt: [u8; 32],
        pub data_blocks: u64,
    }

    pub struct Volume {
        pub path: String,
    }

    /// One that the host may publish.
    pub struct Port {
        pub number: u16,
        pub is_udp: bool,
    }

    /// What passes between the program and its host.
    pub struct Host {
        pub stdin: bool,
        pub stdout: bool,
        pub stderr: bool,
        pub exit_status: bool,
        /// Whether the host may add arguments after the manifest's.
        pub arguments: bool,
        /// The names of those that the host may set.
        pub variables: Vec<String>,
        pub signals: Vec<u8>,
        /// The paths of small files whose content the host supplies at the start.
        pub files: Vec<String>,
    }

    /// The paths at which the program finds a fresh key, and its certificate with a quote.
    pub struct Tls {
        pub key: String,
        pub certificate: String,
        pub names: Vec<String>,
    }

    pub struct KeyService {
        /// `HOST:PORT`.
        pub address: String,
        /// The text of the policy that the service must meet.
        pub policy: String,
        /// Tells the owner's service from another with the same code.
        pub identity: [u8; 32],
        pub secrets: Vec<Secret>,
        pub pin_volumes: bool,
    }

    pub struct Secret {
        pub name: String,
        pub file: Option<String>,
        pub variable: Option<String>,
    }
}

impl Application {
    pub fn encode(&self) -> Vec<u8> {
        borsh::to_vec(self).expect("a vector takes all bytes")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        borsh::from_slice(bytes).ok()
    }

    /// Whether the agent stays as the program's parent, to pin the volumes.
    pub fn has_pins(&self) -> bool {
        !self.volumes.is_empty()
            && self
                .key_service
                .as_ref()
                .is_some_and(|service| service.pin_volumes)
    }

    /// Whether the agent runs before the program.
    pub fn needs_agent(&self) -> bool {
        self.tls.is_some() || self.key_service.is_some()
    }
}
