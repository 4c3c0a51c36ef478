//! `epoll`.
//!
//! An interest observes its file's queue, and joins the ready list when that is woken. Only then is the
//! file polled, so a wait costs as much as there are events, however many files are watched.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};

use libos_memory::frames;
use libos_task::{Errno, Events, Observer, Result, WaitQueue, ensure};
use linux_raw_sys::general::{EPOLLET, EPOLLEXCLUSIVE, EPOLLONESHOT};

use crate::{File, OpenFile, Seeking};

/// How deeply epoll instances can watch each other.
const MAX_DEPTH: usize = 4;
/// Of one instance. With the depth, it bounds the paths that one event takes.
const MAX_WATCHERS: usize = 8;

/// An `epoll_event`.
#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C, packed)]
pub struct Event {
    pub events: u32,
    pub data: u64,
}

struct Interest {
    epoll: Weak<Shared>,
    /// The interest ends with the file's last descriptor.
    file: Weak<OpenFile>,
    /// No events at all once a one-shot interest has fired.
    wanted: Cell<Event>,
    is_ready: Cell<bool>,
}

impl Interest {
    fn mask(&self) -> Events {
        Events::from_bits_retain(self.wanted.get().events & Events::all().bits())
    }

    fn poll(&self) -> Events {
        self.file
            .upgrade()
            .map_or(Events::empty(), |open| open.file.poll() & self.mask())
    }

    fn set(self: Rc<Self>, mut wanted: Event) {
        wanted.events |= (Events::ERROR | Events::HANGUP).bits();
        self.wanted.set(wanted);
        let events = self.poll();
        self.notify(events);
    }
}

impl Observer for Interest {
    fn notify(self: Rc<Self>, events: Events) {
        if let Some(epoll) = self
            .epoll
            .upgrade()
            .filter(|_| events.intersects(self.mask()))
        {
            if !self.is_ready.replace(true) {
                epoll.ready.borrow_mut().push_back(Rc::downgrade(&self));
            }
            epoll.queue.wake(Events::READABLE);
        }
    }
}

/// A descriptor, and the address of its file.
type Key = (i32, usize);

#[derive(Default)]
struct Shared {
    interests: RefCell<BTreeMap<Key, Rc<Interest>>>,
    /// It has room for every interest, so that a wake-up allocates nothing.
    ready: RefCell<VecDeque<Weak<Interest>>>,
    /// The interests in closed files are dropped when there are this many in all.
    next_purge: Cell<usize>,
    /// The longest chain of instances that has ever watched this one.
    depth: Cell<usize>,
    queue: WaitQueue,
}

#[derive(Default)]
pub struct Epoll(Rc<Shared>);

fn key(descriptor: i32, open: &Rc<OpenFile>) -> Key {
    (descriptor, Rc::as_ptr(open).addr())
}

impl Epoll {
    /// Puts this instance at `depth`, and those that it watches below it. Fails if that is too deep, or
    /// leads to `top`.
    fn nest(&self, depth: usize, top: &Self, is_trial: bool) -> Result {
        ensure(
            depth <= MAX_DEPTH && !Rc::ptr_eq(&self.0, &top.0),
            Errno::ELOOP,
        )?;
        if !is_trial {
            self.0.depth.update(|old| old.max(depth));
        }
        let interests = self.0.interests.borrow();
        let mut files = interests
            .values()
            .filter_map(|interest| interest.file.upgrade());
        files.try_for_each(|open| {
            open.downcast::<Self>()
                .map_or(Ok(()), |inner| inner.nest(depth + 1, top, is_trial))
        })
    }

    pub fn add(&self, descriptor: i32, open: &Rc<OpenFile>, wanted: Event) -> Result {
        let queue = open.file.wait_queue().ok_or(Errno::EPERM)?;
        if let Some(inner) = open.downcast::<Self>() {
            ensure(
                wanted.events & EPOLLEXCLUSIVE == 0 && queue.observer_count() < MAX_WATCHERS,
                Errno::EINVAL,
            )?;
            [true, false]
                .into_iter()
                .try_for_each(|is_trial| inner.nest(self.0.depth.get() + 1, self, is_trial))?;
        }
        let mut interests = self.0.interests.borrow_mut();
        ensure(
            !interests.contains_key(&key(descriptor, open)),
            Errno::EEXIST,
        )?;
        if interests.len() >= self.0.next_purge.get() {
            interests.retain(|_, interest| interest.file.strong_count() > 0);
            let (next_purge, mut ready) = (2 * interests.len() + 16, self.0.ready.borrow_mut());
            frames::reserve(next_purge * size_of::<usize>())?;
            ready.retain(|interest| interest.strong_count() > 0);
            let missing = next_purge.saturating_sub(ready.len());
            ready.reserve_exact(missing);
            self.0.next_purge.set(next_purge);
        }
        let (epoll, file) = (Rc::downgrade(&self.0), Rc::downgrade(open));
        let interest = Rc::new(Interest {
            epoll,
            file,
            wanted: Cell::new(wanted),
            is_ready: Cell::new(false),
        });
        queue.observe(Rc::downgrade(&interest) as _)?;
        interests.insert(key(descriptor, open), interest.clone());
        drop(interests);
        interest.set(wanted);
        Ok(())
    }

    pub fn modify(&self, descriptor: i32, open: &Rc<OpenFile>, wanted: Event) -> Result {
        let interest = self
            .0
            .interests
            .borrow()
            .get(&key(descriptor, open))
            .cloned()
            .ok_or(Errno::ENOENT)?;
        ensure(
            (wanted.events | interest.wanted.get().events) & EPOLLEXCLUSIVE == 0,
            Errno::EINVAL,
        )?;
        interest.set(wanted);
        Ok(())
    }

    pub fn remove(&self, descriptor: i32, open: &Rc<OpenFile>) -> Result {
        let interest = self
            .0
            .interests
            .borrow_mut()
            .remove(&key(descriptor, open))
            .ok_or(Errno::ENOENT)?;
        // Usually it is among the last.
        let mut ready = self.0.ready.borrow_mut();
        if interest.is_ready.get()
            && let Some(index) = ready
                .iter()
                .rposition(|entry| entry.as_ptr() == Rc::as_ptr(&interest))
        {
            ready.remove(index);
        }
        Ok(())
    }

    /// Gives `report` up to `limit` events with their indexes, and returns how many.
    #[inline]
    pub fn collect(
        &self,
        limit: usize,
        mut report: impl FnMut(usize, Event) -> Result,
    ) -> Result<usize> {
        let (candidates, mut count) = (self.0.ready.borrow().len(), 0);
        for _ in 0..candidates {
            if count == limit {
                break;
            }
            let Some(interest) = self
                .0
                .ready
                .borrow_mut()
                .pop_front()
                .and_then(|interest| interest.upgrade())
            else {
                continue;
            };
            let (events, wanted) = (interest.poll(), interest.wanted.get());
            if !events.is_empty() {
                if let Err(error) = report(
                    count,
                    Event {
                        events: events.bits(),
                        data: wanted.data,
                    },
                ) {
                    self.0
                        .ready
                        .borrow_mut()
                        .push_front(Rc::downgrade(&interest));
                    return if count > 0 { Ok(count) } else { Err(error) };
                }
                count += 1;
                if wanted.events & EPOLLONESHOT != 0 {
                    interest.wanted.set(Event {
                        events: wanted.events & !Events::all().bits(),
                        ..wanted
                    });
                }
            }
            match !events.is_empty() && wanted.events & (EPOLLET | EPOLLONESHOT) == 0 {
                true => self
                    .0
                    .ready
                    .borrow_mut()
                    .push_back(Rc::downgrade(&interest)),
                false => interest.is_ready.set(false),
            }
        }
        Ok(count)
    }
}

impl File for Epoll {
    fn poll(&self) -> Events {
        let has_events = self
            .0
            .ready
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .any(|interest| !interest.poll().is_empty());
        if has_events {
            Events::READABLE
        } else {
            Events::empty()
        }
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Ignored
    }
}
