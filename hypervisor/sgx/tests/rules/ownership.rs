//! A page has one owner, and is wiped when it is freed.

use motte_sgx::HypercallError;

use crate::random::{self, Counts};
use crate::rig::*;

fn play(seeds: u64, damage: bool) -> Counts {
    let mut counts = Counts::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut bytes = [0; 6000];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        random::play(&bytes, damage, Some(&mut counts));
    }
    counts
}

#[test]
fn random_requests_and_leaves_agree_with_a_model() {
    let counts = play(60, false);
    assert_eq!(counts.len(), 23, "{counts:?}");
    for (step, [failures, successes]) in &counts {
        let can_fail = step != "Leave";
        assert!(
            *successes >= 20 && (*failures >= 20 || !can_fail),
            "{counts:?}"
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
        assert_eq!(rig.sgx.shut_down(), Err(HypercallError::BUSY));
        assert_eq!(rig.sgx.eremove(page), Ok(()));
    }
    assert_eq!((rig.sgx.shut_down(), rig.sgx.free_pages()), (Ok(()), PAGES));
    assert_eq!(
        rig.sgx.ecreate(EPC, &secs()),
        Err(HypercallError::WRONG_STATE)
    );
}
