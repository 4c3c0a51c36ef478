//! Who asks.

use alloc::rc::Rc;

use linux_raw_sys::general::CAP_FOWNER;

use crate::{Capabilities, SecureBits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub file_system: u32,
}

impl Ids {
    pub const fn all(id: u32) -> Self {
        Self {
            real: id,
            effective: id,
            saved: id,
            file_system: id,
        }
    }

    /// Whether a process without privilege may change to it.
    pub fn holds(&self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub groups: Rc<[u32]>,
    pub capabilities: Capabilities,
}

/// Root's, for what the kernel does itself.
impl Default for Credentials {
    fn default() -> Self {
        Self::new(0, 0, Rc::default())
    }
}

impl Credentials {
    pub fn new(uid: u32, gid: u32, groups: Rc<[u32]>) -> Self {
        Self {
            user: Ids::all(uid),
            group: Ids::all(gid),
            groups,
            capabilities: Capabilities::of_user(uid),
        }
    }

    #[inline]
    pub fn is_capable(&self, capability: u32) -> bool {
        self.capabilities.effective >> capability & 1 != 0
    }

    pub fn is_in_group(&self, group: u32) -> bool {
        self.group.file_system == group || self.groups.contains(&group)
    }

    pub fn owns(&self, owner: u32) -> bool {
        self.user.file_system == owner || self.is_capable(CAP_FOWNER)
    }

    /// For `access`, which goes by the real ids.
    pub fn as_real(&self) -> Self {
        let mut capabilities = self.capabilities;
        if !capabilities
            .secure_bits
            .contains(SecureBits::NO_SETUID_FIXUP)
        {
            capabilities.effective = if self.user.real == 0 {
                capabilities.permitted
            } else {
                0
            };
        }
        Self {
            user: Ids::all(self.user.real),
            group: Ids::all(self.group.real),
            groups: self.groups.clone(),
            capabilities,
        }
    }
}
