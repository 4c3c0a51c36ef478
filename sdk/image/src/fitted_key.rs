//! A signature that EINIT accepts, for an enclave whose signer does not matter.

use motte_abi::sgx::SigStruct;
use sha2::{Digest, Sha256};

/// Signs with a key made to fit: the signature is 2^1023, and the modulus is its cube less the padded
/// hash. Anyone can do the same, so the MRSIGNER vouches for nothing. The key's fields must be zero.
pub fn sign_with_fitted_key(sigstruct: &mut SigStruct) {
    let hash = Sha256::digest(sigstruct.signed_parts().concat());
    let info = b"\x00\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";
    let padded = [&[0, 1][..], &[0xff; 330], info, &hash].concat();
    let mut carry = true;
    for (byte, padded) in sigstruct.modulus.iter_mut().zip(padded.iter().rev()) {
        (*byte, carry) = (!padded).overflowing_add(carry.into());
    }
    sigstruct.modulus[383] &= 0x1f;
    sigstruct.signature[127] = 0x80;
    sigstruct.q2[0] = 1;
}
