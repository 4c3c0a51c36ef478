//! The two interfaces that programs see, and the ioctls that describe them. They never change.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use libos_abi::message::{OWN_V4, OWN_V6};
use libos_memory::AddressSpace;
use libos_task::{Errno, Result};
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::AF_INET;
use linux_raw_sys::net::net_device_flags::{
    IFF_LOOPBACK, IFF_LOWER_UP, IFF_NOARP, IFF_RUNNING, IFF_UP,
};
use zerocopy::{FromZeros, IntoBytes};

use crate::ip;
use crate::options::decode;

pub const COUNT: usize = 2;
pub const QUEUE_LENGTH: u32 = 1000;
const ARPHRD_ETHER: u16 = 1;
const ARPHRD_LOOPBACK: u16 = 772;
const RUNNING: u32 = IFF_UP as u32 | IFF_RUNNING as u32 | IFF_LOWER_UP as u32;

pub struct Interface {
    pub index: u32,
    pub name: &'static str,
    pub flags: u32,
    pub mtu: u32,
    pub hardware_type: u16,
    pub hardware_address: [u8; 6],
    /// With the lengths of their prefixes.
    pub v4: (Ipv4Addr, u8),
    pub v6: (Ipv6Addr, u8),
}

pub const INTERFACES: [Interface; COUNT] = [
    Interface {
        index: 1,
        name: "lo",
        flags: RUNNING | IFF_LOOPBACK as u32,
        mtu: 65536,
        hardware_type: ARPHRD_LOOPBACK,
        hardware_address: [0; 6],
        v4: (Ipv4Addr::LOCALHOST, 8),
        v6: (Ipv6Addr::LOCALHOST, 128),
    },
    Interface {
        index: 2,
        name: "eth0",
        flags: RUNNING | IFF_NOARP as u32,
        mtu: 1500,
        hardware_type: ARPHRD_ETHER,
        // A locally administered one.
        hardware_address: [2, 0, 0, 0, 0, 1],
        // A subnet would hold the host's address, and some servers trust their own subnet.
        v4: (OWN_V4, 32),
        v6: (OWN_V6, 128),
    },
];

libos_abi::plain_data! {
    /// An `ifreq`.
    struct Request {
        name: [u8; 16],
        value: [u8; 24],
    }

    /// An `ifconf`.
    struct List {
        length: i32,
        padding: u32,
        address: u64,
    }
}

/// Of the interface that has this local address.
pub fn index_of(ip: IpAddr) -> u32 {
    INTERFACES[usize::from(!ip.is_loopback())].index
}

/// The text of `/proc/net/if_inet6`, without which Java uses no IPv6.
pub fn list_ipv6_addresses() -> Vec<u8> {
    let line = |Interface {
                    index,
                    name,
                    v6: (ip, prefix),
                    ..
                }| {
        let scope = if ip.is_loopback() { 0x10 } else { 0 };
        alloc::format!(
            "{:032x} {index:02x} {prefix:02x} {scope:02x} 80 {name:>8}\n",
            ip.to_bits()
        )
        .into_bytes()
    };
    INTERFACES.map(line).concat()
}

impl Interface {
    fn answer(&self, request: u32) -> Request {
        let (mut answer, (ip, prefix)) = (Request::new_zeroed(), self.v4);
        let address = |ip: Ipv4Addr| ip::encode((ip, 0).into(), AF_INET);
        let value = match request {
            SIOCGIFNAME | SIOCGIFINDEX => self.index.as_bytes().into(),
            SIOCGIFFLAGS => (self.flags as u16).as_bytes().into(),
            SIOCGIFMTU => self.mtu.as_bytes().into(),
            SIOCGIFTXQLEN => QUEUE_LENGTH.as_bytes().into(),
            SIOCGIFHWADDR => [self.hardware_type.as_bytes(), &self.hardware_address].concat(),
            SIOCGIFADDR | SIOCGIFDSTADDR => address(ip),
            SIOCGIFNETMASK => address(Ipv4Addr::from_bits(u32::MAX << (32 - prefix))),
            SIOCGIFBRDADDR => address(Ipv4Addr::UNSPECIFIED),
            _ => Vec::new(),
        };
        answer.name[..self.name.len()].copy_from_slice(self.name.as_bytes());
        answer.value[..value.len()].copy_from_slice(&value);
        answer
    }
}

fn list(argument: u64, memory: &AddressSpace) -> Result {
    let list: List = memory.read(argument)?;
    let answers = INTERFACES.map(|interface| interface.answer(SIOCGIFADDR));
    let mut fitting = &answers[..];
    if list.address != 0 {
        fitting = &answers[..COUNT.min(list.length.max(0) as usize / size_of::<Request>())];
        memory.write(list.address, fitting)?;
    }
    memory.write(argument, &(size_of_val(fitting) as i32))
}

pub fn ioctl(request: u32, argument: u64, memory: &AddressSpace) -> Result {
    let interface = match request {
        SIOCGIFCONF => return list(argument, memory),
        SIOCGIFNAME => {
            let index: u32 = decode(&memory.read::<Request>(argument)?.value)?;
            INTERFACES.iter().find(|interface| interface.index == index)
        }
        SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFMTU | SIOCGIFTXQLEN | SIOCGIFHWADDR | SIOCGIFADDR
        | SIOCGIFDSTADDR | SIOCGIFNETMASK | SIOCGIFBRDADDR | SIOCGIFMETRIC | SIOCGIFMAP => {
            let name = memory.read::<Request>(argument)?.name;
            let name = name.split(|&byte| byte == 0).next();
            INTERFACES
                .iter()
                .find(|interface| Some(interface.name.as_bytes()) == name)
        }
        SIOCSIFFLAGS | SIOCSIFADDR | SIOCSIFNETMASK | SIOCSIFMTU | SIOCSIFHWADDR | SIOCADDRT
        | SIOCDELRT => {
            return Err(Errno::EPERM);
        }
        _ => return Err(Errno::ENOTTY),
    };
    memory.write(argument, &interface.ok_or(Errno::ENODEV)?.answer(request))
}
