//! The SIGSTRUCT, which binds the application's name and security version to its signer.

use libos_manifest::Application;
use libos_runner::enclave::Image;
use motte_abi::sgx::{Attributes, Measurement, RsaNumber, SigStruct};
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

/// AVX and AVX-512, which the runner enables where the machine has them.
const OPTIONAL_XFRM: u64 = 0xe4;

/// All but the key and the signature. It has no date, so that a build can be repeated.
///
/// Stored volumes rely on how the two product ids follow from the name.
pub fn draft(application: &Application, measurement: Measurement, is_debug: bool) -> SigStruct {
    let hash = Sha256::digest(&application.name);
    SigStruct {
        header: SigStruct::HEADER,
        header2: SigStruct::HEADER2,
        sw_defined: Image::SETTINGS.to_sw_defined(),
        misc_mask: u32::MAX,
        attributes: Attributes {
            flags: Attributes::MODE64BIT
                | Attributes::KSS
                | if is_debug { Attributes::DEBUG } else { 0 },
            xfrm: Attributes::XFRM_LEGACY,
        },
        attribute_mask: Attributes {
            flags: u64::MAX,
            xfrm: !OPTIONAL_XFRM,
        },
        enclave_hash: measurement,
        isv_ext_prod_id: std::array::from_fn(|index| hash[index]),
        isv_prod_id: u16::from_le_bytes([hash[16], hash[17]]),
        isv_svn: application.security_version,
        ..SigStruct::new_zeroed()
    }
}

pub fn is_debug(sigstruct: &SigStruct) -> bool {
    sigstruct.attributes.flags & Attributes::DEBUG != 0
}

/// MRSIGNER.
pub fn signer(modulus: &RsaNumber) -> Measurement {
    Sha256::digest(modulus).into()
}
