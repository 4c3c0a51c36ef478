//! What goes with the data of a send or a receive.

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_vfs::OpenFile;
use linux_raw_sys::net;
use zerocopy::{Immutable, IntoBytes};

use crate::Identity;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MessageFlags: u32 {
        const OUT_OF_BAND = net::MSG_OOB;
        const PEEK = net::MSG_PEEK;
        const CONTROL_TRUNCATED = net::MSG_CTRUNC;
        const TRUNCATED = net::MSG_TRUNC;
        const DONT_WAIT = net::MSG_DONTWAIT;
        const WAIT_ALL = net::MSG_WAITALL;
        const ERROR_QUEUE = net::MSG_ERRQUEUE;
        const NO_SIGNAL = net::MSG_NOSIGNAL;
        const MORE = net::MSG_MORE;
        const WAIT_FOR_ONE = 0x1_0000;
        const FAST_OPEN = 0x2000_0000;
        const CLOEXEC = net::MSG_CMSG_CLOEXEC;
    }
}

pub struct ControlMessage {
    pub level: u32,
    pub kind: u32,
    pub data: Vec<u8>,
}

#[derive(Default)]
pub struct Outgoing {
    /// A `sockaddr`.
    pub to: Option<Vec<u8>>,
    pub files: Vec<Rc<OpenFile>>,
    /// The caller has checked that the sender may claim it.
    pub identity: Option<Identity>,
    /// Those of other levels than SOL_SOCKET.
    pub control: Vec<ControlMessage>,
}

#[derive(Default)]
pub struct Incoming {
    pub flags: MessageFlags,
    /// Of a whole datagram, however much of it fitted.
    pub length: Option<usize>,
    /// A `sockaddr`, or nothing.
    pub from: Vec<u8>,
    pub files: Vec<Rc<OpenFile>>,
    pub control: Vec<ControlMessage>,
}

impl Incoming {
    pub(crate) fn add_control(
        &mut self,
        level: u32,
        kind: u32,
        value: &(impl IntoBytes + Immutable + ?Sized),
    ) {
        self.control.push(ControlMessage {
            level,
            kind,
            data: value.as_bytes().into(),
        });
    }
}
