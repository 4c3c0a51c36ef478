//! What the monitor keeps in a SECS page, and the locks around it.

use core::mem::offset_of;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use motte_abi::settings::ReportedSettings;
use motte_abi::sgx::ErrorCode;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::atomic::AtomicU64;
use crate::epc::{Epc, EpcPage, Kind, PAGE, Slot, State};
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
    /// A page table is gone, or a page that had to stay, so the rest can only be removed.
    Dismantled = 2,
}

pub(crate) const SHAPE: Slot<Shape> = Slot::at(0);
pub(crate) const ID: Slot<u64> = Slot::at(offset_of!(Shape, id));
pub(crate) const BASE: Slot<u64> = Slot::at(offset_of!(Shape, base));
const SIZE: Slot<u64> = Slot::at(offset_of!(Shape, size));
const PHASE: Slot<u64> = Slot::at(SHAPE.end());
/// The entry that points to the page map.
pub(crate) const ROOT: Slot<u64> = Slot::at(PHASE.end());
/// Rises whenever a page or a right is taken away.
const GENERATION: Slot<u64> = Slot::at(ROOT.end());
/// The threads inside, `CLOSED` and `PAUSED`.
const ACTIVITY: Slot<u64> = Slot::at(GENERATION.end());
/// How many pages of its range are in the EPC, and how many outside.
pub(crate) const CHILDREN: Slot<u64> = Slot::at(ACTIVITY.end());
pub(crate) const EVICTED: Slot<u64> = Slot::at(CHILDREN.end());
/// How many pages were donated to it.
pub(crate) const TABLES: Slot<u64> = Slot::at(EVICTED.end());
/// The donated pages not yet in use, linked through their first words.
pub(crate) const SPARE_HEAD: Slot<u64> = Slot::at(TABLES.end());
pub(crate) const SPARE_COUNT: Slot<u64> = Slot::at(SPARE_HEAD.end());
pub(crate) const MEASURER: Slot<Measurer> = Slot::at(SPARE_COUNT.end());
pub(crate) const IDENTITY: Slot<Identity> = Slot::at(MEASURER.end());
/// For each set of rights, the bits of a page-table entry that grant it. Zero until EINIT.
pub(crate) const GRANTS: Slot<[u64; 8]> = Slot::at(IDENTITY.end());

/// A mapping is being taken away.
const CLOSED: u64 = 1 << 63;
/// Linux is bringing the threads out.
const PAUSED: u64 = 1 << 62;

/// An enclave's SECS. It means something only while the holder has its lock, or has taken a seat.
#[derive(Clone, Copy)]
pub(crate) struct Enclave<'a> {
    pub epc: &'a Epc<'a>,
    pub secs: EpcPage<'a>,
}

impl<'a> Enclave<'a> {
    pub fn is(self, phase: Phase) -> bool {
        self.secs.word(PHASE).load(Acquire) == phase as u64
    }

    /// False before EINIT.
    pub fn is_resident(self) -> bool {
        self.secs.get(SHAPE).settings.resident != 0
    }

    /// The offset of `address` in the enclave's range, if it lies there.
    #[inline]
    pub fn offset(self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.secs.get(BASE))).filter(|&at| at < self.secs.get(SIZE))
    }

    pub fn threads_inside(self) -> u64 {
        self.secs.word(ACTIVITY).load(Relaxed) & !(CLOSED | PAUSED)
    }

    /// Counts a thread in, unless pages are being changed. No page goes while it is inside.
    #[inline]
    pub fn admit(self) -> bool {
        let one_more = |activity| (activity < PAUSED).then(|| activity + 1);
        let activity = self.secs.word(ACTIVITY);
        activity.fetch_update(Acquire, Relaxed, one_more).is_ok()
    }

    /// Shuts out further threads, if just `inside` of them are in.
    pub fn close(self, inside: u64) -> Option<Closed<'a>> {
        let close = |activity| (activity & !PAUSED == inside).then_some(activity | CLOSED);
        let activity = self.secs.word(ACTIVITY);
        let closed = activity.fetch_update(Acquire, Relaxed, close);
        closed.ok().map(|_| Closed(activity))
    }

    /// Whoever reads a generation also sees every change that led to it.
    #[inline]
    pub fn generation(self) -> u64 {
        self.secs.word(GENERATION).load(Acquire)
    }

    /// Each CPU compares the generation as it enters, and then drops its translations.
    pub fn outdate_translations(self) {
        self.secs.word(GENERATION).fetch_add(1, Release);
    }

    pub fn dismiss(self) {
        self.secs.word(ACTIVITY).fetch_sub(1, Release);
    }
}

/// No thread enters while it exists.
pub(crate) struct Closed<'a>(&'a AtomicU64);

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.fetch_and(!CLOSED, Release);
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

    /// For requests that use the page map.
    pub fn intact(epc: &'a Epc<'a>, secs: u64) -> Result<Self, Failure> {
        let enclave = Self::new(epc, secs)?;
        require(!enclave.is(Phase::Dismantled), Failure::INVALID)?;
        Ok(enclave)
    }

    /// The offset of the page at `address`.
    pub fn page_offset(&self, address: u64) -> Result<u64, Failure> {
        self.offset(address)
            .filter(|offset| offset.is_multiple_of(PAGE))
            .ok_or(Failure::INVALID)
    }

    pub fn advance(&self, phase: Phase) {
        self.secs.word(PHASE).store(phase as u64, Release);
    }

    pub fn pause(&self, paused: bool) {
        let activity = self.secs.word(ACTIVITY);
        if paused {
            activity.fetch_or(PAUSED, Relaxed);
        } else {
            activity.fetch_and(!PAUSED, Relaxed);
        }
    }

    /// Runs `change` with no thread inside and `page` held, if that is still in `state`. No
    /// translation from before is used again.
    pub fn revoke<T>(
        &self,
        page: EpcPage,
        state: State,
        change: impl FnOnce() -> T,
    ) -> Result<T, Failure> {
        let active = Failure::Sgx(ErrorCode::EnclaveActive);
        let _closed = self.close(0).ok_or(active)?;
        // A thread holds its TCS a little before it is counted in.
        require(page.hold(state), active)?;
        self.outdate_translations();
        Ok(change())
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
