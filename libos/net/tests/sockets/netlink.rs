use libos_abi::message::OWN_V4;
use linux_raw_sys::net::{AF_INET, AF_NETLINK, SOCK_RAW};
use linux_raw_sys::netlink::{
    NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, RTM_GETADDR, RTM_GETLINK, RTM_GETROUTE,
};
use zerocopy::IntoBytes;

use crate::support::{Descriptor, Random};

/// The type and the body of each message in the answer.
fn dump(kind: u32, family: u32) -> Vec<(u32, Vec<u8>)> {
    let (socket, mut messages) = (Descriptor::new(AF_NETLINK, SOCK_RAW), Vec::new());
    socket
        .write([20, kind | (NLM_F_REQUEST | NLM_F_DUMP) << 16, 1, 0, family].as_bytes())
        .unwrap();
    while let Ok(mut rest) = socket.read(4096) {
        while !rest.is_empty() {
            let message: Vec<u8> = rest.drain(..usize::from(rest[0])).collect();
            messages.push((message[4].into(), message[16..].into()));
        }
    }
    messages
}

fn contains(body: &[u8], part: &[u8]) -> bool {
    body.windows(part.len()).any(|window| window == part)
}

#[test]
fn links_and_addresses_are_listed_and_nothing_else() {
    let (links, addresses) = (
        dump(RTM_GETLINK as u32, 0),
        dump(RTM_GETADDR as u32, AF_INET),
    );
    assert!(
        contains(&links[0].1, b"lo\0")
            && contains(&links[1].1, b"eth0\0")
            && links[2].0 == NLMSG_DONE
    );
    assert!(contains(&addresses[1].1, &OWN_V4.octets()) && addresses[2].0 == NLMSG_DONE);
    assert_eq!(dump(RTM_GETADDR as u32, 0).len(), 5);
    assert_eq!(dump(RTM_GETROUTE as u32, 0)[0].0, NLMSG_ERROR);
}

#[test]
fn malformed_requests_are_taken_without_harm() {
    let (socket, mut random) = (Descriptor::new(AF_NETLINK, SOCK_RAW), Random(3));
    for _ in 0..2000 {
        let words =
            [(); 12].map(|()| [random.below(40), random.below(1 << 32)][random.below(2)] as u32);
        let request = &words.as_bytes()[..random.below(49)];
        assert_eq!(socket.write(request), Ok(request.len()));
    }
}
