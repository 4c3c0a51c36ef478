//! What each request and leaf should do, written from the rules and not from the monitor's code.

use std::collections::{BTreeMap, BTreeSet};

use motte_abi::sgx::{PageType, Rights};

use crate::rig::{BASE, EPC, PAGE, PAGES, RW, SIZE, SSA};

/// `secs`, `frame` and `target` are physical addresses, and `address` a linear one.
#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
pub enum Step {
    Create { target: u64 },
    Donate { secs: u64, target: u64 },
    Add { secs: u64, target: u64, address: u64, kind: PageType, rights: Rights },
    Init { secs: u64, resident: bool },
    Remove { frame: u64 },
    Pause { secs: u64, paused: bool },
    Augment { secs: u64, target: u64, address: u64 },
    Restrict { frame: u64, kept: Rights },
    Retype { frame: u64, kind: PageType },
    Withhold { frame: u64, rights: Rights },
    Evict { frame: u64 },
    /// With the ciphertext of the run's `eviction`th eviction.
    Reload { secs: u64, target: u64, address: u64, eviction: usize },
    Enter { frame: u64 },
    /// These are done by the thread that is inside through the TCS at `frame`.
    Leave { frame: u64 },
    Accept { frame: u64, address: u64, kind: PageType, rights: Rights, pending: bool },
    Extend { frame: u64, address: u64, rights: Rights },
    Protect { frame: u64, address: u64, rights: Rights, consent: bool },
    AcceptPages { frame: u64, address: u64, count: u64, kind: PageType, rights: Rights },
    EnableSyscall { frame: u64, entry: u64, cr3: u64 },
    SetUpcall { frame: u64, vector: u64 },
    RequestFlush { frame: u64, address: u64 },
    /// Succeeds if the thread of the TCS at `address` has no old translation.
    QueryFlush { frame: u64, address: u64 },
    /// Succeeds if the thread has to flush before it runs on.
    TakeFlush { frame: u64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// Its frame, or the eviction that took it.
    pub place: Result<u64, usize>,
    pub kind: PageType,
    pub rights: Rights,
    pub pending: bool,
    withheld: Rights,
    modified: bool,
    consent: bool,
    untracked: bool,
    must_flush: bool,
}

impl Page {
    fn new(frame: u64, kind: PageType, rights: Rights) -> Self {
        Self {
            place: Ok(frame),
            kind,
            rights: if kind == PageType::Reg {
                rights
            } else {
                Rights::empty()
            },
            pending: false,
            withheld: Rights::empty(),
            modified: false,
            consent: false,
            untracked: false,
            must_flush: false,
        }
    }

    fn is(&self, kind: PageType) -> bool {
        self.kind == kind && self.place.is_ok() && !self.pending && !self.modified
    }

    pub fn awaits_acceptance(&self) -> bool {
        self.pending || self.modified
    }

    pub fn granted(&self) -> Rights {
        match self.is(PageType::Reg) {
            true => self.rights - self.withheld,
            false => Rights::empty(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Enclave {
    pub pages: BTreeMap<u64, Page>,
    tables: BTreeSet<u64>,
    /// The tables that it has put to use, by level and index.
    linked: BTreeSet<(u32, u64)>,
    /// The TCSs that threads are inside through.
    threads: BTreeSet<u64>,
    initialized: bool,
    dismantled: bool,
    resident: bool,
    paused: bool,
}

fn need(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn is_legal(rights: Rights) -> bool {
    rights & RW != Rights::WRITE
}

impl Enclave {
    fn is_building(&self) -> bool {
        !self.initialized && !self.dismantled
    }

    fn is_running(&self) -> bool {
        self.initialized && !self.dismantled
    }

    fn insert(&mut self, address: u64, page: Page) -> Option<()> {
        need((BASE..BASE + SIZE).contains(&address) && address.is_multiple_of(PAGE))?;
        let path = [39, 30, 21].map(|shift| (shift, (address - BASE) >> shift));
        self.linked.extend(path);
        need(self.linked.len() <= self.tables.len() && self.pages.insert(address, page).is_none())
    }

    fn ssa_allows(&self, rights: Rights) -> Option<()> {
        need(self.pages.get(&SSA)?.granted().contains(rights))
    }

    fn address_of(&self, frame: u64) -> Option<u64> {
        let found = self.pages.iter().find(|(_, page)| page.place == Ok(frame));
        found.map(|(&address, _)| address)
    }
}

#[derive(Clone, Default)]
pub struct Model {
    pub enclaves: BTreeMap<u64, Enclave>,
    evictions: usize,
}

impl Model {
    /// Whether the step should succeed. If not, nothing changes.
    pub fn take(&mut self, step: Step) -> bool {
        let mut next = self.clone();
        next.apply(step).map(|()| *self = next).is_some()
    }

    fn owner(&self, frame: u64) -> Option<u64> {
        let mut enclaves = self.enclaves.iter();
        let found = enclaves.find(|&(&secs, enclave)| {
            secs == frame || enclave.tables.contains(&frame) || enclave.address_of(frame).is_some()
        });
        found.map(|(&secs, _)| secs)
    }

    fn is_free(&self, frame: u64) -> bool {
        let in_epc = (EPC..EPC + PAGES * PAGE).contains(&frame) && frame.is_multiple_of(PAGE);
        in_epc && self.owner(frame).is_none()
    }

    fn receiver(&mut self, secs: u64, target: u64) -> Option<&mut Enclave> {
        need(self.is_free(target))?;
        self.enclaves
            .get_mut(&secs)
            .filter(|enclave| !enclave.dismantled)
    }

    /// A copy of the owner of a page of an enclave's range, and the page itself.
    fn page(&mut self, frame: u64) -> Option<(Enclave, &mut Page)> {
        let enclave = self.enclaves.get_mut(&self.owner(frame)?)?;
        let address = enclave.address_of(frame)?;
        Some((enclave.clone(), enclave.pages.get_mut(&address)?))
    }

    /// The same for a page that a thread names.
    fn own_page(&mut self, tcs: u64, address: u64) -> Option<(Enclave, &mut Page)> {
        let frame = self.page(tcs)?.0.pages.get(&address)?.place.ok()?;
        self.page(frame)
    }

    fn remove(&mut self, frame: u64) -> Option<()> {
        let Some(secs) = self.owner(frame) else {
            return need(self.is_free(frame));
        };
        let enclave = self.enclaves.get_mut(&secs)?;
        if let Some(address) = enclave.address_of(frame) {
            let page = enclave.pages.remove(&address)?;
            enclave.dismantled |=
                !enclave.initialized || enclave.resident && !page.is(PageType::Trim);
            return need(enclave.threads.is_empty());
        }
        need(enclave.pages.values().all(|page| page.place.is_err()))?;
        enclave.dismantled = true;
        if enclave.tables.remove(&frame) {
            return Some(());
        }
        need(self.enclaves.remove(&secs)?.tables.is_empty())
    }

    fn apply(&mut self, step: Step) -> Option<()> {
        use PageType::{Reg, Tcs, Trim};
        match step {
            Step::Create { target } => {
                need(self.is_free(target))?;
                self.enclaves.insert(target, Enclave::default());
            }
            Step::Donate { secs, target } => {
                self.receiver(secs, target)?.tables.insert(target);
            }
            Step::Add {
                secs,
                target,
                address,
                kind,
                rights,
            } => {
                let enclave = self.receiver(secs, target)?;
                need(enclave.is_building() && (kind == Tcs || kind == Reg && is_legal(rights)))?;
                enclave.insert(address, Page::new(target, kind, rights))?;
            }
            Step::Init { secs, resident } => {
                let enclave = self.enclaves.get_mut(&secs)?;
                need(enclave.is_building())?;
                need(!resident || enclave.pages.values().all(|page| page.place.is_ok()))?;
                (enclave.initialized, enclave.resident) = (true, resident);
            }
            Step::Remove { frame } => self.remove(frame)?,
            Step::Pause { secs, paused } => self.enclaves.get_mut(&secs)?.paused = paused,
            Step::Augment {
                secs,
                target,
                address,
            } => {
                let enclave = self.receiver(secs, target)?;
                need(enclave.is_running())?;
                enclave.insert(
                    address,
                    Page {
                        pending: true,
                        ..Page::new(target, Reg, RW)
                    },
                )?;
            }
            Step::Restrict { frame, kept } => {
                let (enclave, page) = self.page(frame)?;
                need(enclave.is_running() && enclave.threads.is_empty())?;
                need(page.is(Reg) && is_legal(kept))?;
                need(!enclave.resident || kept.is_all())?;
                (page.rights, page.untracked) = (page.rights & kept, false);
            }
            Step::Retype { frame, kind } => {
                let (enclave, page) = self.page(frame)?;
                need(enclave.is_running() && enclave.threads.is_empty())?;
                need(
                    page.is(Reg) && kind == Tcs || (page.is(Reg) || page.is(Tcs)) && kind == Trim,
                )?;
                need(!enclave.resident || page.consent || page.is(Tcs))?;
                *page = Page {
                    modified: true,
                    ..Page::new(frame, kind, RW)
                };
            }
            Step::Withhold { frame, rights } => {
                let (enclave, page) = self.page(frame)?;
                need(enclave.is_running() && !enclave.resident && page.kind == Reg)?;
                need(rights.is_all() || !rights.contains(Rights::READ))?;
                need(enclave.threads.is_empty() || !page.granted().intersects(rights))?;
                page.withheld = rights;
            }
            Step::Evict { frame } => {
                let eviction = self.evictions;
                self.evictions += 1;
                let (enclave, page) = self.page(frame)?;
                need(!enclave.resident && enclave.threads.is_empty() && page.kind != Tcs)?;
                page.place = Err(eviction);
            }
            Step::Reload {
                secs,
                target,
                address,
                eviction,
            } => {
                let page = self.receiver(secs, target)?.pages.get_mut(&address)?;
                need(page.place == Err(eviction))?;
                page.place = Ok(target);
            }
            Step::Enter { frame } => {
                need(self.page(frame)?.1.is(Tcs))?;
                let enclave = self.enclaves.get_mut(&self.owner(frame)?)?;
                need(enclave.is_running() && !enclave.paused && enclave.threads.insert(frame))?;
                enclave.ssa_allows(Rights::WRITE)?;
            }
            Step::Leave { frame } => {
                need(
                    self.enclaves
                        .get_mut(&self.owner(frame)?)?
                        .threads
                        .remove(&frame),
                )?;
            }
            Step::Accept {
                frame,
                address,
                kind,
                rights,
                pending,
            } => {
                let (enclave, page) = self.own_page(frame, address)?;
                enclave.ssa_allows(Rights::READ)?;
                need((page.kind, page.rights, page.pending) == (kind, rights, pending))?;
                need(page.modified == (kind != Reg) && !page.untracked)?;
                (page.pending, page.modified) = (false, false);
            }
            Step::Extend {
                frame,
                address,
                rights,
            } => {
                let (enclave, page) = self.own_page(frame, address)?;
                enclave.ssa_allows(Rights::READ)?;
                page.rights |= rights;
                need(page.is(Reg) && is_legal(page.rights))?;
            }
            Step::Protect {
                frame,
                address,
                rights,
                consent,
            } => {
                let (enclave, page) = self.own_page(frame, address)?;
                need(page.is(Reg) && is_legal(rights))?;
                page.untracked |= enclave.threads.len() > 1 && !rights.contains(page.rights);
                (page.rights, page.consent) = (rights, consent);
            }
            Step::AcceptPages {
                frame,
                address,
                count,
                kind,
                rights,
            } => {
                need(kind == Reg && is_legal(rights) || kind == Trim && rights.is_empty())?;
                for index in 0..count {
                    let (_, page) = self.own_page(frame, address + index * PAGE)?;
                    need(page.kind == kind && page.awaits_acceptance())?;
                    (page.rights, page.pending, page.modified) = (rights, false, false);
                }
            }
            Step::EnableSyscall { entry, cr3, .. } => {
                need(entry != 0 && matches!(entry >> 47, 0 | 0x1_ffff) && cr3 & 0xfff == 0)?;
            }
            Step::SetUpcall { vector, .. } => need(vector == 0 || (32..256).contains(&vector))?,
            Step::RequestFlush { frame, address } => {
                let (_, page) = self.own_page(frame, address)?;
                need(page.is(Tcs))?;
                page.must_flush = true;
            }
            Step::QueryFlush { frame, address } => {
                let (enclave, page) = self.own_page(frame, address)?;
                let other = page.place.ok()?;
                let runs_on = other != frame && enclave.threads.contains(&other);
                need(page.is(Tcs) && !(page.must_flush && runs_on))?;
            }
            Step::TakeFlush { frame } => need(std::mem::take(&mut self.page(frame)?.1.must_flush))?,
        }
        Some(())
    }
}
