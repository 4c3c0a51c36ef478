//! An authority's word that a quoting key lives in a genuine TPM.

use motte_abi::attestation::{PublicKey, Signature};
use motte_abi::sgx::Measurement;

use crate::Result;
use crate::crypto::{SigningKey, is_signed};
use crate::reader::Reader;

const TAG: [u8; 8] = *b"MOTTE-M1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// The fingerprint of the TPM's quoting key.
    pub machine: Measurement,
    pub authority: PublicKey,
    signature: Signature,
}

impl Certificate {
    pub const SIZE: usize = 168;

    pub fn issue(machine: Measurement, authority: &SigningKey) -> Self {
        let mut certificate = Self {
            machine,
            authority: authority.public(),
            signature: [0; 64],
        };
        certificate.signature = authority.sign(&certificate.statement());
        certificate
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::new("the machine's certificate", bytes, Self::SIZE)?;
        reader.tag(TAG)?;
        Ok(Self {
            machine: reader.value()?,
            authority: reader.value()?,
            signature: reader.value()?,
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.statement()[..], &self.signature].concat()
    }

    pub fn vouches_for(&self, machine: &Measurement) -> bool {
        self.machine == *machine && is_signed(&self.authority, &self.statement(), &self.signature)
    }

    fn statement(&self) -> Vec<u8> {
        [&TAG[..], &self.machine, &self.authority].concat()
    }
}
