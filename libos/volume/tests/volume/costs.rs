//! What the host is asked to do.

use libos_volume::{BLOCK_SIZE, Limits};

use crate::host::{Event, Host};
use crate::model::*;

fn writes_and_flushes(host: &Host) -> (usize, usize) {
    let events = std::mem::take(&mut host.disk().events);
    let flushes = events
        .iter()
        .filter(|event| matches!(event, Event::Flush))
        .count();
    (events.len() - flushes, flushes)
}

#[test]
fn a_sync_costs_one_block_and_one_flush_and_space_is_reused() {
    const SYNCS: usize = 3000;
    let host = Host::default();
    let mut volume = host.open_with(Limits::default());
    let file = create(&mut volume, b"wal", REGULAR).unwrap();
    volume
        .allocate(file, 0..4096)
        .and_then(|()| volume.close())
        .unwrap();
    writes_and_flushes(&host);
    volume.sync().unwrap();
    assert_eq!(writes_and_flushes(&host), (0, 0));
    let mut commit = |index: usize| {
        write(
            &mut volume,
            file,
            index as u64 / 8 * 2,
            &[1; 2 * BLOCK_SIZE],
        )
        .unwrap();
        volume.sync().unwrap();
    };
    commit(0);
    assert_eq!(writes_and_flushes(&host), (3, 1));
    (0..SYNCS).for_each(commit);
    let (writes, flushes) = writes_and_flushes(&host);
    assert!(
        writes < SYNCS * 31 / 10 && flushes < SYNCS * 101 / 100,
        "{writes}, {flushes}"
    );
    assert!(host.disk().blocks.len() < 4096 + 2048);
}

#[test]
fn a_mount_reads_no_more_of_a_volume_ten_times_the_size() {
    let blocks_read = |files: u32, blocks: u64| {
        let host = Host::default();
        let mut volume = host.open_with(Limits::default());
        for index in 0..files {
            let file = create(&mut volume, index.to_string().as_bytes(), REGULAR).unwrap();
            volume.allocate(file, 0..blocks).unwrap();
        }
        volume.close().unwrap();
        let overhead = volume.usage().used - u64::from(files) * blocks - 258;
        assert!(
            overhead < u64::from(files) * blocks / 30,
            "{overhead} nodes"
        );
        let copy = host.copy();
        copy.open_with(Limits::default());
        copy.disk().blocks_read
    };
    let (small, large) = (blocks_read(40, 100), blocks_read(400, 100));
    assert!(small < 300 && large <= small + 8, "{small}, {large}");
}
