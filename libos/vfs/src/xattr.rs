//! Extended attributes. Only the `user.` and `trusted.` ones exist, and only a store has any at first.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;

use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{
    CAP_SYS_ADMIN, IN_ATTRIB, XATTR_CREATE, XATTR_LIST_MAX, XATTR_REPLACE,
};

use crate::{Credentials, Inode, Kind, Permission};

pub(crate) type ExtendedAttributes = RefCell<BTreeMap<Vec<u8>, Vec<u8>>>;

impl Inode {
    fn check_xattr(&self, credentials: &Credentials, name: &[u8], wanted: Permission) -> Result {
        let refusal = if wanted == Permission::WRITE {
            Errno::EPERM
        } else {
            Errno::ENODATA
        };
        ensure(self.file_system.has_names, Errno::EOPNOTSUPP)?;
        if name.starts_with(b"trusted.") {
            return ensure(credentials.is_capable(CAP_SYS_ADMIN), refusal);
        }
        ensure(
            name.starts_with(b"user."),
            if wanted == Permission::WRITE {
                Errno::EOPNOTSUPP
            } else {
                Errno::ENODATA
            },
        )?;
        ensure(
            matches!(self.kind, Kind::Regular | Kind::Directory),
            refusal,
        )?;
        self.check(credentials, wanted)
    }

    pub fn xattr(&self, credentials: &Credentials, name: &[u8]) -> Result<Vec<u8>> {
        self.check_xattr(credentials, name, Permission::READ)?;
        self.find_xattr(name)?.ok_or(Errno::ENODATA)
    }

    fn find_xattr(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.file_system.store() {
            Some(store) => store.xattr(self, name),
            None => Ok((self.extras.get())
                .and_then(|extras| extras.extended_attributes.borrow().get(name).cloned())),
        }
    }

    fn list_xattrs(&self, visit: &mut dyn FnMut(&[u8])) -> Result {
        if let Some(extras) = self.extras.get() {
            (extras.extended_attributes.borrow().keys()).for_each(|name| visit(name));
        }
        self.with_store(|store| store.list_xattrs(self, visit))
    }

    /// Each ends in a zero.
    pub fn xattr_names(&self, credentials: &Credentials) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        self.list_xattrs(&mut |name| {
            if credentials.is_capable(CAP_SYS_ADMIN) || name.starts_with(b"user.") {
                names.extend(name.iter().chain([&0]));
            }
        })?;
        Ok(names)
    }

    /// Without a value, removes it.
    pub fn set_xattr(
        &self,
        credentials: &Credentials,
        name: Vec<u8>,
        value: Option<Vec<u8>>,
        flags: u32,
    ) -> Result {
        self.check_xattr(credentials, &name, Permission::WRITE)?;
        let (mut exists, mut listed) = (false, name.len() + 1);
        self.list_xattrs(&mut |other| {
            exists |= other == name;
            listed += other.len() + 1;
        })?;
        match exists {
            true => ensure(flags & XATTR_CREATE == 0, Errno::EEXIST)?,
            false => ensure(
                flags & XATTR_REPLACE == 0 && value.is_some(),
                Errno::ENODATA,
            )?,
        }
        ensure(
            listed <= XATTR_LIST_MAX as usize / 2 || exists,
            Errno::ENOSPC,
        )?;
        let all = || self.extras().extended_attributes.borrow_mut();
        match (self.file_system.store(), value) {
            (Some(store), value) => store.set_xattr(self, &name, value.as_deref())?,
            (None, Some(value)) => _ = all().insert(name, value),
            (None, None) => _ = all().remove(&name),
        }
        self.change(|_| {});
        self.notify(IN_ATTRIB);
        Ok(())
    }
}
