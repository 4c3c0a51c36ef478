//! The Enclave Page Cache (EPC), and the map that says who owns each page of it (the EPCM).
//!
//! An EPCM entry is two words. The first holds the page's whole [`State`] and a lock bit, so one
//! compare-and-swap both checks a state and locks the page in it. Nobody waits for that lock.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use motte_abi::PAGE_SIZE;
use motte_abi::sgx::Rights;
use motte_x86::{FRAME_MASK, Format, LinearAddr, PhysAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::atomic::{AtomicU64, Frame};
use crate::checks::{HypercallError, Result, require_valid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Free = 0,
    /// On its way to or from an owner.
    Claimed = 1,
    Secs = 2,
    Tcs = 3,
    Regular = 4,
    /// Donated for the owner's page tables.
    Table = 5,
    /// On its way out of an enclave.
    Trim = 6,
}

/// The first word of an EPCM entry; the second is the page's linear address.
///
/// Bits 0-2 hold the rights, 3 is `LOCKED`, 4-7 hold the kind, 8-11 are flags, 12-51 address the
/// owner's SECS, and 52-54 hold the rights that Linux withholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State(u64);

impl State {
    const FREE: Self = Self::new(Kind::Free, PhysAddr(0), Rights::empty());
    const CLAIMED: Self = Self::new(Kind::Claimed, PhysAddr(0), Rights::empty());
    /// On a TCS, a thread is inside; on a SECS, a request is working on the enclave; on any
    /// other page, its state is being changed.
    const LOCKED: u64 = 1 << 3;
    /// Added by EAUG, and not yet accepted.
    pub const PENDING: u64 = 1 << 8;
    /// Changed by EMODT, and not yet accepted.
    pub const MODIFIED: u64 = 1 << 9;
    /// The enclave has restricted its rights, and another of its threads may still have the old ones.
    pub const UNTRACKED: u64 = 1 << 10;
    /// The enclave allows EMODT.
    pub const CONSENT: u64 = 1 << 11;
    const RIGHTS: u64 = Rights::all().bits() as u64;
    const WITHHELD_SHIFT: u32 = 52;

    pub const fn new(kind: Kind, owner: PhysAddr, rights: Rights) -> Self {
        Self(owner.0 | (kind as u64) << 4 | rights.bits() as u64)
    }

    pub const fn is(self, kind: Kind) -> bool {
        self.0 >> 4 & 0xf == kind as u64
    }

    pub const fn owner(self) -> PhysAddr {
        PhysAddr(self.0 & FRAME_MASK)
    }

    pub const fn rights(self) -> Rights {
        Rights::from_bits_truncate(self.0 as u8)
    }

    /// What the process's page table would deny on SGX hardware.
    pub const fn withheld(self) -> Rights {
        Rights::from_bits_truncate((self.0 >> Self::WITHHELD_SHIFT) as u8)
    }

    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// Whether the enclave has accepted it as it is.
    pub const fn is_accepted(self) -> bool {
        !self.has(Self::PENDING | Self::MODIFIED)
    }

    /// What the enclave may do with the page now.
    pub const fn granted(self) -> Rights {
        if self.is_accepted() {
            self.rights().difference(self.withheld())
        } else {
            Rights::empty()
        }
    }

    pub const fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    pub const fn without(self, flags: u64) -> Self {
        Self(self.0 & !flags)
    }

    pub const fn with_rights(self, rights: Rights) -> Self {
        self.without(Self::RIGHTS).with(rights.bits() as u64)
    }

    pub const fn withholding(self, rights: Rights) -> Self {
        self.without(Self::RIGHTS << Self::WITHHELD_SHIFT)
            .with((rights.bits() as u64) << Self::WITHHELD_SHIFT)
    }

    /// All but the owner, for a page that leaves the EPC.
    pub const fn to_sealed(self) -> u64 {
        self.unlocked().0 & !FRAME_MASK
    }

    /// `sealed` must be authentic.
    pub const fn from_sealed(sealed: u64, owner: PhysAddr) -> Self {
        Self(sealed | owner.0)
    }

    pub const fn is_locked(self) -> bool {
        self.has(Self::LOCKED)
    }

    pub const fn unlocked(self) -> Self {
        self.without(Self::LOCKED)
    }
}

pub struct Epc<'a> {
    base: PhysAddr,
    frames: &'a [Frame],
    epcm: &'a [[AtomicU64; 2]],
    used: AtomicU64,
    /// SME's C-bit, which is part of a page's address wherever the hardware reads it, and nowhere else.
    pub encryption_bit: u64,
    /// How the hardware reads the page table of an enclave that runs as a guest.
    pub(crate) nested_format: Format,
}

impl<'a> Epc<'a> {
    /// `frames` start at `base`, and may hold anything. `epcm` is zero.
    pub fn new(base: PhysAddr, frames: &'a [Frame], epcm: &'a [Frame], format: Format) -> Self {
        Self {
            base,
            frames,
            epcm: &epcm.as_flattened().as_chunks().0[..frames.len()],
            used: AtomicU64::new(0),
            encryption_bit: 0,
            nested_format: format,
        }
    }

    pub(crate) fn free_pages(&self) -> u64 {
        self.frames.len() as u64 - self.used.load(Relaxed)
    }

    /// The only way from an address to a page.
    pub(crate) fn page(&self, physical: PhysAddr) -> Option<EpcPage<'a>> {
        // An unaligned address gets high bits, and so falls out of range too.
        let index = physical.0.wrapping_sub(self.base.0).rotate_right(12) as usize;
        Some(EpcPage {
            physical,
            frame: self.frames.get(index)?,
            entry: self.epcm.get(index)?,
        })
    }

    /// The page that a page-table entry names.
    pub(crate) fn page_in_entry(&self, entry: u64) -> Option<EpcPage<'a>> {
        self.page(PhysAddr(entry & FRAME_MASK & !self.encryption_bit))
    }

    /// Takes a free page, which the caller must overwrite and `assign`.
    pub(crate) fn claim(&self, physical: PhysAddr) -> Result<EpcPage<'a>> {
        let page = self.page(physical).ok_or(HypercallError::INVALID)?;
        require_valid(page.change(State::FREE, State::CLAIMED))?;
        self.used.fetch_add(1, Relaxed);
        Ok(page)
    }

    /// Pages in use come first, since a watchdog may cut this short. The zeros of a page that
    /// was freed may still be in another socket's cache, so those are written again too.
    pub(crate) fn wipe(&self, zero: impl Fn(&[Frame]), write_back: impl FnOnce()) {
        let wipe_those = |are_free: bool| {
            for (frame, [state, _]) in self.frames.iter().zip(self.epcm) {
                if (State(state.load(Relaxed)) == State::FREE) == are_free {
                    zero(core::slice::from_ref(frame));
                }
            }
        };
        wipe_those(false);
        write_back();
        wipe_those(true);
        let entries = self.epcm.as_flattened().iter();
        entries.for_each(|word| word.store(0, Relaxed));
        self.used.store(0, Relaxed);
    }

    /// Wipes and frees a page that the caller has locked.
    pub(crate) fn release(&self, page: EpcPage<'a>) {
        page.zero();
        self.used.fetch_sub(1, Relaxed);
        page.assign(State::FREE, LinearAddr(0));
    }
}

/// Shows that an address is that of a page of the EPC, but not who owns the page.
#[derive(Clone, Copy)]
pub(crate) struct EpcPage<'a> {
    pub physical: PhysAddr,
    pub frame: &'a Frame,
    entry: &'a [AtomicU64; 2],
}

/// The place of a `T` in a SECS or TCS page.
pub(crate) struct Slot<T>(usize, PhantomData<T>);

impl<T> Slot<T> {
    pub const fn at(offset: usize) -> Self {
        assert!(offset.is_multiple_of(8) && offset + size_of::<T>() <= PAGE_SIZE);
        Self(offset, PhantomData)
    }

    pub const fn end(self) -> usize {
        self.0 + size_of::<T>()
    }
}

impl<'a> EpcPage<'a> {
    pub fn state(self) -> State {
        State(self.entry[0].load(Acquire))
    }

    pub fn linear_address(self) -> LinearAddr {
        LinearAddr(self.entry[1].load(Relaxed))
    }

    /// Gives a claimed or locked page its state, and unlocks it.
    pub fn assign(self, state: State, linear_address: LinearAddr) {
        self.entry[1].store(linear_address.0, Relaxed);
        self.entry[0].store(state.unlocked().0, Release);
    }

    /// Locks the page, if it is unlocked and still in `state`.
    pub fn try_lock(self, state: State) -> bool {
        self.change(state.unlocked(), State(state.0 | State::LOCKED))
    }

    /// A plain store is enough, since nobody else writes the entry of a locked page.
    pub fn unlock(self) {
        self.entry[0].store(self.state().unlocked().0, Release);
    }

    fn change(self, from: State, to: State) -> bool {
        self.entry[0]
            .compare_exchange(from.0, to.0, Acquire, Relaxed)
            .is_ok()
    }

    pub fn zero(self) {
        for word in self.frame {
            word.store(0, Relaxed);
        }
    }

    pub fn word(self, slot: Slot<u64>) -> &'a AtomicU64 {
        &self.frame[slot.0 / 8]
    }

    pub fn get<T: FromBytes + IntoBytes>(self, slot: Slot<T>) -> T {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        let mut value = T::new_zeroed();
        let words = &self.frame[slot.0 / 8..][..size_of::<T>() / 8];
        for (bytes, word) in value.as_mut_bytes().as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
        value
    }

    pub fn set<T: IntoBytes + Immutable>(self, slot: Slot<T>, value: &T) {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        let words = &self.frame[slot.0 / 8..][..size_of::<T>() / 8];
        for (bytes, word) in value.as_bytes().as_chunks().0.iter().zip(words) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
    }
}
