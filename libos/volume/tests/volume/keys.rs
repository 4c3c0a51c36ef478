//! Who can open a volume, and which files are formatted.

use libos_volume::{BLOCK_SIZE, Error, KeyError, OpenError, Platform};
use sha2::{Digest, Sha256};

use crate::host::{Enclave, Event, Host, SMALL};
use crate::model::*;

fn with_file() -> (Host, u64) {
    let host = Host::default();
    let mut volume = host.open();
    let file = create(&mut volume, b"file", REGULAR).unwrap();
    write(&mut volume, file, 0, b"old")
        .and_then(|()| volume.sync())
        .unwrap();
    (host, file)
}

#[track_caller]
fn refusal(host: &Host, enclave: Enclave) -> OpenError {
    let copy = host.copy();
    let error = copy.open_as(enclave, SMALL).err().expect("it is refused");
    assert!(copy.disk().events.is_empty() && copy.disk().blocks == host.disk().blocks);
    error
}

#[test]
fn only_its_own_application_opens_it() {
    let ((host, file), ours) = (with_file(), Enclave::default());
    let refusals = [
        Enclave {
            identity: "theirs",
            ..ours
        },
        Enclave {
            path: "/other",
            ..ours
        },
        Enclave { version: 4, ..ours },
        Enclave { monitor: 1, ..ours },
        Enclave {
            version: 7,
            least_version: 6,
            ..ours
        },
    ];
    assert_eq!(
        refusals.map(|enclave| refusal(&host, enclave)),
        [
            OpenError::Foreign,
            OpenError::Foreign,
            OpenError::NoKey(KeyError::NewerApplication, ours.versions()),
            OpenError::NoKey(KeyError::NewerMonitor, ours.versions()),
            OpenError::Distrusted(5),
        ]
    );
    assert_eq!(read(&mut host.open(), file).unwrap(), b"old");
}

#[test]
fn an_upgrade_opens_it_and_shuts_out_the_version_before() {
    let old = Enclave::default();
    for new in [Enclave { version: 6, ..old }, Enclave { monitor: 3, ..old }] {
        let (before, file) = with_file();
        let host = before.copy();
        let mut volume = host.open_as(new, SMALL).unwrap();
        let upgrade = host.disk().events.clone();
        assert!(matches!(upgrade.last(), Some(Event::Flush)));
        assert!(matches!(refusal(&host, old), OpenError::NoKey(..)));
        write(&mut volume, file, 0, b"new")
            .and_then(|()| volume.sync())
            .unwrap();
        assert_eq!(
            read(&mut host.copy().open_as(new, SMALL).unwrap(), file).unwrap(),
            b"new"
        );

        // Neither superblock is left for it, and its own old ones lead to nothing new.
        for slot in 0..2 {
            let copy = host.copy();
            copy.disk().put(slot, [0; BLOCK_SIZE].into());
            assert!(matches!(refusal(&copy, old), OpenError::NoKey(..)));
        }
        (0..2).for_each(|slot| host.disk().put(slot, before.disk().get(slot).into()));
        let found = host
            .open_as(old, SMALL)
            .ok()
            .and_then(|mut volume| read(&mut volume, file).ok());
        assert_ne!(found.as_deref(), Some(&b"new"[..]));

        let cut = before.copy();
        for event in upgrade {
            if let Event::Write(index, block) = event {
                let mut torn = cut.disk().get(index);
                torn[..512].copy_from_slice(&block[..512]);
                for block in [torn.into(), block] {
                    cut.disk().put(index, block);
                    assert_eq!(
                        read(&mut cut.copy().open_as(new, SMALL).unwrap(), file).unwrap(),
                        b"old"
                    );
                }
            }
        }
    }
}

#[test]
fn nothing_but_an_empty_file_is_formatted() {
    let (host, ours) = (with_file().0, Enclave::default());
    let changed = |change: &dyn Fn(&mut [u8; BLOCK_SIZE])| {
        let copy = host.copy();
        for slot in 0..2 {
            let mut block = host.disk().get(slot);
            change(&mut block);
            copy.disk().put(slot, block.into());
        }
        refusal(&copy, ours)
    };
    assert_eq!(changed(&|block| block.fill(0)), OpenError::NotAVolume);
    assert_eq!(changed(&|block| block[100] ^= 1), Error::Damaged.into());
    assert_eq!(changed(&|block| block[8] = 2), OpenError::LaterFormat(2));
    let with_checksum = |offset: usize| {
        changed(&|block| {
            block[offset] ^= 2;
            let (bytes, checksum) = block.split_at_mut(BLOCK_SIZE - 32);
            checksum.copy_from_slice(&Sha256::digest(bytes));
        })
    };
    assert_eq!(
        [8, 30, 100].map(with_checksum),
        [
            OpenError::LaterFormat(3),
            OpenError::Foreign,
            OpenError::Foreign
        ]
    );

    for bytes in [
        &b"my notes\n"[..],
        &[0; 2 * BLOCK_SIZE],
        &[7; 9 * BLOCK_SIZE],
    ] {
        assert_eq!(
            refusal(&Host::with_bytes(bytes), ours),
            OpenError::NotAVolume
        );
    }
    assert_eq!(
        refusal(&Host::with_bytes(&host.bytes()[..2 * BLOCK_SIZE]), ours),
        Error::Damaged.into()
    );
    host.disk().put(0, with_file().0.disk().get(0).into());
    assert_eq!(refusal(&host, ours), Error::Damaged.into());
}
