//! An inode's owner, mode and times, and who may change them.

use libos_task::clock::{self, SECOND};
use libos_task::{Errno, Result, ensure};
use linux_raw_sys::general::{
    CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FSETID, IN_ATTRIB, S_ISGID, S_ISUID,
    S_IXGRP,
};

use crate::{Credentials, Inode, Kind};

libos_abi::plain_data! {
    /// A `timespec`.
    #[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Time {
        pub seconds: i64,
        pub nanoseconds: i64,
    }
}

impl Time {
    pub const fn from_nanoseconds(time: i64) -> Self {
        Self {
            seconds: time.div_euclid(SECOND as i64),
            nanoseconds: time.rem_euclid(SECOND as i64),
        }
    }

    pub fn now() -> Self {
        Self::from_nanoseconds(clock::realtime() as i64)
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Permission: u32 {
        const READ = 4;
        const WRITE = 2;
        /// Or to search a directory.
        const EXECUTE = 1;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    /// The low twelve bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    /// Of a device file, as `st_rdev`.
    pub device: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
}

impl Attributes {
    /// For something new, with one link.
    pub fn new(mode: u32, uid: u32, gid: u32) -> Self {
        let now = Time::now();
        Self {
            mode: mode & 0o7777,
            uid,
            gid,
            links: 1,
            device: 0,
            accessed: now,
            modified: now,
            changed: now,
        }
    }

    /// By the mode's bits alone.
    #[inline]
    pub fn allow(&self, credentials: &Credentials, wanted: Permission) -> bool {
        let shift = match () {
            () if credentials.user.file_system == self.uid => 6,
            () if credentials.is_in_group(self.gid) => 3,
            () => 0,
        };
        Permission::from_bits_truncate(self.mode >> shift).contains(wanted)
    }

    /// Without S_IXGRP, the second bit marks a file for mandatory locks, and gives no privilege.
    fn privileged_bits(&self) -> u32 {
        S_ISUID | if self.mode & S_IXGRP != 0 { S_ISGID } else { 0 }
    }
}

impl Inode {
    #[inline]
    pub fn check(&self, credentials: &Credentials, wanted: Permission) -> Result {
        let attributes = self.attributes.borrow();
        let may_execute = || self.kind == Kind::Directory || attributes.mode & 0o111 != 0;
        let is_overridden = credentials.is_capable(CAP_DAC_OVERRIDE)
            && (!wanted.contains(Permission::EXECUTE) || may_execute());
        let only_looks = || {
            wanted == Permission::READ
                || (self.kind == Kind::Directory && !wanted.contains(Permission::WRITE))
        };
        ensure(
            is_overridden
                || attributes.allow(credentials, wanted)
                || (credentials.is_capable(CAP_DAC_READ_SEARCH) && only_looks()),
            Errno::EACCES,
        )
    }

    /// Changes the attributes, and notes the time.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Attributes)) {
        let mut attributes = self.attributes.borrow_mut();
        attributes.changed = Time::now();
        change(&mut attributes);
        drop(attributes);
        match self.file_system.store() {
            Some(store) => store.note_change(self),
            None => self.is_modified.set(true),
        }
    }

    pub fn touch_modified(&self) {
        self.change(|attributes| attributes.modified = attributes.changed);
    }

    /// As under `relatime`.
    #[inline]
    pub fn touch_accessed(&self) {
        let mut attributes = self.attributes.borrow_mut();
        if attributes.accessed <= attributes.modified.max(attributes.changed) {
            attributes.accessed = Time::now();
        }
    }

    /// For a write by anyone but root.
    pub fn drop_privileged_bits(&self) -> Result {
        let old = self.attributes.borrow().mode;
        let mode = old & !self.attributes.borrow().privileged_bits();
        if mode != old {
            self.with_store(|store| {
                store.set_attributes(
                    self,
                    &Attributes {
                        mode,
                        ..self.attributes()
                    },
                )
            })?;
            self.attributes.borrow_mut().mode = mode;
        }
        Ok(())
    }

    /// For a device file that has just been made.
    pub fn set_device(&self, device: u64) -> Result {
        self.attributes.borrow_mut().device = device;
        self.with_store(|store| store.set_attributes(self, &self.attributes()))
    }

    fn set_attributes(&self, change: impl Fn(&mut Attributes)) -> Result {
        ensure(self.file_system.has_attributes, Errno::EPERM)?;
        self.with_store(|store| {
            let mut attributes = self.attributes();
            attributes.changed = Time::now();
            change(&mut attributes);
            store.set_attributes(self, &attributes)
        })?;
        self.change(change);
        self.notify(IN_ATTRIB);
        Ok(())
    }

    pub fn set_mode(&self, credentials: &Credentials, mode: u32) -> Result {
        let Attributes { uid, gid, .. } = self.attributes();
        ensure(credentials.owns(uid), Errno::EPERM)?;
        let kept = if credentials.is_capable(CAP_FSETID) || credentials.is_in_group(gid) {
            0o7777
        } else {
            0o7777 & !S_ISGID
        };
        self.set_attributes(|attributes| attributes.mode = mode & kept)
    }

    pub fn set_owner(
        &self,
        credentials: &Credentials,
        uid: Option<u32>,
        gid: Option<u32>,
    ) -> Result {
        let old = self.attributes();
        let dropped = if self.kind == Kind::Directory {
            0
        } else {
            old.mode & old.privileged_bits()
        };
        let is_harmless = uid.is_none_or(|uid| uid == old.uid)
            && gid.is_none_or(|gid| gid == old.gid || credentials.is_in_group(gid));
        let changes_nothing = uid.is_none() && gid.is_none() && dropped == 0;
        ensure(
            credentials.is_capable(CAP_CHOWN)
                || changes_nothing
                || (credentials.owns(old.uid) && is_harmless),
            Errno::EPERM,
        )?;
        self.set_attributes(|attributes| {
            (attributes.uid, attributes.gid) = (uid.unwrap_or(old.uid), gid.unwrap_or(old.gid));
            attributes.mode &= !dropped;
        })
    }

    /// `None` leaves a time as it is. With `are_both_now`, the right to write is enough.
    pub fn set_times(
        &self,
        credentials: &Credentials,
        [accessed, modified]: [Option<Time>; 2],
        are_both_now: bool,
    ) -> Result {
        if !credentials.owns(self.attributes().uid) {
            ensure(are_both_now, Errno::EPERM)?;
            self.check(credentials, Permission::WRITE)?;
        }
        self.set_attributes(|attributes| {
            attributes.accessed = accessed.unwrap_or(attributes.accessed);
            attributes.modified = modified.unwrap_or(attributes.modified);
        })
    }
}
