//! Volumes that each format has written must always open. Never write a sample again: add one.

use std::collections::BTreeMap;

use libos_volume::{BLOCK_SIZE, Metadata, ROOT, Time, Volume};

use crate::host::{Host, SMALL};
use crate::model::*;

const DEVICE: Metadata = Metadata {
    mode: 0o020_640,
    uid: 1000,
    gid: 100,
    device: 0x103,
    accessed: Time {
        seconds: -1,
        nanoseconds: 2,
    },
    modified: Time {
        seconds: 3,
        nanoseconds: 4,
    },
    changed: NOW,
};

/// It has a tree of two levels, a log to replay, and an orphan.
fn make() -> (Host, Volume) {
    let host = Host::default();
    let mut volume = host.open_as(Default::default(), SMALL).unwrap();
    let folder = create(&mut volume, b"folder", DIRECTORY | 0o700).unwrap();
    let file = create(&mut volume, b"file", REGULAR | 0o644).unwrap();
    for letter in b'a'..=b't' {
        volume.link(at(folder, &[letter; 255]), file, NOW).unwrap();
    }
    write(&mut volume, file, 2, b"in the tree").unwrap();
    volume.allocate(file, 1..2).unwrap();
    volume
        .set_attribute(file, b"user.short", Some(b"value"))
        .unwrap();
    let link = volume
        .create(&metadata(SYMLINK | 0o777), Some(&[b'x'; 2000]))
        .unwrap();
    volume.link(at(ROOT, b"link"), link, NOW).unwrap();
    volume.sync().unwrap();

    let device = volume.create(&DEVICE, None).unwrap();
    volume.link(at(ROOT, b"device"), device, NOW).unwrap();
    volume
        .rename(at(ROOT, b"file"), at(ROOT, b"renamed"), false, NOW)
        .unwrap();
    volume.sync().unwrap();
    write(&mut volume, file, 0, b"in the log").unwrap();
    volume.create(&metadata(REGULAR), None).unwrap();
    volume.sync().unwrap();
    (host, volume)
}

fn check(host: &Host) {
    let mut volume = host.open();
    let model = Model::of(&mut volume).unwrap();
    let entries = &model.0[&ROOT].entries;
    assert!(
        entries
            .keys()
            .eq([&b"device"[..], b"folder", b"link", b"renamed"])
    );
    let [device, folder, link, file] = *entries.values().copied().collect::<Vec<_>>() else {
        unreachable!();
    };
    assert_eq!(volume.status(device).unwrap().metadata, DEVICE);
    let names: BTreeMap<_, _> = (b'a'..=b't')
        .map(|letter| (vec![letter; 255], file))
        .collect();
    assert_eq!(
        (model.0[&folder].mode, &model.0[&folder].entries),
        (DIRECTORY | 0o700, &names)
    );
    assert_eq!(model.0[&link].data, [b'x'; 2000]);
    let data = [
        &b"in the log"[..],
        &[0; 2 * BLOCK_SIZE - 10],
        b"in the tree",
    ]
    .concat();
    assert_eq!((model.0[&file].links, &model.0[&file].data), (21, &data));
    assert_eq!(volume.status(file).unwrap().blocks, 3);
    assert_eq!(
        volume.attribute(file, b"user.short").unwrap().unwrap(),
        b"value"
    );
    assert!(volume.status(device + 1).is_err());
    assert_nothing_leaks(&mut volume, SMALL.log_blocks);
}

#[test]
fn format_1_opens() {
    let host = Host::with_bytes(include_bytes!("../samples/format-1.volume"));
    let state = host.copy().open().state().to_string();
    assert_eq!(state, include_str!("../samples/format-1.state"));
    check(&host);
}

#[test]
fn the_current_format_holds_the_same() {
    let (host, volume) = make();
    if let Some(path) = std::env::var_os("WRITE_SAMPLE").map(std::path::PathBuf::from) {
        std::fs::write(path.with_extension("volume"), host.bytes()).unwrap();
        std::fs::write(path.with_extension("state"), volume.state().to_string()).unwrap();
    }
    check(&host);
}
