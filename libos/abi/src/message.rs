//! The messages of the rings, which carry sockets, the standard streams and signals.
//!
//! Each belongs to a *channel*, whose number the kernel chooses. Channels 0 to 2 are stdin, stdout and
//! stderr. Data flows on credit, so neither side ever has to refuse it: the kernel has at most [`WINDOW`]
//! bytes on a channel that the host has not acknowledged, and the host sends only as many as it was granted.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The credit with which each direction of a socket starts.
pub const WINDOW: usize = 256 << 10;
/// Of one message: a datagram, and its address.
pub const MAX_PAYLOAD: usize = (64 << 10) + size_of::<Address>();
pub const FIRST_SOCKET: u32 = 3;
/// Nothing will be added to what is readable.
pub const HUNG_UP: u32 = 1 << 31;

/// The addresses of the enclave's interface.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 1);
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd6d, 0x6f74, 0x7465, 0, 0, 0, 0, 1);
/// These stand for the host's loopback addresses, since the enclave has a loopback of its own.
pub const HOST_V4: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 2);
pub const HOST_V6: Ipv6Addr = Ipv6Addr::new(0xfd6d, 0x6f74, 0x7465, 0, 0, 0, 0, 2);

crate::numbered! {
    /// From the kernel to the host.
    pub enum Submission {
        /// Opens a TCP connection to the payload's [`Address`].
        Connect,
        /// Takes the next connection to the published port `value`.
        Accept,
        /// Opens a UDP socket, on the published port `value` unless that is 0. A datagram's payload
        /// starts with an [`Address`] in both directions.
        OpenDatagrams,
        Send,
        /// Grants `value` further bytes. On stdin, 0 asks for [`Completion::Readable`].
        Grant,
        /// Nothing more will be sent.
        Shutdown,
        /// Sends what is left and closes; or resets the connection, if `value` is 1.
        Close,
        /// Sets the [`SocketOption`] `value` to the payload, a `u32`.
        SetOption,
    }
}

crate::numbered! {
    /// From the host to the kernel.
    pub enum Completion {
        /// Answers `Connect` or `Accept`, with the peer's [`Address`].
        Connected,
        /// An empty payload ends a stream. On stdin it also cancels the credit that is left.
        Received,
        /// Acknowledges `value` bytes.
        Sent,
        /// The channel is of no more use, because of the error number `value`.
        Failed,
        /// The runner has got the signal `value`. Like the next, it has no channel.
        Signal,
        /// The terminal's new size, as in [`Startup`](crate::request::Startup).
        Resized,
        /// A read of stdin would not wait. `value` is the number of bytes there, and may have [`HUNG_UP`].
        Readable,
    }
}

crate::numbered! {
    pub enum SocketOption {
        KeepAlive,
        KeepIdle,
        KeepInterval,
        KeepCount,
        UserTimeout,
    }
}

crate::plain_data! {
    /// `length` bytes of payload follow it.
    pub struct Header {
        /// The number of a [`Submission`] or [`Completion`], or 0 to fill the end of the ring.
        pub kind: u32,
        pub channel: u32,
        pub value: u32,
        pub length: u32,
    }

    /// An IPv4 address is mapped into IPv6.
    pub struct Address {
        pub ip: [u8; 16],
        pub port: u16,
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self {
            ip: ip.octets(),
            port: address.port(),
        }
    }
}

impl From<Address> for SocketAddr {
    fn from(address: Address) -> Self {
        Self::new(Ipv6Addr::from(address.ip).to_canonical(), address.port)
    }
}
