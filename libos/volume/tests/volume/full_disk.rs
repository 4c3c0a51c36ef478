//! The host's disk fills up.

use fastrand::Rng;
use libos_volume::{BLOCK_SIZE, Error, Limits, ROOT, Volume};

use crate::host::{Host, SMALL};
use crate::model::*;

fn host_with_room(blocks: usize) -> Host {
    let host = Host::default();
    host.disk().limit = Some(blocks);
    host
}

/// Appends to a file until the volume is full, and returns how many blocks fitted.
fn fill(volume: &mut Volume, file: u64) -> u64 {
    let first = volume.status(file).unwrap().size / BLOCK_SIZE as u64;
    let is_refused = |&index: &u64| match write(volume, file, index, &[index as u8; BLOCK_SIZE]) {
        Err(Error::NoSpace) => true,
        result => result.map(|()| false).unwrap(),
    };
    (first..).find(is_refused).unwrap() - first
}

#[test]
fn what_was_reserved_is_written_however_full_the_disk() {
    let host = host_with_room(1000);
    let mut volume = host.open_with(Limits::default());
    let file = create(&mut volume, b"file", REGULAR).unwrap();
    let reserved = (0..)
        .find(|&index| volume.reserve(file, index).is_err())
        .unwrap();
    assert!(reserved > 100);
    assert_eq!(create(&mut volume, b"more", REGULAR), Err(Error::NoSpace));
    let size = (reserved << 20) * BLOCK_SIZE as u64;
    for index in (0..reserved).rev() {
        volume
            .write(file, index << 20, &mut [1; BLOCK_SIZE], size)
            .unwrap();
        volume.unreserve(1);
    }
    volume.sync().unwrap();
    assert_eq!(host.open().status(file).unwrap().blocks, reserved);
}

#[test]
fn a_full_volume_can_be_rewritten_mounted_and_emptied() {
    let host = host_with_room(600);
    let mut volume = host.open();
    let [file, allocated] = [b"a", b"b"].map(|name| create(&mut volume, name, REGULAR).unwrap());
    volume.allocate(allocated, 0..100).unwrap();
    let fitted = fill(&mut volume, file);
    assert!(fitted > 330, "only {fitted} blocks fit");
    assert_eq!(volume.allocate(allocated, 100..200), Err(Error::NoSpace));
    volume.sync().unwrap();

    let mut volume = host.open();
    write(&mut volume, allocated, 0, &[1; 100 * BLOCK_SIZE]).unwrap();
    for round in 0..3 {
        let data = vec![round; fitted as usize * BLOCK_SIZE];
        write(&mut volume, file, 0, &data)
            .and_then(|()| volume.sync())
            .unwrap();
        assert!(read(&mut host.copy().open(), file).unwrap() == data);
    }
    volume
        .rename(at(ROOT, b"a"), at(ROOT, b"c"), false, NOW)
        .unwrap();
    volume.resize(allocated, 1).unwrap();
    delete(&mut volume, at(ROOT, b"c"));
    let file = create(&mut volume, b"d", REGULAR).unwrap();
    assert!(fill(&mut volume, file) > fitted + 90);

    host.disk().limit = Some(700);
    assert!(
        fill(&mut volume, file) > 90,
        "it goes on once the host has room"
    );
    assert_nothing_leaks(&mut volume, SMALL.log_blocks);
}

#[test]
fn random_operations_on_a_full_disk_lose_nothing() {
    for seed in 0..3 {
        let (host, mut model, mut random) =
            (host_with_room(260), Model::new(), Rng::with_seed(seed));
        let (mut volume, mut refusals) = (host.open(), 0);
        for _ in 0..20 {
            for _ in 0..25 {
                if let Err(error) = model.step(&mut volume, &mut random) {
                    assert_eq!(error, Error::NoSpace);
                    refusals += 1;
                }
            }
            volume.sync().unwrap();
            volume = host.open();
            assert!(Model::of(&mut volume).unwrap() == model, "seed {seed}");
        }
        assert!(refusals > 20);
        assert_nothing_leaks(&mut volume, SMALL.log_blocks);
    }
}

#[test]
fn a_spell_of_failed_writes_uses_up_no_room() {
    // With room to grow, the superblocks alone may fail.
    for (limit, bad_blocks) in [(Some(400), 0..usize::MAX), (None, 0..2)] {
        let host = Host::default();
        let mut volume = host.open();
        let file = create(&mut volume, b"file", REGULAR).unwrap();
        (0..20).for_each(|index| volume.reserve(file, index).unwrap());
        (host.disk().limit, host.disk().bad_blocks) = (limit, bad_blocks);
        let write_back = |volume: &mut Volume| {
            let mut blocks = [1; 20 * BLOCK_SIZE];
            (volume.write(file, 0, &mut blocks, 20 * BLOCK_SIZE as u64))
                .and_then(|()| volume.sync())
        };
        let failures = (0..200)
            .filter(|_| write_back(&mut volume).is_err())
            .count();
        assert!(failures > 150);
        host.disk().bad_blocks = 0..0;
        write_back(&mut volume).unwrap();
        volume.unreserve(20);
        assert!(read(&mut host.copy().open(), file).unwrap() == [1; 20 * BLOCK_SIZE]);
        assert_nothing_leaks(&mut volume, SMALL.log_blocks);
    }
}
