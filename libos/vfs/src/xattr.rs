//! Extended attributes. Only the `user.` and `trusted.` ones exist, and none comes from a source.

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
        self.extras
            .get()
            .and_then(|extras| extras.extended_attributes.borrow().get(name).cloned())
            .ok_or(Errno::ENODATA)
    }

    /// Each ends in a zero.
    pub fn xattr_names(&self, credentials: &Credentials) -> Vec<u8> {
        let Some(all) = self
            .extras
            .get()
            .map(|extras| extras.extended_attributes.borrow())
        else {
            return Vec::new();
        };
        let visible = all
            .keys()
            .filter(|name| credentials.is_capable(CAP_SYS_ADMIN) || name.starts_with(b"user."));
        visible
            .flat_map(|name| name.iter().copied().chain([0]))
            .collect()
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
        let mut all = self.extras().extended_attributes.borrow_mut();
        match all.contains_key(&name) {
            true => ensure(flags & XATTR_CREATE == 0, Errno::EEXIST)?,
            false => ensure(
                flags & XATTR_REPLACE == 0 && value.is_some(),
                Errno::ENODATA,
            )?,
        }
        let listed: usize = all.keys().chain([&name]).map(|name| name.len() + 1).sum();
        ensure(
            listed <= XATTR_LIST_MAX as usize / 2 || all.contains_key(&name),
            Errno::ENOSPC,
        )?;
        match value {
            Some(value) => all.insert(name, value),
            None => all.remove(&name),
        };
        drop(all);
        self.change(|_| {});
        self.notify(IN_ATTRIB);
        Ok(())
    }
}
