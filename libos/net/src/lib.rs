//! Sockets: AF_UNIX, TCP, UDP and UDP-Lite, and enough of netlink to list the interfaces.
//!
//! There are no packets. Inside the enclave, a sender copies straight into its receiver's queue, and the
//! two sockets keep just the state that Linux would show. Any other destination is reached through a
//! [`Channel`](libos_host::Channel) to a socket of the host. The host reaches in only at the ports that
//! were [`publish`]ed, and only as if through the interface `eth0`, never the loopback.
//!
//! Like any file, a [`Socket`] never waits. It fails with EAGAIN, and wakes its own queue later.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod caller;
mod interfaces;
mod ip;
mod message;
mod message_queue;
mod netlink;
mod options;
mod protocol;
mod socket;
mod tcp;
mod udp;
mod unix;

pub use caller::{Caller, Identity, identify_senders_with};
pub use interfaces::list_ipv6_addresses;
pub use ip::publish;
pub use message::{ControlMessage, Incoming, MessageFlags, Outgoing};
use protocol::Type;
pub use socket::Socket;
