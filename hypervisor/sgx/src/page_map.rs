//! An enclave's page map: three levels of tables, indexed by the offset in the enclave.
//!
//! The hardware walks these very tables, as the lower levels of a nested table or, for a
//! HU-enclave, of the host's. Which of them is known only at EINIT, so until then a leaf
//! holds just its frame and its rights, in bits that every format ignores.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::hypercall::Error;
use motte_abi::sgx::Rights;
use motte_abi::x86::FRAME_MASK;

use crate::enclave::{Enclave, Locked, ROOT, SPARE_COUNT, SPARE_HEAD, TABLES};
use crate::epc::{EpcPage, Kind, State};
use crate::{Failure, require};

/// Present, writable and user; or, to EPT, readable, writable and executable.
const TABLE: u64 = 0b111;
const OCCUPIED: u64 = 1 << 11;
const RIGHTS_SHIFT: u32 = 52;
const LEVELS: u32 = 3;

fn index(offset: u64, level: u32) -> usize {
    (offset >> (3 + 9 * level)) as usize % 512
}

impl<'a> Enclave<'a> {
    #[inline]
    fn below(self, entry: &AtomicU64) -> Option<EpcPage<'a>> {
        Some(entry.load(Relaxed))
            .filter(|&entry| entry != 0)
            .and_then(|entry| self.epc.page(entry & FRAME_MASK))
    }

    /// The lowest entry on the way to `offset`, and how many tables are missing below it.
    #[inline]
    fn walk(self, offset: u64) -> (&'a AtomicU64, u32) {
        let mut entry = self.secs.word(ROOT);
        for level in (1..=LEVELS).rev() {
            match self.below(entry) {
                Some(table) => entry = &table.frame[index(offset, level)],
                None => return (entry, level),
            }
        }
        (entry, 0)
    }

    #[inline]
    pub fn page_at(self, offset: u64) -> Option<EpcPage<'a>> {
        self.below(self.walk(offset).0)
    }
}

impl<'a> Locked<'a> {
    pub fn add_spare(&self, page: EpcPage<'a>) {
        page.zero();
        page.frame[0].store(
            self.secs
                .word(SPARE_HEAD)
                .swap(page.physical | TABLE, Relaxed),
            Relaxed,
        );
        page.assign(
            State::new(Kind::Table, self.secs.physical, Rights::empty()),
            0,
        );
        self.secs.word(SPARE_COUNT).fetch_add(1, Relaxed);
        self.secs.word(TABLES).fetch_add(1, Relaxed);
    }

    /// Checks that `map` can succeed.
    pub fn reserve(&self, offset: u64) -> Result<(), Failure> {
        let (entry, missing) = self.walk(offset);
        require(entry.load(Relaxed) == 0, Failure::INVALID)?;
        require(
            u64::from(missing) <= self.secs.get(SPARE_COUNT),
            Failure::Request(Error::NeedPage),
        )
    }

    pub fn map(&self, offset: u64, frame: u64, rights: Rights) {
        let head = self.secs.word(SPARE_HEAD);
        let (mut entry, missing) = self.walk(offset);
        for level in (1..=missing).rev() {
            let table = self.below(head).expect("the tables were reserved");
            entry.store(head.swap(table.frame[0].swap(0, Relaxed), Relaxed), Relaxed);
            self.secs.word(SPARE_COUNT).fetch_sub(1, Relaxed);
            entry = &table.frame[index(offset, level)];
        }
        entry.store(
            frame | OCCUPIED | u64::from(rights.bits()) << RIGHTS_SHIFT,
            Relaxed,
        );
    }

    pub fn unmap(&self, offset: u64) {
        self.walk(offset).0.store(0, Relaxed);
    }

    /// Adds to each leaf the bits that grant its rights.
    pub fn activate(&self, grant: &impl Fn(Rights) -> u64) {
        self.activate_below(self.secs.word(ROOT), LEVELS, grant);
    }

    fn activate_below(&self, entry: &AtomicU64, level: u32, grant: &impl Fn(Rights) -> u64) {
        if level == 0 {
            let leaf = entry.load(Relaxed);
            let rights = Rights::from_bits_truncate((leaf >> RIGHTS_SHIFT) as u8);
            if !rights.is_empty() {
                entry.store(leaf | grant(rights), Relaxed);
            }
        } else if let Some(table) = self.below(entry) {
            for entry in table.frame {
                self.activate_below(entry, level - 1, grant);
            }
        }
    }
}
