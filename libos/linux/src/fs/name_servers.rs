//! `/etc/resolv.conf`, as a host writes it.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::net::IpAddr;

use libos_abi::message::HOST_V4;
use libos_memory::Buffer;
use libos_vfs::{Credentials, Inode, Resolver};

/// The loopback is the enclave's own, so a name server on the host's needs the host's address.
pub fn redirect_name_servers(root: &Rc<Inode>, user: &Credentials) {
    let inode = Resolver::new(root, user).resolve(root, b"/etc/resolv.conf", true);
    let Some((inode, object)) = inode
        .as_ref()
        .ok()
        .and_then(|inode| Some((inode, inode.object()?)))
    else {
        return;
    };
    let mut bytes = alloc::vec![0; object.size().min(16 << 10) as usize];
    let is_local = |line: &[u8]| {
        let address = line
            .strip_prefix(b"nameserver")
            .and_then(|rest| str::from_utf8(rest).ok()?.trim().parse::<IpAddr>().ok());
        address.is_some_and(|address| address.is_loopback())
    };
    if object.read(0, &mut Buffer::sink(&mut bytes[..])).is_ok()
        && bytes.split(|&byte| byte == b'\n').any(is_local)
    {
        let replacement = alloc::format!("nameserver {HOST_V4}\n");
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| {
            if is_local(line) {
                replacement.as_bytes()
            } else {
                line
            }
        });
        let text: Vec<u8> = lines.flatten().copied().collect();
        let _ = inode
            .truncate(0)
            .and_then(|()| object.write(0, &mut Buffer::source(&text[..])));
    }
}
