//! Futexes. They never leave the enclave, so the host sees neither threads nor locks.

use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::SeqCst;

use libos_core::{PAGE, kernel_local};
use libos_memory::AddressSpace;
use libos_task::{Errno, Result, Task, ensure};
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

use crate::process::{Pid, Process, Thread};

const BUCKETS: usize = 256;
pub const ANY_BITS: u32 = u32::MAX;

/// An address space and an address, or a shared object and an offset. The ids of address spaces are far
/// below any object's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u64, u64);

impl Key {
    #[inline]
    pub fn new(memory: &AddressSpace, address: u64, is_private: bool) -> Result<Self> {
        ensure(address.is_multiple_of(4), Errno::EINVAL)?;
        if is_private {
            return Ok(Self(memory.id, address));
        }
        let area = memory.area_at(address).ok_or(Errno::EFAULT)?;
        Ok(
            match area.mapping.as_ref().filter(|mapping| mapping.is_shared) {
                Some(mapping) => Self(
                    Rc::as_ptr(&mapping.object).addr() as u64,
                    area.offset + (address - area.start),
                ),
                None => Self(memory.id, address),
            },
        )
    }

    #[inline]
    fn bucket(self) -> &'static RefCell<VecDeque<Weak<Waiter>>> {
        let hash = (self.0 ^ self.1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2());
        &WAITERS[hash as usize]
    }
}

kernel_local! {
    /// In each, the highest real-time priority first, and then by arrival.
    static WAITERS: [RefCell<VecDeque<Weak<Waiter>>>; BUCKETS] = [const { RefCell::new(VecDeque::new()) }; _];
}

/// A thread's place in a queue. Dropping it leaves the queue.
pub struct Waiter {
    /// `None` once it has been woken.
    key: Cell<Option<Key>>,
    bits: u32,
    task: Rc<Task>,
    tid: Pid,
    process: Rc<Process>,
}

impl Waiter {
    #[inline]
    pub fn enqueue(thread: &Thread, key: Key, bits: u32) -> Rc<Self> {
        let waiter = Rc::new(Self {
            key: Cell::new(None),
            bits,
            task: thread.task.clone(),
            tid: thread.tid.get(),
            process: thread.process.clone(),
        });
        waiter.move_to(key);
        waiter
    }

    #[inline]
    fn move_to(self: &Rc<Self>, key: Key) {
        self.key.set(Some(key));
        let (mut bucket, priority) = (key.bucket().borrow_mut(), self.task.priority.get().realtime);
        let is_lower = |other: &Weak<Self>| {
            other
                .upgrade()
                .is_some_and(|other| other.task.priority.get().realtime < priority)
        };
        match (priority > 0)
            .then(|| bucket.iter().position(is_lower))
            .flatten()
        {
            Some(index) => bucket.insert(index, Rc::downgrade(self)),
            None => bucket.push_back(Rc::downgrade(self)),
        }
    }

    #[inline]
    pub fn was_woken(&self) -> bool {
        self.key.get().is_none()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(key) = self.key.get() {
            key.bucket()
                .borrow_mut()
                .retain(|waiter| waiter.strong_count() > 0);
        }
    }
}

/// Takes the first waiter for `key` with any of `bits` out of its queue.
#[inline]
fn dequeue(key: Key, bits: u32) -> Option<Rc<Waiter>> {
    let mut bucket = key.bucket().borrow_mut();
    let matching = |(index, waiter): (usize, &Weak<Waiter>)| {
        Some((
            index,
            waiter
                .upgrade()
                .filter(|waiter| waiter.key.get() == Some(key) && waiter.bits & bits != 0)?,
        ))
    };
    let (index, waiter) = bucket.iter().enumerate().find_map(matching)?;
    bucket.remove(index);
    waiter.key.set(None);
    Some(waiter)
}

/// Returns how many it has woken. A stopped thread is woken too but does not count, since it cannot act on it.
#[inline]
pub fn wake(key: Key, count: usize, bits: u32) -> usize {
    let woken = core::iter::from_fn(|| dequeue(key, bits)).inspect(|waiter| waiter.task.wake());
    woken
        .filter(|waiter| !waiter.process.is_stopped())
        .take(count)
        .count()
}

/// Returns how many it has moved.
pub fn requeue(from: Key, to: Key, count: usize) -> usize {
    let waiting = from
        .bucket()
        .borrow()
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|waiter| waiter.key.get() == Some(from))
        .count();
    core::iter::from_fn(|| dequeue(from, ANY_BITS))
        .take(count.min(waiting))
        .map(|waiter| waiter.move_to(to))
        .count()
}

/// Changes the word atomically, unless `change` gives `None`, and returns what it was.
pub fn update(
    memory: &AddressSpace,
    address: u64,
    change: impl FnMut(u32) -> Option<u32>,
) -> Result<u32> {
    ensure(address.is_multiple_of(4), Errno::EINVAL)?;
    let result = memory
        .frame_to_write(address)?
        .word((address % PAGE) as usize)
        .fetch_update(SeqCst, SeqCst, change);
    Ok(result.unwrap_or_else(|old| old))
}

/// Gives a lock that names its owner to the first waiter, or frees it. `marks` are added to the word.
pub fn hand_over(memory: &AddressSpace, address: u64, key: Key, marks: u32) -> Result {
    update(memory, address, |_| None)?;
    let next = dequeue(key, ANY_BITS);
    update(memory, address, |_| {
        Some(
            marks
                | next
                    .as_ref()
                    .map_or(0, |next| next.tid as u32 | FUTEX_WAITERS),
        )
    })?;
    next.inspect(|next| next.task.wake());
    Ok(())
}

/// For a robust lock of a thread that is ending. The lowest bit of `entry` marks priority inheritance.
fn release(
    thread: &Thread,
    memory: &AddressSpace,
    entry: u64,
    offset: u64,
    is_in_transition: bool,
) -> Result {
    let (address, inherits) = ((entry & !1).wrapping_add(offset), entry & 1 != 0);
    let is_own = |word: u32| word & FUTEX_TID_MASK == thread.tid.get() as u32;
    let old = update(memory, address, |word| {
        is_own(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED)
    })?;
    let key = Key::new(memory, address, false)?;
    if is_own(old) && inherits && old & FUTEX_WAITERS != 0 {
        hand_over(memory, address, key, FUTEX_OWNER_DIED)?;
    } else if !inherits
        && ((is_own(old) && old & FUTEX_WAITERS != 0)
            || (is_in_transition && old & FUTEX_TID_MASK == 0))
    {
        wake(key, 1, ANY_BITS);
    }
    Ok(())
}

fn release_robust_list(thread: &Thread, memory: &AddressSpace, head: u64) -> Result {
    let [mut entry, offset, in_transition]: [u64; 3] = memory.read(head)?;
    for _ in 0..ROBUST_LIST_LIMIT {
        if entry & !1 == head {
            break;
        }
        let next = memory.read(entry & !1);
        if entry & !1 != in_transition & !1 {
            release(thread, memory, entry, offset, false)?;
        }
        entry = next?;
    }
    if in_transition == 0 {
        Ok(())
    } else {
        release(thread, memory, in_transition, offset, true)
    }
}

/// For a thread that leaves its memory: frees its robust locks, and wakes whoever joins it.
pub fn release_all(thread: &Thread, memory: &Rc<AddressSpace>) {
    let (head, tid_address) = (thread.robust_list.take(), thread.tid_address.take());
    if head != 0 {
        let _ = release_robust_list(thread, memory, head);
    }
    // The process, the vCPU and the caller have a reference each. Without another user, nobody would see the word.
    let is_seen = thread.process.threads.borrow().len() > 1 || Rc::strong_count(memory) > 3;
    if tid_address != 0 && is_seen && memory.write(tid_address, &0u32).is_ok() {
        let _ = Key::new(memory, tid_address, false).map(|key| wake(key, 1, ANY_BITS));
    }
}
