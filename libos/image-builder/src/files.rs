//! A tree together with the content of its files.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use libos_root_image::format::S_IFREG;

use crate::folder::Folder;
use crate::io::ReadAt;
use crate::show;
use crate::tree::{self, Content, Node, Tree};

pub enum Storage {
    Folder(Folder),
    Scratch(File),
}

pub struct Files {
    pub tree: Tree,
    storage: Storage,
    added: Vec<Vec<u8>>,
}

impl Files {
    pub fn new(tree: Tree, storage: Storage) -> Self {
        Self {
            tree,
            storage,
            added: Vec::new(),
        }
    }

    /// Gives exactly the node's `size` in bytes, or an error.
    pub fn open(&self, node: &Node) -> Result<Box<dyn Read + '_>> {
        Ok(match (node.content, &self.storage) {
            _ if node.size == 0 => Box::new(io::empty()),
            (Content::Unpacked(offset), Storage::Scratch(file)) => {
                Box::new(ReadAt { file, offset }.take(node.size))
            }
            (Content::InFolder { link, fingerprint }, Storage::Folder(folder)) => {
                Box::new(folder.open(&self.tree, link, node.size, fingerprint)?)
            }
            (Content::Added(index), _) => Box::new(&self.added[index][..]),
            _ => Box::new((self.tree.symlink_target(node)).expect("nothing else has a size")),
        })
    }

    pub fn regular_file(&self, path: &[u8]) -> Option<&Node> {
        self.tree.find(path).filter(|node| node.kind() == S_IFREG)
    }

    pub fn read(&self, path: &[u8], limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(node) = self.regular_file(path) else {
            return Ok(None);
        };
        ensure!(
            node.size <= limit,
            "{} is longer than {limit} bytes, which is the limit",
            show(path)
        );
        let mut content = Vec::with_capacity(node.size as usize);
        self.open(node)?.read_to_end(&mut content)?;
        Ok(Some(content))
    }

    pub fn add(&mut self, path: &[u8], mode: u32, content: Vec<u8>) -> Result<()> {
        let (folder, name) = tree::split(path)?.context("it is the root folder")?;
        let folder = self.tree.make_folders(&folder)?;
        let node = Node {
            size: content.len() as u64,
            content: Content::Added(self.added.len()),
            ..Node::new(S_IFREG | (mode & 0o7777) as u16)
        };
        self.added.push(content);
        self.tree.put(folder, name, node)
    }
}
