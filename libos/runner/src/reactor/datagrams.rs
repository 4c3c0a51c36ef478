//! A UDP socket. An error loses one datagram. Only the lack of a route is reported, which a resolver would
//! otherwise wait long for, and never on a published port, which must stay open for other peers.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use libos_abi::message::Completion;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags};

use super::address;
use super::socket::{Flow, Message};

pub struct Datagrams {
    pub socket: OwnedFd,
    is_ipv6: bool,
    is_published: bool,
    lacks_route: bool,
    /// Payloads for which the socket has had no room yet.
    unsent: VecDeque<Vec<u8>>,
}

impl Datagrams {
    pub fn new(socket: OwnedFd, is_published: bool) -> Result<Self, Errno> {
        let is_ipv6 = net::getsockname(&socket)?.address_family() == AddressFamily::INET6;
        Ok(Self {
            socket,
            is_ipv6,
            is_published,
            lacks_route: false,
            unsent: VecDeque::new(),
        })
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn lacks_route(&self) -> bool {
        self.lacks_route
    }

    /// Returns false if it must be tried again.
    fn write(&mut self, flow: &mut Flow, payload: &[u8]) -> bool {
        if let Some((mut peer, data)) = address::read(payload) {
            if let (IpAddr::V4(ip), true) = (peer.ip(), self.is_ipv6) {
                peer.set_ip(ip.to_ipv6_mapped().into());
            }
            match net::sendto(&self.socket, data, SendFlags::empty(), &peer) {
                Err(Errno::AGAIN) => return false,
                result => {
                    self.lacks_route |= result == Err(Errno::NETUNREACH) && !self.is_published
                }
            }
        }
        flow.sent += payload.len();
        true
    }

    pub fn send(&mut self, flow: &mut Flow, payload: &[u8]) {
        if self.has_unsent() || !self.write(flow, payload) {
            self.unsent.push_back(payload.to_vec());
        }
    }

    pub fn flush(&mut self, flow: &mut Flow) {
        while let Some(payload) = self.unsent.pop_front() {
            if !self.write(flow, &payload) {
                return self.unsent.push_front(payload);
            }
        }
    }

    fn is_next_covered(&self, credit: usize) -> bool {
        let next = net::recv(
            &self.socket,
            &mut [0u8; 0],
            RecvFlags::PEEK | RecvFlags::TRUNC,
        );
        next.is_ok_and(|(_, length)| address::SIZE + length <= credit)
    }

    pub fn next_completion(&mut self, flow: &mut Flow, payload: &mut [u8]) -> Option<Message> {
        if std::mem::take(&mut self.lacks_route) {
            return Some(Message::value(
                Completion::Failed,
                Errno::NETUNREACH.raw_os_error() as u32,
            ));
        }
        if !flow.is_readable || flow.credit < payload.len() && !self.is_next_covered(flow.credit) {
            return None;
        }
        // The socket is not connected, so Linux reports no errors of earlier datagrams here.
        let Ok((count, _, Some(sender))) = net::recvfrom(
            &self.socket,
            &mut payload[address::SIZE..],
            RecvFlags::empty(),
        ) else {
            flow.is_readable = false;
            return None;
        };
        address::write(SocketAddr::try_from(sender).ok()?, payload);
        flow.credit = flow.credit.saturating_sub(address::SIZE + count);
        Some(Message::data(Completion::Received, address::SIZE + count))
    }
}
