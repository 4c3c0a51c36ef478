//! The startup block. As a lie, it offers all that a manifest might not name, or is malformed.

use libos_abi::request::{PublishedPort, Startup};
use zerocopy::IntoBytes;

use crate::liar::{Liar, Subject};
use crate::program::{NAME_SERVERS, PORTS, PROGRAM_PATH, UNPUBLISHED_PORT};

pub fn block(liar: &mut Liar, is_built: bool, is_control: bool) -> Vec<u8> {
    let mut header = Startup {
        open_files: [1024, 4096],
        files: is_built.into(),
        ..Startup::default()
    };
    let (mut groups, mut ports) = (Vec::<u32>::new(), PORTS.to_vec());
    let (mut arguments, mut variables) = (vec![PROGRAM_PATH], vec!["NAMED=manifest"]);
    let (mut file, lies) = (NAME_SERVERS.into(), liar.lies(Subject::Startup));
    if lies {
        (header.uid, header.gid) = (liar.one_of([0, 7, u32::MAX]), liar.number(0) as u32);
        header.umask = liar.number(0) as u32;
        (header.terminals, header.window) = (liar.random.u32(..8), liar.number(0) as u32);
        header.is_interactive = liar.one_in(3).into();
        header.ignored_signals = liar.number(0);
        // The most that Linux allows are more than the heap's bound, so each control has those.
        let count = liar.length(70_000);
        groups.resize(if is_control { 65_536 } else { count }, 0);
        ports.extend([
            (UNPUBLISHED_PORT, false),
            (UNPUBLISHED_PORT, true),
            (0, true),
        ]);
        arguments.extend(["--evil"].repeat(1 + liar.length(20_000)));
        let evil = ["NAMED=evil", "OFFERED=1", "OFFERED", "OFFEREDX=1", "=", ""];
        variables.extend(evil.repeat(1 + liar.length(5000)));
        file = liar
            .one_of([NAME_SERVERS, "nameserver ::1\n"])
            .repeat(liar.length(5000));
    }
    (header.groups, header.ports) = (groups.len() as u32, ports.len() as u32);
    (header.arguments, header.variables) = (arguments.len() as u32, variables.len() as u32);
    let is_malformed = lies && !is_control && liar.one_in(3);
    if is_malformed {
        liar.spoil(header.as_mut_bytes());
    }

    let mut block = [header.as_bytes(), groups.as_bytes()].concat();
    for (port, is_udp) in ports {
        let is_udp = is_udp.into();
        block.extend(PublishedPort { port, is_udp }.as_bytes());
    }
    let directory = if lies { "/data" } else { "/tmp" };
    let mut names = ["mock", directory, PROGRAM_PATH];
    let long_name = "/".repeat(liar.length(1 << 20)) + PROGRAM_PATH;
    if is_malformed && liar.one_in(2) {
        names[liar.random.usize(..3)] = &long_name;
    }
    let strings = [&names, &*arguments, &*variables];
    block.extend((strings.concat().join("\0") + "\0").bytes());
    if is_built {
        block.extend([(file.len() as u32).as_bytes(), file.as_bytes()].concat());
    }
    if is_malformed && liar.one_in(2) {
        let length = liar.length(block.len());
        block.resize(
            liar.one_of([length, Startup::MAX_SIZE, Startup::MAX_SIZE + 1]),
            0,
        );
    }
    block
}
