//! Applies tar files to a tree, one over the other.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libos_root_image::format::{S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFREG};

use crate::compression::decompress;
use crate::files::{Files, Storage};
use crate::io::{BUFFER_SIZE, SparseWriter, observed};
use crate::limits::Budget;
use crate::tar_reader::{Member, TarReader};
use crate::tree::{self, Content, Node, NodeId, Tree};
use crate::{Progress, show};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// AUFS kept its own files under such names, and old layers have them.
const RESERVED: &[u8] = b".wh..wh.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Archive,
    /// It may have whiteouts, and a digest vouches for its end.
    Layer,
}

pub struct Unpacker {
    tree: Tree,
    scratch: SparseWriter,
}

pub fn archive(
    input: impl Read,
    size: Option<u64>,
    budget: Budget,
    scratch: &Path,
    progress: &mut dyn FnMut(Progress),
) -> Result<Files> {
    let (stage, mut done, total) = ("Reading the archive", 0, size.unwrap_or(0));
    let input = observed(input, |bytes| {
        done += bytes.len() as u64;
        progress(Progress { stage, done, total });
    });
    let mut unpacker = Unpacker::new(budget, scratch)?;
    unpacker.apply(decompress(input)?, Role::Archive)?;
    unpacker.finish()
}

impl Unpacker {
    pub fn new(budget: Budget, scratch: &Path) -> Result<Self> {
        let is_current = scratch.as_os_str().is_empty();
        let scratch = if is_current { Path::new(".") } else { scratch };
        let file = tempfile::tempfile_in(scratch)
            .with_context(|| format!("cannot make a scratch file in {}", scratch.display()))?;
        Ok(Self {
            tree: Tree::new(budget),
            scratch: SparseWriter::new(file, 0),
        })
    }

    pub fn budget(&self) -> &Budget {
        &self.tree.budget
    }

    /// It reads `tar` to its very end.
    pub fn apply(&mut self, tar: impl Read, role: Role) -> Result<()> {
        self.tree.start_layer();
        let input = BufReader::with_capacity(BUFFER_SIZE, tar);
        let mut reader = TarReader::new(input, role == Role::Layer);
        while let Some(member) = reader.next(&self.tree.budget)? {
            (self.add(&member, &mut reader, role))
                .with_context(|| format!("at {}", show(&member.path)))?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        member: &Member,
        reader: &mut TarReader<impl BufRead>,
        role: Role,
    ) -> Result<()> {
        self.tree.budget.entry()?;
        // Global headers and labels, which container runtimes ignore too.
        if matches!(member.type_flag, b'g' | b'V') {
            return Ok(());
        }
        let Some((folder, name)) = tree::split(&member.path)? else {
            ensure!(
                member.size == 0 || member.type_flag == b'D',
                "a file has no name"
            );
            return Ok(());
        };
        if role == Role::Layer && folder.starts_with(RESERVED) {
            return Ok(());
        }
        let folder = self.tree.make_folders(&folder)?;
        if role == Role::Layer
            && let Some(hidden) = name.strip_prefix(WHITEOUT)
        {
            return self
                .tree
                .white_out(folder, (name != OPAQUE).then_some(hidden));
        }
        let new = |kind| Node::new(kind | member.mode);
        let device = |kind| {
            let content = tree::device(member.device.0, member.device.1)?;
            anyhow::Ok(Node {
                content,
                ..new(kind)
            })
        };
        let mut node = match member.type_flag {
            // V7 had no flag for a folder.
            b'0' if member.path.ends_with(b"/") => new(S_IFDIR),
            b'0' | b'7' | b'S' => {
                let (size, content) = (member.size, Content::Unpacked(self.scratch.position()));
                reader.copy(member, &mut self.scratch)?;
                Node {
                    size,
                    content,
                    ..new(S_IFREG)
                }
            }
            b'1' => {
                let target = (self.hard_link_target(&member.link_target))
                    .with_context(|| format!("cannot link to {}", show(&member.link_target)))?;
                return self.tree.set_link(folder, name, target).map(drop);
            }
            b'2' => self.tree.symlink(&member.link_target)?,
            b'3' => device(S_IFCHR)?,
            b'4' => device(S_IFBLK)?,
            b'5' | b'D' => new(S_IFDIR),
            b'6' => new(S_IFIFO),
            flag => bail!(
                "members of type '{}' are not supported",
                flag.escape_ascii()
            ),
        };
        (node.uid, node.gid, node.mtime) = (member.uid, member.gid, member.mtime);
        self.tree.put(folder, name, node)
    }

    fn hard_link_target(&self, path: &[u8]) -> Result<NodeId> {
        let (folder, name) = tree::split(path)?.context("it is a folder")?;
        let target = (self.tree.resolve(&folder)?).and_then(|folder| self.tree.child(folder, name));
        let target = target.context("the image has no such file so far")?;
        ensure!(!self.tree.node(target).is_directory(), "it is a folder");
        Ok(target)
    }

    pub fn finish(self) -> Result<Files> {
        let file = self
            .scratch
            .finish()
            .context("cannot write a scratch file")?;
        Ok(Files::new(self.tree, Storage::Scratch(file)))
    }
}
