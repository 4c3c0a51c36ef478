//! The block that tells the kernel how to start the first process.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libos_abi::request::{PublishedPort, Startup};
use rustix::fs::Mode;
use rustix::process::{Resource, getegid, geteuid, getgroups, getrlimit, umask};
use zerocopy::IntoBytes;

use super::{signals, terminal};
use crate::Options;

pub fn block(options: &Options, program: &Path, is_interactive: bool) -> Result<Vec<u8>> {
    let directory = std::env::current_dir().context("cannot find the current directory")?;
    let groups: Vec<u32> = getgroups()?.iter().map(|group| group.as_raw()).collect();
    let ports: BTreeSet<_> = options
        .publish
        .iter()
        .map(|published| (published.port, published.is_udp))
        .collect();
    let variables: Vec<_> = std::env::vars_os()
        .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='))
        .collect();
    let terminals = [
        io::stdin().is_terminal(),
        io::stdout().is_terminal(),
        io::stderr().is_terminal(),
    ];
    let open_files = getrlimit(Resource::Nofile);
    let mask = umask(Mode::empty());
    umask(mask);

    let header = Startup {
        uid: geteuid().as_raw(),
        gid: getegid().as_raw(),
        umask: mask.bits(),
        terminals: (0..)
            .zip(terminals)
            .map(|(bit, is_terminal)| u32::from(is_terminal) << bit)
            .sum(),
        is_interactive: is_interactive.into(),
        window: terminal::window(),
        ignored_signals: signals::ignored(),
        open_files: [open_files.current, open_files.maximum].map(|limit| limit.unwrap_or(u64::MAX)),
        groups: groups.len() as u32,
        ports: ports.len() as u32,
        arguments: options.command.len() as u32,
        variables: variables.len() as u32,
    };
    let mut block = [header.as_bytes(), groups.as_bytes()].concat();
    for (port, is_udp) in ports {
        block.extend(
            PublishedPort {
                port,
                is_udp: is_udp.into(),
            }
            .as_bytes(),
        );
    }
    let system = rustix::system::uname();
    let strings = [
        system.nodename().to_bytes(),
        directory.as_os_str().as_bytes(),
        program.as_os_str().as_bytes(),
    ]
    .into_iter()
    .chain(options.command.iter().map(|argument| argument.as_bytes()))
    .chain(variables.iter().map(Vec::as_slice));
    for string in strings {
        block.extend(string);
        block.push(0);
    }
    ensure!(
        block.len() <= Startup::MAX_SIZE,
        "the arguments and the environment take more than {} MiB",
        Startup::MAX_SIZE >> 20
    );
    Ok(block)
}
