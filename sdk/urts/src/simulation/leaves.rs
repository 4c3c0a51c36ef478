//! EREPORT, EGETKEY and SETTINGS in simulation. Keys depend on all that they depend on under the
//! monitor, but their root is public.

use aes::Aes128;
use cmac::{Cmac, Mac};
use motte_abi::leaf::{EGETKEY, EREPORT, Gate, SETTINGS};
use motte_abi::settings::ReportedSettings;
use motte_abi::sgx::{Attributes, ErrorCode, Key, KeyRequest, Report, ReportBody, TargetInfo};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use crate::{enclave::Enclave, identity::Identity};

const ROOT: Key = *b"Motte simulation";

fn mac(key: Key, parts: &[&[u8]]) -> Key {
    let mut mac = Cmac::<Aes128>::new(&key.into());
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().into()
}

fn body(identity: &Identity) -> ReportBody {
    let signed = &identity.sigstruct;
    ReportBody {
        misc_select: identity.misc_select,
        isv_ext_prod_id: signed.isv_ext_prod_id,
        attributes: identity.running_attributes(),
        mr_enclave: signed.enclave_hash,
        mr_signer: Sha256::digest(signed.modulus).into(),
        config_id: identity.config.id,
        isv_prod_id: signed.isv_prod_id,
        isv_svn: signed.isv_svn,
        config_svn: identity.config.svn,
        settings: identity.settings.into(),
        isv_family_id: signed.isv_family_id,
        ..ReportBody::new_zeroed()
    }
}

fn report_key(target: &TargetInfo, key_id: &[u8; 32]) -> Key {
    mac(ROOT, &[b"report", target.as_bytes(), key_id])
}

fn key(identity: &Identity, request: &KeyRequest) -> Result<Key, ErrorCode> {
    let own = body(identity);
    match request.key_name {
        KeyRequest::NAME_REPORT => return Ok(report_key(&identity.target_info(), &request.key_id)),
        KeyRequest::NAME_SEAL => {}
        0..KeyRequest::NAME_REPORT => return Err(ErrorCode::InvalidAttribute),
        _ => return Err(ErrorCode::InvalidKeyName),
    }
    if request.cpu_svn != own.cpu_svn {
        return Err(ErrorCode::InvalidCpuSvn);
    }
    if request.isv_svn > own.isv_svn || request.config_svn > own.config_svn {
        return Err(ErrorCode::InvalidIsvSvn);
    }
    let mut mask = request.attribute_mask;
    mask.flags |= Attributes::INIT | Attributes::DEBUG;
    let policy = request.key_policy ^ KeyRequest::POLICY_NOISVPRODID;
    let optional: [(u16, &[u8]); 6] = [
        (KeyRequest::POLICY_MRENCLAVE, &own.mr_enclave),
        (KeyRequest::POLICY_MRSIGNER, &own.mr_signer),
        (KeyRequest::POLICY_NOISVPRODID, own.isv_prod_id.as_bytes()),
        (KeyRequest::POLICY_CONFIGID, &own.config_id),
        (KeyRequest::POLICY_ISVFAMILYID, &own.isv_family_id),
        (KeyRequest::POLICY_ISVEXTPRODID, &own.isv_ext_prod_id),
    ];
    let (attributes, misc) = (
        own.attributes.masked(mask),
        own.misc_select & request.misc_mask,
    );
    let mut parts = vec![
        b"seal",
        request.as_bytes(),
        attributes.as_bytes(),
        misc.as_bytes(),
    ];
    parts.extend(
        optional
            .iter()
            .filter(|(bit, _)| policy & bit != 0)
            .map(|(_, part)| part),
    );
    Ok(mac(ROOT, &parts))
}

/// Serves [`motte_abi::call::exit::SIMULATE_LEAF`].
///
/// # Safety
///
/// `registers` points to RAX, RBX, RCX and RDX, and these hold the operands of their leaf.
pub unsafe fn leaf(enclave: &Enclave, registers: usize) -> usize {
    let (identity, buffer) = (&enclave.identity, &enclave.memory.buffer);
    // SAFETY: the caller's promise.
    unsafe {
        let registers = &mut *(registers as *mut [usize; 4]);
        let [leaf, rbx, rcx, rdx] = *registers;
        match leaf as u32 {
            EREPORT => {
                let body = ReportBody {
                    report_data: (rcx as *const [u8; 64]).read(),
                    ..body(identity)
                };
                let key = report_key(&(rbx as *const TargetInfo).read(), &[0; 32]);
                let mac = mac(key, &[body.as_bytes()]);
                (rdx as *mut Report).write(Report {
                    body,
                    key_id: [0; 32],
                    mac,
                });
            }
            EGETKEY => {
                let outcome = key(identity, &(rbx as *const KeyRequest).read());
                let outcome = outcome.map(|key| (rcx as *mut Key).write(key));
                registers[0] = outcome.err().map_or(0, |code| code as usize);
            }
            SETTINGS => {
                let settings: u32 = zerocopy::transmute!(ReportedSettings::from(identity.settings));
                *registers = [
                    Gate::Enclu as usize,
                    settings as usize,
                    buffer.start,
                    buffer.len(),
                ];
            }
            _ => return 1,
        }
    }
    0
}
