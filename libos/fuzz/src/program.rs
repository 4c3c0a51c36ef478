//! A program with the files around it: as the host's files, and built into an application.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use libc::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use libos_image_builder::Source;
use libos_manifest::{Application, Host, Port, RootImage, Volume};

// programs/common.h and programs/witness have these too.
const SECRET: [u8; 32] = [0x9d; _];
const SIZES: [usize; 8] = [0, 1, 100, 4096, 4097, 12_000, 70_000, 400_000];
const MANY: usize = 150;
const WITNESS_USER: u32 = 1000;
pub const PORTS: [(u16, bool); 3] = [(7000, false), (7001, true), (7002, false)];
pub const UNPUBLISHED_PORT: u16 = 7003;
pub const PROGRAM_PATH: &str = "/program";
pub const NAME_SERVERS: &str = "nameserver 127.0.0.53\n";

pub fn has_secret(bytes: &[u8]) -> bool {
    let (start, secret) = (bytes.as_ptr().cast(), SECRET.as_ptr().cast());
    // SAFETY: it only reads the two slices. Unlike code of this crate, it is fast in a debug build.
    !unsafe { libc::memmem(start, bytes.len(), secret, SECRET.len()) }.is_null()
}

pub struct Node {
    /// That of the root is empty.
    pub path: String,
    pub mode: u32,
    /// A link's target.
    pub content: Vec<u8>,
}

pub struct Program {
    /// Each comes after its parent.
    pub(crate) nodes: &'static [Node],
    pub(crate) image: Vec<u8>,
    root: RootImage,
}

fn nodes(program: Vec<u8>) -> Vec<Node> {
    let node = |path: &str, mode, content: &[u8]| Node {
        path: path.into(),
        mode,
        content: content.into(),
    };
    let mut nodes = vec![
        node("", S_IFDIR | 0o755, b""),
        node(PROGRAM_PATH, S_IFREG | 0o755, &program),
        node("/tmp", S_IFDIR | 0o1777, b""),
        node("/volume", S_IFDIR | 0o1777, b""),
        // A new volume starts with these.
        node("/volume/first", S_IFDIR | 0o755, b""),
        node("/volume/first/file", S_IFREG | 0o644, &[1; 5000]),
        node("/volume/first/link", S_IFLNK | 0o777, b"file"),
        node("/etc", S_IFDIR | 0o755, b""),
        node("/etc/resolv.conf", S_IFREG | 0o644, NAME_SERVERS.as_bytes()),
        node("/data", S_IFDIR | 0o755, b""),
        node("/data/link", S_IFLNK | 0o777, b"3"),
        node("/many", S_IFDIR | 0o755, b""),
    ];
    for (file, size) in (0..).zip(SIZES) {
        let words = (0..).flat_map(|index: u32| (index * 8 + file).to_le_bytes());
        let content = Vec::from_iter(words.take(size));
        nodes.push(node(&format!("/data/{file}"), S_IFREG | 0o644, &content));
    }
    let name = |index| format!("/many/{index:060}");
    nodes.extend((0..MANY).map(|index| node(&name(index), S_IFREG | 0o644, b"")));
    nodes
}

fn make_image(nodes: &[Node]) -> Result<(RootImage, Vec<u8>)> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join("root");
    for node in nodes {
        let path = root.join(node.path.trim_start_matches('/'));
        match node.mode & S_IFMT {
            S_IFDIR => std::fs::create_dir(&path)?,
            S_IFREG => std::fs::write(&path, &node.content)?,
            _ => {
                symlink(str::from_utf8(&node.content)?, &path)?;
                continue;
            }
        }
        std::fs::set_permissions(&path, Permissions::from_mode(node.mode))?;
    }
    let (mut file, mut image) = (tempfile::NamedTempFile::new_in(&scratch)?, Vec::new());
    let source = Source::open(&root, scratch.path(), &[], &mut drop)?;
    let written = source.write(file.as_file_mut(), 0, &mut drop)?;
    file.reopen()?.read_to_end(&mut image)?;
    let root = RootImage {
        root_hash: written.root_hash,
        salt: written.salt,
        data_blocks: written.data_blocks,
    };
    Ok((root, image))
}

impl Program {
    pub fn load(path: &Path) -> Result<Self> {
        let program =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let nodes = nodes(program).leak();
        let (root, image) = make_image(nodes)?;
        Ok(Self { nodes, image, root })
    }

    pub(crate) fn application(&self, is_root: bool) -> Application {
        let user = if is_root { 0 } else { WITNESS_USER };
        Application {
            // The lies about blocks then reach more than the first read.
            salvage: true,
            name: "fuzz".into(),
            root: self.root.clone(),
            program: PROGRAM_PATH.into(),
            arguments: vec![PROGRAM_PATH.into()],
            variables: vec!["NAMED=manifest".into()],
            directory: "/tmp".into(),
            uid: user,
            gid: user,
            volumes: vec![Volume {
                path: "/volume".into(),
            }],
            ports: PORTS.map(|(number, is_udp)| Port { number, is_udp }).into(),
            host: Host {
                stdin: true,
                stdout: true,
                stderr: true,
                exit_status: true,
                arguments: false,
                variables: vec!["OFFERED".into()],
                signals: vec![libc::SIGUSR1 as u8],
                files: vec!["/etc/resolv.conf".into()],
            },
            ..Application::default()
        }
    }
}
