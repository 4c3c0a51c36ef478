//! The sockets of the published ports, and the channels that wait for a connection to one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use anyhow::{Result, ensure};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags, SocketType};

use super::stream::Stream;
use crate::publish::{Publication, bound_socket};

struct Listener {
    socket: OwnedFd,
    port: u16,
    is_readable: bool,
}

#[derive(Default)]
pub struct Ports {
    listeners: Vec<Listener>,
    /// By TCP port. The kernel numbers its channels in order, so the oldest comes first.
    accepting: BTreeMap<u16, BTreeSet<u32>>,
    udp: HashMap<u16, OwnedFd>,
}

impl Ports {
    pub fn bind(publications: &[Publication]) -> Result<Self> {
        let mut ports = Self::default();
        for publication @ &Publication { port, is_udp, .. } in publications {
            let socket = publication.bind()?;
            if is_udp {
                let is_first = ports.udp.insert(port, socket).is_none();
                ensure!(
                    is_first,
                    "the program's UDP port {port} is published twice; it can have only one HOSTPORT"
                );
            } else {
                ports.listeners.push(Listener {
                    socket,
                    port,
                    is_readable: false,
                });
                ports.accepting.entry(port).or_default();
            }
        }
        Ok(ports)
    }

    pub fn listeners(&self) -> impl Iterator<Item = &OwnedFd> {
        self.listeners.iter().map(|listener| &listener.socket)
    }

    pub fn notice(&mut self, listener: usize) {
        self.listeners[listener].is_readable = true;
    }

    /// Port 0 gives a new socket.
    pub fn udp_socket(&self, port: u16) -> Result<OwnedFd, Errno> {
        match port {
            0 => bound_socket(None, 0, SocketType::DGRAM),
            _ => {
                rustix::io::fcntl_dupfd_cloexec(self.udp.get(&port).ok_or(Errno::ADDRNOTAVAIL)?, 0)
            }
        }
    }

    pub fn accept(&mut self, port: u16, channel: u32) -> Result<(), Errno> {
        self.accepting
            .get_mut(&port)
            .ok_or(Errno::ADDRNOTAVAIL)?
            .insert(channel);
        Ok(())
    }

    pub fn cancel(&mut self, channel: u32) {
        self.accepting
            .values_mut()
            .any(|channels| channels.remove(&channel));
    }

    /// A new connection, and the channel that has waited for it.
    pub fn next_connection(&mut self) -> Option<(u32, Stream)> {
        for listener in &mut self.listeners {
            let channels = self.accepting.get_mut(&listener.port)?;
            while listener.is_readable && !channels.is_empty() {
                match net::acceptfrom_with(
                    &listener.socket,
                    SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
                ) {
                    Ok((socket, peer)) => {
                        if let Some(Ok(peer)) = peer.map(SocketAddr::try_from) {
                            return Some((channels.pop_first()?, Stream::accepted(socket, peer)));
                        }
                    }
                    Err(Errno::AGAIN) => listener.is_readable = false,
                    Err(Errno::CONNABORTED | Errno::PROTO) => {}
                    // Descriptors or memory are short. The connection waits until a socket is closed.
                    Err(_) => break,
                }
            }
        }
        None
    }
}
