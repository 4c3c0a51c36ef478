//! What TCP and UDP share: addresses, routes and ports.
//!
//! An IPv4 address that is mapped into IPv6 is kept as IPv4, and mapped again only for the program. So
//! no check needs to know of that form, and an IPv6 socket may have IPv4 addresses.

mod address;
mod names;
mod ports;

pub use address::{encode, family_of, has_port, is_local, own_address, parse};
pub use names::{Names, Route};
pub use ports::{IpSocket, Ports, is_published, publish};
