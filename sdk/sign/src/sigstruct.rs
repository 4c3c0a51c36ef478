//! Builds a SIGSTRUCT, in one step or around a signature that was made elsewhere.
//!
//! A *draft* has every field but the key and the signature. Both ways end in [`attach`], which
//! verifies the signature, so a SIGSTRUCT that leaves here is one that EINIT accepts.

use std::mem::offset_of;

use anyhow::{Result, anyhow, ensure};
use motte_abi::sgx::{Attributes, Measurement, RsaNumber, SigStruct};
use rsa::rand_core::OsRng;
use rsa::sha2::{Digest, Sha256};
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, Pkcs1v15Sign, RsaPrivateKey, RsaPublicKey};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::config::{Config, Feature};

/// Attribute flags that Intel's signer leaves unchecked.
const UNCHECKED_FLAGS: u64 = 0xff << 48;

/// AVX and AVX-512, which the loader enables where the machine has them.
const XFRM_VECTORS: u64 = 0xe4;
const XFRM_PKRU: u64 = 1 << 9;
const XFRM_AMX: u64 = 0b11 << 17;

/// Everything but the key and the signature.
pub fn draft(config: &Config, enclave_hash: Measurement, date: u32) -> SigStruct {
    let (attributes, attribute_mask) = attributes(config);
    let identities = config.key_separation.unwrap_or_default();
    SigStruct {
        header: SigStruct::HEADER,
        vendor: if config.intel_signed {
            SigStruct::VENDOR_INTEL
        } else {
            0
        },
        date,
        header2: SigStruct::HEADER2,
        sw_defined: config.signed_settings.to_sw_defined(),
        misc_select: config.misc_select & config.misc_mask,
        misc_mask: config.misc_mask,
        isv_family_id: identities.family_id.to_le_bytes(),
        attributes,
        attribute_mask,
        enclave_hash,
        isv_ext_prod_id: identities.extended_product_id.to_le_bytes(),
        isv_prod_id: config.product_id,
        isv_svn: config.security_version,
        ..SigStruct::new_zeroed()
    }
}

/// The attributes and the mask of those that EINIT compares. Unknown features are forbidden:
/// their state might not fit the SSA frame.
fn attributes(config: &Config) -> (Attributes, Attributes) {
    let mut value = Attributes {
        flags: Attributes::MODE64BIT,
        xfrm: Attributes::XFRM_LEGACY,
    };
    let mut mask = Attributes {
        flags: !UNCHECKED_FLAGS,
        xfrm: !XFRM_VECTORS,
    };
    if !config.disable_debug {
        mask.flags &= !Attributes::DEBUG;
    }
    if config.key_separation.is_some() {
        value.flags |= Attributes::KSS;
    }
    for (feature, bits) in [(config.pkru, XFRM_PKRU), (config.amx, XFRM_AMX)] {
        match feature {
            Feature::Forbidden => {}
            Feature::Required => value.xfrm |= bits,
            Feature::LoaderSelects => mask.xfrm &= !bits,
        }
    }
    (value, mask)
}

/// The 256 bytes that get signed.
pub fn material(draft: &SigStruct) -> Vec<u8> {
    draft.signed_parts().concat()
}

/// Takes over the date of the material that `gendata` wrote, which must otherwise be the same.
pub fn adopt_date(mut draft: SigStruct, earlier: &[u8]) -> Result<SigStruct> {
    let size = material(&draft).len();
    ensure!(
        earlier.len() == size,
        "has {} bytes, but gendata writes {size}",
        earlier.len()
    );
    let date = u32::read_from_prefix(&earlier[offset_of!(SigStruct, date)..]);
    draft.date = date.expect("the size was checked").0;
    ensure!(
        material(&draft) == earlier,
        "was made from another enclave or configuration; give gendata and catsig the same ones"
    );
    Ok(draft)
}

pub fn sign(draft: SigStruct, key: &RsaPrivateKey) -> Result<SigStruct> {
    let digest = Sha256::digest(material(&draft));
    // The random numbers only blind the computation: the signature is deterministic.
    let signature = key.sign_with_rng(&mut OsRng, Pkcs1v15Sign::new::<Sha256>(), &digest)?;
    attach(draft, &key.to_public_key(), &signature)
}

/// Completes `draft` with a big-endian PKCS #1 v1.5 signature of its [`material`].
pub fn attach(draft: SigStruct, key: &RsaPublicKey, signature: &[u8]) -> Result<SigStruct> {
    ensure!(
        signature.len() == size_of::<RsaNumber>(),
        "has {} bytes, but a binary RSA-3072 signature has {}",
        signature.len(),
        size_of::<RsaNumber>()
    );
    let digest = Sha256::digest(material(&draft));
    key.verify(Pkcs1v15Sign::new::<Sha256>(), &digest, signature)
        .map_err(|_| {
            anyhow!("not this key's signature (PKCS #1 v1.5 with SHA-256) of the signing material")
        })?;

    // Q1 and Q2 let EINIT cube the signature without dividing.
    let (s, n) = (&BigUint::from_bytes_be(signature), key.n());
    let square = &(s * s);
    Ok(SigStruct {
        modulus: modulus(key),
        exponent: SigStruct::EXPONENT,
        signature: little_endian(s),
        q1: little_endian(&(square / n)),
        q2: little_endian(&(square % n * s / n)),
        ..draft
    })
}

/// Checks a finished SIGSTRUCT against the key that it names, as EINIT does.
pub fn verify(signed: &SigStruct) -> Result<()> {
    let mut signature = signed.signature;
    signature.reverse();
    let key = RsaPublicKey::new(
        BigUint::from_bytes_le(&signed.modulus),
        SigStruct::EXPONENT.into(),
    );
    let remade = key
        .ok()
        .and_then(|key| attach(*signed, &key, &signature).ok());
    ensure!(
        remade.is_some_and(|remade| remade.as_bytes() == signed.as_bytes()),
        "its signature is wrong"
    );
    Ok(())
}

/// As a SIGSTRUCT holds it.
pub fn modulus(key: &RsaPublicKey) -> RsaNumber {
    little_endian(key.n())
}

/// `number` is at most the modulus.
fn little_endian(number: &BigUint) -> RsaNumber {
    let digits = number.to_bytes_le();
    let mut padded = RsaNumber::new_zeroed();
    padded[..digits.len()].copy_from_slice(&digits);
    padded
}
