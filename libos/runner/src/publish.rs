//! `--publish`: ports of the host that lead into the enclave.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publication {
    /// `None` for all of the host's addresses.
    pub address: Option<IpAddr>,
    pub host_port: u16,
    pub port: u16,
    pub is_udp: bool,
}

impl FromStr for Publication {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ports, is_udp) = match text.rsplit_once('/') {
            None => (text, false),
            Some((ports, "tcp")) => (ports, false),
            Some((ports, "udp")) => (ports, true),
            Some((_, other)) => return Err(format!("the protocol is tcp or udp, not '{other}'")),
        };
        let parse_port = |text: &str| {
            let port = text.parse().map(NonZero::<u16>::get);
            port.map_err(|_| format!("'{text}' is not a port from 1 to 65535"))
        };
        let parse_address = |text: &str| {
            let bare = text
                .strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'));
            let address = bare.unwrap_or(text).parse();
            address.map_err(|_| format!("'{text}' is not an address such as 127.0.0.1 or [::1]"))
        };
        let mut fields = ports.rsplitn(3, ':');
        let (Some(port), Some(host_port)) = (fields.next(), fields.next()) else {
            return Err("it needs the host's port and the program's, as in 8080:80".into());
        };
        Ok(Self {
            address: fields.next().map(parse_address).transpose()?,
            host_port: parse_port(host_port)?,
            port: parse_port(port)?,
            is_udp,
        })
    }
}

/// A non-blocking socket of the family of `address`.
pub(crate) fn socket_for(address: IpAddr, kind: SocketType) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let socket = net::socket_with(
        family,
        kind,
        SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
        None,
    )?;
    if kind == SocketType::STREAM {
        // Accepted connections inherit it.
        sockopt::set_tcp_nodelay(&socket, true)?;
    }
    Ok(socket)
}

/// Without an address, it serves IPv4 and IPv6, or IPv4 alone on a host that has no IPv6.
pub(crate) fn bound_socket(
    address: Option<IpAddr>,
    port: u16,
    kind: SocketType,
) -> Result<OwnedFd, Errno> {
    let ip = address.unwrap_or(Ipv6Addr::UNSPECIFIED.into());
    let socket = match socket_for(ip, kind) {
        Err(Errno::AFNOSUPPORT) if address.is_none() => {
            return bound_socket(Some(Ipv4Addr::UNSPECIFIED.into()), port, kind);
        }
        socket => socket?,
    };
    if ip.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, address.is_some())?;
    }
    if kind == SocketType::STREAM {
        sockopt::set_socket_reuseaddr(&socket, true)?;
    }
    net::bind(&socket, &SocketAddr::new(ip, port))?;
    Ok(socket)
}

impl Publication {
    /// A TCP socket is listening when this returns.
    pub(crate) fn bind(&self) -> Result<OwnedFd> {
        let socket = match self.is_udp {
            true => bound_socket(self.address, self.host_port, SocketType::DGRAM),
            false => bound_socket(self.address, self.host_port, SocketType::STREAM)
                .and_then(|socket| net::listen(&socket, i32::MAX).map(|()| socket)),
        };
        socket.map_err(|error| {
            let advice = match error {
                Errno::ADDRINUSE => "; choose another HOSTPORT",
                Errno::ACCESS => "; choose a HOSTPORT above 1023",
                Errno::ADDRNOTAVAIL => "; the ADDRESS must be one of this machine's",
                _ => "",
            };
            anyhow!(
                "cannot publish on port {}: {}{advice}",
                self.host_port,
                io::Error::from(error)
            )
        })
    }
}
