//! The power fails after each write. Of those since the last flush any may be lost, or torn.

use fastrand::Rng;
use libos_volume::{BLOCK_SIZE, ROOT, State};

use crate::host::{Block, Enclave, Event, Host, SMALL};
use crate::model::*;

/// The file after `events`. Without `random`, the runner was only killed.
fn after_crash(start: &Host, events: &[Event], mut random: Option<&mut Rng>) -> Host {
    let host = start.copy();
    let flushed = events
        .iter()
        .rposition(|event| matches!(event, Event::Flush));
    for (position, event) in events.iter().enumerate() {
        let Event::Write(index, block) = event else {
            continue;
        };
        let mut disk = host.disk();
        let random = random.as_mut().filter(|_| Some(position) > flushed);
        match random.map(|random| (random.u8(..6), random)) {
            Some((0, _)) => {}
            Some((1, random)) => {
                let (mut torn, size) = (disk.get(*index), [32, 512][random.usize(..2)]);
                let parts = torn.chunks_mut(size).zip(block.chunks(size));
                parts
                    .filter(|_| random.bool())
                    .for_each(|(old, new)| old.copy_from_slice(new));
                disk.put(*index, Block::new(torn));
            }
            _ => disk.put(*index, block.clone()),
        }
    }
    host
}

/// What a volume held once the host had seen so many events.
struct Step {
    events: usize,
    model: Model,
    /// If it was durable then.
    pin: Option<State>,
}

fn record(host: &Host, random: &mut Rng) -> Vec<Step> {
    let (mut volume, mut model, mut steps) = (host.open(), Model::new(), Vec::new());
    for index in 0..110 {
        let mut is_durable = true;
        match random.u8(..20) {
            _ if index == 0 => {}
            0..4 => volume.sync().unwrap(),
            4 => {
                volume.sync().unwrap();
                volume = host.open();
            }
            _ => {
                model.step(&mut volume, random).unwrap();
                is_durable = false;
            }
        }
        steps.push(Step {
            events: host.disk().events.len(),
            model: model.clone(),
            pin: is_durable.then(|| volume.state()),
        });
    }
    steps
}

#[test]
fn a_volume_always_opens_with_all_that_was_synced() {
    let (mut crashes, mut losses) = (0, 0);
    for seed in 0..3 {
        let (host, mut random) = (Host::default(), Rng::with_seed(seed));
        let steps = record(&host, &mut random);
        let events = host.disk().events.clone();
        for cut in steps[0].events..=events.len() {
            let done = steps.partition_point(|step| step.events <= cut);
            let synced = steps[..done]
                .iter()
                .rposition(|step| step.pin.is_some())
                .unwrap();
            let possible = &steps[synced..steps.len().min(done + 1)];
            for is_power_cut in [false, true] {
                let host = after_crash(
                    &Host::default(),
                    &events[..cut],
                    is_power_cut.then_some(&mut random),
                );
                let mut volume = host.open();
                let found = Model::of(&mut volume).unwrap();
                assert!(
                    possible.iter().any(|step| step.model == found),
                    "seed {seed}, cut {cut}"
                );
                assert!(
                    volume
                        .state()
                        .is_at_or_after(possible[0].pin.as_ref().unwrap())
                );
                crashes += 1;
                losses += usize::from(found != steps[done - 1].model);
                if cut % 16 == 0 {
                    assert_nothing_leaks(&mut volume, SMALL.log_blocks);
                }
            }
        }
    }
    assert!(
        crashes > 1000 && losses > 100,
        "{crashes} crashes, {losses} with a loss"
    );
}

#[test]
fn a_power_cut_while_a_killed_runners_volume_is_mounted_loses_nothing_synced() {
    let (host, mut random) = (Host::default(), Rng::with_seed(9));
    let steps = record(&host, &mut random);
    let events = host.disk().events.clone();
    for kill in (steps[0].events..events.len()).step_by(3) {
        let killed = after_crash(&Host::default(), &events[..kill], None);
        killed.open();
        let both = [&events[..kill], &killed.disk().events].concat();
        let cut = random.usize(kill..=both.len());
        let found =
            Model::of(&mut after_crash(&Host::default(), &both[..cut], Some(&mut random)).open());
        let synced = steps
            .iter()
            .rposition(|step| step.events <= kill && step.pin.is_some());
        let found = found.unwrap();
        assert!(
            steps[synced.unwrap()..]
                .iter()
                .any(|step| step.model == found),
            "kill {kill}"
        );
    }
}

#[test]
fn a_volume_whose_making_was_cut_is_whole_or_new() {
    let (host, mut model, mut random) = (Host::default(), Model::new(), Rng::with_seed(1));
    let mut volume = host.open_as(Enclave::default(), SMALL).unwrap();
    model.run(&mut volume, &mut random, 60);
    volume.sync().unwrap();
    let (events, mut outcomes) = (host.disk().events.clone(), [0; 2]);
    for cut in 0..=events.len() {
        for _ in 0..if cut < 3 || cut + 6 > events.len() {
            20
        } else {
            1
        } {
            let host = after_crash(&Host::default(), &events[..cut], Some(&mut random));
            let mut volume = host.open_as(Enclave::default(), SMALL).unwrap();
            let expected = if volume.is_new() {
                &Model::new()
            } else {
                &model
            };
            assert!(Model::of(&mut volume).unwrap() == *expected, "cut {cut}");
            assert!(cut < events.len() || !volume.is_new());
            outcomes[usize::from(volume.is_new())] += 1;
        }
    }
    assert!(!outcomes.contains(&0));
}

#[test]
fn a_long_truncation_is_atomic() {
    let (host, mut random) = (Host::default(), Rng::with_seed(1));
    let (mut volume, data) = (host.open(), random_bytes(&mut random, 700 * BLOCK_SIZE));
    let file = create(&mut volume, b"file", REGULAR).unwrap();
    write(&mut volume, file, 0, &data).unwrap();
    volume.close().unwrap();
    let (start, skipped) = (host.copy(), host.disk().events.len());
    volume.resize(file, 10).unwrap();
    volume.sync().unwrap();
    let (events, mut cut_data) = (host.disk().events[skipped..].to_vec(), vec![0; data.len()]);
    cut_data[..10].copy_from_slice(&data[..10]);
    for cut in 0..=events.len() {
        let mut volume = after_crash(&start, &events[..cut], Some(&mut random)).open();
        let size = volume.status(file).unwrap().size;
        volume.resize(file, data.len() as u64).unwrap();
        let found = read(&mut volume, file).unwrap();
        assert!(
            found == *if size == 10 { &cut_data } else { &data },
            "cut {cut}"
        );
        assert_nothing_leaks(&mut volume, SMALL.log_blocks);
    }
}

#[test]
fn the_log_of_an_abandoned_history_never_replays() {
    let host = Host::default();
    let mut volume = host.open();
    volume.close().unwrap();
    let fork = host.copy();
    let mut forked = fork.open();
    let mut volume = host.open();
    for (volume, names) in [(&mut volume, &["a", "b", "c"][..]), (&mut forked, &["x"])] {
        for name in names {
            create(volume, name.as_bytes(), FIFO).unwrap();
            volume.sync().unwrap();
        }
    }
    assert_eq!(
        volume.state().latest.generation,
        forked.state().latest.generation
    );
    let names = |host: &Host| {
        let model = Model::of(&mut host.open()).unwrap();
        model.0[&ROOT]
            .entries
            .keys()
            .flatten()
            .copied()
            .collect::<Vec<_>>()
    };
    // The second and third blocks of the log.
    for index in [3, 4] {
        fork.disk().put(index, host.disk().get(index).into());
    }
    assert_eq!([names(&host), names(&fork)], [&b"abc"[..], b"x"]);
}
