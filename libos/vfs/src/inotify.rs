//! `inotify`. It tells of changes inside the enclave, and of none on the host.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_memory::{AddressSpace, Buffer};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use linux_raw_sys::general::{
    IN_ALL_EVENTS, IN_DELETE_SELF, IN_IGNORED, IN_ISDIR, IN_MASK_ADD, IN_MASK_CREATE, IN_MOVE_SELF,
    IN_ONESHOT, IN_Q_OVERFLOW,
};
use linux_raw_sys::ioctl::FIONREAD;
use zerocopy::IntoBytes;

use crate::{File, Inode, Kind, Name, OpenFile, Seeking};

const MAX_QUEUED: usize = 16_384;
const HEADER: usize = 16;

kernel_local! {
    static WATCH_COUNT: Cell<usize> = Cell::new(0);
}

#[derive(PartialEq, Eq)]
struct Event {
    watch: i32,
    mask: u32,
    cookie: u32,
    name: Option<Name>,
}

impl Event {
    fn size(&self) -> usize {
        HEADER
            + self
                .name
                .as_ref()
                .map_or(0, |name| (name.len() + 1).next_multiple_of(HEADER))
    }
}

struct Watch {
    instance: Weak<Shared>,
    number: i32,
    mask: Cell<u32>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCH_COUNT.update(|count| count - 1);
    }
}

#[derive(Default)]
struct Shared {
    watches: RefCell<BTreeMap<i32, Rc<Watch>>>,
    last_number: Cell<i32>,
    events: RefCell<VecDeque<Event>>,
    queue: WaitQueue,
}

impl Shared {
    fn push(&self, event: Event) {
        let mut events = self.events.borrow_mut();
        let growth = if events.len() == events.capacity() {
            2 * events.len() * size_of::<Event>()
        } else {
            0
        };
        if events.len() < MAX_QUEUED && libos_core::heap::reserve(growth).is_ok() {
            if events.back() != Some(&event) {
                events.push_back(event);
            }
        } else if let Some(last) = events.back_mut() {
            *last = Event {
                watch: -1,
                mask: IN_Q_OVERFLOW,
                cookie: 0,
                name: None,
            };
        }
        drop(events);
        self.queue.wake(Events::READABLE);
    }

    fn remove(&self, number: i32) -> Result {
        self.watches
            .borrow_mut()
            .remove(&number)
            .ok_or(Errno::EINVAL)?;
        self.push(Event {
            watch: number,
            mask: IN_IGNORED,
            cookie: 0,
            name: None,
        });
        Ok(())
    }
}

/// Those on one inode.
#[derive(Default)]
pub(crate) struct Watches(RefCell<Vec<Weak<Watch>>>);

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.0
            .borrow()
            .iter()
            .all(|watch| watch.strong_count() == 0)
    }

    fn for_each(&self, mut visit: impl FnMut(&Watch, &Shared)) {
        self.0.borrow_mut().retain(|watch| {
            let Some((instance, watch)) = watch
                .upgrade()
                .and_then(|watch| Some((watch.instance.upgrade()?, watch)))
            else {
                return false;
            };
            visit(&watch, &instance);
            true
        });
    }

    fn report(&self, mask: u32, cookie: u32, name: Option<&Name>) {
        self.for_each(|watch, instance| {
            if watch.mask.get() & mask & IN_ALL_EVENTS != 0 {
                instance.push(Event {
                    watch: watch.number,
                    mask,
                    cookie,
                    name: name.cloned(),
                });
                if watch.mask.get() & IN_ONESHOT != 0 {
                    let _ = instance.remove(watch.number);
                }
            }
        });
    }

    pub fn inode_deleted(&self) {
        self.report(IN_DELETE_SELF, 0, None);
        self.for_each(|watch, instance| _ = instance.remove(watch.number));
    }
}

impl Inode {
    fn directory_bit(&self) -> u32 {
        if self.kind == Kind::Directory {
            IN_ISDIR
        } else {
            0
        }
    }

    pub(crate) fn notify_self(&self, mask: u32) {
        if let Some(extras) = self.extras.get() {
            extras.watches.report(
                if mask == IN_MOVE_SELF {
                    mask
                } else {
                    mask | self.directory_bit()
                },
                0,
                None,
            );
        }
    }

    pub(crate) fn notify_of_child(&self, child: &Self, name: &Name, mask: u32, cookie: u32) {
        if let Some(extras) = self.extras.get() {
            extras
                .watches
                .report(mask | child.directory_bit(), cookie, Some(name));
        }
    }

    /// Tells the watches on its directory, and on itself.
    #[inline]
    pub fn notify(&self, mask: u32) {
        if WATCH_COUNT.get() > 0 {
            if let Some((parent, name)) = self.parent().zip(self.name()) {
                parent.notify_of_child(self, &name, mask, 0);
            }
            self.notify_self(mask);
        }
    }
}

#[derive(Default)]
pub struct Inotify(Rc<Shared>);

impl Inotify {
    pub fn add_watch(&self, inode: &Inode, mask: u32) -> Result<i32> {
        let mut watches = inode.extras().watches.0.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        if let Some(watch) = watches
            .iter()
            .filter_map(Weak::upgrade)
            .find(|watch| watch.instance.as_ptr() == Rc::as_ptr(&self.0))
        {
            ensure(mask & IN_MASK_CREATE == 0, Errno::EEXIST)?;
            watch.mask.update(|old| {
                if mask & IN_MASK_ADD != 0 {
                    old | mask
                } else {
                    mask
                }
            });
            return Ok(watch.number);
        }
        let number = self
            .0
            .last_number
            .get()
            .checked_add(1)
            .ok_or(Errno::ENOSPC)?;
        self.0.last_number.set(number);
        WATCH_COUNT.update(|count| count + 1);
        let watch = Rc::new(Watch {
            instance: Rc::downgrade(&self.0),
            number,
            mask: Cell::new(mask),
        });
        watches.push(Rc::downgrade(&watch));
        self.0.watches.borrow_mut().insert(number, watch);
        Ok(number)
    }

    pub fn remove_watch(&self, number: i32) -> Result {
        self.0.remove(number)
    }
}

impl File for Inotify {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let mut events = self.0.events.borrow_mut();
        loop {
            let event = events.front().ok_or(Errno::EAGAIN)?;
            ensure(event.size() <= buffer.remaining(), Errno::EINVAL)?;
            let mut bytes = [
                event.watch as u32,
                event.mask,
                event.cookie,
                (event.size() - HEADER) as u32,
            ]
            .as_bytes()
            .to_vec();
            bytes.extend_from_slice(event.name.as_deref().unwrap_or_default());
            bytes.resize(event.size(), 0);
            buffer.put_bytes(&bytes)?;
            events.pop_front();
        }
    }

    fn poll(&self) -> Events {
        if self.0.events.borrow().is_empty() {
            Events::empty()
        } else {
            Events::READABLE
        }
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Ignored
    }

    fn ioctl(&self, request: u32, argument: u64, memory: &AddressSpace) -> Result<usize> {
        ensure(request == FIONREAD, Errno::ENOTTY)?;
        let size: usize = self.0.events.borrow().iter().map(Event::size).sum();
        memory.write(argument, &(size as u32)).map(|()| 0)
    }
}
