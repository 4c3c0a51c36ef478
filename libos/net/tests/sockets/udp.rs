use libos_net::MessageFlags;
use libos_task::{Errno, Events};
use linux_raw_sys::net::*;

use crate::support::{Descriptor, address, decode};

const SERVER: &str = "127.0.0.1:53";

#[test]
fn datagrams_keep_their_boundaries_and_senders() {
    let (server, client) = (Descriptor::udp("[::]:53"), Descriptor::udp("0.0.0.0:99"));
    for data in [&b"long"[..], b"", b"x"] {
        client.write_to(data, SERVER).unwrap();
    }
    let (data, incoming) = server.receive_with(2, MessageFlags::empty()).unwrap();
    assert_eq!(
        (&data[..], incoming.length, incoming.flags),
        (&b"lo"[..], Some(4), MessageFlags::TRUNCATED)
    );
    assert_eq!(decode(&incoming.from), address("[::ffff:127.0.0.1]:99"));
    assert_eq!(
        [(); 3].map(|()| server.read(9)),
        [Ok(vec![]), Ok(b"x".into()), Err(Errno::EAGAIN)]
    );
    assert_eq!(
        client.write_to(&vec![0; 65508], SERVER),
        Err(Errno::EMSGSIZE)
    );
}

#[test]
fn only_a_connected_socket_hears_of_a_refusal() {
    let client = Descriptor::new(AF_INET, SOCK_DGRAM);
    assert_eq!(client.write(b"x"), Err(Errno::EDESTADDRREQ));
    assert_eq!(
        (client.write_to(b"x", SERVER), client.events()),
        (Ok(1), Events::WRITABLE)
    );
    client.connect_to(SERVER).unwrap();
    assert_eq!(
        (client.write(b"x"), client.events()),
        (Ok(1), Events::WRITABLE | Events::ERROR)
    );
    assert_eq!(
        (client.read(1), client.read(1)),
        (Err(Errno::ECONNREFUSED), Err(Errno::EAGAIN))
    );
}

#[test]
fn a_connected_socket_hears_only_its_peer() {
    let (server, peer, other) = (
        Descriptor::udp(SERVER),
        Descriptor::udp("127.0.0.1:1"),
        Descriptor::udp("127.0.0.1:2"),
    );
    server.connect_to("127.0.0.1:1").unwrap();
    other
        .write_to(b"other", SERVER)
        .and(peer.write_to(b"peer", SERVER))
        .unwrap();
    assert_eq!(
        (server.read(9), server.read(9)),
        (Ok(b"peer".into()), Err(Errno::EAGAIN))
    );
}

#[test]
fn a_full_buffer_drops_even_empty_datagrams() {
    let (server, client) = (
        Descriptor::udp(SERVER),
        Descriptor::new(AF_INET, SOCK_DGRAM),
    );
    assert!((0..1000).all(|_| client.write_to(b"", SERVER) == Ok(0)));
    assert_eq!(std::iter::from_fn(|| server.read(1).ok()).count(), 278);
}
