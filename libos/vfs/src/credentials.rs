//! Who asks.

use alloc::rc::Rc;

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

/// There are no capabilities: root has them all, and others none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub groups: Rc<[u32]>,
}

impl Credentials {
    pub fn is_root(&self) -> bool {
        self.user.effective == 0
    }

    pub fn is_root_for_files(&self) -> bool {
        self.user.file_system == 0
    }

    pub fn is_in_group(&self, group: u32) -> bool {
        self.group.file_system == group || self.groups.contains(&group)
    }

    pub fn owns(&self, owner: u32) -> bool {
        self.user.file_system == owner || self.is_root_for_files()
    }

    /// For `access`, which goes by the real ids.
    pub fn as_real(&self) -> Self {
        Self {
            user: Ids::all(self.user.real),
            group: Ids::all(self.group.real),
            groups: self.groups.clone(),
        }
    }
}
