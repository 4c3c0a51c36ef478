//! The signals that a thread or a process has been sent, and has not taken.

use alloc::collections::VecDeque;
use core::cell::{Cell, RefCell};

use libos_memory::frames;
use libos_task::{Errno, Result, ensure};

use super::{SignalInfo, SignalSet};

#[derive(Default)]
pub struct Pending {
    set: Cell<SignalSet>,
    queue: RefCell<VecDeque<SignalInfo>>,
}

impl Pending {
    #[inline]
    pub fn set(&self) -> SignalSet {
        self.set.get()
    }

    pub fn has_from_timer(&self, timer: i32) -> bool {
        self.queue
            .borrow()
            .iter()
            .any(|info| info.timer() == Some(timer))
    }

    /// A standard signal that is pending already is dropped. So is a real-time one beyond `limit`, unless
    /// its sender can be told.
    pub(super) fn add(&self, info: SignalInfo, limit: u64) -> Result {
        let (mut queue, is_pending) = (self.queue.borrow_mut(), self.set().contains(info.signal));
        if info.signal.is_realtime() && info.timer().is_none() {
            let growth = if queue.len() == queue.capacity() {
                2 * queue.len() * size_of::<SignalInfo>()
            } else {
                0
            };
            let has_room = (queue.len() as u64) < limit && frames::reserve(growth).is_ok();
            ensure(has_room || info.code >= 0, Errno::EAGAIN)?;
            if !has_room && is_pending {
                return Ok(());
            }
        } else if is_pending && info.timer().is_none() {
            return Ok(());
        }
        queue.push_back(info);
        self.set.update(|set| set | info.signal.into());
        Ok(())
    }

    pub(super) fn take(&self, wanted: SignalSet) -> Option<SignalInfo> {
        let candidates = self.set() & wanted;
        let signal = (candidates & SignalSet::SYNCHRONOUS)
            .first()
            .or(candidates.first())?;
        let mut queue = self.queue.borrow_mut();
        let index = queue.iter().position(|info| info.signal == signal)?;
        let info = queue.remove(index);
        if !queue.range(index..).any(|info| info.signal == signal) {
            self.set.update(|set| set - signal.into());
        }
        info
    }

    pub(super) fn discard_from_timer(&self, timer: i32) {
        let mut queue = self.queue.borrow_mut();
        queue.retain(|info| info.timer() != Some(timer));
        self.set.set(
            queue
                .iter()
                .fold(SignalSet::NONE, |set, info| set | info.signal.into()),
        );
    }

    pub(super) fn discard(&self, signals: SignalSet) {
        if !(self.set() & signals).is_empty() {
            self.queue
                .borrow_mut()
                .retain(|info| !signals.contains(info.signal));
            self.set.update(|set| set - signals);
        }
    }
}
