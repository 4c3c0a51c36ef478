//! The image's files and their names, in memory.
//!
//! Nodes, links and names lie in three arrays that only grow, at about 80 bytes for a file and with no
//! recursion to follow or free them. What a later layer removes just becomes unreachable.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, ensure};
use hashbrown::HashTable;
use libos_root_image::format::{MAX_NAME, S_IFDIR, S_IFLNK, S_IFMT};

use crate::limits::{Budget, MAX_PATH, check_place};

/// 2000-01-01, for whatever has no time of its own. Some programs take 0 for an error, and ZIP starts in 1980.
pub const FIXED_TIME: i64 = 946_684_800;
/// As in Linux.
const MAX_SYMLINKS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(u32);

#[derive(Clone, Copy)]
pub enum Content {
    /// A FIFO, or an empty file.
    None,
    /// The link that was added to it last. Each leads to the one before.
    Directory(Option<LinkId>),
    /// As `st_rdev`.
    Device(u32),
    /// Where its target is in the tree's text.
    Symlink(u32),
    /// Its offset in the scratch file.
    Unpacked(u64),
    /// It is still in the source folder.
    InFolder { link: LinkId, fingerprint: u64 },
    /// Which of the files it is that the caller added.
    Added(usize),
}

#[derive(Clone, Copy)]
pub struct Node {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    /// Of a regular file or a symbolic link.
    pub size: u64,
    pub content: Content,
}

impl Node {
    /// It is empty, and root's.
    pub fn new(mode: u16) -> Self {
        Self {
            mode,
            uid: 0,
            gid: 0,
            mtime: FIXED_TIME,
            size: 0,
            content: match mode & S_IFMT {
                S_IFDIR => Content::Directory(None),
                _ => Content::None,
            },
        }
    }

    pub fn kind(&self) -> u16 {
        self.mode & S_IFMT
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == S_IFDIR
    }
}

/// As EROFS and `st_rdev` hold it.
pub fn device(major: u32, minor: u32) -> Result<Content> {
    ensure!(
        major < 1 << 12 && minor < 1 << 20,
        "Linux has no device {major}:{minor}"
    );
    Ok(Content::Device(rustix::fs::makedev(major, minor) as u32))
}

/// A name in a directory.
struct Link {
    parent: NodeId,
    node: NodeId,
    previous: Option<LinkId>,
    name_start: u32,
    name_length: u8,
    is_removed: bool,
    /// The last layer that had it, or anything below it.
    layer: u16,
}

impl Link {
    fn key<'a>(&self, text: &'a [u8]) -> (NodeId, &'a [u8]) {
        let name = &text[self.name_start as usize..][..self.name_length.into()];
        (self.parent, name)
    }
}

/// How far a path leads.
#[derive(Default)]
struct Walk {
    /// From the root, with no symbolic link among them.
    links: Vec<LinkId>,
    /// The names after those, of which the first does not exist.
    missing: Vec<Vec<u8>>,
}

pub struct Tree {
    nodes: Vec<Node>,
    links: Vec<Link>,
    text: Vec<u8>,
    by_name: HashTable<LinkId>,
    hasher: RandomState,
    layer: u16,
    pub budget: Budget,
}

fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    (path.split(|&byte| byte == b'/')).filter(|name| !matches!(*name, b"" | b"."))
}

/// Splits a path into its folder and its last name. Returns `None` for the root.
pub fn split(path: &[u8]) -> Result<Option<(Vec<u8>, &[u8])>> {
    check_place(path.len(), 0)?;
    let names: Vec<_> = components(path).collect();
    ensure!(
        !names.contains(&&b".."[..]),
        "the path has \"..\" in it, which could lead out of the image"
    );
    Ok((names.split_last()).map(|(name, folder)| (folder.join(&b'/'), *name)))
}

impl Tree {
    pub fn new(budget: Budget) -> Self {
        Self {
            nodes: vec![Node::new(S_IFDIR | 0o755)],
            links: Vec::new(),
            text: Vec::new(),
            by_name: HashTable::new(),
            hasher: RandomState::new(),
            layer: 0,
            budget,
        }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn nodes_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }

    fn link(&self, id: LinkId) -> &Link {
        &self.links[id.0 as usize]
    }

    /// Its directory and its name.
    pub fn place(&self, id: LinkId) -> (NodeId, &[u8]) {
        self.link(id).key(&self.text)
    }

    pub fn linked_node(&self, id: LinkId) -> NodeId {
        self.link(id).node
    }

    pub fn symlink_target(&self, node: &Node) -> Option<&[u8]> {
        match node.content {
            Content::Symlink(start) => Some(&self.text[start as usize..][..node.size as usize]),
            _ => None,
        }
    }

    /// With those that were removed.
    fn all_links_in(&self, directory: NodeId) -> impl Iterator<Item = LinkId> {
        let last = match self.node(directory).content {
            Content::Directory(last) => last,
            _ => None,
        };
        std::iter::successors(last, |&id| self.link(id).previous)
    }

    /// In no particular order.
    pub fn links_in(&self, directory: NodeId) -> impl Iterator<Item = LinkId> {
        (self.all_links_in(directory)).filter(|&id| !self.link(id).is_removed)
    }

    fn slot(&self, directory: NodeId, name: &[u8]) -> Option<LinkId> {
        let key = (directory, name);
        let is_same = |&id: &LinkId| self.place(id) == key;
        (self.by_name.find(self.hasher.hash_one(key), is_same)).copied()
    }

    fn child_link(&self, directory: NodeId, name: &[u8]) -> Option<LinkId> {
        (self.slot(directory, name)).filter(|&id| !self.link(id).is_removed)
    }

    pub fn child(&self, directory: NodeId, name: &[u8]) -> Option<NodeId> {
        Some(self.linked_node(self.child_link(directory, name)?))
    }

    fn end_of(&self, walk: &Walk) -> NodeId {
        (walk.links.last()).map_or(NodeId::ROOT, |&id| self.linked_node(id))
    }

    /// Follows a path as a process would whose root is the image's.
    fn walk(&self, path: &[u8]) -> Result<Walk> {
        let (mut walk, mut symlinks) = (Walk::default(), 0);
        let mut pending: Vec<_> = components(path).rev().collect();
        while let Some(name) = pending.pop() {
            self.budget.steps(1)?;
            let directory = self.end_of(&walk);
            ensure!(
                self.node(directory).is_directory(),
                "part of the path is not a folder"
            );
            if name == b".." {
                ensure!(walk.missing.is_empty(), "part of the path does not exist");
                walk.links.pop();
                continue;
            }
            let link = (self.child_link(directory, name)).filter(|_| walk.missing.is_empty());
            let Some(link) = link else {
                walk.missing.push(name.to_vec());
                continue;
            };
            let Some(target) = self.symlink_target(self.node(self.linked_node(link))) else {
                walk.links.push(link);
                continue;
            };
            symlinks += 1;
            ensure!(
                symlinks <= MAX_SYMLINKS,
                "the path has a loop of symbolic links"
            );
            // A target that is all slashes takes time too.
            self.budget.steps(target.len() as u64 / 16)?;
            if target.starts_with(b"/") {
                walk.links.clear();
            }
            pending.extend(components(target).rev());
        }
        Ok(walk)
    }

    /// Follows symbolic links, the last one too.
    pub fn resolve(&self, path: &[u8]) -> Result<Option<NodeId>> {
        let walk = self.walk(path)?;
        Ok(walk.missing.is_empty().then(|| self.end_of(&walk)))
    }

    /// Where a path leads, with no symbolic link in it. Its end need not exist.
    pub fn real_path(&self, path: &[u8]) -> Result<Vec<u8>> {
        let walk = self.walk(path)?;
        let existing = walk.links.iter().map(|&link| self.place(link).1);
        let names: Vec<_> = existing
            .chain(walk.missing.iter().map(Vec::as_slice))
            .collect();
        Ok([b"/", &names.join(&b'/')[..]].concat())
    }

    pub fn find(&self, path: &[u8]) -> Option<&Node> {
        Some(self.node(self.resolve(path).ok()??))
    }

    fn add_text(&mut self, text: &[u8]) -> Result<u32> {
        ensure!(!text.contains(&0), "a name has a zero byte in it");
        self.budget.text(text.len())?;
        let start = self.text.len() as u32;
        self.text.extend(text);
        Ok(start)
    }

    /// A symbolic link of root's, for [`add_node`](Self::add_node).
    pub fn symlink(&mut self, target: &[u8]) -> Result<Node> {
        ensure!(
            (1..=MAX_PATH).contains(&target.len()),
            "the symbolic link's target is empty, or longer than {MAX_PATH} bytes"
        );
        Ok(Node {
            size: target.len() as u64,
            content: Content::Symlink(self.add_text(target)?),
            ..Node::new(S_IFLNK | 0o777)
        })
    }

    pub fn add_node(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Gives a node a name, in place of whatever has it.
    pub fn set_link(&mut self, parent: NodeId, name: &[u8], node: NodeId) -> Result<LinkId> {
        if let Some(id) = self.slot(parent, name) {
            let link = &mut self.links[id.0 as usize];
            (link.node, link.is_removed, link.layer) = (node, false, self.layer);
            return Ok(id);
        }
        let name_length = u8::try_from(name.len()).ok().with_context(|| {
            format!("a name is longer than {MAX_NAME} bytes, which is the limit")
        })?;
        let previous = self.all_links_in(parent).next();
        let link = Link {
            parent,
            node,
            previous,
            name_start: self.add_text(name)?,
            name_length,
            is_removed: false,
            layer: self.layer,
        };
        let id = LinkId(self.links.len() as u32);
        self.links.push(link);
        self.node_mut(parent).content = Content::Directory(Some(id));
        let hash = |id: &LinkId| (self.hasher).hash_one(self.links[id.0 as usize].key(&self.text));
        self.by_name.insert_unique(hash(&id), id, hash);
        Ok(id)
    }

    /// Returns the folder at `path`, which then belongs to the current layer with all that are above it.
    pub fn make_folders(&mut self, path: &[u8]) -> Result<NodeId> {
        let walk = self.walk(path)?;
        check_place(0, walk.links.len() + walk.missing.len())?;
        let mut folder = self.end_of(&walk);
        ensure!(
            self.node(folder).is_directory(),
            "part of the path is not a folder"
        );
        for id in walk.links {
            self.links[id.0 as usize].layer = self.layer;
        }
        for name in walk.missing {
            self.budget.entry()?;
            let child = self.add_node(Node::new(S_IFDIR | 0o755));
            self.set_link(folder, &name, child)?;
            folder = child;
        }
        Ok(folder)
    }

    /// A directory takes over the entries of one that is there. Anything else replaces what is there.
    pub fn put(&mut self, folder: NodeId, name: &[u8], mut node: Node) -> Result<()> {
        let id = match self.child(folder, name) {
            Some(old) if node.is_directory() && self.node(old).is_directory() => {
                node.content = self.node(old).content;
                *self.node_mut(old) = node;
                old
            }
            _ => self.add_node(node),
        };
        self.set_link(folder, name, id).map(drop)
    }

    pub fn start_layer(&mut self) {
        self.layer += 1;
    }

    /// Removes what earlier layers have at one name in a folder, or at all of them. What the current layer
    /// has put there stays, so it does not matter where in a layer its whiteouts are.
    pub fn white_out(&mut self, folder: NodeId, name: Option<&[u8]>) -> Result<()> {
        let mut pending: Vec<_> = match name {
            Some(name) => self.child_link(folder, name).into_iter().collect(),
            None => self.all_links_in(folder).collect(),
        };
        while let Some(id) = pending.pop() {
            self.budget.steps(1)?;
            if self.link(id).layer == self.layer {
                pending.extend(self.all_links_in(self.linked_node(id)));
            } else {
                self.links[id.0 as usize].is_removed = true;
            }
        }
        Ok(())
    }
}
