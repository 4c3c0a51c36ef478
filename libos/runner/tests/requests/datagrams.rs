use std::net::{Ipv4Addr, UdpSocket};

use libos_abi::message::Completion::{Received, Sent};
use libos_abi::message::Submission::{Close, Grant, OpenDatagrams, Send};
use libos_abi::message::{Address, HOST_V4, WINDOW};

use crate::kernel::address;
use crate::{plain_runner, published, vcpu};

const ADDRESS: usize = size_of::<Address>();

#[test]
fn an_error_loses_only_its_datagram() {
    let kernel = vcpu(plain_runner(), 0);
    let peer = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let to_peer = address((HOST_V4, peer.local_addr().unwrap().port()));
    kernel.submit(OpenDatagrams, 3, 0, &[]);
    for data in [&[0; 1 << 16][..], b"one", b""] {
        kernel.submit(Send, 3, 0, &[&to_peer, data].concat());
    }
    assert_eq!(
        kernel.expect(Sent, 3).value as usize,
        (1 << 16) + 3 + 3 * ADDRESS
    );
    assert_eq!(peer.recv(&mut [0; 9]).unwrap(), 3);
    let (length, sender) = peer.recv_from(&mut [0; 9]).unwrap();
    assert_eq!(length, 0);
    peer.send_to(b"answer", sender).unwrap();
    assert_eq!(
        kernel.expect(Received, 3).payload,
        [&to_peer, &b"answer"[..]].concat()
    );
}

#[test]
fn a_datagram_waits_for_credit_that_covers_it() {
    let (kernel, port) = published("udp");
    let peer = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    peer.connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    kernel.submit(OpenDatagrams, 3, 80, &[]);
    kernel.submit(Close, 3, 0, &[]);
    kernel.submit(OpenDatagrams, 4, 80, &[]);
    let size = ADDRESS + 60_000;
    for _ in 0..WINDOW / size {
        peer.send(&[1; 60_000]).unwrap();
        assert_eq!(kernel.expect(Received, 4).payload.len(), size);
    }
    peer.send(&[2; 60_000]).unwrap();
    kernel.submit(Grant, 4, (size - WINDOW % size - 1) as u32, &[]);
    kernel.expect_nothing();
    kernel.submit(Grant, 4, 1, &[]);
    assert!(kernel.expect(Received, 4).payload[ADDRESS..] == [2; 60_000]);
}
