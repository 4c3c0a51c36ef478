//! System V shared memory.

use alloc::rc::Rc;
use core::cell::Cell;

use libos_core::{PAGE, Rights, kernel_local};
use libos_memory::{AddressSpace, Area, Mapping, MemoryObject, Placement, page_start};
use libos_task::{Errno, Result, ensure};
use libos_vfs::Permission;
use zerocopy::IntoBytes;

use super::{IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, MAX_OBJECTS, Object, Permissions, Table, now};
use crate::call::Call;
use crate::process::Pid;

const SHM_HUGETLB: u32 = 0o4000;
const SHM_RDONLY: u32 = 0o10000;
const SHM_RND: u32 = 0o20000;
const SHM_REMAP: u32 = 0o40000;
const SHM_EXEC: u32 = 0o100000;
const SHM_DEST: u32 = 0o1000;
const SHM_LOCK: i32 = 11;
const SHM_UNLOCK: i32 = 12;
const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;
const SHM_STAT_ANY: i32 = 15;

struct Segment {
    size: u64,
    pages: Rc<MemoryObject>,
    creator: Pid,
    last_user: Cell<Pid>,
    attached_at: Cell<i64>,
    detached_at: Cell<i64>,
}

/// The origin of one `shmat`'s mapping, in all processes that inherit it.
struct Attachment(Rc<Object<Segment>>);

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.inner.detached_at.set(now());
        forget_if_unused(&self.0);
    }
}

libos_abi::plain_data! {
    /// A `shmid64_ds`.
    struct Status {
        permissions: Permissions,
        size: u64,
        times: [i64; 3],
        creator: Pid,
        last_user: Pid,
        attachments: u64,
        unused: [u64; 2],
    }
}

kernel_local! {
    static SEGMENTS: Table<Segment> = Table::new();
}

/// A removed segment keeps its id while it is attached.
fn forget_if_unused(segment: &Object<Segment>) {
    if segment.is_removed.get() && !segment.inner.pages.is_mapped() {
        SEGMENTS.forget(segment);
    }
}

fn segment_of(area: &Area) -> Option<Rc<Object<Segment>>> {
    Some(
        area.mapping
            .as_ref()?
            .origin
            .as_ref()?
            .downcast_ref::<Attachment>()?
            .0
            .clone(),
    )
}

pub fn shmget(call: &mut Call, key: i32, size: usize, flags: u32) -> Result<i32> {
    let size = size as u64;
    SEGMENTS.get(
        call,
        key,
        flags,
        |segment| size <= segment.size,
        || {
            ensure(size > 0 && size <= libos_core::USER_END, Errno::EINVAL)?;
            ensure(flags & SHM_HUGETLB == 0, Errno::ENOMEM)?;
            let (last_user, attached_at, detached_at) = Default::default();
            Ok(Segment {
                size,
                pages: MemoryObject::new(size.next_multiple_of(PAGE)),
                creator: call.process.pid,
                last_user,
                attached_at,
                detached_at,
            })
        },
    )
}

pub fn shmat(call: &mut Call, id: i32, address: u64, flags: u32) -> Result<u64> {
    let segment = SEGMENTS.find(id)?;
    let (mut rights, mut wanted) = (Rights::READ, Permission::READ);
    rights.set(Rights::WRITE, flags & SHM_RDONLY == 0);
    rights.set(Rights::EXECUTE, flags & SHM_EXEC != 0);
    wanted.set(Permission::WRITE, flags & SHM_RDONLY == 0);
    segment.check(&call.credentials(), wanted)?;
    ensure(
        address.is_multiple_of(PAGE) || flags & SHM_RND != 0,
        Errno::EINVAL,
    )?;
    let placement = match (page_start(address), flags & SHM_REMAP != 0) {
        (0, false) => Placement::Near(0),
        (start, false) => Placement::FixedIfFree(start),
        (start, true) => Placement::Fixed(start),
    };
    let range = call
        .memory
        .place(segment.inner.pages.size(), placement)
        .map_err(|error| {
            if error == Errno::ENOMEM {
                error
            } else {
                Errno::EINVAL
            }
        })?;
    let mapping = Mapping::new(
        segment.inner.pages.clone(),
        true,
        rights | Rights::EXECUTE,
        Some(Rc::new(Attachment(segment.clone()))),
    );
    call.memory.map(Area {
        mapping: Some(mapping),
        ..Area::anonymous(range.clone(), rights)
    })?;
    segment.inner.attached_at.set(now());
    segment.inner.last_user.set(call.process.pid);
    Ok(range.start)
}

pub fn shmdt(call: &mut Call, address: u64) -> Result {
    let is_part = |area: &Area| {
        segment_of(area).is_some() && area.start.checked_sub(area.offset) == Some(address)
    };
    let segment = call
        .memory
        .next_area(address)
        .filter(is_part)
        .as_ref()
        .and_then(segment_of)
        .ok_or(Errno::EINVAL)?;
    let mut position = address;
    while let Some(area) = call
        .memory
        .next_area(position)
        .filter(|area| area.start < address + segment.inner.pages.size())
    {
        position = area.end;
        if is_part(&area) {
            call.memory.unmap(area.range())?;
        }
    }
    segment.inner.detached_at.set(now());
    segment.inner.last_user.set(call.process.pid);
    Ok(())
}

pub fn shmctl(call: &mut Call, id: i32, command: i32, address: u64) -> Result<i32> {
    if command == IPC_INFO {
        // A `shminfo64`.
        let (size, count) = (libos_core::USER_END, MAX_OBJECTS as u64);
        let limits = [size, 1, count, count, size / PAGE * count, 0, 0, 0, 0];
        return SEGMENTS.write_info(call, address, limits.as_bytes());
    }
    if command == SHM_INFO {
        // A `shm_info`, in which all pages count as resident.
        let pages = SEGMENTS.sum(|segment| segment.size.div_ceil(PAGE) as usize);
        let usage = [SEGMENTS.sum(|_| 1), pages, pages, 0, 0, 0];
        return SEGMENTS.write_info(call, address, usage.as_bytes());
    }
    let segment = SEGMENTS.find(id)?;
    match command {
        IPC_RMID => {
            SEGMENTS.mark_removed(call, &segment)?;
            segment.permissions.update(|old| Permissions {
                mode: old.mode | SHM_DEST,
                ..old
            });
            forget_if_unused(&segment);
            Ok(())
        }
        IPC_SET => segment.set_permissions(call, address),
        IPC_STAT | SHM_STAT | SHM_STAT_ANY => {
            if command != SHM_STAT_ANY {
                segment.check(&call.credentials(), Permission::READ)?;
            }
            let (inner, mut attachments) = (&segment.inner, 0);
            AddressSpace::for_each(|space| {
                attachments += space
                    .areas()
                    .filter_map(|area| segment_of(&area))
                    .filter(|other| other.id == id)
                    .count() as u64
            });
            let times = [
                inner.attached_at.get(),
                inner.detached_at.get(),
                segment.changed_at.get(),
            ];
            let (permissions, last_user) = (segment.permissions.get(), inner.last_user.get());
            call.memory.write(
                address,
                &Status {
                    permissions,
                    size: inner.size,
                    times,
                    creator: inner.creator,
                    last_user,
                    attachments,
                    unused: [0; 2],
                },
            )
        }
        // No page is ever swapped.
        SHM_LOCK | SHM_UNLOCK => segment.check_owner(&call.credentials()),
        _ => Err(Errno::EINVAL),
    }?;
    Ok(if command >= SHM_STAT { id } else { 0 })
}
