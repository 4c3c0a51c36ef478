//! What the host can and cannot do.

use libos_abi::message::{
    Completion, HOST_V4, HOST_V6, OWN_V4, OWN_V6, SocketOption, Submission, WINDOW,
};
use libos_net::{MessageFlags, publish};
use libos_task::clock::SECOND;
use libos_task::{Errno, Events};
use linux_raw_sys::net::*;

use crate::mock_host::{MockHost, wire};
use crate::support::{Descriptor, Random, Root, address, decode, free_frames};

const REMOTE: &str = "192.0.2.1:80";
/// What a program would take for itself or for its loopback.
const IMPOSTORS: [&str; 8] = [
    "127.0.0.1:9",
    "127.8.9.10:9",
    "0.0.0.0:9",
    "169.254.1.1:9",
    "[::1]:9",
    "[::]:9",
    "[::127.0.0.1]:9",
    "[fd6d:6f74:7465::1]:9",
];

fn connect_out(host: &MockHost) -> (Descriptor, u32) {
    let socket = Descriptor::client(REMOTE);
    let channel = host.channels(Submission::Connect)[0];
    host.connected(channel, REMOTE);
    assert_eq!(socket.connect_to(REMOTE), Ok(()));
    (socket, channel)
}

#[test]
fn the_host_cannot_pose_as_a_local_peer() {
    let host = MockHost::start();
    publish(80, false);
    publish(80, true);
    let (listener, receiver) = (
        Descriptor::listener("[::]:80", 128),
        Descriptor::udp("[::]:80"),
    );
    let datagrams = host.channels(Submission::OpenDatagrams)[0];
    let mut pending = host.channels(Submission::Accept).into_iter();
    let mut seen_as = |claim| {
        host.connected(pending.next().unwrap(), claim);
        host.datagram(datagrams, claim, b"x");
        let peer = listener.accepted().unwrap().peer();
        assert_eq!(
            decode(
                &receiver
                    .receive_with(1, MessageFlags::empty())
                    .unwrap()
                    .1
                    .from
            ),
            peer
        );
        peer.ip().to_canonical()
    };
    for claim in IMPOSTORS {
        let peer = seen_as(claim);
        assert!(
            peer == HOST_V4 || peer == HOST_V6,
            "{claim} is seen as {peer}"
        );
    }
    assert_eq!(seen_as(REMOTE), address(REMOTE).ip());
    let _client = Descriptor::client("[::1]:80");
    assert!(listener.accepted().unwrap().peer().ip().is_loopback());
}

#[test]
fn the_host_cannot_change_the_peer_of_an_outgoing_connection() {
    let host = MockHost::start();
    let socket = Descriptor::client(REMOTE);
    host.connected(host.channels(Submission::Connect)[0], "192.0.2.66:1");
    assert_eq!(socket.peer(), address(REMOTE));
    assert_eq!(decode(&socket.name()).ip(), OWN_V4);
}

#[test]
fn the_host_reaches_only_published_ports_that_face_it() {
    let host = MockHost::start();
    for port in [80, 81] {
        publish(port, false);
        publish(port, true);
    }
    let pair = |text| (Descriptor::listener(text, 8), Descriptor::udp(text));
    let hidden = ["0.0.0.0:79", "127.0.0.1:80", "[::1]:80", "127.0.0.1:81"].map(pair);
    assert!(
        host.take(Submission::Accept).is_empty() && host.take(Submission::OpenDatagrams).is_empty()
    );
    assert_eq!(
        host.log.borrow().len(),
        4,
        "one hint for each port and protocol"
    );
    assert!(host.log.borrow()[0].contains("127.0.0.1:80"));

    let exposed = pair("169.254.1.1:81");
    for channel in 0..40 {
        for claim in IMPOSTORS.into_iter().chain([REMOTE]) {
            host.connected(channel, claim);
            host.datagram(channel, claim, b"x");
        }
    }
    let is_reached = |(listener, receiver): &(Descriptor, Descriptor)| {
        [listener.accepted().is_ok(), receiver.read(1).is_ok()]
    };
    assert!(hidden.iter().all(|pair| is_reached(pair) == [false; 2]));
    assert_eq!(is_reached(&exposed), [true; 2]);
}

#[test]
fn an_ephemeral_port_is_never_a_published_one() {
    (32768..61000)
        .filter(|&port| port != 40000)
        .for_each(|port| publish(port, false));
    let listener = Descriptor::listener("0.0.0.0:0", 1);
    assert_eq!(decode(&listener.name()).port(), 40000);
    assert_eq!(
        Descriptor::new(AF_INET, SOCK_STREAM).bind_to("0.0.0.0:0"),
        Err(Errno::EADDRINUSE)
    );
}

#[test]
fn local_traffic_never_leaves() {
    let host = MockHost::start();
    let (listener, receiver) = (
        Descriptor::listener("[::]:80", 16),
        Descriptor::udp("[::]:80"),
    );
    let own = [format!("{OWN_V4}:80"), format!("[{OWN_V6}]:80")];
    for text in [
        "127.0.0.1:80",
        "127.9.9.9:80",
        "0.0.0.0:80",
        "[::1]:80",
        "[::]:80",
        "[::ffff:127.0.0.1]:80",
        &own[0],
        &own[1],
    ] {
        Descriptor::client(text).write(b"secret").unwrap();
        Descriptor::like(text, SOCK_DGRAM)
            .write_to(b"secret", text)
            .unwrap();
        assert_eq!(listener.accepted().unwrap().read(9).unwrap(), b"secret");
        assert_eq!(receiver.read(9).unwrap(), b"secret");
    }
    assert_eq!(
        Descriptor::udp("127.0.0.1:0").write_to(b"secret", REMOTE),
        Err(Errno::EINVAL)
    );
    assert!(
        Submission::ALL
            .iter()
            .all(|&kind| host.take(kind).is_empty())
    );
    Descriptor::udp("0.0.0.0:0")
        .write_to(b"public", REMOTE)
        .unwrap();
    assert_eq!(
        host.take(Submission::Send)[0].1,
        [&wire(REMOTE)[..], b"public"].concat()
    );
}

#[test]
fn the_host_cannot_exceed_its_credit() {
    let host = MockHost::start();
    let (socket, channel) = connect_out(&host);
    let (chunk, before) = (vec![1; WINDOW / 8], free_frames());
    (0..20).for_each(|_| host.received(channel, &chunk));
    assert_eq!(socket.read(4 * WINDOW).unwrap().len(), WINDOW);
    assert_eq!(free_frames(), before);
    assert_eq!(host.take(Submission::Grant)[0].0.value as usize, WINDOW);
    host.received(channel, &chunk);
    assert_eq!(socket.read(WINDOW).unwrap(), chunk);
}

#[test]
fn a_writer_waits_for_acknowledgements_that_are_due() {
    let host = MockHost::start();
    let (socket, channel) = connect_out(&host);
    let wake_ups = socket.watch();
    assert_eq!(socket.write(&vec![0; 2 * WINDOW]), Ok(WINDOW));
    host.complete(Completion::Sent, channel, WINDOW as u32 + 1, &[]);
    assert_eq!(
        (socket.write(b"x"), wake_ups.0.get()),
        (Err(Errno::EAGAIN), Events::empty())
    );
    host.complete(Completion::Sent, channel, WINDOW as u32, &[]);
    assert_eq!(
        (socket.write(b"x"), wake_ups.0.get()),
        (Ok(1), Events::WRITABLE)
    );
}

#[test]
fn the_host_cannot_exceed_a_backlog() {
    let host = MockHost::start();
    publish(80, false);
    let listener = Descriptor::listener("0.0.0.0:80", 2);
    let idle = Descriptor::new(AF_INET6, SOCK_STREAM).with(SOL_IPV6, IPV6_V6ONLY, 1);
    idle.bind_to("[::]:80")
        .and(idle.listen(4096, &Root))
        .unwrap();
    let mut taken = 0;
    for _ in 0..10 {
        for channel in host.channels(Submission::Accept) {
            host.connected(channel, REMOTE);
            taken += 1;
        }
    }
    assert_eq!(taken, 3 + 16);
    assert_eq!(
        std::iter::from_fn(|| listener.accepted().ok()).count(),
        taken
    );
    assert_eq!(idle.accepted().err(), Some(Errno::EAGAIN));
}

#[test]
fn only_the_host_itself_reaches_a_listener_of_the_other_family() {
    let host = MockHost::start();
    publish(80, false);
    let listener = Descriptor::listener("0.0.0.0:80", 8);
    let pending = host.channels(Submission::Accept);
    host.connected(pending[0], "[2001:db8::1]:9");
    assert_eq!(host.channels(Submission::Close), [pending[0]]);
    host.connected(pending[1], "[::1]:9");
    assert_eq!(listener.accepted().unwrap().peer().ip(), HOST_V4);
}

#[test]
fn accepting_goes_on_after_a_failure_and_ends_with_the_listener() {
    let host = MockHost::start();
    publish(80, false);
    let listener = Descriptor::listener("0.0.0.0:80", 0).with(SOL_SOCKET, SO_KEEPALIVE, 1);
    host.complete(
        Completion::Failed,
        host.channels(Submission::Accept)[0],
        0,
        &[],
    );
    assert!(host.take(Submission::Accept).is_empty());
    host.pass_time(SECOND);
    host.connected(host.channels(Submission::Accept)[0], REMOTE);
    assert_eq!(
        host.take(Submission::SetOption)[0].0.value,
        SocketOption::KeepAlive.number()
    );
    let _connection = listener.accepted().unwrap();
    host.take(Submission::Close);
    drop(listener);
    assert_eq!(
        host.channels(Submission::Close),
        host.channels(Submission::Accept)
    );
}

#[test]
fn a_host_connection_ends_as_on_linux() {
    let host = MockHost::start();
    let (socket, channel) = connect_out(&host);
    host.received(channel, b"last");
    host.complete(Completion::Failed, channel, Errno::ECONNRESET.number(), &[]);
    assert_eq!(socket.read(9).unwrap(), b"last");
    assert_eq!(
        (socket.read(9), socket.read(9)),
        (Err(Errno::ECONNRESET), Ok(vec![]))
    );
    for unread in [&b""[..], b"unread"] {
        let (socket, channel) = connect_out(&host);
        host.received(channel, unread);
        drop(socket);
        assert_eq!(
            host.take(Submission::Close).pop().unwrap().0.value,
            u32::from(!unread.is_empty())
        );
    }
}

#[test]
fn an_unpublished_udp_socket_hears_only_those_it_has_sent_to() {
    let host = MockHost::start();
    let socket = Descriptor::udp("0.0.0.0:53");
    socket.write_to(b"?", REMOTE).unwrap();
    let opened = host.take(Submission::OpenDatagrams)[0].0;
    assert_eq!(opened.value, 0);
    host.datagram(opened.channel, "192.0.2.66:80", b"stranger");
    host.datagram(opened.channel, REMOTE, b"answer");
    assert_eq!(
        (socket.read(9).unwrap(), socket.read(9)),
        (b"answer".into(), Err(Errno::EAGAIN))
    );
}

#[test]
fn random_completions_break_nothing_and_leak_no_frame() {
    let (host, mut random) = (MockHost::start(), Random(0x5eed));
    publish(80, false);
    publish(80, true);
    let (mut sockets, mut channels, before) = (Vec::new(), vec![0], free_frames());
    let (listener, receiver) = (
        Descriptor::listener("[::]:80", 4),
        Descriptor::udp("[::]:80"),
    );
    let mut bytes_read = 0;
    for _ in 0..20_000 {
        for kind in [
            Submission::Accept,
            Submission::Connect,
            Submission::OpenDatagrams,
        ] {
            channels.extend(host.channels(kind));
        }
        let channel = channels[channels.len() - 1 - random.below(channels.len().min(12))];
        let socket: &Descriptor = sockets.get(random.below(8)).unwrap_or(&receiver);
        match random.below(12) {
            0 => sockets.extend(listener.accepted()),
            1 => sockets.push(Descriptor::client(REMOTE)),
            2 => bytes_read += socket.read(random.below(5000)).map_or(0, |data| data.len()),
            3 => _ = socket.write_to(&vec![0; random.below(5000)], REMOTE),
            4 if !sockets.is_empty() => _ = socket.shut_down(random.below(3) as u32),
            5 => host.pass_time(SECOND / 20),
            6 => host.connected(channel, IMPOSTORS[random.below(IMPOSTORS.len())]),
            _ => {
                let (kind, limit) = (
                    Completion::ALL[random.below(4)],
                    [1, 20, 9000][random.below(3)],
                );
                host.complete(
                    kind,
                    channel,
                    random.below(200) as u32,
                    &vec![7; random.below(limit)],
                );
            }
        }
        if sockets.len() > 8 {
            sockets.remove(0);
        }
    }
    assert!(bytes_read > 0);
    drop((sockets, listener, receiver));
    assert_eq!(free_frames(), before);
}
