//! The TPM commands of a launch, one function each.

use motte_abi::attestation::{LAUNCH_PCR, PublicKey, Signature};
use motte_abi::sgx::Measurement;

use crate::policy::{self, ALG_ECDSA, ALG_NULL, ALG_SHA256};
use crate::wire::Message;

const CC_CREATE_PRIMARY: u32 = 0x131;
const CC_NV_READ: u32 = 0x14e;
const CC_HMAC: u32 = 0x155;
const CC_FLUSH_CONTEXT: u32 = 0x165;
const CC_LOAD_EXTERNAL: u32 = 0x167;
pub(crate) const CC_POLICY_AUTHORIZE: u32 = 0x16a;
const CC_START_AUTH_SESSION: u32 = 0x176;
const CC_VERIFY_SIGNATURE: u32 = 0x177;
const CC_GET_CAPABILITY: u32 = 0x17a;
const CC_PCR_READ: u32 = 0x17e;
pub(crate) const CC_POLICY_PCR: u32 = 0x17f;
const CC_PCR_EXTEND: u32 = 0x182;

pub const RH_OWNER: u32 = 0x4000_0001;
const RH_NULL: u32 = 0x4000_0007;
/// The session that stands for a password, here always the empty one.
pub const RS_PW: u32 = 0x4000_0009;
pub(crate) const PT_PERMANENT: u32 = 0x200;

const NOTHING: Message = Message::EMPTY;

pub fn get_permanent_flags() -> Message {
    const CAP_TPM_PROPERTIES: u32 = 6;
    let parameters = NOTHING.u32(CAP_TPM_PROPERTIES).u32(PT_PERMANENT).u32(1);
    Message::command(CC_GET_CAPABILITY, &[], None, &parameters)
}

pub fn pcr_read() -> Message {
    Message::command(CC_PCR_READ, &[], None, &policy::selection())
}

pub fn pcr_extend(pcr: u32, digest: &Measurement) -> Message {
    let digests = NOTHING.u32(1).u16(ALG_SHA256).bytes(digest);
    Message::command(CC_PCR_EXTEND, &[pcr], Some(RS_PW), &digests)
}

pub fn record_event(event: &[u8]) -> Message {
    pcr_extend(LAUNCH_PCR, &policy::sha256(&[event]))
}

pub fn nv_read(index: u32, offset: usize, size: usize) -> Message {
    let range = NOTHING.u16(size as u16).u16(offset as u16);
    Message::command(CC_NV_READ, &[RH_OWNER, index], Some(RS_PW), &range)
}

/// The session has no key, so its nonce protects nothing and may be constant.
pub fn start_policy_session() -> Message {
    const SE_POLICY: u8 = 1;
    let parameters = NOTHING.sized(&[0; 16]).sized(&[]).bytes(&[SE_POLICY]);
    let parameters = parameters.u16(ALG_NULL).u16(ALG_SHA256);
    Message::command(CC_START_AUTH_SESSION, &[RH_NULL; 2], None, &parameters)
}

/// With no digest given, the TPM takes the PCRs as they are.
pub fn policy_pcr(session: u32) -> Message {
    let parameters = NOTHING.sized(&[]).bytes(&policy::selection());
    Message::command(CC_POLICY_PCR, &[session], None, &parameters)
}

/// In the null hierarchy the key would yield no ticket.
pub fn load_owner_key(key: &PublicKey) -> Message {
    let parameters = NOTHING.sized(&[]).sized(&policy::owner_public(key));
    Message::command(CC_LOAD_EXTERNAL, &[], None, &parameters.u32(RH_OWNER))
}

pub fn verify_signature(key: u32, message: &[u8], signature: &Signature) -> Message {
    let (r, s) = signature.split_at(32);
    let parameters = NOTHING.sized(&policy::sha256(&[message]));
    let parameters = parameters.u16(ALG_ECDSA).u16(ALG_SHA256).sized(r).sized(s);
    Message::command(CC_VERIFY_SIGNATURE, &[key], None, &parameters)
}

pub fn policy_authorize(
    session: u32,
    approved: &Measurement,
    label: &[u8],
    owner: &PublicKey,
    ticket: &[u8],
) -> Message {
    let parameters = NOTHING.sized(approved).sized(label);
    let parameters = parameters.sized(&policy::owner_name(owner)).bytes(ticket);
    Message::command(CC_POLICY_AUTHORIZE, &[session], None, &parameters)
}

pub fn create_primary(template: &[u8]) -> Message {
    let no_secrets = NOTHING.sized(&[]).sized(&[]);
    let parameters = NOTHING.sized(&no_secrets).sized(template).sized(&[]).u32(0);
    Message::command(CC_CREATE_PRIMARY, &[RH_OWNER], Some(RS_PW), &parameters)
}

pub fn hmac(key: u32, session: u32, data: &[u8]) -> Message {
    let parameters = NOTHING.sized(data).u16(ALG_SHA256);
    Message::command(CC_HMAC, &[key], Some(session), &parameters)
}

pub fn flush_context(handle: u32) -> Message {
    Message::command(CC_FLUSH_CONTEXT, &[], None, &NOTHING.u32(handle))
}
