//! A folder on the host as a source.
//!
//! Its times and, if one ordinary user has all of it, its owners say how it came to this machine and not what
//! it is. So the image does not get them. No symbolic link is followed on the host.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libos_root_image::format::{S_IFBLK, S_IFCHR, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK};
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};

use crate::files::{Files, Storage};
use crate::limits::{Budget, check_place};
use crate::tree::{self, Content, FIXED_TIME, LinkId, Node, NodeId, Tree};
use crate::{Progress, show};

const CHANGED: &str = "it changed during the build";
/// Those of procfs and sysfs, which a chroot may still have mounted. Their files have no true size.
const KERNEL_FILE_SYSTEMS: [fs::FsWord; 2] = [fs::PROC_SUPER_MAGIC, 0x6265_6572];

/// It changes if the file is written to or replaced.
fn fingerprint(status: &Stat) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((
        identity(status),
        status.st_size,
        (status.st_mtime, status.st_mtime_nsec),
        (status.st_ctime, status.st_ctime_nsec),
    ))
}

fn identity(status: &Stat) -> (u64, u64) {
    (status.st_dev, status.st_ino)
}

pub struct Folder {
    root: File,
    /// The name of each directory but the root.
    links: HashMap<NodeId, LinkId>,
}

impl Folder {
    /// From the root. It also returns the number of names in it.
    fn path(&self, tree: &Tree, link: Option<LinkId>) -> (Vec<u8>, usize) {
        let above = |&link: &LinkId| self.links.get(&tree.place(link).0).copied();
        let links = std::iter::successors(link, above);
        let mut names: Vec<_> = links.map(|link| tree.place(link).1).collect();
        names.reverse();
        match names.len() {
            0 => (b".".to_vec(), 0),
            depth => (names.join(&b'/'), depth),
        }
    }

    fn open_unchanged(&self, path: &[u8], expected: u64) -> Result<File> {
        // It may have become a FIFO or a terminal.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = fs::openat(&self.root, path, flags, Mode::empty())?;
        ensure!(fingerprint(&fs::fstat(&file)?) == expected, CHANGED);
        Ok(file.into())
    }

    pub fn open(&self, tree: &Tree, link: LinkId, size: u64, fingerprint: u64) -> Result<Reader> {
        let (path, _) = self.path(tree, Some(link));
        let file = (self.open_unchanged(&path, fingerprint))
            .with_context(|| format!("cannot read {}", show(&path)))?;
        Ok(Reader {
            file: file.take(size),
            fingerprint,
            path,
        })
    }
}

/// It withholds a file's last bytes unless the file is still as it was when the folder was listed.
pub struct Reader {
    file: io::Take<File>,
    fingerprint: u64,
    path: Vec<u8>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || self.file.limit() == 0 {
            return Ok(0);
        }
        let mut read = || {
            let count = self.file.read(buffer)?;
            ensure!(count > 0, CHANGED);
            if self.file.limit() == 0 {
                let status = fs::fstat(self.file.get_ref())?;
                ensure!(fingerprint(&status) == self.fingerprint, CHANGED);
            }
            Ok(count)
        };
        read().map_err(|error: anyhow::Error| {
            io::Error::other(format!("cannot read {}: {error}", show(&self.path)))
        })
    }
}

struct Scanner<'a> {
    folder: Folder,
    tree: Tree,
    left_out: Vec<(u64, u64)>,
    hard_links: HashMap<(u64, u64), NodeId>,
    /// Directories that are not listed yet, with their fingerprints.
    pending: VecDeque<(NodeId, u64)>,
    entries: u64,
    progress: &'a mut dyn FnMut(Progress),
}

pub fn scan(root: File, left_out: &[&Path], progress: &mut dyn FnMut(Progress)) -> Result<Files> {
    let status = fs::fstat(&root)?;
    let links = HashMap::new();
    let mut scanner = Scanner {
        folder: Folder { root, links },
        tree: Tree::new(Budget::for_folder()),
        left_out: (left_out.iter())
            .filter_map(|&path| Some(identity(&fs::stat(path).ok()?)))
            .collect(),
        hard_links: HashMap::new(),
        pending: VecDeque::from([(NodeId::ROOT, fingerprint(&status))]),
        entries: 0,
        progress,
    };
    while let Some((directory, fingerprint)) = scanner.pending.pop_front() {
        scanner.list(directory, fingerprint)?;
    }
    keep_times_for_python(&scanner.folder, &mut scanner.tree)?;
    let nodes = &mut scanner.tree.nodes_mut()[1..];
    if status.st_uid != 0 && nodes.iter().all(|node| node.uid == status.st_uid) {
        (nodes.iter_mut()).for_each(|node| (node.uid, node.gid) = (0, 0));
    }
    Ok(Files::new(scanner.tree, Storage::Folder(scanner.folder)))
}

impl Scanner<'_> {
    fn list(&mut self, directory: NodeId, expected: u64) -> Result<()> {
        let link = self.folder.links.get(&directory).copied();
        let (path, depth) = self.folder.path(&self.tree, link);
        let cannot_list = || format!("cannot list {}", show(&path));
        let file = (self.folder.open_unchanged(&path, expected)).with_context(cannot_list)?;
        if KERNEL_FILE_SYSTEMS.contains(&fs::fstatfs(&file)?.f_type) {
            return Ok(());
        }
        for entry in Dir::read_from(&file).with_context(cannot_list)? {
            let entry = entry.with_context(cannot_list)?;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") {
                continue;
            }
            check_place(path.len() + 1 + name.len(), depth)
                .and_then(|()| self.add(&file, directory, name))
                .with_context(|| format!("at {}", show(&[&path[..], name].join(&b'/'))))?;
        }
        // A listing can miss a file that is renamed meanwhile.
        let is_unchanged = fingerprint(&fs::fstat(&file)?) == expected;
        ensure!(is_unchanged, "{}: {CHANGED}", cannot_list());
        Ok(())
    }

    fn add(&mut self, directory: &File, parent: NodeId, name: &[u8]) -> Result<()> {
        self.tree.budget.entry()?;
        self.entries += 1;
        if self.entries.is_multiple_of(1024) {
            (self.progress)(Progress {
                stage: "Listing files",
                done: self.entries,
                total: 0,
            });
        }
        let status = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = status.st_mode as u16 & S_IFMT;
        if kind == S_IFSOCK || self.left_out.contains(&identity(&status)) {
            return Ok(());
        }
        if let Some(&id) = self.hard_links.get(&identity(&status)) {
            return self.tree.set_link(parent, name, id).map(drop);
        }
        let mut node = match kind {
            S_IFLNK => (self.tree).symlink(fs::readlinkat(directory, name, [])?.as_bytes())?,
            _ => Node::new(status.st_mode as u16),
        };
        (node.uid, node.gid) = (status.st_uid, status.st_gid);
        let id = self.tree.add_node(node);
        let (link, fingerprint) = (self.tree.set_link(parent, name, id)?, fingerprint(&status));
        match kind {
            S_IFDIR => {
                self.folder.links.insert(id, link);
                self.pending.push_back((id, fingerprint));
            }
            S_IFREG => {
                node.size = status.st_size as u64;
                node.content = Content::InFolder { link, fingerprint };
                self.tree.budget.content(node.size)?;
            }
            S_IFCHR | S_IFBLK => {
                node.content = tree::device(fs::major(status.st_rdev), fs::minor(status.st_rdev))?;
            }
            _ => {}
        }
        *self.tree.node_mut(id) = node;
        if kind != S_IFDIR && status.st_nlink > 1 {
            self.hard_links.insert(identity(&status), id);
        }
        Ok(())
    }
}

/// Python uses `__pycache__/NAME.TAG.pyc` only if that records the time of `NAME.py` (PEP 552). A source
/// keeps its time where the fixed one would make a valid cache stale, or a stale one valid.
fn keep_times_for_python(folder: &Folder, tree: &mut Tree) -> Result<()> {
    for (&cache, &cache_link) in &folder.links {
        if tree.place(cache_link).1 == b"__pycache__" {
            for compiled in tree.links_in(cache).collect::<Vec<_>>() {
                if let Some((source, mtime)) = time_for_python(folder, tree, compiled)? {
                    tree.node_mut(source).mtime = mtime;
                }
            }
        }
    }
    Ok(())
}

fn time_for_python(folder: &Folder, tree: &Tree, link: LinkId) -> Result<Option<(NodeId, i64)>> {
    let ((cache, name), compiled) = (tree.place(link), tree.node(tree.linked_node(link)));
    let stem = name.split(|&byte| byte == b'.').next().unwrap_or_default();
    let (cache_path, _) = folder.path(tree, Some(folder.links[&cache]));
    let source = tree.resolve(&[&cache_path[..], b"/../", stem, b".py"].concat());
    let (Ok(Some(source)), true) = (source, name.ends_with(b".pyc") && compiled.size >= 16) else {
        return Ok(None);
    };
    let (
        Content::InFolder { fingerprint, .. },
        Content::InFolder {
            link: source_link, ..
        },
    ) = (compiled.content, tree.node(source).content)
    else {
        return Ok(None);
    };
    let mut header = [0; 12];
    (folder.open(tree, link, compiled.size, fingerprint)?).read_exact(&mut header)?;
    let [_magic, flags, recorded]: [u32; 3] = zerocopy::transmute!(header);
    let (source_path, _) = folder.path(tree, Some(source_link));
    let mtime = fs::statat(&folder.root, source_path, AtFlags::SYMLINK_NOFOLLOW)?.st_mtime;
    let matters = flags == 0 && [mtime as u32, FIXED_TIME as u32].contains(&recorded);
    Ok(matters.then_some((source, mtime)))
}
