//! Turns a string of bytes into hypercalls and leaves, and checks what each does. The seeded
//! test and the fuzzer differ only in where the bytes come from.

mod driver;
mod ledger;
pub mod linux;
mod model;

use std::collections::BTreeMap;

use motte_abi::hypercall::Call;
use motte_abi::sgx::{PageType, Rights};
use motte_sgx::{Epc, Sgx};
use motte_x86::{Format, PhysAddr};

use crate::rig::*;
use driver::{Damage, Driver};
use ledger::{Ledger, Role};
use model::Step;

const FAR: u64 = BASE + SIZE / 2;
const ADDRESSES: [u64; 8] = [CODE, TCS, SSA, DATA, FAR, FAR + PAGE, BASE + SIZE, BASE + 8];
const KINDS: [PageType; 4] = [PageType::Reg, PageType::Tcs, PageType::Trim, PageType::Va];

/// How often each kind of step failed and succeeded.
pub type Counts = BTreeMap<String, [u32; 2]>;

struct Player<'a> {
    bytes: std::slice::Iter<'a, u8>,
    driver: Driver<'a>,
    counts: Option<&'a mut Counts>,
}

/// With `damage`, some requests are malformed too.
pub fn play(bytes: &[u8], damage: bool, counts: Option<&mut Counts>) {
    let mut memory = frames(PAGES, LEFTOVER);
    memory.extend(frames(1, 0));
    let (epc, epcm) = memory.split_at(PAGES as usize);
    let sgx = Sgx::new(
        Epc::new(PhysAddr(EPC), epc, epcm, Format::Ept),
        CAPABILITIES,
    );
    let mut places = vec![None; bytes.len()];
    let driver = Driver::new(&sgx, Ledger::new(&sgx, &memory), &mut places);
    let mut player = Player {
        bytes: bytes.iter(),
        driver,
        counts,
    };
    while player.bytes.len() > 0 {
        match player.byte() {
            0..4 if player.has_room_to_build() => player.build(),
            4..40 if damage => player.damaged_step(),
            _ => player
                .any_step()
                .into_iter()
                .for_each(|step| player.take(step)),
        }
    }
    player.driver.finish();
}

impl Player<'_> {
    fn byte(&mut self) -> u8 {
        self.bytes.next().copied().unwrap_or_default()
    }

    fn seldom(&mut self) -> bool {
        self.byte() >= 224
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices: Vec<T> = choices.into_iter().collect();
        let index = usize::from(self.byte()).checked_rem(choices.len())?;
        Some(choices.swap_remove(index))
    }

    fn rights(&mut self) -> Rights {
        Rights::from_bits_truncate(self.byte())
    }

    /// Mostly a frame in that role, or a free one; sometimes any, or none at all.
    fn frame(&mut self, role: Option<Role>) -> u64 {
        let all = (0..PAGES).map(|index| EPC + index * PAGE);
        let frames = &self.driver.ledger.frames;
        let fits = |frame: &u64| frames.get(frame).map(|&(_, role)| role) == role;
        let mut choices: Vec<u64> = all.clone().filter(fits).collect();
        if choices.is_empty() || self.seldom() {
            choices = all
                .chain([0, EPC - PAGE, EPC + 8, EPC + PAGES * PAGE, u64::MAX])
                .collect();
        }
        self.pick(choices).unwrap()
    }

    /// A step that takes a frame is first tried with one that is not free.
    fn take(&mut self, step: Step) {
        let mut starved = step;
        if let Step::Create { target }
        | Step::Donate { target, .. }
        | Step::Add { target, .. }
        | Step::Augment { target, .. }
        | Step::Reload { target, .. } = &mut starved
        {
            *target = self
                .driver
                .ledger
                .frames
                .keys()
                .next()
                .copied()
                .unwrap_or(0);
            assert!(!self.driver.take(starved));
        }
        let succeeded = self.driver.take(step);
        if let Some(counts) = &mut self.counts {
            let name = format!("{step:?}").split(' ').next().unwrap().to_owned();
            counts.entry(name).or_default()[usize::from(succeeded)] += 1;
        }
    }

    /// Without room, one byte would cost two dozen requests that all fail alike.
    fn has_room_to_build(&self) -> bool {
        self.driver.ledger.frames.len() as u64 + 10 <= PAGES
    }

    /// Single steps would seldom lead to an enclave that runs.
    fn build(&mut self) {
        let secs = self.frame(None);
        self.take(Step::Create { target: secs });
        for _ in 0..5 {
            let target = self.frame(None);
            self.take(Step::Donate { secs, target });
        }
        let (regular, tcs) = (PageType::Reg, PageType::Tcs);
        for (address, kind) in [(CODE, tcs), (TCS, tcs), (SSA, regular), (DATA, regular)] {
            let target = self.frame(None);
            self.take(Step::Add {
                secs,
                target,
                address,
                kind,
                rights: RW,
            });
        }
        let resident = self.seldom();
        self.take(Step::Init { secs, resident });
    }

    fn any_step(&mut self) -> Option<Step> {
        let (secs, frame) = (self.frame(Some(Role::Secs)), self.frame(Some(Role::Page)));
        let (target, address) = (self.frame(None), self.pick(ADDRESSES)?);
        let (kind, rights) = (self.pick(KINDS)?, self.rights());
        Some(match self.byte() % 40 {
            0 if self.seldom() => Step::Create { target },
            0 => Step::Donate { secs, target },
            1 => Step::Add {
                secs,
                target,
                address,
                kind,
                rights,
            },
            2 => Step::Init {
                secs,
                resident: self.seldom(),
            },
            3 => {
                let role = self.pick([Role::Page, Role::Table, Role::Secs]);
                Step::Remove {
                    frame: self.frame(role),
                }
            }
            4 => Step::Pause {
                secs,
                paused: self.seldom(),
            },
            5 | 6 => Step::Augment {
                secs,
                target,
                address,
            },
            7 => Step::Restrict {
                frame,
                kept: rights,
            },
            8 => Step::Retype { frame, kind },
            9 => Step::Withhold { frame, rights },
            10 => Step::Evict { frame },
            11..14 => self.reload(secs, target, address)?,
            14..20 => Step::Enter { frame },
            20..23 => Step::Leave {
                frame: self.thread()?,
            },
            23..28 => self.accept(address, kind, rights)?,
            28 | 29 => Step::Extend {
                frame: self.thread()?,
                address,
                rights,
            },
            30 | 31 => Step::Protect {
                frame: self.thread()?,
                address,
                rights,
                consent: self.byte() < 128,
            },
            32 | 33 => self.accept_pages(address, kind, rights)?,
            _ => self.kernel_step(address)?,
        })
    }

    fn word(&mut self) -> u64 {
        u64::from_le_bytes([(); 8].map(|()| self.byte()))
    }

    /// Mostly from a page that waits for it.
    fn accept_pages(&mut self, address: u64, kind: PageType, rights: Rights) -> Option<Step> {
        let frame = self.thread()?;
        let (secs, _) = self.driver.ledger.frames[&frame];
        let mut pages = self.driver.model.enclaves.get(&secs)?.pages.iter();
        let waiting = pages.find(|(_, page)| page.awaits_acceptance());
        let (address, kind, rights) = match waiting.map(|(&address, page)| (address, page.kind)) {
            Some((address, PageType::Reg)) if !self.seldom() => (address, PageType::Reg, rights),
            Some((address, kind)) if !self.seldom() => (address, kind, Rights::empty()),
            _ => (address, kind, rights),
        };
        let count = self.pick([1, 1, 1, 2, 2, 3, 512, 513])?;
        Some(Step::AcceptPages {
            frame,
            address,
            count,
            kind,
            rights,
        })
    }

    fn kernel_step(&mut self, address: u64) -> Option<Step> {
        let (frame, address) = (self.thread()?, self.pick([CODE, TCS, address])?);
        Some(match self.byte() % 8 {
            0 => Step::EnableSyscall {
                frame,
                entry: (self.word() as i64 >> (self.byte() % 64)) as u64,
                cr3: self.word() << (self.byte() % 64),
            },
            1 => Step::SetUpcall {
                frame,
                vector: self.word() >> (52 + self.byte() % 12),
            },
            2..4 => Step::RequestFlush { frame, address },
            4..6 => Step::QueryFlush { frame, address },
            _ => Step::TakeFlush { frame },
        })
    }

    fn thread(&mut self) -> Option<u64> {
        self.pick(Vec::from_iter(self.driver.threads.keys().copied()))
    }

    /// Mostly the right ciphertext, if the model knows of one.
    fn reload(&mut self, secs: u64, target: u64, address: u64) -> Option<Step> {
        let any = self.pick(0..self.driver.evictions.len())?;
        let pages = self
            .driver
            .model
            .enclaves
            .get(&secs)
            .into_iter()
            .flat_map(|enclave| &enclave.pages);
        let mut evicted = pages.filter_map(|(&address, page)| Some((address, page.place.err()?)));
        let (address, right) = evicted.next().unwrap_or((address, any));
        let eviction = if self.seldom() || right >= self.driver.evictions.len() {
            any
        } else {
            right
        };
        Some(Step::Reload {
            secs,
            target,
            address,
            eviction,
        })
    }

    /// Mostly the page as it is.
    fn accept(&mut self, address: u64, kind: PageType, rights: Rights) -> Option<Step> {
        let frame = self.thread()?;
        let (secs, _) = self.driver.ledger.frames[&frame];
        let page = self
            .driver
            .model
            .enclaves
            .get(&secs)?
            .pages
            .get(&address)
            .copied();
        let (kind, rights, pending) = match page {
            Some(page) if !self.seldom() => (page.kind, page.rights, page.pending),
            _ => (kind, rights, self.seldom()),
        };
        Some(Step::Accept {
            frame,
            address,
            kind,
            rights,
            pending,
        })
    }

    fn damaged_step(&mut self) {
        let damage: Vec<Damage> = (0..=self.byte() % 4).map(|_| self.damage()).collect();
        if let Some(step) = self.any_step() {
            self.driver.take_damaged(step, &damage);
        }
    }

    fn damage(&mut self) -> Damage {
        let index = usize::from(self.byte() % 3);
        let value = match self.byte() % 8 {
            0..3 => {
                let offset = u16::from_le_bytes([self.byte(), self.byte()]) % 8192;
                return Damage::Byte {
                    offset: offset.into(),
                    xor: self.byte(),
                };
            }
            3 => return Damage::Call(self.pick(Call::ALL.iter().copied()).unwrap()),
            4 => self
                .frame(Some(Role::Page))
                .wrapping_add(self.byte().into()),
            5 => linux::REQUEST + u64::from(self.byte()) * 32,
            _ => self.word(),
        };
        Damage::Argument { index, value }
    }
}
