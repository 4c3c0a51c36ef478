//! The two addresses of a socket, and the route between them.

use core::cell::Cell;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libos_task::{Errno, Result, ensure};
use linux_raw_sys::net::AF_INET;

use super::{is_local, own_address};
use crate::options::Setting;
use crate::protocol::Common;

pub struct Names {
    pub local: Cell<SocketAddr>,
    pub peer: Cell<Option<SocketAddr>>,
    /// The part of `local` that the program chose, and that therefore outlasts a connection.
    pub chosen: Cell<SocketAddr>,
    /// Only one user's sockets can share a port through SO_REUSEPORT.
    pub owner: u32,
}

pub struct Route {
    pub source: IpAddr,
    pub destination: SocketAddr,
}

impl Route {
    pub fn is_local(&self) -> bool {
        is_local(self.destination.ip())
    }
}

fn loopback(other: IpAddr) -> IpAddr {
    if other.is_ipv4() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    }
}

impl Names {
    pub fn new(family: u32, owner: u32) -> Self {
        let any = match family {
            AF_INET => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
            _ => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
        };
        Self {
            local: Cell::new(any),
            peer: Cell::new(None),
            chosen: Cell::new(any),
            owner,
        }
    }

    pub fn port(&self) -> u16 {
        self.local.get().port()
    }

    pub fn set_local_ip(&self, ip: IpAddr) {
        self.local.set(SocketAddr::new(ip, self.port()));
    }

    /// How this socket reaches `destination`. The unspecified address stands for the enclave itself.
    pub fn route(&self, common: &Common, mut destination: SocketAddr) -> Result<Route> {
        let local = self.local.get().ip();
        if destination.ip().is_unspecified() {
            destination.set_ip(match local {
                IpAddr::V4(_) if is_local(local) => local,
                IpAddr::V4(_) => loopback(local),
                IpAddr::V6(_) => loopback(destination.ip()),
            });
        }
        let ip = destination.ip();
        match (local, ip) {
            (IpAddr::V4(_), IpAddr::V6(_)) => return Err(Errno::EAFNOSUPPORT),
            (IpAddr::V6(_), IpAddr::V4(_)) => ensure(
                local.is_unspecified() && !common.options.has(Setting::V6Only),
                Errno::ENETUNREACH,
            )?,
            (_, IpAddr::V6(ip)) => ensure(!ip.is_unicast_link_local(), Errno::ENETUNREACH)?,
            _ => {}
        }
        ensure(
            !ip.is_multicast() && ip != Ipv4Addr::BROADCAST,
            Errno::ENETUNREACH,
        )?;
        let source = match (is_local(local), ip.is_loopback()) {
            (true, _) => local,
            (false, true) => loopback(ip),
            (false, false) => own_address(ip),
        };
        ensure(is_local(ip) || !source.is_loopback(), Errno::EINVAL)?;
        Ok(Route {
            source,
            destination,
        })
    }
}
