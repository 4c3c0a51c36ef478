//! The names in a certificate that ordinary clients are to accept, in DER.

use alloc::format;
use alloc::vec::Vec;
use core::net::IpAddr;

use der::asn1::AnyRef;
use der::{Encode, Tag, TagNumber};
use rustls::pki_types::DnsName;

use crate::Result;
use crate::identity::failure;

/// The choices of a GeneralName.
const DNS_NAME: u32 = 2;
const IP_ADDRESS: u32 = 7;

/// The DER of `CN=` and 24 characters.
const COMMON_NAME: &[u8] = b"\x30\x23\x31\x21\x30\x1f\x06\x03\x55\x04\x03\x0c\x18";

/// OpenSSL finds a trust anchor by its subject, so those of several enclaves must differ to share a file.
pub(crate) fn unique() -> Result<Vec<u8>> {
    let mut bytes = [0; 8];
    getrandom::getrandom(&mut bytes).map_err(failure)?;
    let number = u64::from_le_bytes(bytes);
    Ok([COMMON_NAME, format!("enclave {number:016x}").as_bytes()].concat())
}

/// The value of the extension subjectAltName.
pub fn of_hosts(hosts: &[impl AsRef<str>]) -> Result<Vec<u8>> {
    if hosts.is_empty() {
        return Err(failure("it needs at least one name"));
    }
    let names = hosts.iter().map(|host| general_name(host.as_ref()));
    encode(Tag::Sequence, &names.collect::<Result<Vec<_>>>()?.concat())
}

fn general_name(host: &str) -> Result<Vec<u8>> {
    let tag = |number| Tag::ContextSpecific {
        constructed: false,
        number: TagNumber(number),
    };
    match host.parse() {
        Ok(IpAddr::V4(address)) => encode(tag(IP_ADDRESS), &address.octets()),
        Ok(IpAddr::V6(address)) => encode(tag(IP_ADDRESS), &address.octets()),
        Err(_) if DnsName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok() => {
            encode(tag(DNS_NAME), host.as_bytes())
        }
        Err(_) => Err(failure(format_args!(
            "{host:?} is neither a DNS name nor an IP address"
        ))),
    }
}

fn encode(tag: Tag, value: &[u8]) -> Result<Vec<u8>> {
    let value = AnyRef::new(tag, value);
    value.and_then(|value| value.to_der()).map_err(failure)
}
