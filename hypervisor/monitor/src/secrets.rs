//! The machine's keys, from the launch until the monitor stops.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use motte_sgx::{Keys, RootKey, SECURITY_VERSION};
use spin::RwLock;

pub struct Secrets {
    keys: RwLock<Option<Keys>>,
    /// Set once every CPU is under the monitor.
    is_guarded: AtomicBool,
}

fn random_key() -> Option<RootKey> {
    let mut key = RootKey::default();
    for bytes in key.as_chunks_mut().0 {
        *bytes = motte_hal::random()?.to_le_bytes();
    }
    Some(key)
}

impl Secrets {
    /// Keys that last for this launch only.
    pub fn random() -> Option<Self> {
        let mut roots = [RootKey::default(); SECURITY_VERSION as usize];
        for root in &mut roots {
            *root = random_key()?;
        }
        Some(Self {
            keys: RwLock::new(Some(Keys::new(roots, random_key()?))),
            is_guarded: AtomicBool::new(false),
        })
    }

    pub fn mark_guarded(&self) {
        self.is_guarded.store(true, Release);
    }

    pub fn is_guarded(&self) -> bool {
        self.is_guarded.load(Acquire)
    }

    /// `None` once the keys are wiped.
    pub fn with_keys<T>(&self, work: impl FnOnce(&Keys) -> T) -> Option<T> {
        self.keys.read().as_ref().map(work)
    }

    pub fn wipe(&self) {
        *self.keys.write() = None;
    }

    pub fn is_wiped(&self) -> bool {
        self.keys.read().is_none()
    }
}
