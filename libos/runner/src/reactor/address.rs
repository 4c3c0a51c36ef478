//! Between the enclave's names for the host, and the host's own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;

use libos_abi::message::{Address, HOST_V4, HOST_V6};
use zerocopy::{FromBytes, IntoBytes};

pub const SIZE: usize = size_of::<Address>();

const DNS_PORT: u16 = 53;

/// The kernel names the host in place of a name server on its loopback, such as systemd's 127.0.0.53.
static NAME_SERVER: LazyLock<IpAddr> = LazyLock::new(|| {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers = settings
        .lines()
        .filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    servers
        .into_iter()
        .find(IpAddr::is_loopback)
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
});

/// The address at the start of a payload, and the rest.
pub fn read(payload: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let (address, rest) = Address::read_from_prefix(payload).ok()?;
    let mut address = SocketAddr::from(address);
    match address.ip() {
        IpAddr::V4(HOST_V4) if address.port() == DNS_PORT => address.set_ip(*NAME_SERVER),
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
