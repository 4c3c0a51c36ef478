//! Control messages, as they lie in a process's memory.

use alloc::vec::Vec;

use libos_memory::frames;
use libos_net::{ControlMessage, Identity, Incoming, MessageFlags, Outgoing};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{CAP_SETGID, CAP_SETUID, CAP_SYS_ADMIN};
use linux_raw_sys::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use zerocopy::{FromBytes, IntoBytes};

use crate::call::{Call, Fd};
use crate::process;

/// Linux's `optmem_max` and SCM_MAX_FD.
const MAX_LENGTH: usize = 128 << 10;
const MAX_FILES: usize = 253;
const HEADER: usize = size_of::<Header>();
const ALIGNMENT: usize = 8;

libos_abi::plain_data! {
    /// A `cmsghdr`.
    struct Header {
        /// With the header, and without padding.
        length: usize,
        level: u32,
        kind: u32,
    }
}

/// Only root may claim to be someone else.
fn check_identity(call: &Call, identity: Identity) -> Result<Identity> {
    let (credentials, pid) = (call.credentials(), identity.pid as i32);
    let is_own = pid == call.process.pid
        && credentials.user.holds(identity.uid)
        && credentials.group.holds(identity.gid);
    ensure(
        identity.uid != u32::MAX && identity.gid != u32::MAX,
        Errno::EINVAL,
    )?;
    ensure(
        is_own
            || [CAP_SYS_ADMIN, CAP_SETUID, CAP_SETGID]
                .into_iter()
                .all(|needed| credentials.is_capable(needed)),
        Errno::EPERM,
    )?;
    process::find(pid).map(|_| identity).ok_or(Errno::ESRCH)
}

pub fn read(call: &Call, address: u64, length: usize, outgoing: &mut Outgoing) -> Result {
    ensure(length <= MAX_LENGTH, Errno::ENOBUFS)?;
    let bytes: Vec<u8> = call.memory.read_array(address, length)?;
    frames::reserve(length + length / HEADER * 4 * size_of::<ControlMessage>())?;
    let mut rest = &bytes[..];
    while let Ok((
        Header {
            length,
            level,
            kind,
        },
        _,
    )) = Header::read_from_prefix(rest)
    {
        let data = rest.get(HEADER..length).ok_or(Errno::EINVAL)?;
        match (level, kind) {
            (SOL_SOCKET, SCM_RIGHTS) => {
                let (numbers, _) = data.as_chunks();
                ensure(
                    outgoing.files.len() + numbers.len() <= MAX_FILES,
                    Errno::EINVAL,
                )?;
                for &number in numbers {
                    outgoing
                        .files
                        .push(call.any_file(Fd(i32::from_ne_bytes(number)))?);
                }
            }
            (SOL_SOCKET, SCM_CREDENTIALS) => {
                let identity = Identity::read_from_bytes(data).or(Err(Errno::EINVAL))?;
                outgoing.identity = Some(check_identity(call, identity)?);
            }
            (SOL_SOCKET, _) => return Err(Errno::EINVAL),
            _ => outgoing.control.push(ControlMessage {
                level,
                kind,
                data: data.into(),
            }),
        }
        rest = rest
            .get(length.next_multiple_of(ALIGNMENT)..)
            .unwrap_or_default();
    }
    Ok(())
}

struct Writer<'a> {
    call: &'a Call<'a>,
    address: u64,
    room: usize,
}

impl Writer<'_> {
    /// Writes what fits, and returns whether that is all.
    fn add(&mut self, level: u32, kind: u32, data: &[u8]) -> bool {
        let length = self.room.min(HEADER + data.len());
        let message = [
            Header {
                length,
                level,
                kind,
            }
            .as_bytes(),
            data,
        ]
        .concat();
        if length < HEADER
            || self
                .call
                .memory
                .write_bytes(self.address, &message[..length])
                .is_err()
        {
            return false;
        }
        let padded = self.room.min(length.next_multiple_of(ALIGNMENT));
        (self.address, self.room) = (self.address + padded as u64, self.room - padded);
        length == message.len()
    }
}

/// Returns the length of what it has written. The data has been taken by now, so whatever goes wrong only
/// sets MSG_CTRUNC, and the files that get no descriptor are closed.
pub fn write(
    call: &Call,
    address: u64,
    room: usize,
    incoming: &mut Incoming,
    is_cloexec: bool,
) -> usize {
    let (mut writer, mut is_whole) = (
        Writer {
            call,
            address,
            room,
        },
        true,
    );
    for message in &incoming.control {
        is_whole &= writer.add(message.level, message.kind, &message.data);
    }
    let fitting = incoming
        .files
        .iter()
        .take(writer.room.saturating_sub(HEADER) / size_of::<i32>());
    let numbers: Vec<i32> = fitting
        .map_while(|open| call.install(open.clone(), is_cloexec).ok())
        .collect();
    if !numbers.is_empty() && !writer.add(SOL_SOCKET, SCM_RIGHTS, numbers.as_bytes()) {
        let descriptors = call.process.descriptors.borrow().clone();
        numbers
            .iter()
            .for_each(|&number| _ = descriptors.close(number));
        is_whole = false;
    }
    incoming.flags.set(
        MessageFlags::CONTROL_TRUNCATED,
        !is_whole || numbers.len() < incoming.files.len(),
    );
    room - writer.room
}
