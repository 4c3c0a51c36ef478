//! The operands of EREPORT and EGETKEY.

use super::{Attributes, Measurement};
use crate::settings::ReportedSettings;

pub type Key = [u8; 16];
pub type CpuSvn = [u8; 16];
pub type KeyId = [u8; 32];
pub type ReportData = [u8; 64];

crate::plain_data! {
    /// TARGETINFO: the enclave that can check a report.
    pub struct TargetInfo: 512 {
        pub measurement: Measurement,
        pub attributes: Attributes,
        pub reserved1: [u8; 2],
        pub config_svn: u16,
        pub misc_select: u32,
        pub reserved2: [u8; 8],
        pub config_id: [u8; 64],
        pub reserved3: [u8; 384],
    }

    /// The part of a REPORT that its MAC covers.
    pub struct ReportBody: 384 {
        pub cpu_svn: CpuSvn,
        pub misc_select: u32,
        pub reserved1: [u8; 12],
        pub isv_ext_prod_id: [u8; 16],
        pub attributes: Attributes,
        pub mr_enclave: Measurement,
        pub reserved2: [u8; 32],
        pub mr_signer: Measurement,
        pub reserved3: [u8; 32],
        pub config_id: [u8; 64],
        pub isv_prod_id: u16,
        pub isv_svn: u16,
        pub config_svn: u16,
        /// Reserved on SGX hardware.
        pub settings: ReportedSettings,
        pub reserved4: [u8; 38],
        pub isv_family_id: [u8; 16],
        pub report_data: ReportData,
    }

    /// REPORT.
    pub struct Report: 432 {
        pub body: ReportBody,
        pub key_id: KeyId,
        pub mac: [u8; 16],
    }

    /// KEYREQUEST.
    pub struct KeyRequest: 512 {
        pub key_name: u16,
        pub key_policy: u16,
        pub isv_svn: u16,
        pub reserved1: u16,
        pub cpu_svn: CpuSvn,
        pub attribute_mask: Attributes,
        pub key_id: KeyId,
        pub misc_mask: u32,
        pub config_svn: u16,
        pub reserved2: [u8; 434],
    }
}

impl KeyRequest {
    pub const NAME_EINITTOKEN: u16 = 0;
    pub const NAME_PROVISION: u16 = 1;
    pub const NAME_PROVISION_SEAL: u16 = 2;
    pub const NAME_REPORT: u16 = 3;
    pub const NAME_SEAL: u16 = 4;

    pub const POLICY_MRENCLAVE: u16 = 1 << 0;
    pub const POLICY_MRSIGNER: u16 = 1 << 1;
    pub const POLICY_NOISVPRODID: u16 = 1 << 2;
    pub const POLICY_CONFIGID: u16 = 1 << 3;
    pub const POLICY_ISVFAMILYID: u16 = 1 << 4;
    pub const POLICY_ISVEXTPRODID: u16 = 1 << 5;
}
