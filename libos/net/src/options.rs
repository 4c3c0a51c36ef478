//! Socket options.
//!
//! Most are one `int`, which a table describes. Those that only tune a real network, such as TCP_NODELAY,
//! are checked, stored and read back. One that promises behaviour which is missing is not in the table.

use alloc::vec::Vec;
use core::cell::Cell;
use core::net::Ipv4Addr;

use libos_task::clock::{MICROSECOND, NEVER, SECOND};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::CAP_NET_ADMIN;
use linux_raw_sys::net::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::protocol::{Common, Protocol};
use crate::{Caller, interfaces, ip};

/// Linux's `wmem_default` and `wmem_max`, and the same for reading.
pub const DEFAULT_BUFFER: i32 = 212_992;
const MAX_BUFFER: u32 = 212_992;
const MAX: i32 = i32::MAX;

#[derive(Clone, Copy)]
enum Rule {
    Flag,
    Between(i32, i32),
    /// The same, and -1 restores the default.
    DefaultOrBetween(i32, i32),
    Byte,
    /// Linux doubles it, and has this minimum.
    BufferSize(i32),
    /// Linux takes 0 as 1, and a negative number as the greatest.
    Positive,
}

struct Description {
    setting: Setting,
    level: u32,
    name: u32,
    default: i32,
    rule: Rule,
}

macro_rules! settings {
    ($($setting:ident: $level:ident $name:ident = $default:expr, $rule:expr;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Setting { $($setting,)* }

        const DEFAULTS: [i32; TABLE.len()] = [$($default),*];
        const TABLE: &[Description] = {
            use Rule::*;
            &[$(Description {
                setting: Setting::$setting, level: $level, name: $name, default: $default, rule: $rule,
            }),*]
        };
    };
}

settings! {
    ReuseAddress: SOL_SOCKET SO_REUSEADDR = 0, Flag;
    ReusePort: SOL_SOCKET SO_REUSEPORT = 0, Flag;
    KeepAlive: SOL_SOCKET SO_KEEPALIVE = 0, Flag;
    SendBuffer: SOL_SOCKET SO_SNDBUF = DEFAULT_BUFFER, BufferSize(4608);
    ReceiveBuffer: SOL_SOCKET SO_RCVBUF = DEFAULT_BUFFER, BufferSize(2304);
    ReceiveLowWater: SOL_SOCKET SO_RCVLOWAT = 1, Positive;
    Broadcast: SOL_SOCKET SO_BROADCAST = 0, Flag;
    UrgentInline: SOL_SOCKET SO_OOBINLINE = 0, Flag;
    PassCredentials: SOL_SOCKET SO_PASSCRED = 0, Flag;
    Timestamp: SOL_SOCKET SO_TIMESTAMP = 0, Flag;
    TimestampNanoseconds: SOL_SOCKET SO_TIMESTAMPNS = 0, Flag;
    Debug: SOL_SOCKET SO_DEBUG = 0, Flag;
    DontRoute: SOL_SOCKET SO_DONTROUTE = 0, Flag;
    NoChecksum: SOL_SOCKET SO_NO_CHECK = 0, Flag;
    Priority: SOL_SOCKET SO_PRIORITY = 0, Between(i32::MIN, MAX);
    NoDelay: SOL_TCP TCP_NODELAY = 0, Flag;
    Cork: SOL_TCP TCP_CORK = 0, Flag;
    QuickAck: SOL_TCP TCP_QUICKACK = 1, Flag;
    MaxSegment: SOL_TCP TCP_MAXSEG = 536, Between(0, 32767);
    KeepIdle: SOL_TCP TCP_KEEPIDLE = 7200, Between(1, 32767);
    KeepInterval: SOL_TCP TCP_KEEPINTVL = 75, Between(1, 32767);
    KeepCount: SOL_TCP TCP_KEEPCNT = 9, Between(1, 127);
    UserTimeout: SOL_TCP TCP_USER_TIMEOUT = 0, Between(0, MAX);
    SynCount: SOL_TCP TCP_SYNCNT = 6, Between(1, 127);
    FinTimeout: SOL_TCP TCP_LINGER2 = 60, Between(i32::MIN, MAX);
    DeferAccept: SOL_TCP TCP_DEFER_ACCEPT = 0, Between(i32::MIN, MAX);
    WindowClamp: SOL_TCP TCP_WINDOW_CLAMP = 0, Between(0, MAX);
    FastOpen: SOL_TCP TCP_FASTOPEN = 0, Between(0, MAX);
    NotSentLowWater: SOL_TCP TCP_NOTSENT_LOWAT = 0, Between(i32::MIN, MAX);
    TypeOfService: SOL_IP IP_TOS = 0, Byte;
    TimeToLive: SOL_IP IP_TTL = 64, DefaultOrBetween(1, 255);
    MtuDiscovery: SOL_IP IP_MTU_DISCOVER = 1, Between(0, 5);
    ReceiveErrors: SOL_IP IP_RECVERR = 0, Flag;
    PacketInfo: SOL_IP IP_PKTINFO = 0, Flag;
    ReceiveTimeToLive: SOL_IP IP_RECVTTL = 0, Flag;
    ReceiveTypeOfService: SOL_IP IP_RECVTOS = 0, Flag;
    BindWithoutPort: SOL_IP IP_BIND_ADDRESS_NO_PORT = 0, Flag;
    MulticastTimeToLive: SOL_IP IP_MULTICAST_TTL = 1, DefaultOrBetween(0, 255);
    MulticastLoop: SOL_IP IP_MULTICAST_LOOP = 1, Flag;
    MulticastAll: SOL_IP IP_MULTICAST_ALL = 1, Between(0, 1);
    MulticastInterface: SOL_IP IP_MULTICAST_IF = 0, Between(i32::MIN, MAX);
    V6Only: SOL_IPV6 IPV6_V6ONLY = 0, Flag;
    TrafficClass: SOL_IPV6 IPV6_TCLASS = 0, DefaultOrBetween(0, 255);
    HopLimit: SOL_IPV6 IPV6_UNICAST_HOPS = 64, DefaultOrBetween(0, 255);
    MtuDiscoveryV6: SOL_IPV6 IPV6_MTU_DISCOVER = 1, Between(0, 5);
    DontFragment: SOL_IPV6 IPV6_DONTFRAG = 0, Flag;
    ReceiveErrorsV6: SOL_IPV6 IPV6_RECVERR = 0, Flag;
    PacketInfoV6: SOL_IPV6 IPV6_RECVPKTINFO = 0, Flag;
    ReceiveHopLimit: SOL_IPV6 IPV6_RECVHOPLIMIT = 0, Flag;
    ReceiveTrafficClass: SOL_IPV6 IPV6_RECVTCLASS = 0, Flag;
    MulticastHopLimit: SOL_IPV6 IPV6_MULTICAST_HOPS = 1, DefaultOrBetween(0, 255);
    MulticastLoopV6: SOL_IPV6 IPV6_MULTICAST_LOOP = 1, Between(0, 1);
    MulticastAllV6: SOL_IPV6 IPV6_MULTICAST_ALL = 1, Flag;
    MulticastInterfaceV6: SOL_IPV6 IPV6_MULTICAST_IF = 0, Between(0, interfaces::COUNT as i32);
}

impl Setting {
    pub fn default_value(self) -> i32 {
        DEFAULTS[self as usize]
    }
}

pub struct Options {
    values: Cell<[i32; TABLE.len()]>,
    /// Whether SO_LINGER is on, and its seconds.
    linger: Cell<[i32; 2]>,
    /// In nanoseconds.
    pub receive_timeout: Cell<Option<u64>>,
    pub send_timeout: Cell<Option<u64>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            values: Cell::new(DEFAULTS),
            linger: Cell::default(),
            receive_timeout: Cell::new(None),
            send_timeout: Cell::new(None),
        }
    }
}

impl Options {
    #[inline]
    pub fn get(&self, setting: Setting) -> i32 {
        self.values.as_array_of_cells()[setting as usize].get()
    }

    #[inline]
    pub fn has(&self, setting: Setting) -> bool {
        self.get(setting) != 0
    }

    /// For a setting that is never negative.
    #[inline]
    pub fn size(&self, setting: Setting) -> usize {
        self.get(setting) as usize
    }

    pub fn set(&self, setting: Setting, value: i32) {
        self.values.as_array_of_cells()[setting as usize].set(value);
    }

    pub fn resets_on_close(&self) -> bool {
        self.linger.get() == [1, 0]
    }

    pub fn inherit(&self, listener: &Self) {
        self.values.set(listener.values.get());
        self.linger.set(listener.linger.get());
        self.receive_timeout.set(listener.receive_timeout.get());
        self.send_timeout.set(listener.send_timeout.get());
    }

    fn timeout(&self, name: u32) -> &Cell<Option<u64>> {
        match name {
            SO_RCVTIMEO | SO_RCVTIMEO_NEW => &self.receive_timeout,
            _ => &self.send_timeout,
        }
    }
}

pub fn encode(value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<Vec<u8>> {
    Ok(value.as_bytes().into())
}

/// The value at the start of `bytes`, or EINVAL if they are too few.
pub fn decode<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    T::read_from_prefix(bytes)
        .map(|(value, _)| value)
        .or(Err(Errno::EINVAL))
}

fn has_level(common: &Common, level: u32) -> bool {
    match (level, common.family.get()) {
        (SOL_SOCKET, _) | (SOL_IP, AF_INET | AF_INET6) | (SOL_IPV6, AF_INET6) => true,
        (_, AF_INET | AF_INET6) => level == common.protocol,
        _ => false,
    }
}

fn describe(level: u32, name: u32) -> Result<&'static Description> {
    TABLE
        .iter()
        .find(|entry| (entry.level, entry.name) == (level, name))
        .ok_or(Errno::ENOPROTOOPT)
}

pub fn get(socket: &dyn Protocol, level: u32, name: u32) -> Result<Vec<u8>> {
    let common = socket.common();
    if !has_level(common, level) {
        return Err(match common.family.get() {
            AF_UNIX | AF_INET => Errno::EOPNOTSUPP,
            _ => Errno::ENOPROTOOPT,
        });
    }
    if let Some(value) = socket.computed_option(level, name) {
        return value;
    }
    match (level, name) {
        (SOL_SOCKET, SO_ERROR) => encode(&common.error.take().map_or(0, Errno::number)),
        (SOL_SOCKET, SO_TYPE) => encode(&(common.kind as u32)),
        (SOL_SOCKET, SO_DOMAIN) => encode(&common.family.get()),
        (SOL_SOCKET, SO_PROTOCOL) => encode(&common.protocol),
        (SOL_SOCKET, SO_ACCEPTCONN) => encode(&u32::from(socket.is_listening())),
        (SOL_SOCKET, SO_SNDLOWAT) => encode(&1),
        (SOL_SOCKET, SO_LINGER) => encode(&common.options.linger.get()),
        (SOL_SOCKET, SO_PEERCRED) => encode(&[0, -1, -1]),
        (SOL_SOCKET, SO_PEERGROUPS) => Err(Errno::ENODATA),
        (SOL_SOCKET, SO_BINDTODEVICE) | (SOL_IP, IP_OPTIONS) => Ok(Vec::new()),
        (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO | SO_RCVTIMEO_NEW | SO_SNDTIMEO_NEW) => {
            let time = common.options.timeout(name).get().unwrap_or(0);
            encode(&[time / SECOND, time % SECOND / MICROSECOND])
        }
        _ => encode(&common.options.get(describe(level, name)?.setting)),
    }
}

fn parse_timeout(value: &[u8]) -> Result<Option<u64>> {
    let [seconds, microseconds]: [i64; 2] = decode(value)?;
    ensure((0..1_000_000).contains(&microseconds), Errno::EDOM)?;
    let Ok(seconds) = u64::try_from(seconds) else {
        return Ok(Some(0));
    };
    let time = seconds
        .saturating_mul(SECOND)
        .saturating_add(microseconds as u64 * MICROSECOND);
    Ok((1..NEVER).contains(&time).then_some(time))
}

fn parse_integer(entry: &Description, value: &[u8], max_buffer: u32) -> Result<i32> {
    let number: i32 = match value {
        [] if entry.level == SOL_IP => 0,
        [byte] | [byte, _] | [byte, _, _] if entry.level == SOL_IP => (*byte).into(),
        _ => decode(value)?,
    };
    match entry.rule {
        Rule::Flag => Ok((number != 0).into()),
        Rule::Byte => Ok(number & 0xff),
        Rule::Positive if number < 0 => Ok(MAX),
        Rule::Positive => Ok(number.max(1)),
        Rule::BufferSize(least) => Ok(least.max(2 * max_buffer.min(number as u32) as i32)),
        Rule::DefaultOrBetween(..) if number == -1 => Ok(entry.default),
        Rule::Between(least, most) | Rule::DefaultOrBetween(least, most) => {
            ensure((least..=most).contains(&number), Errno::EINVAL).map(|()| number)
        }
    }
}

fn store(socket: &dyn Protocol, level: u32, name: u32, value: &[u8], max_buffer: u32) -> Result {
    let entry = describe(level, name)?;
    socket
        .common()
        .options
        .set(entry.setting, parse_integer(entry, value, max_buffer)?);
    socket.option_changed(entry.setting);
    Ok(())
}

pub fn set(
    socket: &dyn Protocol,
    level: u32,
    name: u32,
    value: &[u8],
    caller: &dyn Caller,
) -> Result {
    let common = socket.common();
    if !has_level(common, level) {
        return Err(match common.family.get() {
            AF_UNIX => Errno::EOPNOTSUPP,
            _ => Errno::ENOPROTOOPT,
        });
    }
    match (level, name) {
        (SOL_SOCKET, SO_LINGER) => {
            let [is_on, seconds]: [i32; 2] = decode(value)?;
            common
                .options
                .linger
                .update(|[_, old]| if is_on == 0 { [0, old] } else { [1, seconds] });
            Ok(())
        }
        (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO | SO_RCVTIMEO_NEW | SO_SNDTIMEO_NEW) => {
            parse_timeout(value).map(|time| common.options.timeout(name).set(time))
        }
        (SOL_SOCKET, SO_SNDBUFFORCE | SO_RCVBUFFORCE) => {
            ensure(caller.credentials().is_capable(CAP_NET_ADMIN), Errno::EPERM)?;
            let name = if name == SO_SNDBUFFORCE {
                SO_SNDBUF
            } else {
                SO_RCVBUF
            };
            store(socket, level, name, value, MAX as u32 / 2)
        }
        (SOL_IPV6, IPV6_V6ONLY) if ip::has_port(&socket.name()) => Err(Errno::EINVAL),
        (SOL_IP, IP_OPTIONS) if value.is_empty() => Ok(()),
        (SOL_IP, IP_MULTICAST_IF) => {
            // An `ip_mreq` or `ip_mreqn` has the group first.
            let address = if value.len() >= 8 { &value[4..] } else { value };
            let ip = Ipv4Addr::from(decode::<[u8; 4]>(address)?);
            ensure(
                ip.is_unspecified() || ip::is_local(ip.into()),
                Errno::EADDRNOTAVAIL,
            )?;
            store(socket, level, name, address, MAX_BUFFER)
        }
        // No interface can do multicast.
        (SOL_IP, IP_ADD_MEMBERSHIP | IP_ADD_SOURCE_MEMBERSHIP)
        | (SOL_IPV6, IPV6_ADD_MEMBERSHIP)
        | (SOL_IP | SOL_IPV6, MCAST_JOIN_GROUP | MCAST_JOIN_SOURCE_GROUP) => Err(Errno::ENODEV),
        (SOL_IP, IP_DROP_MEMBERSHIP | IP_DROP_SOURCE_MEMBERSHIP)
        | (SOL_IPV6, IPV6_DROP_MEMBERSHIP)
        | (SOL_IP | SOL_IPV6, MCAST_LEAVE_GROUP | MCAST_LEAVE_SOURCE_GROUP) => {
            Err(Errno::EADDRNOTAVAIL)
        }
        _ => store(socket, level, name, value, MAX_BUFFER),
    }
}
