//! `sockaddr_in` and `sockaddr_in6`, and which addresses are the enclave's.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use libos_abi::message::{Address, OWN_V4, OWN_V6};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::net::{AF_INET, AF_INET6};

use crate::options::decode;

const V4_SIZE: usize = 16;
const V6_SIZE: usize = 28;
/// It may lack the scope.
const MIN_V6_SIZE: usize = 24;

/// Of any `sockaddr`.
pub fn family_of(address: &[u8]) -> Result<u32> {
    decode::<u16>(address).map(u32::from)
}

pub fn has_port(address: &[u8]) -> bool {
    address[2..4] != [0, 0]
}

/// `address` must be of this `family`.
pub fn parse(address: &[u8], family: u32) -> Result<SocketAddr> {
    let least = if family == AF_INET {
        V4_SIZE
    } else {
        MIN_V6_SIZE
    };
    ensure(address.len() >= least, Errno::EINVAL)?;
    ensure(family_of(address)? == family, Errno::EAFNOSUPPORT)?;
    let ip = match family {
        AF_INET => IpAddr::from(decode::<[u8; 4]>(&address[4..])?),
        _ => Ipv6Addr::from(decode::<[u8; 16]>(&address[8..])?).to_canonical(),
    };
    Ok(SocketAddr::new(
        ip,
        u16::from_be_bytes([address[2], address[3]]),
    ))
}

/// As a socket of this `family` shows it.
pub fn encode(address: SocketAddr, family: u32) -> Vec<u8> {
    let mut bytes = alloc::vec![0; V6_SIZE];
    bytes[0] = family as u8;
    bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
    let ip = Address::from(address).ip;
    if family == AF_INET6 {
        bytes[8..24].copy_from_slice(&ip);
    } else {
        bytes[4..8].copy_from_slice(&ip[12..]);
        bytes.truncate(V4_SIZE);
    }
    bytes
}

/// That of `eth0`, in the same family as `other`.
pub fn own_address(other: IpAddr) -> IpAddr {
    if other.is_ipv4() {
        OWN_V4.into()
    } else {
        OWN_V6.into()
    }
}

/// Whether what is sent there stays in the enclave.
pub fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || ip == own_address(ip)
}
