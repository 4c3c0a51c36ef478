//! The test plays the kernel, against sockets on the loopback and files of its own.

mod datagrams;
mod files;
#[path = "../kernel/mod.rs"]
mod kernel;
mod stdio;
mod streams;
mod waiting;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use kernel::Kernel;
use libos_runner::{Outcome, Publication, Runner, Vcpu};

fn leak(stream: impl Into<OwnedFd>) -> BorrowedFd<'static> {
    let stream: &OwnedFd = Box::leak(Box::new(stream.into()));
    stream.as_fd()
}

fn null() -> BorrowedFd<'static> {
    leak(
        File::options()
            .read(true)
            .write(true)
            .open("/dev/null")
            .unwrap(),
    )
}

fn runner(
    publications: &[Publication],
    streams: [BorrowedFd<'static>; 3],
) -> anyhow::Result<&'static Runner> {
    Ok(Box::leak(Box::new(Runner::new(
        publications,
        streams,
        Vec::new(),
    )?)))
}

fn vcpu(runner: &'static Runner, index: usize) -> Kernel {
    let vcpu = Vcpu::new(index).unwrap();
    let host = move |words| match runner.serve(&vcpu, words) {
        Outcome::Reply(reply) => reply,
        Outcome::Unserved(request) => panic!("{request:?} is not served"),
    };
    Kernel {
        buffer: runner.buffer(),
        host: Box::new(host),
    }
}

fn plain_runner() -> &'static Runner {
    runner(&[], [null(); 3]).unwrap()
}

/// Publishes port 80 on a free port of the loopback, which it returns.
fn published(protocol: &str) -> (Kernel, u16) {
    let on_port = |port| {
        runner(
            &[format!("127.0.0.1:{port}:80/{protocol}").parse().unwrap()],
            [null(); 3],
        )
    };
    (20_000..21_000)
        .find_map(|port| Some((vcpu(on_port(port).ok()?, 0), port)))
        .unwrap()
}

/// Bytes that show any loss or change of order.
fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (seed..)
        .flat_map(|index| (index as u32).to_le_bytes())
        .take(length)
        .collect()
}

#[test]
fn publications_are_parsed() {
    let parse = |text: &str| {
        text.parse()
            .map(|found: Publication| (found.address, found.host_port, found.port, found.is_udp))
    };
    assert_eq!(parse("8080:80"), Ok((None, 8080, 80, false)));
    assert_eq!(
        parse("[::1]:53:5353/udp"),
        Ok(("::1".parse().ok(), 53, 5353, true))
    );
    for text in ["80", "0:80", "80:65536", "host:1:2", "1:2/sctp", ""] {
        assert!(parse(text).is_err(), "{text}");
    }
}
