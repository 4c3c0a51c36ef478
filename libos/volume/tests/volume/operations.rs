//! A volume does what the model does.

use fastrand::Rng;
use libos_volume::{BLOCK_SIZE, Error, ROOT};

use crate::host::{Host, SMALL};
use crate::model::*;

const BLOCK: u64 = BLOCK_SIZE as u64;

#[test]
fn random_operations_match_the_model_across_mounts() {
    for seed in 0..4 {
        let (host, mut model, mut random) = (Host::default(), Model::new(), Rng::with_seed(seed));
        for _ in 0..5 {
            let mut volume = host.open();
            assert!(Model::of(&mut volume).unwrap() == model, "seed {seed}");
            model.run(&mut volume, &mut random, 120);
            assert!(Model::of(&mut volume).unwrap() == model, "seed {seed}");
            volume.sync().unwrap();
        }
        assert_nothing_leaks(&mut host.open(), SMALL.log_blocks);
    }
}

#[test]
fn a_deep_tree_grows_and_shrinks_in_any_order() {
    let (host, mut random) = (Host::default(), Rng::with_seed(1));
    let mut volume = host.open_with(libos_volume::Limits {
        dirty_nodes: 60,
        ..SMALL
    });
    let mut names: Vec<_> = (0..3000)
        .map(|index| format!("{index:0>250}").into_bytes())
        .collect();
    let file = create(&mut volume, b"file", REGULAR).unwrap();
    random.shuffle(&mut names);
    for name in &names {
        volume.link(at(ROOT, name), file, NOW).unwrap();
    }
    random.shuffle(&mut names);
    for name in names.drain(100..) {
        volume.unlink(at(ROOT, &name), NOW).unwrap();
    }
    volume.sync().unwrap();
    let mut volume = host.open();
    names.push(b"file".into());
    names.sort();
    assert!(
        Model::of(&mut volume).unwrap().0[&ROOT]
            .entries
            .keys()
            .eq(&names)
    );
    assert!(volume.usage().used < 60, "small nodes are merged");
    assert_nothing_leaks(&mut volume, SMALL.log_blocks);
}

#[test]
fn holes_take_no_room_and_are_found() {
    let mut volume = Host::default().open();
    let (file, far) = (
        create(&mut volume, b"file", REGULAR).unwrap(),
        (1 << 51) - 2,
    );
    write(&mut volume, file, 2, &[1; 3 * BLOCK_SIZE]).unwrap();
    write(&mut volume, file, far, b"end").unwrap();
    volume.allocate(file, 4..7).unwrap();
    let status = volume.status(file).unwrap();
    assert_eq!((status.size, status.blocks), (far * BLOCK + 3, 6));
    let found = [
        (0, true),
        (2, false),
        (5, true),
        (5, false),
        (far + 1, true),
    ]
    .map(|(from, for_data)| volume.seek(file, from, for_data).unwrap());
    assert_eq!(found, [Some(2), Some(5), Some(far), Some(5), None]);

    volume
        .punch_hole(file, 2 * BLOCK + 1..5 * BLOCK - 1)
        .unwrap();
    volume.resize(file, 5 * BLOCK).unwrap();
    let data = read(&mut volume, file).unwrap();
    let ones: Vec<_> = (0..5 * BLOCK)
        .filter(|&index| data[index as usize] != 0)
        .collect();
    assert_eq!(ones, [2 * BLOCK, 5 * BLOCK - 1]);
    assert_eq!(volume.status(file).unwrap().blocks, 2);
}

#[test]
fn an_unlinked_file_lives_until_it_is_released_or_the_volume_is_mounted_again() {
    let host = Host::default();
    let mut volume = host.open();
    let file = create(&mut volume, b"file", REGULAR).unwrap();
    volume.unlink(at(ROOT, b"file"), NOW).unwrap();
    write(&mut volume, file, 0, &[1; 200 * BLOCK_SIZE]).unwrap();
    volume.sync().unwrap();
    assert!(read(&mut volume, file).unwrap() == [1; 200 * BLOCK_SIZE]);

    let mut after_crash = host.copy().open();
    volume.release(file).unwrap();
    for volume in [&mut volume, &mut after_crash] {
        assert_eq!(volume.status(file), Err(Error::Invalid));
        assert_nothing_leaks(volume, SMALL.log_blocks);
    }
}

#[test]
fn an_operation_that_the_host_fails_changes_nothing() {
    for seed in 0..4 {
        let (host, mut model, mut random) = (Host::default(), Model::new(), Rng::with_seed(seed));
        let (mut volume, mut failures) = (host.open(), 0);
        for round in 0..12 {
            host.disk().faults = Some((random.fork(), 12));
            failures += (0..25)
                .filter(|_| model.step(&mut volume, &mut random).is_err())
                .count();
            // Only success counts, and must then cover all that came before.
            while volume.sync().is_err() {}
            host.disk().faults = None;
            assert!(
                Model::of(&mut volume).unwrap() == model,
                "seed {seed}, round {round}"
            );
            assert!(
                Model::of(&mut host.copy().open()).unwrap() == model,
                "seed {seed}, round {round}"
            );
        }
        assert!(failures > 10);
        assert_nothing_leaks(&mut host.open(), SMALL.log_blocks);
    }
}

#[test]
fn after_a_failed_flush_no_sync_succeeds() {
    let host = Host::default();
    let mut volume = host.open();
    let file = create(&mut volume, b"file", REGULAR).unwrap();
    write(&mut volume, file, 0, b"synced").unwrap();
    volume.sync().unwrap();
    let (state, before) = (volume.state(), host.copy());

    write(&mut volume, file, 0, b"doomed").unwrap();
    host.disk().fails_flush = true;
    assert_eq!(volume.sync(), Err(Error::Io));
    host.disk().fails_flush = false;
    assert_eq!(
        [volume.sync(), volume.close(), volume.resize(file, 0)],
        [Err(Error::Io); 3]
    );
    assert_eq!(volume.state(), state);
    assert_eq!(read(&mut before.open(), file).unwrap(), b"synced");
}
