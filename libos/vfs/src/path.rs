//! From a path to an inode, and back.

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_task::{Errno, Result, ensure};

use crate::{Content, Credentials, Inode, Kind, LinkTarget, Name, Permission};

pub const MAX_NAME: usize = 255;
/// With its zero.
pub const MAX_PATH: usize = 4096;
const MAX_SYMLINKS: u32 = 40;

/// The last component of a path, and the directory that it is in, which may be searched.
pub struct Leaf {
    pub parent: Rc<Inode>,
    /// It may be `.` or `..`, or empty for the root.
    pub name: Name,
    pub has_trailing_slash: bool,
}

impl Leaf {
    pub fn is_plain(&self) -> bool {
        !matches!(&*self.name, b"" | b"." | b"..")
    }
}

pub enum Found {
    Existing(Rc<Inode>),
    Missing(Leaf),
}

/// Resolves one path.
pub struct Resolver<'a> {
    root: &'a Rc<Inode>,
    credentials: &'a Credentials,
    symlinks: u32,
}

impl<'a> Resolver<'a> {
    pub fn new(root: &'a Rc<Inode>, credentials: &'a Credentials) -> Self {
        Self {
            root,
            credentials,
            symlinks: 0,
        }
    }

    fn search(&self, directory: &Inode) -> Result {
        directory.directory()?;
        directory.check(self.credentials, Permission::EXECUTE)
    }

    fn child(&self, directory: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        match name {
            b"" | b"." => Ok(directory.clone()),
            b".." if Rc::ptr_eq(directory, self.root) => Ok(directory.clone()),
            b".." => Ok(directory.parent().unwrap_or_else(|| directory.clone())),
            _ if name.len() > MAX_NAME => Err(Errno::ENAMETOOLONG),
            _ => directory.lookup(name),
        }
    }

    fn target(&mut self, link: &Inode) -> Result<LinkTarget> {
        self.symlinks += 1;
        ensure(self.symlinks <= MAX_SYMLINKS, Errno::ELOOP)?;
        link.link_target()
    }

    fn follow(&mut self, directory: &Rc<Inode>, inode: Rc<Inode>) -> Result<Rc<Inode>> {
        if inode.kind != Kind::Symlink {
            return Ok(inode);
        }
        match self.target(&inode)? {
            LinkTarget::Path(path) => self.resolve(directory, &path, true),
            LinkTarget::Inode(inode) => Ok(inode),
        }
    }

    /// The last directory, the last component, and whether slashes follow that.
    fn walk<'p>(
        &mut self,
        start: &Rc<Inode>,
        path: &'p [u8],
    ) -> Result<(Rc<Inode>, &'p [u8], bool)> {
        let mut directory = if *path.first().ok_or(Errno::ENOENT)? == b'/' {
            self.root
        } else {
            start
        }
        .clone();
        let mut components = path
            .split(|&byte| byte == b'/')
            .filter(|name| !name.is_empty());
        let Some(mut name) = components.next() else {
            return Ok((directory, b"", false));
        };
        for next in components {
            self.search(&directory)?;
            directory = self.follow(&directory, self.child(&directory, name)?)?;
            name = next;
        }
        self.search(&directory)?;
        Ok((directory, name, path.ends_with(b"/")))
    }

    pub fn resolve(&mut self, start: &Rc<Inode>, path: &[u8], follows: bool) -> Result<Rc<Inode>> {
        let (directory, name, has_trailing_slash) = self.walk(start, path)?;
        let mut inode = self.child(&directory, name)?;
        if follows || has_trailing_slash {
            inode = self.follow(&directory, inode)?;
        }
        ensure(
            !has_trailing_slash || inode.kind == Kind::Directory,
            Errno::ENOTDIR,
        )
        .map(|()| inode)
    }

    pub fn leaf(&mut self, start: &Rc<Inode>, path: &[u8]) -> Result<Leaf> {
        let (parent, name, has_trailing_slash) = self.walk(start, path)?;
        ensure(name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
        Ok(Leaf {
            parent,
            name: name.into(),
            has_trailing_slash,
        })
    }

    /// For O_CREAT, which makes the target of a dangling link.
    pub fn find(&mut self, start: &Rc<Inode>, path: &[u8], follows: bool) -> Result<Found> {
        let leaf = self.leaf(start, path)?;
        ensure(!leaf.has_trailing_slash, Errno::EISDIR)?;
        match self.child(&leaf.parent, &leaf.name) {
            Ok(link) if follows && link.kind == Kind::Symlink => match self.target(&link)? {
                LinkTarget::Path(path) => self.find(&leaf.parent, &path, true),
                LinkTarget::Inode(inode) => Ok(Found::Existing(inode)),
            },
            Ok(inode) => Ok(Found::Existing(inode)),
            Err(Errno::ENOENT) => Ok(Found::Missing(leaf)),
            Err(error) => Err(error),
        }
    }
}

impl Inode {
    /// Its path from `root`, whether or not that still leads to it.
    pub fn path(self: &Rc<Self>, root: &Rc<Self>) -> Result<Vec<u8>> {
        let (mut reversed, mut inode) = (Vec::new(), self.clone());
        while let Some((parent, name)) = inode
            .parent()
            .zip(inode.name())
            .filter(|_| !Rc::ptr_eq(&inode, root))
        {
            reversed.extend(name.iter().rev().chain(b"/"));
            ensure(reversed.len() < MAX_PATH, Errno::ENAMETOOLONG)?;
            inode = parent;
        }
        reversed.reverse();
        Ok(if reversed.is_empty() {
            b"/".into()
        } else {
            reversed
        })
    }

    /// What `/proc` shows for it.
    pub fn describe(self: &Rc<Self>, root: &Rc<Self>) -> Result<Vec<u8>> {
        let is_placed = self.place.borrow().is_some();
        let text = match (&self.content, self.kind) {
            _ if is_placed && !self.is_at_its_place() => {
                return Ok([&self.path(root)?[..], b" (deleted)"].concat());
            }
            (Content::Directory(_), _) => return self.path(root),
            _ if is_placed => return self.path(root),
            (_, Kind::Socket) => alloc::format!("socket:[{}]", self.number),
            (Content::Anonymous(name), _) => alloc::format!("anon_inode:{name}"),
            _ => alloc::format!("pipe:[{}]", self.number),
        };
        Ok(text.into_bytes())
    }
}
