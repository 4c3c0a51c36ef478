//! The system calls of sockets. They copy arguments in and out and wait; `libos_net` does the rest.

mod control;
mod transfer;

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_net::{Caller, Identity, Socket};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::{Content, Credentials, Inode, Kind, OpenFile, OpenFlags};
use linux_raw_sys::net::{AF_UNIX, SO_PEERGROUPS, SOL_SOCKET};

use crate::call::{Call, Fd};
use crate::process;
use crate::unsupported::unsupported;

pub use transfer::{recvfrom, recvmmsg, recvmsg, sendmmsg, sendmsg, sendto};

/// The size of a `sockaddr_storage`.
const MAX_ADDRESS: usize = 128;
/// No option that is known has a longer value.
const MAX_OPTION: usize = 512;
const TYPE_MASK: u32 = 0xf;

impl Caller for Call<'_> {
    fn pid(&self) -> u32 {
        self.process.pid as u32
    }

    fn credentials(&self) -> Rc<Credentials> {
        Call::credentials(self)
    }

    fn create_socket_inode(&self, path: &[u8], mode: u32) -> Result<Rc<Inode>> {
        let leaf = self.leaf(Fd::CURRENT_DIRECTORY, path)?;
        leaf.create(
            &self.credentials(),
            Kind::Socket,
            Content::empty(Kind::Socket),
            mode & !self.umask(),
        )
    }

    fn resolve(&self, path: &[u8]) -> Result<Rc<Inode>> {
        Call::resolve(self, Fd::CURRENT_DIRECTORY, path, true)
    }
}

fn identify_sender() -> Identity {
    let thread = process::current().expect("only a system call sends");
    let credentials = thread.credentials.borrow();
    Identity {
        pid: thread.process.pid as u32,
        uid: credentials.user.real,
        gid: credentials.group.real,
    }
}

#[inline]
fn socket_of(open: &OpenFile) -> Result<&Socket> {
    open.downcast().ok_or(Errno::ENOTSOCK)
}

/// SOCK_NONBLOCK and SOCK_CLOEXEC have the values of their `O_` namesakes.
fn parse_flags(flags: u32) -> Result<OpenFlags> {
    let flags = OpenFlags::from_bits_retain(flags);
    ensure(
        (OpenFlags::NONBLOCK | OpenFlags::CLOEXEC).contains(flags),
        Errno::EINVAL,
    )
    .map(|()| flags)
}

fn read_address(call: &Call, address: u64, length: i32) -> Result<Vec<u8>> {
    ensure(length as usize <= MAX_ADDRESS, Errno::EINVAL)?;
    call.memory.read_array(address, length as usize)
}

/// The `socklen_t` at `address`.
fn read_length(call: &Call, address: u64) -> Result<usize> {
    usize::try_from(call.memory.read::<i32>(address)?).or(Err(Errno::EINVAL))
}

/// Writes what fits of `name`, and its whole length.
fn write_address(call: &Call, name: &[u8], address: u64, length: u64) -> Result {
    call.memory
        .write_bytes(address, &name[..name.len().min(read_length(call, length)?)])?;
    call.memory.write(length, &(name.len() as u32))
}

pub fn socket(call: &mut Call, family: i32, kind: u32, protocol: i32) -> Result<i32> {
    libos_net::identify_senders_with(identify_sender);
    let flags = parse_flags(kind & !TYPE_MASK)?;
    let socket =
        Socket::new(family as u32, kind & TYPE_MASK, protocol as u32, call).map_err(|error| {
            match error {
                Errno::EPERM => unsupported("a raw socket", error),
                Errno::EAFNOSUPPORT => unsupported("another family of sockets", error),
                _ => error,
            }
        })?;
    call.install(socket.open(flags, call), flags.contains(OpenFlags::CLOEXEC))
}

pub fn socketpair(
    call: &mut Call,
    family: i32,
    kind: u32,
    protocol: i32,
    descriptors: u64,
) -> Result {
    libos_net::identify_senders_with(identify_sender);
    let flags = parse_flags(kind & !TYPE_MASK)?;
    let ends = Socket::pair(family as u32, kind & TYPE_MASK, protocol as u32, call)?;
    call.install_pair(
        ends.map(|end| end.open(flags, call)),
        flags.contains(OpenFlags::CLOEXEC),
        descriptors,
    )
}

pub fn bind(call: &mut Call, fd: Fd, address: u64, length: i32) -> Result {
    socket_of(&*call.file(fd)?)?.bind(&read_address(call, address, length)?, call)
}

pub fn listen(call: &mut Call, fd: Fd, backlog: i32) -> Result {
    socket_of(&*call.file(fd)?)?.listen(backlog as u32, call)
}

pub fn accept(call: &mut Call, fd: Fd, address: u64, length: u64) -> Result<i32> {
    accept4(call, fd, address, length, 0)
}

pub fn accept4(call: &mut Call, fd: Fd, address: u64, length: u64, flags: u32) -> Result<i32> {
    let (open, flags) = (call.blocking_file(fd)?, parse_flags(flags)?);
    let listener = socket_of(&open)?;
    call.free_descriptor()?;
    let (connection, peer) = match listener.accept(!open.has(OpenFlags::NONBLOCK)) {
        Err(Errno::EAGAIN) => return Err(call.wait_for(&open, Events::READABLE)),
        result => result?,
    };
    if address != 0 {
        write_address(call, &peer, address, length)?;
    }
    call.install(
        connection.open(flags, call),
        flags.contains(OpenFlags::CLOEXEC),
    )
}

pub fn connect(call: &mut Call, fd: Fd, address: u64, length: i32) -> Result {
    let (open, address) = (
        call.blocking_file(fd)?,
        read_address(call, address, length)?,
    );
    let (socket, blocks) = (socket_of(&open)?, !open.has(OpenFlags::NONBLOCK));
    let result = match socket.connect(&address, call) {
        // Inside the enclave, the outcome is usually known at once.
        Err(Errno::EINPROGRESS) if blocks => socket.connect(&address, call),
        result => result,
    };
    match result {
        Err(Errno::EALREADY) if blocks => Err(match call.wait_for(&open, Events::WRITABLE) {
            Errno::EAGAIN => Errno::EINPROGRESS,
            error => error,
        }),
        Err(Errno::EAGAIN) if socket.family() == AF_UNIX => {
            Err(call.wait_for(&open, Events::WRITABLE))
        }
        _ => result,
    }
}

pub fn getsockname(call: &mut Call, fd: Fd, address: u64, length: u64) -> Result {
    write_address(call, &socket_of(&*call.file(fd)?)?.name(), address, length)
}

pub fn getpeername(call: &mut Call, fd: Fd, address: u64, length: u64) -> Result {
    write_address(
        call,
        &socket_of(&*call.file(fd)?)?.peer_name()?,
        address,
        length,
    )
}

pub fn shutdown(call: &mut Call, fd: Fd, how: i32) -> Result {
    socket_of(&*call.file(fd)?)?.shut_down(how as u32)
}

pub fn setsockopt(
    call: &mut Call,
    fd: Fd,
    level: i32,
    name: i32,
    value: u64,
    length: i32,
) -> Result {
    let open = call.file(fd)?;
    let socket = socket_of(&open)?;
    let length = usize::try_from(length).or(Err(Errno::EINVAL))?;
    let value = call.memory.read_array(value, length.min(MAX_OPTION))?;
    socket
        .set_option(level as u32, name as u32, &value, call)
        .map_err(|error| match error {
            Errno::ENOPROTOOPT => unsupported("a socket option", error),
            Errno::ENODEV => unsupported("multicast", error),
            _ => error,
        })
}

pub fn getsockopt(
    call: &mut Call,
    fd: Fd,
    level: i32,
    name: i32,
    value: u64,
    length: u64,
) -> Result {
    let (open, option) = (call.file(fd)?, (level as u32, name as u32));
    let (socket, room) = (socket_of(&open)?, read_length(call, length)?);
    let bytes = socket.option(option.0, option.1)?;
    if option == (SOL_SOCKET, SO_PEERGROUPS) && bytes.len() > room {
        return call
            .memory
            .write(length, &(bytes.len() as u32))
            .and(Err(Errno::ERANGE));
    }
    let fitting = &bytes[..bytes.len().min(room)];
    call.memory.write_bytes(value, fitting)?;
    call.memory.write(length, &(fitting.len() as u32))
}
