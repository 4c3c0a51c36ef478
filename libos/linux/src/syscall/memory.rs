//! The calls on a process's address space.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::ops::Range;

use libos_core::{Access, PAGE, Rights, USER_END};
use libos_memory::{
    Area, AreaFlags, Destination, Mapping, MemoryObject, Placement, page_end, page_start,
};
use libos_task::{Errno, Result, ensure, scheduler};
use libos_vfs::{Durability, Inode, OpenFile};
use linux_raw_sys::general::{
    CAP_IPC_LOCK, MADV_COLD, MADV_DODUMP, MADV_DOFORK, MADV_DONTDUMP, MADV_DONTFORK, MADV_DONTNEED,
    MADV_FREE, MADV_KEEPONFORK, MADV_NORMAL, MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE,
    MADV_RANDOM, MADV_REMOVE, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_WIPEONFORK, MAP_32BIT,
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_GROWSDOWN, MAP_HUGETLB, MAP_LOCKED,
    MAP_POPULATE, MAP_PRIVATE, MAP_SHARED, MAP_SHARED_VALIDATE, MAP_SYNC, MAP_TYPE, MCL_CURRENT,
    MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT, MREMAP_FIXED, MREMAP_MAYMOVE, MS_ASYNC, MS_INVALIDATE,
    MS_SYNC, PROT_GROWSDOWN, RLIMIT_MEMLOCK,
};

use crate::call::{Call, Fd};
use crate::fs;

/// Whole pages from an aligned address. Past the end of a process's addresses, it is `beyond`.
fn pages(start: u64, length: usize, beyond: Errno) -> Result<Range<u64>> {
    ensure(start.is_multiple_of(PAGE), Errno::EINVAL)?;
    let end = start
        .checked_add(length as u64)
        .and_then(page_end)
        .filter(|&end| end <= USER_END);
    Ok(start..end.ok_or(beyond)?)
}

/// Like `pages`, and they must all be mapped.
fn mapped_pages(call: &Call, start: u64, length: usize) -> Result<Range<u64>> {
    let range = pages(start, length, Errno::ENOMEM)?;
    ensure(
        range.is_empty() || call.memory.is_covered(&range),
        Errno::ENOMEM,
    )
    .map(|()| range)
}

/// The areas in `range`, cut to it.
fn areas_in<'a>(
    call: &'a Call,
    range: &Range<u64>,
) -> impl Iterator<Item = (Area, Range<u64>)> + use<'a> {
    let Range { start, end } = *range;
    let areas = core::iter::successors(call.memory.next_area(start), |area| {
        call.memory.next_area(area.end)
    });
    areas
        .take_while(move |area| area.start < end && start < end)
        .map(move |area| (area.clone(), area.start.max(start)..area.end.min(end)))
}

pub fn brk(call: &mut Call, address: u64) -> Result<u64> {
    Ok(call.memory.set_break(address))
}

fn file_mapping(open: &OpenFile, rights: Rights, is_shared: bool) -> Result<Rc<Mapping>> {
    let (flags, wants_write) = (
        open.flags.get(),
        is_shared && rights.contains(Rights::WRITE),
    );
    ensure(
        flags.may_read() && (flags.may_write() || !wants_write),
        Errno::EACCES,
    )?;
    let (object, may_write) = (
        open.inode.object().ok_or(Errno::ENODEV)?,
        open.inode.check_not_write_sealed(),
    );
    if wants_write {
        may_write?;
    }
    let max_rights = if is_shared && !(flags.may_write() && may_write.is_ok()) {
        Rights::all() - Rights::WRITE
    } else {
        Rights::all()
    };
    open.inode.touch_accessed();
    let inode = open.inode.clone();
    let mapping = Mapping::new(object.clone(), is_shared, max_rights, Some(inode.clone()));
    if is_shared {
        mapping
            .on_write
            .get_or_init(|| Box::new(move || inode.touch_modified()));
    }
    Ok(mapping)
}

/// Faults in what it can of an area.
fn populate(call: &Call, area: &Area, range: Range<u64>) {
    let access = if area.rights.contains(Rights::WRITE) && !area.is_shared() {
        Access::Write
    } else {
        Access::Read
    };
    let _ = call.memory.populate(range, access);
}

fn check_may_lock(call: &Call, size: u64, error: Errno) -> Result {
    let (limit, is_exempt) = (
        call.process.limit(RLIMIT_MEMLOCK).soft,
        call.is_capable(CAP_IPC_LOCK),
    );
    ensure(is_exempt || limit > 0, Errno::EPERM)?;
    ensure(is_exempt || size <= limit, error)
}

pub fn mmap(
    call: &mut Call,
    address: u64,
    length: usize,
    protection: u32,
    flags: u32,
    fd: Fd,
    offset: i64,
) -> Result<u64> {
    let (has, offset, rights) = (
        |flag: u32| flags & flag != 0,
        offset as u64,
        Rights::from_bits_truncate(protection as u8),
    );
    ensure(offset.is_multiple_of(PAGE), Errno::EINVAL)?;
    let open = (!has(MAP_ANONYMOUS))
        .then(|| call.file(fd))
        .transpose()?
        .filter(|open| !fs::is_zero_device(open));
    ensure(
        length > 0
            && matches!(
                flags & MAP_TYPE,
                MAP_SHARED | MAP_PRIVATE | MAP_SHARED_VALIDATE
            ),
        Errno::EINVAL,
    )?;
    ensure(
        flags & MAP_TYPE != MAP_SHARED_VALIDATE || !has(MAP_SYNC),
        Errno::EOPNOTSUPP,
    )?;
    ensure(
        !has(MAP_HUGETLB),
        if open.is_some() {
            Errno::EINVAL
        } else {
            Errno::ENOMEM
        },
    )?;
    ensure(
        !has(MAP_FIXED | MAP_FIXED_NOREPLACE) || address.is_multiple_of(PAGE),
        Errno::EINVAL,
    )?;
    let placement = match () {
        () if has(MAP_FIXED_NOREPLACE) => Placement::FixedIfFree(address),
        () if has(MAP_FIXED) => Placement::Fixed(address),
        () if has(MAP_32BIT) => Placement::Low,
        () => Placement::Near(page_start(address)),
    };
    let range = call
        .memory
        .place(page_end(length as u64).ok_or(Errno::ENOMEM)?, placement)?;
    let mut area = Area::anonymous(range.clone(), rights);
    if let Some(open) = open {
        ensure(
            offset <= MemoryObject::MAX_SIZE - area.size(),
            Errno::EOVERFLOW,
        )?;
        (area.mapping, area.offset) = (Some(file_mapping(&open, rights, has(MAP_SHARED))?), offset);
    } else if has(MAP_SHARED) {
        area.mapping = Some(Mapping::new(
            MemoryObject::new(area.size()),
            true,
            Rights::all(),
            Some(Rc::new("/dev/zero (deleted)")),
        ));
    }
    ensure(!has(MAP_GROWSDOWN) || area.mapping.is_none(), Errno::EINVAL)?;
    area.flags.set(AreaFlags::GROWS_DOWN, has(MAP_GROWSDOWN));
    if has(MAP_LOCKED) || call.process.locks_new_areas.get() {
        check_may_lock(call, area.size(), Errno::EAGAIN)?;
        area.flags |= AreaFlags::LOCKED;
    }
    call.memory.map(area.clone())?;
    if has(MAP_POPULATE | MAP_LOCKED) {
        populate(call, &area, range);
    }
    Ok(area.start)
}

pub fn munmap(call: &mut Call, address: u64, length: usize) -> Result {
    ensure(length > 0, Errno::EINVAL)?;
    call.memory.unmap(pages(address, length, Errno::EINVAL)?)
}

pub fn mprotect(call: &mut Call, address: u64, length: usize, protection: u32) -> Result {
    let mut range = pages(address, length, Errno::ENOMEM)?;
    let rights = u8::try_from(protection & !PROT_GROWSDOWN)
        .ok()
        .and_then(Rights::from_bits)
        .ok_or(Errno::EINVAL)?;
    if range.is_empty() {
        return Ok(());
    }
    if protection & PROT_GROWSDOWN != 0 {
        let area = call.memory.area_at(address).ok_or(Errno::ENOMEM)?;
        range.start = ensure(area.flags.contains(AreaFlags::GROWS_DOWN), Errno::EINVAL)
            .map(|()| area.start)?;
    }
    call.memory.protect(range, rights)
}

pub fn mremap(
    call: &mut Call,
    address: u64,
    old_length: usize,
    length: usize,
    flags: u32,
    target: u64,
) -> Result<u64> {
    const MOVE_TO: u32 = MREMAP_MAYMOVE | MREMAP_FIXED;
    let destination = match flags {
        0 => Destination::InPlace,
        MREMAP_MAYMOVE => Destination::InPlaceOrAnywhere,
        MOVE_TO if target.is_multiple_of(PAGE) => Destination::Fixed(target),
        _ => return Err(Errno::EINVAL),
    };
    ensure(length > 0, Errno::EINVAL)?;
    call.memory.remap(
        pages(address, old_length, Errno::EFAULT)?,
        pages(0, length, Errno::ENOMEM)?.end,
        destination,
    )
}

fn remove_backing(area: &Area, part: Range<u64>) -> Result {
    let mapping = area
        .mapping
        .as_ref()
        .filter(|_| !area.flags.contains(AreaFlags::LOCKED))
        .ok_or(Errno::EINVAL)?;
    ensure(
        mapping.is_shared && mapping.max_rights.contains(Rights::WRITE),
        Errno::EACCES,
    )?;
    mapping
        .origin
        .as_ref()
        .and_then(|origin| origin.downcast_ref::<Inode>())
        .map_or(Ok(()), Inode::check_not_write_sealed)?;
    mapping
        .object
        .punch_hole(area.page_index(part.start) * PAGE..area.page_index(part.end) * PAGE)
}

pub fn madvise(call: &mut Call, address: u64, length: usize, advice: i32) -> Result {
    let (range, advice) = (pages(address, length, Errno::ENOMEM)?, advice as u32);
    let set_flag = |flag: AreaFlags, value: bool| {
        call.memory.change_areas(range.clone(), |area| {
            ensure(
                flag != AreaFlags::WIPE_ON_FORK || area.mapping.is_none(),
                Errno::EINVAL,
            )
            .map(|()| area.flags.set(flag, value))
        })
    };
    match advice {
        MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_DONTDUMP
        | MADV_DODUMP | MADV_COLD | MADV_PAGEOUT => {}
        MADV_DONTFORK | MADV_DOFORK => set_flag(AreaFlags::DONT_FORK, advice == MADV_DONTFORK)?,
        MADV_WIPEONFORK | MADV_KEEPONFORK => {
            set_flag(AreaFlags::WIPE_ON_FORK, advice == MADV_WIPEONFORK)?
        }
        MADV_POPULATE_READ | MADV_POPULATE_WRITE => {
            call.memory.populate(
                mapped_pages(call, address, length)?,
                if advice == MADV_POPULATE_READ {
                    Access::Read
                } else {
                    Access::Write
                },
            )?;
        }
        MADV_DONTNEED | MADV_FREE => areas_in(call, &range).try_for_each(|(area, part)| {
            ensure(
                !area.flags.contains(AreaFlags::LOCKED)
                    && (advice == MADV_DONTNEED || area.mapping.is_none()),
                Errno::EINVAL,
            )
            .map(|()| call.memory.table.unmap(part))
        })?,
        MADV_REMOVE => {
            areas_in(call, &range).try_for_each(|(area, part)| remove_backing(&area, part))?
        }
        // So too without huge pages or merging in Linux.
        _ => return Err(Errno::EINVAL),
    }
    mapped_pages(call, address, length).map(drop)
}

/// A shared mapping is the file's own pages, so only those of a volume need writing.
pub fn msync(call: &mut Call, address: u64, length: usize, flags: u32) -> Result {
    ensure(
        flags & !(MS_ASYNC | MS_INVALIDATE | MS_SYNC) == 0
            && flags & (MS_ASYNC | MS_SYNC) != MS_ASYNC | MS_SYNC,
        Errno::EINVAL,
    )?;
    let range = mapped_pages(call, address, length)?;
    ensure(
        flags & MS_INVALIDATE == 0
            || areas_in(call, &range).all(|(area, _)| !area.flags.contains(AreaFlags::LOCKED)),
        Errno::EBUSY,
    )?;
    if cfg!(feature = "volumes") && flags & MS_SYNC != 0 {
        for (area, _) in areas_in(call, &range).filter(|(area, _)| area.is_shared()) {
            let origin = area.mapping.and_then(|mapping| mapping.origin.clone());
            if let Some(inode) = origin.and_then(|origin| origin.downcast::<Inode>().ok()) {
                inode.sync(Durability::Data)?;
            }
        }
    }
    Ok(())
}

pub fn mincore(call: &mut Call, address: u64, length: usize, vector: u64) -> Result {
    let pages = mapped_pages(call, address, length)?.step_by(PAGE as usize);
    (0..).zip(pages).try_for_each(|(index, page)| {
        call.memory.write(
            vector.wrapping_add(index),
            &u8::from(call.memory.is_resident(page)),
        )
    })
}

fn set_locked(call: &Call, range: Range<u64>, is_locked: bool, populates: bool) -> Result {
    if populates {
        areas_in(call, &range).for_each(|(area, part)| populate(call, &area, part));
    }
    call.memory.change_areas(range, |area| {
        area.flags.set(AreaFlags::LOCKED, is_locked);
        Ok(())
    })
}

fn touched_pages(call: &Call, address: u64, length: usize) -> Result<Range<u64>> {
    mapped_pages(
        call,
        page_start(address),
        length.saturating_add((address % PAGE) as usize),
    )
}

pub fn mlock2(call: &mut Call, address: u64, length: usize, flags: u32) -> Result {
    ensure(flags & !MLOCK_ONFAULT == 0, Errno::EINVAL)?;
    check_may_lock(call, length as u64, Errno::ENOMEM)?;
    set_locked(
        call,
        touched_pages(call, address, length)?,
        true,
        flags == 0,
    )
}

pub fn mlock(call: &mut Call, address: u64, length: usize) -> Result {
    mlock2(call, address, length, 0)
}

pub fn munlock(call: &mut Call, address: u64, length: usize) -> Result {
    set_locked(call, touched_pages(call, address, length)?, false, false)
}

/// It faults nothing in: a runtime's reserved addresses would fill the EPC.
pub fn mlockall(call: &mut Call, flags: u32) -> Result {
    ensure(
        flags & (MCL_CURRENT | MCL_FUTURE) != 0
            && flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0,
        Errno::EINVAL,
    )?;
    check_may_lock(
        call,
        if flags & MCL_CURRENT != 0 {
            call.memory.size()
        } else {
            0
        },
        Errno::ENOMEM,
    )?;
    call.process.locks_new_areas.set(flags & MCL_FUTURE != 0);
    call.memory
        .areas()
        .filter(|_| flags & MCL_CURRENT != 0)
        .try_for_each(|area| set_locked(call, area.range(), true, false))
}

pub fn munlockall(call: &mut Call) -> Result {
    call.process.locks_new_areas.set(false);
    call.memory
        .areas()
        .try_for_each(|area| set_locked(call, area.range(), false, false))
}

/// A TLB shootdown makes each vCPU that runs the process serialize, and the host cannot fake one.
pub fn membarrier(call: &mut Call, command: u32, flags: u32) -> Result<u32> {
    const PRIVATE: [u32; 2] = [1 << 3, 1 << 5];
    const REGISTER: [u32; 2] = [1 << 4, 1 << 6];
    ensure(flags == 0, Errno::EINVAL)?;
    match command {
        0 => Ok(PRIVATE.iter().chain(&REGISTER).sum()),
        _ if REGISTER.contains(&command) => Ok(0),
        _ if PRIVATE.contains(&command) => {
            if scheduler::statistics().0 > 1 {
                call.memory.table.serialize();
            }
            Ok(0)
        }
        _ => Err(Errno::EINVAL),
    }
}
