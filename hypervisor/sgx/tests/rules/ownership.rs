//! A page has one owner, and is wiped when it is freed.

use motte_sgx::Failure;

use crate::random::{self, Tally};
use crate::rig::*;

fn play(seeds: u64, damage: bool) -> Tally {
    let mut tally = Tally::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut bytes = [0; 6000];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        random::play(&bytes, damage, Some(&mut tally));
    }
    tally
}

#[test]
fn random_requests_and_leaves_agree_with_a_model() {
    let tally = play(60, false);
    assert_eq!(tally.len(), 17, "{tally:?}");
    for (step, [failures, successes]) in &tally {
        let can_fail = step != "Leave";
        assert!(
            *successes >= 20 && (*failures >= 20 || !can_fail),
            "{tally:?}"
        );
    }
}

#[test]
fn malformed_requests_break_no_ownership() {
    assert!(play(20, true)["Enter"][1] >= 20);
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
