use libos_net::{MessageFlags, Outgoing};
use libos_task::{Errno, Events};
use linux_raw_sys::net::*;
use zerocopy::IntoBytes;

use crate::support::{Descriptor, Root, address, check_stream, decode, free_frames};

const SERVER: &str = "127.0.0.1:80";
const ENDED: Events = Events::READABLE
    .union(Events::WRITABLE)
    .union(Events::READ_HANGUP);

fn pair() -> (Descriptor, Descriptor) {
    let (listener, client) = (Descriptor::listener(SERVER, 1), Descriptor::client(SERVER));
    (client, listener.accepted().unwrap())
}

#[test]
fn a_stream_keeps_its_order_and_wakes_its_writer() {
    for seed in 1..4 {
        let (client, server) = pair();
        check_stream(
            &client.with(SOL_SOCKET, SO_SNDBUF, 4096 << seed),
            &server,
            seed,
        );
    }
}

#[test]
fn a_refusal_comes_after_einprogress() {
    let client = Descriptor::client(SERVER);
    assert_eq!(client.events(), ENDED | Events::ERROR | Events::HANGUP);
    assert_eq!(client.connect_to(SERVER), Err(Errno::ECONNREFUSED));
    let _listener = Descriptor::listener(SERVER, 1);
    let results = [(); 3].map(|()| client.connect_to(SERVER));
    assert_eq!(
        results,
        [Err(Errno::EINPROGRESS), Ok(()), Err(Errno::EISCONN)]
    );
}

#[test]
fn clients_wait_for_room_in_the_backlog() {
    let listener = Descriptor::listener(SERVER, 1);
    let clients = [(); 4].map(|()| Descriptor::client(SERVER));
    assert_eq!(clients[2].connect_to(SERVER), Err(Errno::EALREADY));
    let (wake_ups, _first) = (clients[2].watch(), listener.accepted().unwrap());
    assert_eq!(
        (wake_ups.0.get(), clients[2].connect_to(SERVER)),
        (Events::WRITABLE, Ok(()))
    );
    drop(listener);
    let [reset, refused] = [Errno::ECONNRESET, Errno::ECONNREFUSED].map(Errno::number);
    assert_eq!(
        clients.map(|client| client.error()),
        [0, reset, reset, refused]
    );
}

#[test]
fn only_the_first_write_to_a_closed_peer_succeeds() {
    let (client, server) = pair();
    server.write(b"bye").unwrap();
    drop(server);
    assert_eq!((client.events(), client.write(b"a")), (ENDED, Ok(1)));
    assert_eq!(client.events(), ENDED | Events::ERROR | Events::HANGUP);
    assert_eq!(
        (client.read(9), client.read(9)),
        (Ok(b"bye".into()), Ok(vec![]))
    );
    assert_eq!(client.write(b"b"), Err(Errno::EPIPE));
}

#[test]
fn unread_data_or_no_linger_makes_close_a_reset() {
    for has_unread in [false, true] {
        let (client, server) = pair();
        match has_unread {
            true => _ = client.write(b"unread"),
            false => server
                .set_option(SOL_SOCKET, SO_LINGER, [1, 0].as_bytes(), &Root)
                .unwrap(),
        }
        drop(server);
        assert_eq!(
            (client.read(1), client.read(1)),
            (Err(Errno::ECONNRESET), Ok(vec![]))
        );
        assert_eq!(
            (client.write(b"x"), client.peer_name()),
            (Err(Errno::EPIPE), Err(Errno::ENOTCONN))
        );
    }
}

#[test]
fn each_direction_shuts_down_by_itself() {
    let (client, server) = pair();
    client.shut_down(SHUT_WR).unwrap();
    assert_eq!(
        (client.events(), server.events()),
        (Events::WRITABLE, ENDED)
    );
    assert_eq!(
        (client.write(b"x"), server.write(b"y")),
        (Err(Errno::EPIPE), Ok(1))
    );
    server.shut_down(SHUT_WR).unwrap();
    assert_eq!(
        (client.events(), client.read(9)),
        (ENDED | Events::HANGUP, Ok(b"y".into()))
    );
    assert_eq!(client.shut_down(SHUT_RDWR), Err(Errno::ENOTCONN));
}

#[test]
fn a_read_stops_at_urgent_data() {
    let (client, server) = pair();
    client
        .send_with(b"ab!", MessageFlags::OUT_OF_BAND, Outgoing::default())
        .unwrap();
    client.write(b"cd").unwrap();
    assert!(server.events().contains(Events::PRIORITY));
    let urgent = || {
        server
            .receive_with(9, MessageFlags::OUT_OF_BAND)
            .map(|(data, _)| data)
    };
    assert_eq!((urgent(), urgent()), (Ok(b"!".into()), Err(Errno::EINVAL)));
    assert_eq!(
        (server.read(9), server.read(9)),
        (Ok(b"ab".into()), Ok(b"cd".into()))
    );
}

#[test]
fn binding_follows_linux() {
    let bind = |text, options: &[(u32, u32)]| {
        let socket = options.iter().fold(
            Descriptor::like(text, SOCK_STREAM),
            |socket, &(level, name)| socket.with(level, name, 1),
        );
        socket.bind_to(text).map(|()| socket)
    };
    let reuse = [(SOL_SOCKET, SO_REUSEADDR)];
    let (first, second) = (
        bind("0.0.0.0:80", &reuse).unwrap(),
        bind(SERVER, &reuse).unwrap(),
    );
    assert_eq!(
        (first.listen(1, &Root), second.listen(1, &Root)),
        (Ok(()), Err(Errno::EADDRINUSE))
    );
    assert_eq!(bind("[::]:80", &reuse).err(), Some(Errno::EADDRINUSE));
    assert!(bind("[::]:80", &[(SOL_IPV6, IPV6_V6ONLY)]).is_ok());
    assert_eq!(bind("192.0.2.1:81", &[]).err(), Some(Errno::EADDRNOTAVAIL));
    assert_eq!(first.bind_to("0.0.0.0:82"), Err(Errno::EINVAL));

    let group = [(); 2].map(|()| bind("[::]:90", &[(SOL_SOCKET, SO_REUSEPORT)]).unwrap());
    group
        .iter()
        .for_each(|member| member.listen(9, &Root).unwrap());
    let _clients = [(); 2].map(|()| Descriptor::client("127.0.0.2:90"));
    for member in group {
        assert_eq!(
            decode(&member.accepted().unwrap().name()),
            address("[::ffff:127.0.0.2]:90")
        );
    }
}

#[test]
fn options_read_back_as_on_linux() {
    let socket = Descriptor::new(AF_INET, SOCK_STREAM)
        .with(SOL_SOCKET, SO_RCVBUF, 5000)
        .with(SOL_TCP, TCP_NODELAY, 7);
    assert_eq!(
        socket.option(SOL_SOCKET, SO_RCVBUF).unwrap(),
        10000.as_bytes()
    );
    assert_eq!(socket.option(SOL_TCP, TCP_NODELAY).unwrap(), 1.as_bytes());
    let set = |level, name, value: i32| socket.set_option(level, name, value.as_bytes(), &Root);
    assert_eq!(set(SOL_TCP, TCP_KEEPIDLE, 0), Err(Errno::EINVAL));
    assert_eq!(set(SOL_IPV6, IPV6_V6ONLY, 1), Err(Errno::ENOPROTOOPT));
    assert_eq!(set(SOL_SOCKET, SO_ZEROCOPY, 1), Err(Errno::ENOPROTOOPT));
}

#[test]
fn idle_connections_hold_no_frame_and_closed_ones_no_port() {
    let (listener, before) = (Descriptor::listener(SERVER, 1), free_frames());
    for _ in 0..3 {
        let connect = |_| {
            let (client, server) = (Descriptor::client(SERVER), listener.accepted().unwrap());
            client.write(b"ping").and(server.read(4)).unwrap();
            (client, server)
        };
        let _connections: Vec<_> = (0..10_000).map(connect).collect();
        assert_eq!(free_frames(), before);
    }
}
