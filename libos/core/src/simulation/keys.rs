//! Reports and keys by the monitor's own rules, from a root key that is no secret.
//!
//! The text of `$LIBOS_SIMULATOR_MACHINE` stands for the machine.

use std::cell::Cell;
use std::os::unix::ffi::OsStringExt;

use motte_abi::settings::{HostMemory, Mode, ReportedSettings, Settings};
use motte_abi::sgx::{Attributes, Key, KeyRequest, Report, ReportData, SigStruct, TargetInfo};
use motte_sgx::{Identity, Keys};
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

thread_local! {
    /// Without a signature it is a debug enclave.
    static IDENTITY: Cell<Identity> = Cell::new(Identity {
        attributes: Attributes {
            flags: Attributes::INIT | Attributes::DEBUG | Attributes::MODE64BIT,
            xfrm: Attributes::XFRM_LEGACY,
        },
        ..Identity::new_zeroed()
    });
}

/// Gives this thread's kernel the identity that EINIT would.
pub fn simulate_signature(sigstruct: &SigStruct) {
    IDENTITY.set(Identity {
        attributes: Attributes {
            flags: sigstruct.attributes.flags | Attributes::INIT,
            ..sigstruct.attributes
        },
        mr_enclave: sigstruct.enclave_hash,
        mr_signer: Sha256::digest(sigstruct.modulus).into(),
        isv_ext_prod_id: sigstruct.isv_ext_prod_id,
        isv_prod_id: sigstruct.isv_prod_id,
        isv_svn: sigstruct.isv_svn,
        settings: ReportedSettings::from(Settings {
            mode: Mode::Privileged,
            host_memory: HostMemory::Buffer,
            resident: true,
        }),
        ..Identity::new_zeroed()
    });
}

fn keys() -> Keys {
    let machine = std::env::var_os("LIBOS_SIMULATOR_MACHINE").unwrap_or_default();
    let hash = Sha256::new_with_prefix(machine.into_vec());
    let root = |version| hash.clone().chain_update([version as u8]).finalize().into();
    Keys::new(std::array::from_fn(root), [0; _])
}

pub fn ereport(target: &TargetInfo, data: &ReportData) -> Report {
    keys().report(&IDENTITY.get(), target, data)
}

pub fn egetkey(request: &KeyRequest) -> Option<Key> {
    keys().derive(&IDENTITY.get(), request).ok()
}
