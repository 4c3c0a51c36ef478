//! Making, removing and moving names. The checks come in Linux's order, so the same error wins.

use alloc::rc::Rc;
use core::cell::Cell;

use libos_core::kernel_local;
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{
    CAP_FSETID, CAP_MKNOD, IN_ATTRIB, IN_CREATE, IN_DELETE, IN_MOVE_SELF, IN_MOVED_FROM,
    IN_MOVED_TO, S_ISGID, S_ISVTX, S_IXGRP,
};

use crate::{Attributes, Content, Credentials, Inode, Kind, Leaf, Permission};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rename {
    Replace,
    NoReplace,
    Exchange,
}

impl Inode {
    fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    fn check_changeable(&self, credentials: &Credentials) -> Result {
        ensure(self.attributes().links > 0, Errno::ENOENT)?;
        self.check(credentials, Permission::WRITE | Permission::EXECUTE)?;
        ensure(self.file_system.has_names, Errno::EACCES)
    }

    fn check_removal(&self, child: &Self, credentials: &Credentials) -> Result {
        self.check_changeable(credentials)?;
        let Attributes { mode, uid, .. } = self.attributes();
        ensure(
            mode & S_ISVTX == 0
                || credentials.owns(uid)
                || credentials.owns(child.attributes().uid),
            Errno::EPERM,
        )
    }

    fn add_links(&self, count: i32) {
        self.change(|attributes| attributes.links = attributes.links.saturating_add_signed(count));
    }

    /// Notes that `child` has come, or gone if `count` is negative. A source may count no subdirectories.
    fn count_child(&self, child: &Self, count: i32) {
        if child.is_directory()
            && self.attributes().links.saturating_add_signed(count) >= 2
            && self.attributes().links >= 2
        {
            self.add_links(count);
        }
        self.touch_modified();
    }

    fn lose_link(&self) {
        self.change(|attributes| {
            attributes.links = if self.is_directory() {
                0
            } else {
                attributes.links.saturating_sub(1)
            }
        });
        if !self.is_directory() {
            self.notify_self(IN_ATTRIB);
        }
    }

    fn is_within(self: &Rc<Self>, ancestor: &Rc<Self>) -> bool {
        core::iter::successors(Some(self.clone()), |inode| inode.parent())
            .any(|inode| Rc::ptr_eq(&inode, ancestor))
    }

    /// An inode as this directory would hold it, with no name yet. The umask has been applied to `mode`.
    pub fn new_child(
        &self,
        credentials: &Credentials,
        kind: Kind,
        content: Content,
        mut mode: u32,
    ) -> Result<Rc<Self>> {
        self.check_changeable(credentials)?;
        let (parent, mut gid) = (self.attributes(), credentials.group.file_system);
        if parent.mode & S_ISGID != 0 {
            gid = parent.gid;
            if kind == Kind::Directory {
                mode |= S_ISGID;
            } else if mode & S_IXGRP != 0
                && !credentials.is_in_group(gid)
                && !credentials.is_capable(CAP_FSETID)
            {
                mode &= !S_ISGID;
            }
        }
        let links = 1 + u32::from(kind == Kind::Directory);
        let attributes = Attributes {
            links,
            ..Attributes::new(mode, credentials.user.file_system, gid)
        };
        match self.file_system.store() {
            Some(store) => store.create(kind, content, attributes),
            None => Ok(Self::new(&self.file_system, kind, content, attributes)),
        }
    }
}

impl Leaf {
    fn existing(&self) -> Result<Option<Rc<Inode>>> {
        match self.parent.lookup(&self.name) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }

    fn check_free(&self, kind: Kind) -> Result {
        ensure(self.is_plain() && self.existing()?.is_none(), Errno::EEXIST)?;
        ensure(
            !self.has_trailing_slash || kind == Kind::Directory,
            Errno::ENOENT,
        )
    }

    fn add(&self, inode: &Rc<Inode>, event: u32, cookie: u32) {
        self.parent.attach(&self.name, inode);
        self.parent.count_child(inode, 1);
        self.parent
            .notify_of_child(inode, &self.name, event, cookie);
    }

    fn remove(&self, inode: &Inode, event: u32, cookie: u32) {
        self.parent.detach(&self.name);
        self.parent.count_child(inode, -1);
        self.parent
            .notify_of_child(inode, &self.name, event, cookie);
    }

    /// The umask has been applied to `mode`.
    pub fn create(
        &self,
        credentials: &Credentials,
        kind: Kind,
        content: Content,
        mode: u32,
    ) -> Result<Rc<Inode>> {
        self.check_free(kind)?;
        let inode = self.parent.new_child(credentials, kind, content, mode)?;
        ensure(
            !matches!(inode.content, Content::Device) || credentials.is_capable(CAP_MKNOD),
            Errno::EPERM,
        )
        .and_then(|()| inode.with_store(|store| store.link(self, &inode)))
        .inspect_err(|_| inode.attributes.borrow_mut().links = 0)?;
        self.add(&inode, IN_CREATE, 0);
        Ok(inode)
    }

    pub fn link(&self, credentials: &Credentials, inode: &Rc<Inode>) -> Result {
        self.check_free(Kind::Regular)?;
        ensure(inode.is_on_file_system_of(&self.parent), Errno::EXDEV)?;
        self.parent.check_changeable(credentials)?;
        ensure(!inode.is_directory(), Errno::EPERM)?;
        ensure(
            inode.may_link.get() || inode.attributes().links > 0,
            Errno::ENOENT,
        )?;
        ensure(inode.attributes().links < i32::MAX as u32, Errno::EMLINK)?;
        inode.with_store(|store| store.link(self, inode))?;
        inode.may_link.set(false);
        inode.add_links(1);
        inode.notify_self(IN_ATTRIB);
        self.add(inode, IN_CREATE, 0);
        Ok(())
    }

    pub fn unlink(&self, credentials: &Credentials) -> Result {
        ensure(self.is_plain(), Errno::EISDIR)?;
        let inode = self.parent.lookup(&self.name)?;
        ensure(
            !self.has_trailing_slash,
            if inode.is_directory() {
                Errno::EISDIR
            } else {
                Errno::ENOTDIR
            },
        )?;
        self.parent.check_removal(&inode, credentials)?;
        ensure(!inode.is_directory(), Errno::EISDIR)?;
        self.parent.with_store(|store| {
            ensure(inode.is_on_file_system_of(&self.parent), Errno::EBUSY)?;
            store.unlink(self)
        })?;
        inode.lose_link();
        self.remove(&inode, IN_DELETE, 0);
        Ok(())
    }

    pub fn remove_directory(&self, credentials: &Credentials) -> Result {
        match &*self.name {
            b"" => return Err(Errno::EBUSY),
            b"." => return Err(Errno::EINVAL),
            b".." => return Err(Errno::ENOTEMPTY),
            _ => {}
        }
        let inode = self.parent.lookup(&self.name)?;
        self.parent.check_removal(&inode, credentials)?;
        let directory = inode.directory()?;
        ensure(inode.is_on_file_system_of(&self.parent), Errno::EBUSY)?;
        directory.check_empty()?;
        inode.with_store(|store| store.unlink(self))?;
        inode.lose_link();
        self.remove(&inode, IN_DELETE, 0);
        Ok(())
    }

    /// Whether `inode` may leave this leaf for `to`.
    fn check_move(&self, inode: &Rc<Inode>, to: &Self, credentials: &Credentials) -> Result {
        self.parent.check_removal(inode, credentials)?;
        ensure(inode.is_on_file_system_of(&self.parent), Errno::EBUSY)?;
        // Its `..` changes.
        match inode.is_directory() && !Rc::ptr_eq(&self.parent, &to.parent) {
            true => inode.check(credentials, Permission::WRITE),
            false => Ok(()),
        }
    }

    pub fn rename(&self, credentials: &Credentials, to: &Self, how: Rename) -> Result {
        ensure(self.parent.is_on_file_system_of(&to.parent), Errno::EXDEV)?;
        ensure(self.is_plain(), Errno::EBUSY)?;
        ensure(
            to.is_plain(),
            if how == Rename::NoReplace {
                Errno::EEXIST
            } else {
                Errno::EBUSY
            },
        )?;
        let (inode, other) = (self.parent.lookup(&self.name)?, to.existing()?);
        ensure(how != Rename::NoReplace || other.is_none(), Errno::EEXIST)?;
        ensure(how != Rename::Exchange || other.is_some(), Errno::ENOENT)?;
        let has_trailing_slash =
            self.has_trailing_slash || (to.has_trailing_slash && how != Rename::Exchange);
        ensure(inode.is_directory() || !has_trailing_slash, Errno::ENOTDIR)?;
        ensure(!to.parent.is_within(&inode), Errno::EINVAL)?;
        if let Some(other) = &other {
            ensure(
                !self.parent.is_within(other),
                if how == Rename::Exchange {
                    Errno::EINVAL
                } else {
                    Errno::ENOTEMPTY
                },
            )?;
            if Rc::ptr_eq(other, &inode) {
                return Ok(());
            }
        }
        self.check_move(&inode, to, credentials)?;
        match &other {
            None => to.parent.check_changeable(credentials)?,
            Some(other) if how == Rename::Exchange => to.check_move(other, self, credentials)?,
            Some(other) => {
                to.parent.check_removal(other, credentials)?;
                ensure(
                    inode.is_directory() == other.is_directory(),
                    if other.is_directory() {
                        Errno::EISDIR
                    } else {
                        Errno::ENOTDIR
                    },
                )?;
                ensure(other.is_on_file_system_of(&to.parent), Errno::EBUSY)?;
                other
                    .directory()
                    .map_or(Ok(()), |directory| directory.check_empty())?;
            }
        }

        inode.with_store(|store| store.rename(self, &inode, to, how == Rename::Exchange))?;
        let cookie = new_cookie();
        self.remove(&inode, IN_MOVED_FROM, cookie);
        to.add(&inode, IN_MOVED_TO, cookie);
        inode.moved();
        if let Some(other) = other {
            to.parent.count_child(&other, -1);
            if how == Rename::Exchange {
                let cookie = new_cookie();
                to.parent
                    .notify_of_child(&other, &to.name, IN_MOVED_FROM, cookie);
                self.add(&other, IN_MOVED_TO, cookie);
                other.moved();
            } else {
                other.lose_link();
            }
        }
        Ok(())
    }
}

impl Inode {
    fn moved(&self) {
        self.change(|_| {});
        self.notify_self(IN_MOVE_SELF);
    }
}

/// Pairs the two events of a move.
fn new_cookie() -> u32 {
    kernel_local! {
        static LAST: Cell<u32> = Cell::new(0);
    }
    LAST.update(|cookie| cookie.wrapping_add(1).max(1));
    LAST.get()
}
