//! Makes an application's root image from a folder, a tar file or a container image.
//!
//! A source becomes a tree in memory, and no name in it ever becomes a path on the host. So an archive has no
//! way out of its root, and nothing needs root's rights. The content of an archive's files waits in one unnamed
//! scratch file, and that of a folder's stays where it is until the image is written.

#![forbid(unsafe_code)]

mod compression;
mod container;
mod erofs;
mod files;
mod folder;
mod io;
pub mod limits;
mod output;
mod tar_reader;
mod tree;
mod unpack;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::files::Files;
use crate::limits::Budget;

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub stage: &'static str,
    /// In bytes, but in files while a folder is listed.
    pub done: u64,
    /// 0 if it is not known.
    pub total: u64,
}

/// How a container image asks to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub environment: Vec<String>,
    pub directory: Option<String>,
    /// `USER` or `USER:GROUP`, by name or number.
    pub user: Option<String>,
    /// Such as `5432/tcp`.
    pub exposed_ports: Vec<String>,
    pub volumes: Vec<String>,
    pub stop_signal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// With the type's bits, as `st_mode`.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    pub root_hash: [u8; 32],
    pub salt: [u8; 32],
    pub data_blocks: u64,
    /// Of the data and the tree, in bytes.
    pub size: u64,
}

pub struct Source {
    files: Files,
    config: Config,
}

impl Source {
    /// Finds the kind of source from its content.
    ///
    /// An archive is unpacked into unnamed files in the folder `scratch`. A folder's image omits the files
    /// `left_out`, under whatever names it has them: they are for the output and the signing key.
    pub fn open(
        path: &Path,
        scratch: &Path,
        left_out: &[&Path],
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let mut open = || {
            let input = File::open(path)?;
            let metadata = input.metadata()?;
            let files = if metadata.is_dir() {
                folder::scan(input, left_out, progress)?
            } else {
                let size = metadata.is_file().then_some(metadata.len());
                unpack::archive(input, size, Budget::for_archive(size), scratch, progress)?
            };
            let (files, config) = match container::find(&files)? {
                Some(image) => image.unpack(&files, scratch, progress)?,
                None => (files, Config::default()),
            };
            anyhow::Ok(Self { files, config })
        };
        open().with_context(|| format!("cannot make an image from {}", path.display()))
    }

    /// It is empty unless the source is a container image.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Follows symbolic links, within the image.
    pub fn status(&self, path: &[u8]) -> Option<Status> {
        let node = self.files.tree.find(path)?;
        Some(Status {
            mode: node.mode.into(),
            uid: node.uid,
            gid: node.gid,
            size: node.size,
        })
    }

    /// Follows symbolic links, within the image. Returns `None` if no regular file is there, and fails if it
    /// is longer than `limit`.
    pub fn read(&self, path: &[u8], limit: u64) -> Result<Option<Vec<u8>>> {
        self.files.read(path, limit)
    }

    /// Where a path leads within the image, with no symbolic link in it. Its end need not exist.
    pub fn real_path(&self, path: &[u8]) -> Result<Vec<u8>> {
        self.files.tree.real_path(path)
    }

    /// Adds a file of root's in place of anything at `path`, with the folders that it lacks.
    pub fn add_file(&mut self, path: &[u8], mode: u32, content: Vec<u8>) -> Result<()> {
        (self.files.add(path, mode, content))
            .with_context(|| format!("cannot add {} to the image", show(path)))
    }

    /// Writes EROFS at `offset` and its dm-verity tree after it, in place of all that `output` has from there on.
    pub fn write(
        &self,
        output: &mut File,
        offset: u64,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Written> {
        erofs::write(&self.files, output, offset, progress).context("cannot write the image")
    }
}

/// A name from the source, quoted and made safe for a terminal.
fn show(name: &[u8]) -> String {
    const LONGEST: usize = 300;
    let text = String::from_utf8_lossy(&name[..name.len().min(LONGEST)]);
    format!("{text:?}{}", if name.len() > LONGEST { "…" } else { "" })
}
