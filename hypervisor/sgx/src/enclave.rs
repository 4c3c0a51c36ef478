//! What the monitor keeps in a SECS page, and the locks around it.

use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use motte_abi::settings::ReportedSettings;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::epc::{Epc, EpcPage, Kind, Slot};
use crate::keys::Identity;
use crate::measure::Measurer;
use crate::{Failure, require};

/// What running an enclave needs to know of it. It is fixed by EINIT.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    /// Never used twice, unlike the SECS's address.
    pub id: u64,
    pub base: u64,
    pub size: u64,
    /// The linear address of the marshalling buffer.
    pub buffer: u64,
    pub buffer_size: u64,
    pub xfrm: u64,
    /// In pages.
    pub ssa_frame_size: u32,
    pub settings: ReportedSettings,
}

impl Shape {
    /// The offset of `address` in the enclave's range, if it lies there.
    pub fn offset(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.base)).filter(|&offset| offset < self.size)
    }

    /// Where the buffer lies in the enclave's page map: above the largest enclave, and
    /// aligned like its linear address so that whole tables can be linked.
    pub fn buffer_offset(&self) -> u64 {
        (1 << motte_abi::sgx::Secs::MAX_SIZE_LOG2) + self.buffer % (1 << 30)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Building = 0,
    Initialized = 1,
    /// A page table is gone, so the rest can only be removed.
    Dismantled = 2,
}

pub(crate) const SHAPE: Slot<Shape> = Slot::at(0);
const PHASE: Slot<u64> = Slot::at(SHAPE.end());
/// The entry that points to the page map.
pub(crate) const ROOT: Slot<u64> = Slot::at(PHASE.end());
/// Rises whenever a mapping is taken away.
pub(crate) const GENERATION: Slot<u64> = Slot::at(ROOT.end());
/// The threads inside, and `CLOSED`.
const ACTIVITY: Slot<u64> = Slot::at(GENERATION.end());
/// How many regular and TCS pages the enclave has.
pub(crate) const CHILDREN: Slot<u64> = Slot::at(ACTIVITY.end());
/// How many pages were donated to it.
pub(crate) const TABLES: Slot<u64> = Slot::at(CHILDREN.end());
/// The donated pages not yet in use, linked through their first words.
pub(crate) const SPARE_HEAD: Slot<u64> = Slot::at(TABLES.end());
pub(crate) const SPARE_COUNT: Slot<u64> = Slot::at(SPARE_HEAD.end());
pub(crate) const MEASURER: Slot<Measurer> = Slot::at(SPARE_COUNT.end());
pub(crate) const IDENTITY: Slot<Identity> = Slot::at(MEASURER.end());

const CLOSED: u64 = 1 << 63;

/// An enclave whose SECS cannot go away: the holder has its lock, or one of its TCSs.
#[derive(Clone, Copy)]
pub(crate) struct Enclave<'a> {
    pub epc: &'a Epc<'a>,
    pub secs: EpcPage<'a>,
}

impl Enclave<'_> {
    pub fn is(self, phase: Phase) -> bool {
        self.secs.word(PHASE).load(Acquire) == phase as u64
    }

    pub fn threads_inside(self) -> u64 {
        self.secs.word(ACTIVITY).load(Relaxed) & !CLOSED
    }

    /// Counts a thread in, unless a page is being removed. No page goes while it is inside.
    pub fn admit(self) -> bool {
        let admitted = self.secs.word(ACTIVITY).fetch_add(1, Acquire) & CLOSED == 0;
        if !admitted {
            self.dismiss();
        }
        admitted
    }

    pub fn dismiss(self) {
        self.secs.word(ACTIVITY).fetch_sub(1, Release);
    }
}

/// The right to change an enclave. Nobody waits for it: a second request fails as busy.
pub(crate) struct Locked<'a>(Enclave<'a>);

impl<'a> Locked<'a> {
    pub fn new(epc: &'a Epc<'a>, secs: u64) -> Result<Self, Failure> {
        let secs = epc.page(secs).ok_or(Failure::INVALID)?;
        let state = secs.state();
        require(state.is(Kind::Secs), Failure::INVALID)?;
        require(secs.hold(state), Failure::BUSY)?;
        Ok(Self(Enclave { epc, secs }))
    }

    pub fn building(epc: &'a Epc<'a>, secs: u64) -> Result<Self, Failure> {
        let enclave = Self::new(epc, secs)?;
        require(enclave.is(Phase::Building), Failure::INVALID)?;
        Ok(enclave)
    }

    pub fn advance(&self, phase: Phase) {
        self.secs.word(PHASE).store(phase as u64, Release);
    }

    /// Runs `revoke` with no thread inside, or returns `None`. Each CPU compares the
    /// generation before it next enters, so no translation from before is used again.
    pub fn revoke<T>(&self, revoke: impl FnOnce() -> T) -> Option<T> {
        let activity = self.secs.word(ACTIVITY);
        activity.compare_exchange(0, CLOSED, AcqRel, Relaxed).ok()?;
        let result = revoke();
        self.secs.word(GENERATION).fetch_add(1, Relaxed);
        activity.fetch_and(!CLOSED, Release);
        Some(result)
    }

    /// Frees the SECS, and the lock with it.
    pub fn destroy(self) {
        let enclave = core::mem::ManuallyDrop::new(self);
        enclave.epc.release(enclave.secs);
    }
}

impl<'a> Deref for Locked<'a> {
    type Target = Enclave<'a>;

    fn deref(&self) -> &Enclave<'a> {
        &self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.secs.let_go();
    }
}
