use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use libos_abi::message::Completion::{Connected, Failed, Received, Sent};
use libos_abi::message::Submission::{Accept, Close, Connect, Grant, Shutdown};
use libos_abi::message::{HOST_V4, WINDOW};
use libos_abi::request::{FOREVER, Request};
use rustix::net::{self, AddressFamily, SocketType};

use crate::kernel::{Kernel, address};
use crate::{pattern, plain_runner, published, vcpu};

fn connect(kernel: &Kernel, channel: u32) -> TcpStream {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let peer = (HOST_V4, listener.local_addr().unwrap().port());
    kernel.submit(Connect, channel, 0, &address(peer));
    assert_eq!(kernel.expect(Connected, channel).address(), peer.into());
    listener.accept().unwrap().0
}

fn read_all(mut peer: TcpStream) -> thread::JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        peer.read_to_end(&mut bytes).unwrap();
        bytes
    })
}

/// Sends until the socket takes no more, and returns how much that was.
fn fill(kernel: &Kernel, channel: u32, data: &[u8]) -> usize {
    let (mut sent, mut room) = (0, WINDOW);
    while room > 0 {
        kernel.send(channel, &data[sent..sent + room]);
        sent += room;
        kernel.call(Request::Poll, [FOREVER, 1, 0]);
        room = std::iter::from_fn(|| kernel.take())
            .map(|message| message.value as usize)
            .sum();
    }
    sent
}

#[test]
fn a_request_takes_one_wait_and_no_acknowledgement() {
    let kernel = vcpu(plain_runner(), 0);
    let mut peer = connect(&kernel, 3);
    let echo =
        thread::spawn(move || std::io::copy(&mut peer.try_clone().unwrap(), &mut peer).unwrap());
    for round in 0..100 {
        kernel.send(3, &[round; 5]);
        kernel.call(Request::Wait, [FOREVER, 0, 0]);
        assert_eq!(kernel.take().unwrap().payload, [round; 5]);
        assert!(kernel.take().is_none());
    }
    kernel.submit(Shutdown, 3, 0, &[]);
    assert_eq!(kernel.expect(Received, 3).payload, []);
    assert_eq!(echo.join().unwrap(), 500);
}

#[test]
fn a_slow_peer_holds_the_sender_back_and_loses_nothing() {
    let (kernel, data) = (vcpu(plain_runner(), 0), pattern(16 << 20, 0));
    let peer = connect(&kernel, 3);
    let mut sent = fill(&kernel, 3, &data);
    let received = read_all(peer);
    while sent < data.len() {
        let room = (kernel.expect(Sent, 3).value as usize).min(data.len() - sent);
        kernel.send(3, &data[sent..sent + room]);
        sent += room;
    }
    kernel.submit(Shutdown, 3, 0, &[]);
    while kernel.next().kind == Sent {}
    assert!(received.join().unwrap() == data);
}

#[test]
fn closing_and_exiting_send_what_is_left() {
    let (runner, data) = (plain_runner(), pattern(16 << 20, 0));
    let kernel = vcpu(runner, 0);
    let peer = connect(&kernel, 3);
    let sent = fill(&kernel, 3, &data);
    kernel.submit(Close, 3, 0, &[]);
    kernel.call(Request::Poll, [FOREVER, 0, 0]);
    let received = thread::spawn(move || {
        let mut bytes = vec![0; sent];
        (&peer).read_exact(&mut bytes).unwrap();
        bytes
    });
    runner.finish().unwrap();
    assert!(received.join().unwrap() == data[..sent]);
}

#[test]
fn a_full_ring_and_spent_credit_lose_nothing() {
    const LENGTH: usize = 4 * WINDOW;
    let kernel = vcpu(plain_runner(), 0);
    for channel in 3..11 {
        let mut peer = connect(&kernel, channel);
        thread::spawn(move || {
            peer.read_exact(&mut [0]).unwrap();
            peer.write_all(&pattern(LENGTH, channel as usize)).unwrap();
        });
    }
    (3..11).for_each(|channel| kernel.send(channel, b"!"));
    // Eight windows are four times the ring.
    for _ in 0..20 {
        kernel.call(Request::Poll, [FOREVER, 1, 0]);
        thread::sleep(std::time::Duration::from_millis(5));
    }
    let mut received = vec![Vec::new(); 11];
    for granted in (WINDOW..=LENGTH).step_by(WINDOW) {
        while received[3..].iter().any(|bytes| bytes.len() < granted) {
            let message = kernel.next();
            received[message.channel as usize].extend(message.payload);
        }
        kernel.expect_nothing();
        assert!(received[3..].iter().all(|bytes| bytes.len() == granted));
        (3..11).for_each(|channel| kernel.submit(Grant, channel, WINDOW as u32, &[]));
    }
    for (channel, bytes) in received.iter().enumerate().skip(3) {
        assert!(*bytes == pattern(LENGTH, channel));
        assert_eq!(kernel.next().payload, []);
    }
}

#[test]
fn a_reset_comes_after_the_data() {
    let kernel = vcpu(plain_runner(), 0);
    let mut peer = connect(&kernel, 3);
    peer.write_all(b"last words").unwrap();
    net::sockopt::set_socket_linger(&peer, Some(std::time::Duration::ZERO)).unwrap();
    drop(peer);
    kernel.send(3, b"too late");
    assert_eq!(kernel.expect(Received, 3).payload, b"last words");
    assert_eq!(kernel.expect(Failed, 3).value, libc::ECONNRESET as u32);
    kernel.send(3, b"dropped");
    kernel.expect_nothing();
}

#[test]
fn a_refused_connection_fails() {
    let kernel = vcpu(plain_runner(), 0);
    // The port stays this test's, and nobody listens on it.
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let peer = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap();
    kernel.submit(Connect, 4, 0, &address(peer));
    assert_eq!(kernel.expect(Failed, 4).value, libc::ECONNREFUSED as u32);
}

#[test]
fn each_accept_takes_one_connection() {
    let (kernel, port) = published("tcp");
    kernel.submit(Accept, 3, 81, &[]);
    kernel.expect(Failed, 3);
    kernel.submit(Accept, 4, 80, &[]);
    kernel.submit(Accept, 5, 80, &[]);
    kernel.submit(Close, 4, 0, &[]);
    kernel.expect_nothing();
    let [first, mut second] =
        [(); 2].map(|()| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
    second.write_all(b"early").unwrap();
    assert_eq!(
        kernel.expect(Connected, 5).address(),
        (HOST_V4, first.local_addr().unwrap().port()).into()
    );
    kernel.expect_nothing();
    kernel.submit(Accept, 6, 80, &[]);
    kernel.expect(Connected, 6);
    assert_eq!(kernel.expect(Received, 6).payload, b"early");

    kernel.send(5, b"bye");
    kernel.submit(Close, 5, 0, &[]);
    kernel.submit(Close, 6, 1, &[]);
    kernel.expect_nothing();
    assert_eq!(read_all(first).join().unwrap(), b"bye");
    assert_eq!(
        second.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}
