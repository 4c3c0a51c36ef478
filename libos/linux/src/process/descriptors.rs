//! A table of file descriptors.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_memory::frames;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{OpenFile, OpenFlags};

/// Linux's `nr_open`.
pub const MAX_DESCRIPTORS: u64 = 1 << 20;

#[derive(Clone)]
pub struct Descriptor {
    pub open: Rc<OpenFile>,
    pub is_cloexec: bool,
}

#[derive(Default)]
pub struct Descriptors {
    slots: RefCell<Vec<Option<Descriptor>>>,
    /// A bit for each slot in use, so that finding a free one stays cheap among thousands.
    used: RefCell<Vec<u64>>,
    /// No word of `used` below this has a free slot.
    first_with_room: Cell<usize>,
}

impl Descriptors {
    #[inline]
    pub fn file(&self, number: i32) -> Result<Rc<OpenFile>> {
        match self.slots.borrow().get(number as usize) {
            Some(Some(descriptor)) => Ok(descriptor.open.clone()),
            _ => Err(Errno::EBADF),
        }
    }

    pub fn get(&self, number: i32) -> Result<Descriptor> {
        self.slots
            .borrow()
            .get(number as usize)
            .cloned()
            .flatten()
            .ok_or(Errno::EBADF)
    }

    /// No descriptor is as high as this.
    pub fn end(&self) -> i32 {
        self.slots.borrow().len() as i32
    }

    /// Makes room for a descriptor with this number.
    pub fn make_room(&self, number: i32) -> Result {
        if number >= self.end() {
            let size = (number as usize + 1).next_power_of_two().max(64);
            frames::reserve(size * (size_of::<Descriptor>() + 1))?;
            let mut slots = self.slots.borrow_mut();
            let more = size - slots.len();
            slots.reserve_exact(more);
            slots.resize(size, None);
            self.used.borrow_mut().resize(size / 64, 0);
        }
        Ok(())
    }

    /// The lowest free number from `lowest` on, for which there is then room.
    pub fn free(&self, lowest: i32, limit: i32) -> Result<i32> {
        let (used, lowest) = (self.used.borrow(), lowest as usize);
        while used.get(self.first_with_room.get()) == Some(&u64::MAX) {
            self.first_with_room.update(|index| index + 1);
        }
        let word = |index: usize| {
            used.get(index).unwrap_or(&0)
                | if index == lowest / 64 {
                    (1 << (lowest % 64)) - 1
                } else {
                    0
                }
        };
        let mut index = self.first_with_room.get().max(lowest / 64);
        while word(index) == u64::MAX {
            index += 1;
        }
        let number = index * 64 + word(index).trailing_ones() as usize;
        ensure(number < limit as usize, Errno::EMFILE)?;
        drop(used);
        self.make_room(number as i32).map(|()| number as i32)
    }

    /// There must be room for it. It closes what had that number.
    pub fn set(&self, number: i32, descriptor: Descriptor) {
        self.used.borrow_mut()[number as usize / 64] |= 1 << (number % 64);
        let old = self.slots.borrow_mut()[number as usize].replace(descriptor);
        self.release(old);
    }

    pub fn set_cloexec(&self, number: i32, is_cloexec: bool) -> Result {
        let mut slots = self.slots.borrow_mut();
        let descriptor = slots
            .get_mut(number as usize)
            .and_then(Option::as_mut)
            .ok_or(Errno::EBADF)?;
        descriptor.is_cloexec = is_cloexec;
        Ok(())
    }

    pub fn close(&self, number: i32) -> Result {
        let old = self
            .slots
            .borrow_mut()
            .get_mut(number as usize)
            .and_then(Option::take)
            .ok_or(Errno::EBADF)?;
        self.used.borrow_mut()[number as usize / 64] &= !(1 << (number % 64));
        self.first_with_room
            .update(|index| index.min(number as usize / 64));
        self.release(Some(old));
        Ok(())
    }

    /// Closing any descriptor of a file releases the process's locks on it.
    fn release(&self, descriptor: Option<Descriptor>) {
        if let Some(Descriptor { open, .. }) =
            descriptor.filter(|descriptor| !descriptor.open.has(OpenFlags::PATH))
        {
            open.inode.unlock_all(self.lock_owner());
        }
    }

    pub fn lock_owner(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    pub fn close_on_exec(&self) {
        for number in 0..self.end() {
            if self.slots.borrow()[number as usize]
                .as_ref()
                .is_some_and(|descriptor| descriptor.is_cloexec)
            {
                let _ = self.close(number);
            }
        }
    }

    pub fn fork(&self) -> Result<Self> {
        let words = self
            .used
            .borrow()
            .iter()
            .rposition(|&word| word != 0)
            .map_or(0, |last| last + 1);
        frames::reserve(words * 64 * (size_of::<Descriptor>() + 1))?;
        let (slots, used) = (
            self.slots.borrow()[..words * 64].to_vec(),
            self.used.borrow()[..words].to_vec(),
        );
        Ok(Self {
            slots: slots.into(),
            used: used.into(),
            first_with_room: Cell::new(0),
        })
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        self.slots
            .take()
            .into_iter()
            .for_each(|descriptor| self.release(descriptor));
    }
}
