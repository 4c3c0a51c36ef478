//! A socket with convenient methods, and a process to own it.

use std::cell::Cell;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::rc::Rc;

use libos_memory::Buffer;
use libos_net::{Caller, Incoming, MessageFlags, Outgoing, Socket};
use libos_task::{Errno, Events, Observer, Result};
use libos_vfs::{Credentials, Inode, OpenFile, OpenFlags};
use linux_raw_sys::net::{AF_INET, AF_INET6, SO_ERROR, SOCK_DGRAM, SOCK_STREAM, SOL_SOCKET};

pub const PID: u32 = 7;

/// It has no file system.
pub struct Root;

impl Caller for Root {
    fn pid(&self) -> u32 {
        PID
    }

    fn credentials(&self) -> Rc<Credentials> {
        Rc::default()
    }

    fn create_socket_inode(&self, _path: &[u8], _mode: u32) -> Result<Rc<Inode>> {
        Err(Errno::EROFS)
    }

    fn resolve(&self, _path: &[u8]) -> Result<Rc<Inode>> {
        Err(Errno::ENOENT)
    }
}

/// xorshift64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) as usize % limit
    }
}

pub fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub fn encode(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address.ip() {
        IpAddr::V4(ip) => [&[AF_INET as u8, 0], &port[..], &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => [
            &[AF_INET6 as u8, 0],
            &port[..],
            &[0; 4],
            &ip.octets(),
            &[0; 4],
        ]
        .concat(),
    }
}

pub fn decode(bytes: &[u8]) -> SocketAddr {
    let ip: IpAddr = match u32::from(bytes[0]) {
        AF_INET => <[u8; 4]>::try_from(&bytes[4..8]).unwrap().into(),
        _ => Ipv6Addr::from(<[u8; 16]>::try_from(&bytes[8..24]).unwrap()).into(),
    };
    SocketAddr::new(ip, u16::from_be_bytes([bytes[2], bytes[3]]))
}

/// The events with which a socket's queue was woken.
#[derive(Default)]
pub struct WakeUps(pub Cell<Events>);

impl Observer for WakeUps {
    fn notify(self: Rc<Self>, events: Events) {
        self.0.update(|old| old | events);
    }
}

#[derive(Clone)]
pub struct Descriptor(pub Rc<OpenFile>);

impl Deref for Descriptor {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        self.0.downcast().unwrap()
    }
}

impl From<Socket> for Descriptor {
    fn from(socket: Socket) -> Self {
        Self(socket.open(OpenFlags::NONBLOCK, &Root))
    }
}

impl Descriptor {
    pub fn new(family: u32, kind: u32) -> Self {
        Socket::new(family, kind, 0, &Root).unwrap().into()
    }

    /// Of the family of this address.
    pub fn like(text: &str, kind: u32) -> Self {
        Self::new(
            if address(text).is_ipv4() {
                AF_INET
            } else {
                AF_INET6
            },
            kind,
        )
    }

    pub fn bind_to(&self, text: &str) -> Result {
        self.bind(&encode(address(text)), &Root)
    }

    pub fn connect_to(&self, text: &str) -> Result {
        self.connect(&encode(address(text)), &Root)
    }

    pub fn listener(text: &str, backlog: u32) -> Self {
        let socket = Self::like(text, SOCK_STREAM);
        socket.bind_to(text).unwrap();
        socket.listen(backlog, &Root).unwrap();
        socket
    }

    pub fn client(text: &str) -> Self {
        let socket = Self::like(text, SOCK_STREAM);
        assert_eq!(socket.connect_to(text), Err(Errno::EINPROGRESS));
        socket
    }

    pub fn udp(text: &str) -> Self {
        let socket = Self::like(text, SOCK_DGRAM);
        socket.bind_to(text).unwrap();
        socket
    }

    pub fn accepted(&self) -> Result<Self> {
        self.accept(false).map(|(socket, _)| socket.into())
    }

    pub fn peer(&self) -> SocketAddr {
        decode(&self.peer_name().unwrap())
    }

    pub fn with(self, level: u32, name: u32, value: i32) -> Self {
        self.set_option(level, name, &value.to_ne_bytes(), &Root)
            .unwrap();
        self
    }

    pub fn error(&self) -> u32 {
        u32::from_ne_bytes(
            self.option(SOL_SOCKET, SO_ERROR)
                .unwrap()
                .try_into()
                .unwrap(),
        )
    }

    pub fn events(&self) -> Events {
        self.0.file.poll() - Events::WRITE_BAND
    }

    pub fn watch(&self) -> Rc<WakeUps> {
        let wake_ups = Rc::new(WakeUps::default());
        self.0
            .file
            .wait_queue()
            .unwrap()
            .observe(Rc::downgrade(&wake_ups) as _)
            .unwrap();
        wake_ups
    }

    pub fn send_with(&self, data: &[u8], flags: MessageFlags, outgoing: Outgoing) -> Result<usize> {
        let mut buffer = Buffer::source(data);
        match (
            self.send(&mut buffer, flags, &outgoing, &Root),
            buffer.done(),
        ) {
            (Err(error), 0) => Err(error),
            (_, done) => Ok(done),
        }
    }

    pub fn write(&self, data: &[u8]) -> Result<usize> {
        self.send_with(data, MessageFlags::empty(), Outgoing::default())
    }

    pub fn write_to(&self, data: &[u8], text: &str) -> Result<usize> {
        self.send_with(
            data,
            MessageFlags::empty(),
            Outgoing {
                to: Some(encode(address(text))),
                ..Outgoing::default()
            },
        )
    }

    pub fn receive_with(&self, length: usize, flags: MessageFlags) -> Result<(Vec<u8>, Incoming)> {
        let (mut data, mut incoming) = (vec![0; length], Incoming::default());
        let mut buffer = Buffer::sink(&mut data[..]);
        match (
            self.receive(&mut buffer, flags | MessageFlags::DONT_WAIT, &mut incoming),
            buffer.done(),
        ) {
            (Err(error), 0) => Err(error),
            (_, done) => Ok((data[..done].into(), incoming)),
        }
    }

    pub fn read(&self, length: usize) -> Result<Vec<u8>> {
        self.receive_with(length, MessageFlags::empty())
            .map(|(data, _)| data)
    }
}

pub fn free_frames() -> usize {
    libos_core::pool::total_and_free().1
}

/// Writes, peeks and reads at random. The bytes must arrive in order, and a writer that was refused must
/// be woken when it can go on.
pub fn check_stream(writer: &Descriptor, reader: &Descriptor, seed: u64) {
    let pattern: Vec<u8> = (0..200_000).map(|index| (index % 251) as u8).collect();
    let (mut random, wake_ups) = (Random(seed), writer.watch());
    let (mut sent, mut received, mut is_refused, mut refusals) = (0, 0, false, 0);
    for _ in 0..3000 {
        let limit = [10, 5000, 150_000][random.below(3)];
        let length = 1 + random.below(limit);
        if random.below(2) == 0 {
            let count = writer.write(&pattern[sent % 251..][..length]).unwrap_or(0);
            sent += count;
            if count < length {
                assert!(!writer.events().contains(Events::WRITABLE));
                wake_ups.0.take();
                (is_refused, refusals) = (true, refusals + 1);
            }
            continue;
        }
        let flags = [
            MessageFlags::empty(),
            MessageFlags::empty(),
            MessageFlags::PEEK,
        ][random.below(3)];
        assert_eq!(reader.events().contains(Events::READABLE), sent > received);
        let data = reader
            .receive_with(length, flags)
            .map(|(data, _)| data)
            .unwrap_or_default();
        assert!(data == pattern[received % 251..][..length.min(sent - received)]);
        received += if flags.is_empty() { data.len() } else { 0 };
        if is_refused && writer.events().contains(Events::WRITABLE) {
            assert!(wake_ups.0.get().contains(Events::WRITABLE));
            is_refused = false;
        }
    }
    assert!(refusals > 10);
}
