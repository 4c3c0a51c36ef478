//! The host changes, swaps and replays each block, and reads the file.

use fastrand::Rng;
use libos_volume::{BLOCK_SIZE, Error, Limits, OpenError, ROOT, State};

use crate::host::{Block, Enclave, Event, Host, SMALL};
use crate::model::*;

#[derive(Default, Debug)]
struct Outcomes {
    unharmed: usize,
    errors: usize,
    earlier: usize,
}

/// Each way to tamper with one block or two: the new contents by index.
fn attacks(host: &Host, random: &mut Rng) -> Vec<Vec<(usize, Block)>> {
    let disk = host.disk();
    let written: Vec<_> = (0..disk.blocks.len())
        .filter(|&index| disk.blocks[index].is_some())
        .collect();
    let mut attacks = Vec::new();
    for &index in &written {
        let (block, other) = (disk.get(index), *random.choice(&written).unwrap());
        let mut flipped = block;
        flipped[random.usize(..BLOCK_SIZE)] ^= 1 << random.u8(..8);
        attacks.push(vec![(index, flipped.into())]);
        attacks.push(vec![(index, [0; BLOCK_SIZE].into())]);
        attacks.push(vec![(index, disk.get(other).into()), (other, block.into())]);
    }
    attacks.extend(disk.events.iter().filter_map(|event| match event {
        Event::Write(index, old) if **old != disk.get(*index) => Some(vec![(*index, old.clone())]),
        _ => None,
    }));
    attacks
}

/// `before` is what the volume held before its last sync.
fn attack(host: &Host, before: &[Model], model: &Model, pin: &State) -> Outcomes {
    let mut outcomes = Outcomes::default();
    for attack in attacks(host, &mut Rng::with_seed(2)) {
        let copy = host.copy();
        for (index, block) in &attack {
            copy.disk().put(*index, block.clone());
        }
        let indexes: Vec<_> = attack.iter().map(|(index, _)| index).collect();
        let opened = copy.open_as(Enclave::default(), SMALL);
        match opened.map(|mut volume| (Model::of(&mut volume), volume.state())) {
            Ok((Ok(found), state)) if state == *pin => {
                assert!(found == *model, "blocks {indexes:?}");
                outcomes.unharmed += 1;
            }
            Ok((Ok(found), state)) => {
                assert!(
                    before.contains(&found) && !state.is_at_or_after(pin),
                    "blocks {indexes:?}"
                );
                outcomes.earlier += 1;
            }
            Ok((Err(error), _)) | Err(OpenError::Failed(error)) => {
                assert_eq!(error, Error::Damaged);
                outcomes.errors += 1;
            }
            Err(error) => panic!("blocks {indexes:?}: {error:?}"),
        }
    }
    outcomes
}

#[test]
fn a_changed_swapped_or_replayed_block_is_never_wrong_data() {
    let (host, mut model, mut random) = (Host::default(), Model::new(), Rng::with_seed(1));
    let mut volume = host.open();
    for _ in 0..8 {
        model.run(&mut volume, &mut random, 8);
        volume.sync().unwrap();
    }
    volume.close().unwrap();
    let closed = attack(&host, &[], &model, &volume.state());
    assert!(closed.errors > 50 && closed.earlier == 0, "{closed:?}");

    // After a kill only the last sync can be undone, and the pin shows it.
    let (mut volume, mut before) = (
        host.open_with(Limits {
            dirty_nodes: 50,
            ..SMALL
        }),
        model.clone(),
    );
    for name in [b"one", b"two", b"end"] {
        before = Model::of(&mut volume).unwrap();
        let file = create(&mut volume, name, REGULAR).unwrap();
        write(&mut volume, file, 0, name).unwrap();
        volume.sync().unwrap();
    }
    let model = Model::of(&mut volume).unwrap();
    let killed = attack(&host, &[before], &model, &volume.state());
    assert!(killed.errors > 50 && killed.earlier > 0, "{killed:?}");
}

#[test]
fn one_damaged_superblock_loses_nothing() {
    let host = Host::default();
    let mut volume = host.open();
    create(&mut volume, b"file", REGULAR).unwrap();
    volume.sync().unwrap();
    for slot in 0..2 {
        for offset in [0, 8, 12, 14, 32, 48, 80, 2000, 4000, 4095] {
            let (copy, mut block) = (host.copy(), host.disk().get(slot));
            block[offset] ^= 0x40;
            copy.disk().put(slot, block.into());
            assert_eq!(copy.open().state(), volume.state());
        }
    }
}

#[test]
fn a_damaged_file_can_be_deleted_and_others_read() {
    let host = Host::default();
    let mut volume = host.open();
    let [damaged, whole] = [b"a", b"b"].map(|name| create(&mut volume, name, REGULAR).unwrap());
    write(&mut volume, whole, 0, b"whole").unwrap();
    volume.close().unwrap();
    write(&mut volume, damaged, 0, b"damaged").unwrap();
    let Some(Event::Write(index, _)) = host.disk().events.last().cloned() else {
        panic!("its block has been written");
    };
    volume.close().unwrap();
    host.disk().put(index, [1; BLOCK_SIZE].into());
    let mut volume = host.open();
    assert_eq!(read(&mut volume, damaged), Err(Error::Damaged));
    assert_eq!(read(&mut volume, whole).unwrap(), b"whole");
    delete(&mut volume, at(ROOT, b"a"));
    assert_nothing_leaks(&mut volume, SMALL.log_blocks);
}

#[test]
fn the_host_sees_no_name_content_or_size() {
    const SIZE: u64 = 0x0123_4567_89ab_cdef;
    let secrets = [
        &b"secret name"[..],
        b"secret content",
        b"secret target",
        b"secret value",
        &SIZE.to_le_bytes(),
    ];
    let seen = |encrypts| {
        let host = Host::default();
        let mut volume = host
            .open_as(
                Enclave {
                    encrypts,
                    ..Enclave::default()
                },
                SMALL,
            )
            .unwrap();
        volume.sync().unwrap();
        let file = create(&mut volume, secrets[0], REGULAR).unwrap();
        write(&mut volume, file, 0, secrets[1]).unwrap();
        volume.create(&metadata(SYMLINK), Some(secrets[2])).unwrap();
        volume
            .set_attribute(file, b"user.x", Some(secrets[3]))
            .unwrap();
        volume.resize(file, SIZE).unwrap();
        volume.sync().and_then(|()| volume.close()).unwrap();
        let events = host.disk().events.clone();
        secrets.map(|secret| {
            events.iter().any(|event| {
                matches!(event, Event::Write(_, block) if block.windows(secret.len()).any(|part| part == secret))
            })
        })
    };
    assert_eq!([seen(false), seen(true)], [[true; 5], [false; 5]]);
}

#[test]
fn a_pin_tells_a_descendant_from_an_older_or_diverged_copy() {
    let host = Host::default();
    let change = |host: &Host, count| {
        let mut volume = host.open();
        for _ in 0..count {
            volume
                .create(&metadata(FIFO), None)
                .map(|inode| volume.release(inode))
                .unwrap()
                .unwrap();
            volume.sync().unwrap();
        }
        volume.state()
    };
    let first = change(&host, 2);
    let older = host.copy();
    let pin = change(&host, 2);
    assert!(pin.is_at_or_after(&first) && pin.is_at_or_after(&pin) && !first.is_at_or_after(&pin));
    assert_eq!(pin.to_string().parse(), Ok(pin.clone()));

    let [.., diverged] = [9; 3].map(|count| change(&older, count));
    assert!(diverged.latest.generation > pin.latest.generation);
    assert!(diverged.is_at_or_after(&first) && !diverged.is_at_or_after(&pin));
    assert!(!change(&Host::default(), 20).is_at_or_after(&first));

    // Mounts that change nothing do not use up its memory.
    (0..70).for_each(|_| assert_eq!(change(&host, 0), pin));
    (0..63).for_each(|_| assert!(change(&host, 1).is_at_or_after(&pin)));
    let last = State {
        path: "/a b\n\\012".into(),
        ..change(&host, 1)
    };
    assert!(!last.is_at_or_after(&pin));
    assert_eq!(
        last.to_string().lines().map(str::parse).collect::<Vec<_>>(),
        [Ok(last)]
    );
}

#[test]
fn a_copy_from_earlier_in_a_mount_is_behind_a_later_pin_of_that_mount() {
    let host = Host::default();
    let mut volume = host.open();
    create(&mut volume, b"a", FIFO)
        .and_then(|_| volume.sync())
        .unwrap();
    let (copy, early) = (host.copy(), volume.state());
    create(&mut volume, b"b", FIFO)
        .and_then(|_| volume.sync())
        .unwrap();
    let mut forked = copy.open();
    create(&mut forked, b"c", FIFO)
        .and_then(|_| forked.close())
        .unwrap();
    assert!(
        forked.state().is_at_or_after(&early) && !forked.state().is_at_or_after(&volume.state())
    );
}
