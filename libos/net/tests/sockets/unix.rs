use std::rc::Rc;

use libos_net::{Identity, MessageFlags, Outgoing, Socket, identify_senders_with};
use libos_task::{Errno, Events, Result};
use linux_raw_sys::net::*;
use zerocopy::IntoBytes;

use crate::support::{Descriptor, PID, Random, Root, check_stream};

const NAME: &[u8] = b"\x01\0\0name";

fn pair(kind: u32) -> [Descriptor; 2] {
    Socket::pair(AF_UNIX, kind, 0, &Root)
        .unwrap()
        .map(Descriptor::from)
}

fn pass(sender: &Descriptor, data: &[u8], files: &[&Descriptor]) -> Result<usize> {
    let files = files.iter().map(|file| file.0.clone()).collect();
    sender.send_with(
        data,
        MessageFlags::empty(),
        Outgoing {
            files,
            ..Outgoing::default()
        },
    )
}

/// Closing sockets is what makes the collector run.
fn collect() {
    (0..100).for_each(|_| drop(pair(SOCK_DGRAM)));
}

#[test]
fn a_stream_keeps_its_order_and_wakes_its_writer() {
    for seed in 1..4 {
        let [writer, reader] = pair(SOCK_STREAM);
        check_stream(&writer, &reader, seed);
    }
}

#[test]
fn a_listener_has_a_name_a_backlog_and_credentials() {
    let [listener, first, second] = [(); 3].map(|()| Descriptor::new(AF_UNIX, SOCK_SEQPACKET));
    listener.bind(NAME, &Root).unwrap();
    assert_eq!(
        (first.bind(NAME, &Root), first.connect(NAME, &Root)),
        (Err(Errno::EADDRINUSE), Err(Errno::ECONNREFUSED))
    );
    listener.listen(0, &Root).unwrap();
    assert_eq!(
        (first.connect(NAME, &Root), second.connect(NAME, &Root)),
        (Ok(()), Err(Errno::EAGAIN))
    );
    let (wake_ups, server) = (second.watch(), listener.accepted().unwrap());
    assert_eq!(
        (wake_ups.0.get(), second.connect(NAME, &Root)),
        (Events::WRITABLE, Ok(()))
    );
    assert_eq!(
        server.option(SOL_SOCKET, SO_PEERCRED).unwrap(),
        [PID, 0, 0].as_bytes()
    );
    drop(server);
    assert_eq!(
        (first.peer_name().unwrap(), first.bind(NAME, &Root)),
        (NAME.into(), Err(Errno::EADDRINUSE))
    );
    drop(listener);
    assert_eq!(
        (second.read(1), first.bind(NAME, &Root)),
        (Err(Errno::ECONNRESET), Ok(()))
    );
}

#[test]
fn a_full_receiver_wakes_an_unconnected_sender() {
    let [receiver, sender] = [(); 2].map(|()| Descriptor::new(AF_UNIX, SOCK_DGRAM));
    receiver.bind(NAME, &Root).unwrap();
    let send = || {
        sender.send_with(
            b"",
            MessageFlags::empty(),
            Outgoing {
                to: Some(NAME.into()),
                ..Outgoing::default()
            },
        )
    };
    assert_eq!(
        std::iter::repeat_with(send).find_map(Result::err),
        Some(Errno::EAGAIN)
    );
    let wake_ups = sender.watch();
    while receiver.read(1).is_ok() {}
    assert_eq!(wake_ups.0.get(), Events::WRITABLE);
}

#[test]
fn a_read_ends_after_files_and_between_senders() {
    identify_senders_with(|| Identity {
        pid: PID,
        uid: 1,
        gid: 2,
    });
    let [sender, receiver] = pair(SOCK_STREAM);
    let receiver = receiver.with(SOL_SOCKET, SO_PASSCRED, 1);
    sender
        .write(b"a")
        .and(pass(&sender, b"b", &[&sender]))
        .and(sender.write(b"c"))
        .unwrap();
    let other = Outgoing {
        identity: Some(Identity {
            pid: 9,
            uid: 9,
            gid: 9,
        }),
        ..Outgoing::default()
    };
    sender
        .send_with(b"d", MessageFlags::empty(), other)
        .unwrap();
    for (text, files, identity) in [
        (&b"ab"[..], 1, [PID, 1, 2]),
        (b"c", 0, [PID, 1, 2]),
        (b"d", 0, [9; 3]),
    ] {
        let (data, incoming) = receiver.receive_with(9, MessageFlags::WAIT_ALL).unwrap();
        assert_eq!(
            (
                &data[..],
                incoming.files.len(),
                &incoming.control[0].data[..]
            ),
            (text, files, identity.as_bytes())
        );
    }
}

#[test]
fn the_collector_frees_exactly_what_no_descriptor_leads_to() {
    const COUNT: usize = 12;
    for seed in 1..60 {
        let mut random = Random(seed);
        let pairs = [(); COUNT].map(|()| pair(SOCK_DGRAM));
        let edges = [(); COUNT + 3].map(|()| (random.below(COUNT), random.below(COUNT)));
        for (holder, held) in edges {
            pass(&pairs[holder][0], b"x", &[&pairs[held][1]]).unwrap();
        }
        let (files, root) = (
            pairs.each_ref().map(|[_, end]| Rc::downgrade(&end.0)),
            pairs[0][1].clone(),
        );
        let mut is_live: [bool; COUNT] = std::array::from_fn(|index| index == 0);
        for _ in 0..COUNT {
            edges
                .iter()
                .for_each(|&(holder, held)| is_live[held] |= is_live[holder]);
        }
        drop(pairs);
        collect();
        assert_eq!(
            files.each_ref().map(|file| file.strong_count() > 0),
            is_live,
            "seed {seed}"
        );
        drop(root);
        collect();
        assert!(files.iter().all(|file| file.strong_count() == 0));
    }
}

#[test]
fn a_listener_that_was_sent_to_its_own_backlog_is_collected() {
    let [listener, client] = [(); 2].map(|()| Descriptor::new(AF_UNIX, SOCK_STREAM));
    listener
        .bind(NAME, &Root)
        .and(listener.listen(1, &Root))
        .and(client.connect(NAME, &Root))
        .unwrap();
    pass(&client, b"x", &[&listener]).unwrap();
    let file = Rc::downgrade(&listener.0);
    drop(listener);
    collect();
    assert_eq!(
        (file.strong_count(), client.read(1)),
        (0, Err(Errno::ECONNRESET))
    );
}

#[test]
fn a_long_chain_closes_without_recursion() {
    let close_chain = || {
        let [_, mut head] = pair(SOCK_DGRAM);
        let tail = Rc::downgrade(&head.0);
        for _ in 0..3000 {
            let [sender, receiver] = pair(SOCK_DGRAM);
            pass(&sender, b"", &[&head]).unwrap();
            head = receiver;
        }
        assert_eq!(tail.strong_count(), 1);
        drop(head);
        assert_eq!(tail.strong_count(), 0);
    };
    std::thread::Builder::new()
        .stack_size(384 << 10)
        .spawn(close_chain)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn files_in_flight_have_a_limit() {
    let ([sender, receiver], file) = (pair(SOCK_DGRAM), Descriptor::new(AF_INET, SOCK_DGRAM));
    let send = || pass(&sender, b"", &[&file; 253]);
    assert_eq!(
        std::iter::repeat_with(send).find_map(Result::err),
        Some(Errno::ETOOMANYREFS)
    );
    assert_eq!((receiver.read(1), send()), (Ok(vec![]), Ok(0)));
}
