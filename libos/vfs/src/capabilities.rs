//! Linux's capabilities. No file has any, so they come only from being root and from the ambient set.

use linux_raw_sys::general::{
    CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, CAP_FSETID, CAP_LAST_CAP,
    CAP_LINUX_IMMUTABLE, CAP_MAC_OVERRIDE, CAP_MKNOD,
};

use crate::Ids;

/// Those that follow the user for files.
const FOR_FILES: u64 = 1 << CAP_CHOWN
    | 1 << CAP_DAC_OVERRIDE
    | 1 << CAP_DAC_READ_SEARCH
    | 1 << CAP_FOWNER
    | 1 << CAP_FSETID
    | 1 << CAP_LINUX_IMMUTABLE
    | 1 << CAP_MAC_OVERRIDE
    | 1 << CAP_MKNOD;

bitflags::bitflags! {
    /// The bit above each of these locks it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SecureBits: u8 {
        const NO_ROOT = 1;
        const NO_SETUID_FIXUP = 1 << 2;
        const KEEP_CAPS = 1 << 4;
        const NO_AMBIENT_RAISE = 1 << 6;
        const LOCKS = 0xaa;
    }
}

/// A thread's sets, with a bit for each capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    pub ambient: u64,
    pub secure_bits: SecureBits,
}

impl Capabilities {
    pub const ALL: u64 = (2 << CAP_LAST_CAP) - 1;

    pub fn of_user(uid: u32) -> Self {
        let held = if uid == 0 { Self::ALL } else { 0 };
        Self {
            effective: held,
            permitted: held,
            inheritable: 0,
            bounding: Self::ALL,
            ambient: 0,
            secure_bits: SecureBits::empty(),
        }
    }

    /// For a thread that has changed its user ids.
    pub fn follow_user(&mut self, old: Ids, new: Ids) {
        if self.secure_bits.contains(SecureBits::NO_SETUID_FIXUP) {
            return;
        }
        if old.holds(0) && !new.holds(0) {
            self.ambient = 0;
            if !self.secure_bits.contains(SecureBits::KEEP_CAPS) {
                (self.permitted, self.effective) = (0, 0);
            }
        }
        for (old, new, affected) in [
            (old.effective, new.effective, Self::ALL),
            (old.file_system, new.file_system, FOR_FILES),
        ] {
            match (old, new) {
                (0, 1..) => self.effective &= !affected,
                (1.., 0) => self.effective |= self.permitted & affected,
                _ => {}
            }
        }
    }

    /// Those with which a program starts as `user`.
    pub fn after_exec(self, user: Ids, is_set_id: bool, has_no_new_privileges: bool) -> Self {
        let root_counts = !self.secure_bits.contains(SecureBits::NO_ROOT);
        let ambient = if is_set_id { 0 } else { self.ambient };
        let mut permitted = ambient;
        if root_counts && (user.real == 0 || user.effective == 0) {
            permitted |= self.bounding | self.inheritable;
        }
        if has_no_new_privileges {
            permitted &= self.permitted;
        }
        Self {
            effective: if root_counts && user.effective == 0 {
                permitted
            } else {
                ambient
            },
            permitted,
            ambient,
            secure_bits: self.secure_bits - SecureBits::KEEP_CAPS,
            ..self
        }
    }
}
