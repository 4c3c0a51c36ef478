//! What the root keys are bound to. The TPM derives a primary key from its own seed and from
//! the whole template, policy included, so no other policy ever leads to the same key.
//!
//! Sealed data and approvals depend on every byte here.

use motte_abi::attestation::{BOOT_PCRS, PCR_SET, PublicKey, SettingsEvent};
use motte_abi::sgx::Measurement;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::commands::{CC_POLICY_AUTHORIZE, CC_POLICY_PCR};
use crate::wire::Message;

pub const ALG_HMAC: u16 = 0x05;
pub const ALG_KEYEDHASH: u16 = 0x08;
pub const ALG_SHA256: u16 = 0x0b;
pub const ALG_NULL: u16 = 0x10;
pub const ALG_ECDSA: u16 = 0x18;
const ALG_ECC: u16 = 0x23;
const ECC_NIST_P256: u16 = 3;

const FIXED_TPM: u32 = 1 << 1;
const FIXED_PARENT: u32 = 1 << 4;
const SENSITIVE_DATA_ORIGIN: u32 = 1 << 5;
const USER_WITH_AUTH: u32 = 1 << 6;
const ADMIN_WITH_POLICY: u32 = 1 << 7;
const NO_DA: u32 = 1 << 10;
const SIGN: u32 = 1 << 18;

/// The values of [`BOOT_PCRS`].
pub type BootPcrs = [Measurement; BOOT_PCRS.len()];

pub fn sha256(parts: &[&[u8]]) -> Measurement {
    let hash = parts.iter().fold(Sha256::new(), Digest::chain_update);
    hash.finalize().into()
}

pub fn extended(pcr: &Measurement, digest: &Measurement) -> Measurement {
    sha256(&[pcr, digest])
}

/// The TPML_PCR_SELECTION of [`PCR_SET`] in the SHA-256 bank.
pub fn selection() -> Message {
    let bank = Message::EMPTY.u32(1).u16(ALG_SHA256);
    bank.bytes(&[3]).bytes(&PCR_SET.to_le_bytes()[..3])
}

/// The digest of TPM2_PolicyPCR at the one moment of a boot when the root keys are derived.
pub fn pcr_policy(boot: &BootPcrs, monitor: &Measurement, settings: &SettingsEvent) -> Measurement {
    let launch = extended(&[0; 32], monitor);
    let launch = extended(&launch, &sha256(&[settings.as_bytes()]));
    let values = sha256(&[boot.as_flattened(), &launch]);
    sha256(&[
        &[0; 32],
        &CC_POLICY_PCR.to_be_bytes(),
        &selection(),
        &values,
    ])
}

/// Names one root key. As the policyRef of an approval, it keeps a monitor from the keys of
/// later versions, and a development launch from those of a real one.
pub fn label(version: u32, settings: &SettingsEvent) -> Message {
    let development = u8::from(settings.is_development());
    let prefix = Message::EMPTY.bytes(b"MOTTE-R1");
    prefix.u32(version).bytes(&[development])
}

/// What the owner signs to let software with this `pcr_policy` have one root key.
pub fn approval_message(pcr_policy: &Measurement, label: &Message) -> Message {
    Message::EMPTY.bytes(pcr_policy).bytes(label)
}

/// The TPMT_PUBLIC of the owner's key.
pub fn owner_public(key: &PublicKey) -> Message {
    let (x, y) = key.split_at(32);
    let head = Message::EMPTY.u16(ALG_ECC).u16(ALG_SHA256);
    let head = head.u32(USER_WITH_AUTH | SIGN).sized(&[]);
    let parameters = head.u16(ALG_NULL).u16(ALG_NULL).u16(ECC_NIST_P256);
    parameters.u16(ALG_NULL).sized(x).sized(y)
}

pub fn owner_name(key: &PublicKey) -> Message {
    let digest = sha256(&[&owner_public(key)]);
    Message::EMPTY.u16(ALG_SHA256).bytes(&digest)
}

/// The TPMT_PUBLIC of the HMAC key behind a root key. Without `USER_WITH_AUTH`, only its
/// policy lets anyone use it.
pub fn root_template(version: u32, settings: &SettingsEvent, pcr_policy: &Measurement) -> Message {
    const ATTRIBUTES: u32 =
        FIXED_TPM | FIXED_PARENT | SENSITIVE_DATA_ORIGIN | ADMIN_WITH_POLICY | NO_DA | SIGN;
    let label = label(version, settings);
    let policy = settings.owner().map_or(*pcr_policy, |owner| {
        let code = CC_POLICY_AUTHORIZE.to_be_bytes();
        sha256(&[&sha256(&[&[0; 32], &code, &owner_name(owner)]), &label])
    });
    let head = Message::EMPTY.u16(ALG_KEYEDHASH).u16(ALG_SHA256);
    let head = head.u32(ATTRIBUTES).sized(&policy);
    head.u16(ALG_HMAC).u16(ALG_SHA256).sized(&label)
}
