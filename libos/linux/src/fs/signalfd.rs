//! `signalfd`.

use alloc::rc::Rc;
use core::cell::Cell;

use libos_memory::Buffer;
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{File, OpenFile, Seeking};
use zerocopy::IntoBytes;

use crate::process::{Thread, current};
use crate::signal::{Signal, SignalInfo, SignalSet};

pub struct SignalFd {
    mask: Cell<SignalSet>,
    queue: Rc<WaitQueue>,
}

impl SignalFd {
    pub fn new(mask: SignalSet) -> Self {
        Self {
            mask: Cell::new(mask),
            queue: Rc::default(),
        }
    }

    pub fn set_mask(&self, mask: SignalSet) {
        self.mask.set(mask);
        self.queue.wake(Events::READABLE);
    }

    /// The calling thread, whose signals wake the queue from now on.
    fn reader(&self) -> Option<Rc<Thread>> {
        current().inspect(|thread| thread.process.signals.add_signalfd(&self.queue))
    }
}

/// A `signalfd_siginfo`, in words of 32 bits.
fn encode(info: &SignalInfo) -> [u32; 32] {
    let fields: [u32; 8] = zerocopy::transmute!(info.fields);
    let mut words = [0; 32];
    words[..3].copy_from_slice(&[
        info.signal.number() as u32,
        info.errno as u32,
        info.code as u32,
    ]);
    // Where each of the union's words goes.
    let places: &[usize] = match info.signal {
        _ if info.timer().is_some() => &[6, 8, 12, 13],
        Signal::CHLD if info.code > 0 => &[3, 4, 10, 31, 14, 15],
        Signal::IO if info.code > 0 => &[7, 31, 5],
        signal if info.code > 0 && SignalSet::SYNCHRONOUS.contains(signal) => &[18, 19],
        _ => &[3, 4, 12, 13],
    };
    places
        .iter()
        .zip(fields)
        .for_each(|(&place, field)| words[place] = field);
    // `ssi_int` is the low half of `ssi_ptr`.
    (words[11], words[31]) = (words[12], 0);
    words
}

impl File for SignalFd {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        loop {
            ensure(buffer.remaining() >= size_of::<[u32; 32]>(), Errno::EINVAL)?;
            let info = self
                .reader()
                .and_then(|thread| thread.take_signal(self.mask.get()))
                .ok_or(Errno::EAGAIN)?;
            buffer.put_bytes(encode(&info).as_bytes())?;
        }
    }

    fn poll(&self) -> Events {
        let has_signal = self
            .reader()
            .is_some_and(|thread| !(thread.pending_signals() & self.mask.get()).is_empty());
        if has_signal {
            Events::READABLE
        } else {
            Events::empty()
        }
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Ignored
    }
}
