//! The enclave's reports and sealing keys. Only the kernel gets these: in ring 3 the leaves fault.

use motte_abi::settings::{HostMemory, Mode, Settings};
use motte_abi::sgx::{
    Attributes, CpuSvn, Key, KeyId, KeyRequest, Report, ReportBody, ReportData, TargetInfo,
};
use motte_x86::xsave::VECTOR_FEATURES;
use zerocopy::{FromZeros, transmute};

use crate::back_end::keys::{egetkey, ereport};

/// Root may have the keys of earlier monitors, and could forge a volume with them. No volume is that old.
const LEAST_MONITOR_VERSION: u8 = 3;

/// The security versions of the application and of the monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    pub isv_svn: u16,
    pub cpu_svn: CpuSvn,
}

/// Why the versions that were asked for have no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyError {
    NewerApplication,
    NewerMonitor,
    OldMonitor,
}

/// A REPORT for the enclave that this TARGETINFO describes.
pub fn report(target_info: &[u8; 512], data: &ReportData) -> [u8; size_of::<Report>()] {
    transmute!(ereport(&transmute!(*target_info), data))
}

/// Who this enclave is, by the monitor's word.
pub fn identity() -> ReportBody {
    ereport(&TargetInfo::new_zeroed(), &[0; _]).body
}

/// Whether it was built and signed for the conditions that this crate relies on. The measurement does
/// not cover them, and root can sign the same pages itself.
pub fn has_expected_settings() -> bool {
    let body = identity();
    let expected = Settings {
        mode: Mode::Privileged,
        host_memory: HostMemory::Buffer,
        resident: true,
    };
    body.settings.decode() == Some(expected)
        && body.attributes.xfrm & !VECTOR_FEATURES == 0
        && body.attributes.flags & Attributes::KSS != 0
}

/// Those that run now.
pub fn versions() -> Versions {
    let body = identity();
    Versions {
        isv_svn: body.isv_svn,
        cpu_svn: body.cpu_svn,
    }
}

/// It depends on the machine, the signer, DEBUG, the two arguments, and the application's name, whose
/// hash is the extended product id. Stored volumes rely on every field of this request.
pub fn sealing_key(wanted: &Versions, key_id: &KeyId) -> Result<Key, KeyError> {
    if wanted.cpu_svn[0] < LEAST_MONITOR_VERSION {
        return Err(KeyError::OldMonitor);
    }
    let request = KeyRequest {
        key_name: KeyRequest::NAME_SEAL,
        key_policy: KeyRequest::POLICY_MRSIGNER | KeyRequest::POLICY_ISVEXTPRODID,
        isv_svn: wanted.isv_svn,
        cpu_svn: wanted.cpu_svn,
        attribute_mask: Attributes {
            flags: Attributes::INIT | Attributes::DEBUG | Attributes::KSS,
            xfrm: 0,
        },
        key_id: *key_id,
        ..KeyRequest::new_zeroed()
    };
    egetkey(&request).ok_or_else(|| match wanted.isv_svn > versions().isv_svn {
        true => KeyError::NewerApplication,
        false => KeyError::NewerMonitor,
    })
}
