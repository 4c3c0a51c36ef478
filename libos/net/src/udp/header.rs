//! What the headers of a datagram would say, and the control messages that set and show it.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use libos_abi::message::Address;
use libos_task::clock::{self, MICROSECOND, SECOND};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::net::*;
use zerocopy::FromBytes;

use super::Udp;
use crate::ip::{self, Route};
use crate::options::{Options, Setting, decode};
use crate::protocol::Common;
use crate::{ControlMessage, Incoming, interfaces};

#[derive(Clone, Copy)]
pub struct Header {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    hop_limit: u8,
    traffic_class: u8,
    /// The real time of its arrival, if the receiver wanted it then.
    time: Option<u64>,
}

/// `None` for -1, which stands for the socket's own value.
fn parse_byte(data: &[u8]) -> Result<Option<u8>> {
    match i32::read_from_bytes(data).or(Err(Errno::EINVAL))? {
        -1 => Ok(None),
        value => u8::try_from(value).map(Some).or(Err(Errno::EINVAL)),
    }
}

impl Header {
    /// The host tells no more than the sender.
    pub fn from_host(source: SocketAddr, port: u16) -> Self {
        let destination = SocketAddr::new(ip::own_address(source.ip()), port);
        Self {
            source,
            destination,
            hop_limit: Setting::HopLimit.default_value() as u8,
            traffic_class: 0,
            time: None,
        }
    }

    pub fn outgoing(socket: &Udp, route: &Route, control: &[ControlMessage]) -> Result<Self> {
        let (level, hop_limit, traffic_class) = match route.destination {
            SocketAddr::V4(_) => (SOL_IP, Setting::TimeToLive, Setting::TypeOfService),
            SocketAddr::V6(_) => (SOL_IPV6, Setting::HopLimit, Setting::TrafficClass),
        };
        let mut header = Self {
            source: SocketAddr::new(route.source, socket.names.port()),
            destination: route.destination,
            hop_limit: socket.common.options.get(hop_limit) as u8,
            traffic_class: socket.common.options.get(traffic_class) as u8,
            time: None,
        };
        for ControlMessage {
            level: its_level,
            kind,
            data,
        } in control
        {
            match (*its_level, *kind) {
                (SOL_IPV6, IPV6_PKTINFO) => {
                    header.set_source(Ipv6Addr::from(decode::<[u8; 16]>(data)?).to_canonical())?
                }
                (SOL_IP | SOL_IPV6, _) if *its_level != level => {}
                (SOL_IP, IP_PKTINFO) => {
                    header.set_source(decode::<[[u8; 4]; 3]>(data)?[1].into())?
                }
                (SOL_IP, IP_TOS) if data.len() == 1 => header.traffic_class = data[0],
                (SOL_IP, IP_TOS) | (SOL_IPV6, IPV6_TCLASS) => {
                    header.traffic_class = parse_byte(data)?.unwrap_or(header.traffic_class)
                }
                (SOL_IP, IP_TTL) | (SOL_IPV6, IPV6_HOPLIMIT) => {
                    header.hop_limit = parse_byte(data)?.unwrap_or(header.hop_limit)
                }
                (SOL_IP | SOL_IPV6 | SOL_UDP, _) => return Err(Errno::EINVAL),
                _ => {}
            }
        }
        Ok(header)
    }

    fn set_source(&mut self, ip: IpAddr) -> Result {
        if !ip.is_unspecified() {
            ensure(
                ip::is_local(ip) && ip.is_ipv4() == self.source.is_ipv4(),
                Errno::EINVAL,
            )?;
            self.source.set_ip(ip);
        }
        Ok(())
    }

    pub fn stamped(self, options: &Options) -> Self {
        let wants_time =
            options.has(Setting::Timestamp) || options.has(Setting::TimestampNanoseconds);
        Self {
            time: wants_time.then(clock::realtime),
            ..self
        }
    }

    pub fn describe(&self, receiver: &Common, incoming: &mut Incoming) {
        incoming.from = ip::encode(self.source, receiver.family.get());
        let wants = |setting| receiver.options.has(setting);
        let timestamps = [
            (Setting::TimestampNanoseconds, SCM_TIMESTAMPNS, 1),
            (Setting::Timestamp, SCM_TIMESTAMP, MICROSECOND),
        ];
        if let Some((_, kind, unit)) = timestamps.into_iter().find(|(setting, ..)| wants(*setting))
        {
            let time = self.time.unwrap_or_else(clock::realtime);
            incoming.add_control(SOL_SOCKET, kind, &[time / SECOND, time % SECOND / unit]);
        }
        let index = interfaces::index_of(self.destination.ip()).to_ne_bytes();
        if wants(Setting::PacketInfoV6) {
            incoming.add_control(
                SOL_IPV6,
                IPV6_PKTINFO,
                &[&Address::from(self.destination).ip[..], &index].concat()[..],
            );
        }
        let (hop_limit, traffic_class) = (u32::from(self.hop_limit), u32::from(self.traffic_class));
        let IpAddr::V4(ip) = self.destination.ip() else {
            if wants(Setting::ReceiveHopLimit) {
                incoming.add_control(SOL_IPV6, IPV6_HOPLIMIT, &hop_limit);
            }
            if wants(Setting::ReceiveTrafficClass) {
                incoming.add_control(SOL_IPV6, IPV6_TCLASS, &traffic_class);
            }
            return;
        };
        if wants(Setting::PacketInfo) {
            incoming.add_control(SOL_IP, IP_PKTINFO, &[index, ip.octets(), ip.octets()]);
        }
        if wants(Setting::ReceiveTimeToLive) {
            incoming.add_control(SOL_IP, IP_TTL, &hop_limit);
        }
        if wants(Setting::ReceiveTypeOfService) {
            incoming.add_control(SOL_IP, IP_TOS, &self.traffic_class);
        }
    }
}
