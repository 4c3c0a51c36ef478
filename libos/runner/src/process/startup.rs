//! The block that tells the kernel how to start the first process.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use libos_abi::request::{PublishedPort, Startup};
use rustix::fs::Mode;
use rustix::process::{Resource, getegid, geteuid, getgroups, getrlimit, umask};
use zerocopy::IntoBytes;

use super::{signals, terminal};
use crate::Options;

/// All but the arguments and the ports, which the options have.
#[derive(Default)]
pub struct Block {
    pub header: Startup,
    pub groups: Vec<u32>,
    /// The host's name, the current directory and the program's path.
    pub names: [Vec<u8>; 3],
    pub variables: Vec<Vec<u8>>,
    pub files: Vec<Vec<u8>>,
}

impl Block {
    /// The program starts as a child of this process would.
    pub fn inherited(program: PathBuf, is_interactive: bool) -> Result<Self> {
        let directory = std::env::current_dir().context("cannot find the current directory")?;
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
            open_files: [open_files.current, open_files.maximum]
                .map(|limit| limit.unwrap_or(u64::MAX)),
            ..Startup::default()
        };
        Ok(Self {
            header,
            groups: getgroups()?.iter().map(|group| group.as_raw()).collect(),
            names: [
                rustix::system::uname().nodename().to_bytes().into(),
                directory.into_os_string().into_vec(),
                program.into_os_string().into_vec(),
            ],
            variables: std::env::vars_os()
                .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='))
                .collect(),
            files: Vec::new(),
        })
    }

    pub fn encode(self, options: &Options) -> Result<Vec<u8>> {
        let ports: BTreeSet<_> = options
            .publish
            .iter()
            .map(|published| (published.port, published.is_udp))
            .collect();
        let header = Startup {
            groups: self.groups.len() as u32,
            ports: ports.len() as u32,
            arguments: options.command.len() as u32,
            variables: self.variables.len() as u32,
            files: self.files.len() as u32,
            ..self.header
        };
        let mut block = [header.as_bytes(), self.groups.as_bytes()].concat();
        for (port, is_udp) in ports {
            let is_udp = is_udp.into();
            block.extend(PublishedPort { port, is_udp }.as_bytes());
        }
        let strings = (self.names.iter().map(Vec::as_slice))
            .chain(options.command.iter().map(|argument| argument.as_bytes()))
            .chain(self.variables.iter().map(Vec::as_slice));
        for string in strings {
            block.extend(string);
            block.push(0);
        }
        for file in &self.files {
            block.extend((file.len() as u32).as_bytes());
            block.extend(file);
        }
        ensure!(
            block.len() <= Startup::MAX_SIZE,
            "the arguments, the environment and the host's files take more than {} MiB",
            Startup::MAX_SIZE >> 20
        );
        Ok(block)
    }
}
