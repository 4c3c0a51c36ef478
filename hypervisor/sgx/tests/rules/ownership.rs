//! A page has one owner, and is wiped when it is freed.

use std::collections::{BTreeMap, BTreeSet};

use motte_abi::sgx::*;
use motte_sgx::Failure;

use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Use {
    Secs { dismantled: bool },
    Table,
    Page(u64),
}

/// Pages by address, each with its owner's SECS.
#[derive(Default)]
struct Model {
    pages: BTreeMap<u64, (u64, Use)>,
    /// The tables that each enclave has put to use, by level and index.
    linked: BTreeSet<(u64, u32, u64)>,
}

impl Model {
    fn count(&self, secs: u64, wanted: impl Fn(Use) -> bool) -> usize {
        self.pages
            .values()
            .filter(|&&(owner, role)| owner == secs && wanted(role))
            .count()
    }

    fn claim(&mut self, target: u64, owner: u64, role: Use) -> bool {
        let is_free =
            (EPC..EPC + PAGES * PAGE).contains(&target) && !self.pages.contains_key(&target);
        is_free && self.pages.insert(target, (owner, role)).is_none()
    }

    fn is_building(&self, secs: u64) -> bool {
        self.pages.get(&secs) == Some(&(secs, Use::Secs { dismantled: false }))
    }

    fn add(&mut self, secs: u64, target: u64, address: u64) -> bool {
        let mut linked = self.linked.clone();
        linked.extend([39, 30, 21].map(|shift| (secs, shift, (address - BASE) >> shift)));
        let added = self.is_building(secs)
            && self.count(secs, |role| role == Use::Page(address)) == 0
            && linked.iter().filter(|table| table.0 == secs).count()
                <= self.count(secs, |role| role == Use::Table)
            && self.claim(target, secs, Use::Page(address));
        if added {
            self.linked = linked;
        }
        added
    }

    fn remove(&mut self, target: u64) -> bool {
        let Some(&(owner, role)) = self.pages.get(&target) else {
            return (EPC..EPC + PAGES * PAGE).contains(&target);
        };
        match role {
            Use::Secs { .. } if self.count(owner, |_| true) > 1 => return false,
            Use::Secs { .. } => self.linked.retain(|table| table.0 != owner),
            Use::Table if self.count(owner, |role| matches!(role, Use::Page(_))) > 0 => {
                return false;
            }
            Use::Table => drop(
                self.pages
                    .insert(owner, (owner, Use::Secs { dismantled: true })),
            ),
            Use::Page(_) => {}
        }
        self.pages.remove(&target).is_some()
    }
}

#[test]
fn random_requests_agree_with_a_model_of_ownership() {
    let mut pages_added = 0;
    for seed in 0..40 {
        let (rig, mut model, mut random) =
            (Rig::new(), Model::default(), fastrand::Rng::with_seed(seed));
        for step in 0..600 {
            let target = EPC + random.u64(..PAGES + 2) * PAGE - PAGE;
            let enclaves: Vec<u64> = model
                .pages
                .values()
                .map(|page| page.0)
                .chain([target])
                .collect();
            let owner = random.choice(enclaves).unwrap();
            let (actual, expected) = match random.u8(..20) {
                0 => (
                    rig.sgx.ecreate(target, &secs()),
                    model.claim(target, target, Use::Secs { dismantled: false }),
                ),
                1..5 => (
                    rig.sgx.donate(owner, target),
                    model.is_building(owner) && model.claim(target, owner, Use::Table),
                ),
                5..14 => {
                    let address = BASE + random.u64(..8) * (SIZE / 8);
                    let secinfo = SecInfo::new(PageType::Reg, RW);
                    let added =
                        rig.sgx
                            .eadd(owner, target, address, &secinfo, &[0x5a; 4096], false);
                    pages_added += usize::from(added.is_ok());
                    (added, model.add(owner, target, address))
                }
                _ => {
                    let was_used = model.pages.contains_key(&target);
                    let removed = rig.sgx.eremove(target);
                    assert!(
                        !was_used || removed.is_err() || rig.bytes(target) == [0; 4096],
                        "seed {seed}: not wiped"
                    );
                    (removed, model.remove(target))
                }
            };
            assert_eq!(
                actual.is_ok(),
                expected,
                "seed {seed}, step {step}: {actual:?}"
            );
            assert_eq!(rig.sgx.free_pages(), PAGES - model.pages.len() as u64);
        }
    }
    assert!(
        pages_added > 200,
        "only {pages_added} pages were ever added"
    );
}

#[test]
fn the_monitor_shuts_down_only_after_the_last_enclave_and_for_good() {
    let rig = Rig::new();
    let enclave = rig.running(&secs());
    for page in enclave
        .pages
        .iter()
        .map(|page| page.1)
        .chain(enclave.tables.clone())
        .chain([enclave.secs])
    {
        assert_eq!(rig.sgx.shut_down(), Err(Failure::BUSY));
        assert_eq!(rig.sgx.eremove(page), Ok(()));
    }
    assert_eq!((rig.sgx.shut_down(), rig.sgx.free_pages()), (Ok(()), PAGES));
    assert_eq!(rig.sgx.ecreate(EPC, &secs()), Err(Failure::WRONG_STATE));
}
