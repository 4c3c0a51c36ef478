//! System V's shared memory, semaphores and messages, and POSIX's message queues.

pub mod message_queues;
pub mod messages;
pub mod semaphores;
pub mod shared_memory;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{Attributes, Credentials, Permission, Time};
use linux_raw_sys::general::{CAP_IPC_OWNER, CAP_SYS_ADMIN};

use crate::call::Call;

const IPC_PRIVATE: i32 = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
const IPC_NOWAIT: u32 = 0o4000;
const IPC_RMID: i32 = 0;
const IPC_SET: i32 = 1;
const IPC_STAT: i32 = 2;
const IPC_INFO: i32 = 3;
/// Of each kind.
const MAX_OBJECTS: usize = 32_000;

libos_abi::plain_data! {
    /// An `ipc64_perm`.
    struct Permissions {
        key: i32,
        uid: u32,
        gid: u32,
        creator_uid: u32,
        creator_gid: u32,
        mode: u32,
        unused: [u64; 3],
    }
}

fn now() -> i64 {
    Time::now().seconds
}

/// What the three kinds of System V have in common.
struct Object<T> {
    id: i32,
    permissions: Cell<Permissions>,
    changed_at: Cell<i64>,
    is_removed: Cell<bool>,
    queue: WaitQueue,
    inner: T,
}

impl<T> Object<T> {
    fn check(&self, credentials: &Credentials, wanted: Permission) -> Result {
        let Permissions {
            uid,
            gid,
            creator_uid,
            creator_gid,
            mode,
            ..
        } = self.permissions.get();
        let uid = if credentials.user.file_system == creator_uid {
            creator_uid
        } else {
            uid
        };
        let gid = if credentials.is_in_group(creator_gid) {
            creator_gid
        } else {
            gid
        };
        ensure(
            credentials.is_capable(CAP_IPC_OWNER)
                || Attributes {
                    mode,
                    uid,
                    gid,
                    ..Attributes::default()
                }
                .allow(credentials, wanted),
            Errno::EACCES,
        )
    }

    fn check_owner(&self, credentials: &Credentials) -> Result {
        let Permissions {
            uid, creator_uid, ..
        } = self.permissions.get();
        ensure(
            credentials.is_capable(CAP_SYS_ADMIN)
                || [uid, creator_uid].contains(&credentials.user.effective),
            Errno::EPERM,
        )
    }

    /// IPC_SET.
    fn set_permissions(&self, call: &Call, address: u64) -> Result {
        let Permissions { uid, gid, mode, .. } = call.memory.read(address)?;
        self.check_owner(&call.credentials())?;
        self.permissions.update(|old| Permissions {
            uid,
            gid,
            mode: old.mode & !0o777 | mode & 0o777,
            ..old
        });
        self.changed_at.set(now());
        Ok(())
    }
}

struct Table<T> {
    by_id: RefCell<BTreeMap<i32, Rc<Object<T>>>>,
    ids_by_key: RefCell<BTreeMap<i32, i32>>,
    next_id: Cell<i32>,
}

impl<T> Table<T> {
    const fn new() -> Self {
        Self {
            by_id: RefCell::new(BTreeMap::new()),
            ids_by_key: RefCell::new(BTreeMap::new()),
            next_id: Cell::new(0),
        }
    }

    fn find(&self, id: i32) -> Result<Rc<Object<T>>> {
        self.by_id.borrow().get(&id).cloned().ok_or(Errno::EINVAL)
    }

    /// Ends IPC_INFO and its kin, which return the highest index in use. An object's index is its id.
    fn write_info(&self, call: &Call, address: u64, info: &[u8]) -> Result<i32> {
        call.memory.write_bytes(address, info)?;
        Ok(self
            .by_id
            .borrow()
            .last_key_value()
            .map_or(0, |(id, _)| *id))
    }

    fn sum(&self, measure: fn(&T) -> usize) -> usize {
        self.by_id
            .borrow()
            .values()
            .map(|object| measure(&object.inner))
            .sum()
    }

    /// For a call that may wait. It is EIDRM if the object has been removed meanwhile.
    fn find_to_wait(&self, call: &Call, id: i32) -> Result<Rc<Object<T>>> {
        self.find(id).map_err(|error| {
            if call.is_resumed() {
                Errno::EIDRM
            } else {
                error
            }
        })
    }

    /// Finds the object with a key if it `fits`, or makes one.
    fn get(
        &self,
        call: &Call,
        key: i32,
        flags: u32,
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<i32> {
        let (credentials, existing) = (
            call.credentials(),
            self.ids_by_key.borrow().get(&key).copied(),
        );
        if let Some(id) = existing {
            ensure(
                flags & (IPC_CREAT | IPC_EXCL) != IPC_CREAT | IPC_EXCL,
                Errno::EEXIST,
            )?;
            let object = self.find(id)?;
            ensure(fits(&object.inner), Errno::EINVAL)?;
            return object
                .check(
                    &credentials,
                    Permission::from_bits_truncate(flags >> 6 | flags >> 3 | flags),
                )
                .map(|()| id);
        }
        ensure(key == IPC_PRIVATE || flags & IPC_CREAT != 0, Errno::ENOENT)?;
        let id = self.next_id.get();
        ensure(
            self.by_id.borrow().len() < MAX_OBJECTS && id < i32::MAX,
            Errno::ENOSPC,
        )?;
        let (uid, gid) = (credentials.user.effective, credentials.group.effective);
        let permissions = Permissions {
            key,
            uid,
            gid,
            creator_uid: uid,
            creator_gid: gid,
            mode: flags & 0o777,
            unused: [0; 3],
        };
        let object = Object {
            id,
            permissions: Cell::new(permissions),
            changed_at: Cell::new(now()),
            is_removed: Cell::new(false),
            queue: WaitQueue::new(),
            inner: make()?,
        };
        self.next_id.set(id + 1);
        self.by_id.borrow_mut().insert(id, Rc::new(object));
        if key != IPC_PRIVATE {
            self.ids_by_key.borrow_mut().insert(key, id);
        }
        Ok(id)
    }

    /// Frees its key. Its id goes with `forget`.
    fn mark_removed(&self, call: &Call, object: &Object<T>) -> Result {
        object.check_owner(&call.credentials())?;
        self.ids_by_key
            .borrow_mut()
            .remove(&object.permissions.get().key);
        object.permissions.update(|old| Permissions {
            key: IPC_PRIVATE,
            ..old
        });
        object.is_removed.set(true);
        object.queue.wake(Events::all());
        Ok(())
    }

    fn forget(&self, object: &Object<T>) {
        let removed = self.by_id.borrow_mut().remove(&object.id);
        drop(removed);
    }
}
