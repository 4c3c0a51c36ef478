//! Between the enclave's names for the host, and the host's own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libos_abi::message::{Address, HOST_V4, HOST_V6};
use zerocopy::{FromBytes, IntoBytes};

pub const SIZE: usize = size_of::<Address>();

/// The address at the start of a payload, and the rest.
pub fn read(payload: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let (address, rest) = Address::read_from_prefix(payload).ok()?;
    let mut address = SocketAddr::from(address);
    match address.ip() {
        IpAddr::V4(HOST_V4) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(HOST_V6) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    Some((address, rest))
}

pub fn write(peer: SocketAddr, payload: &mut [u8]) {
    let ip = match peer.ip().to_canonical() {
        IpAddr::V4(ip) if ip.is_loopback() => HOST_V4.into(),
        IpAddr::V6(ip) if ip.is_loopback() => HOST_V6.into(),
        ip => ip,
    };
    payload[..SIZE].copy_from_slice(Address::from(SocketAddr::new(ip, peer.port())).as_bytes());
}
