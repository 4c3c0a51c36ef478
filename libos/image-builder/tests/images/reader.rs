//! The reader, on images that it did not expect.

use std::cell::Cell;
use std::fs;

use libos_root_image::verity::{self, Parameters};
use libos_root_image::{Block, BlockSource, Error, Image};

use crate::common::{Built, Bytes, Workspace, assert_same, content, list_folder, tar};

fn small_image() -> Built {
    let archive = tar()
        .file("etc/motd", "hello\n")
        .file("large", &"0123456789".repeat(300));
    archive
        .symlink("link", "etc/motd")
        .hard_link("same", "large")
        .folder("tmp")
        .build()
}

/// As a signer would who made a malformed image on purpose. It must have 2 to 128 blocks.
fn sign_again(built: &mut Built) {
    let Parameters {
        salt, data_blocks, ..
    } = built.parameters;
    let (data, tree) = built
        .bytes
        .as_chunks_mut()
        .0
        .split_at_mut(data_blocks as usize);
    for (block, hash) in data.iter().zip(tree[0].as_chunks_mut().0) {
        *hash = verity::hash(&salt, block);
    }
    built.parameters.root_hash = verity::hash(&salt, &tree[0]);
}

/// A new layout needs a new version and a new sample, and this one must still be read.
#[test]
fn version_1_is_read_and_written() {
    let sample = Built {
        bytes: include_bytes!("../samples/root-1.img").to_vec(),
        parameters: Parameters {
            root_hash: hex::FromHex::from_hex(
                "fb2324a15ff6ecf82e5a0576b9bc1f8d29e0ca54acf15eb89e717c1dc96d6863",
            )
            .unwrap(),
            salt: *b"Motte's root image, in version 1",
            data_blocks: 2,
        },
    };
    let digits = "0123456789".repeat(300);
    assert_eq!(
        sample.summary(),
        format!("/etc /etc/motd=hello\\n /large={digits} /link=etc/motd /same={digits} /tmp")
    );
    assert!(small_image() == sample);
}

#[test]
fn it_reads_what_mkfs_and_veritysetup_write() {
    let workspace = Workspace::with_varied_root();
    for options in [
        "",
        "-T 5 -E force-inode-compact",
        "-E force-inode-extended",
        "-E noinline_data",
    ] {
        let salt = "5a".repeat(32);
        workspace.run(&format!(
            "rm -f image tree; mkfs.erofs --quiet {options} image root
             veritysetup format --no-superblock --salt {salt} --root-hash-file hash image tree"
        ));
        let [image, tree, hash] =
            ["image", "tree", "hash"].map(|name| fs::read(workspace.path(name)).unwrap());
        let parameters = Parameters {
            root_hash: hex::FromHex::from_hex(hash).unwrap(),
            salt: [0x5a; 32],
            data_blocks: image.len() as u64 / 4096,
        };
        let built = Built {
            bytes: [image, tree].concat(),
            parameters,
        };
        assert_same(built.list(), list_folder(&workspace.path("root")), |file| {
            file.mtime *= i64::from(!options.contains("-T"));
        });
    }
}

#[test]
fn each_changed_byte_is_noticed() {
    let mut built = small_image();
    for at in 0..built.bytes.len() {
        built.bytes[at] ^= 1 << (at % 8);
        assert_eq!(built.try_list(9), Err(Error::Changed(at as u64 / 4096)));
        built.bytes[at] ^= 1 << (at % 8);
    }
    // The reader would pass the change on if the tree vouched for it.
    built.bytes[4096] = b'x';
    sign_again(&mut built);
    assert_eq!(built.list()["/large"].content[0], b'x');
    built.bytes.truncate(8192);
    assert_eq!(built.try_list(9), Err(Error::Unreadable(2)));
}

/// It counts its reads, and can start to lie.
struct Host<'a> {
    bytes: Bytes<'a>,
    reads: &'a Cell<u64>,
    lies: &'a Cell<bool>,
}

impl BlockSource for Host<'_> {
    fn read(&mut self, number: u64, into: &mut Block) -> bool {
        self.reads.update(|reads| reads + 1);
        self.bytes.read(number ^ u64::from(self.lies.get()), into)
    }
}

#[test]
fn a_lookup_reads_few_blocks_and_a_block_is_checked_each_time_that_it_is_read() {
    let name = |index: usize| format!("{:0>200}", 2 * index + 1);
    let archive = (0..3000).fold(tar(), |tar, index| tar.file(&name(index), ""));
    let built = archive.file("large", &"0123456789".repeat(1000)).build();
    let (bytes, reads, lies) = (Bytes(&built.bytes), &Cell::new(0), &Cell::new(false));
    let mut image = Image::open(Host { bytes, reads, lies }, built.parameters).unwrap();
    let root = image.root().unwrap();
    let nid = image.lookup(&root, b"large").unwrap().unwrap();
    let large = image.inode(nid).unwrap();
    assert!(root.blocks() > 150 && reads.take() <= 14);

    content(&mut image, &large).unwrap();
    assert_eq!(reads.take(), large.blocks());
    lies.set(true);
    assert!(matches!(
        content(&mut image, &large),
        Err(Error::Changed(_))
    ));

    lies.set(false);
    for number in 0..=6000 {
        let found = image
            .lookup(&root, format!("{number:0>200}").as_bytes())
            .unwrap();
        assert_eq!(found.is_some(), number % 2 == 1, "{number}");
    }
    // The directory's first block has left the cache by now. A failed check must not put it back.
    lies.set(true);
    for _ in 0..2 {
        assert!(matches!(
            image.lookup(&root, name(0).as_bytes()),
            Err(Error::Changed(_))
        ));
    }
}

#[test]
fn no_malformed_image_makes_it_panic_or_loop() {
    let (original, mut random, mut accepted) = (small_image(), fastrand::Rng::with_seed(3), 0);
    let used = 1024..original.bytes[..4096]
        .iter()
        .rposition(|&byte| byte != 0)
        .unwrap();
    for _ in 0..10_000 {
        let mut built = original.clone();
        for _ in 0..random.usize(1..6) {
            let (at, length) = (
                random.usize(used.clone()),
                *random.choice(&[1, 1, 1, 2, 4, 8]).unwrap(),
            );
            let byte = [0, 1, 12, 0xff, random.u8(..)][random.usize(..5)];
            built.bytes[at..at + length].fill(byte);
        }
        sign_again(&mut built);
        match built.try_list(3) {
            Ok(_) => accepted += 1,
            Err(error) => assert_eq!(error, Error::Malformed),
        }
    }
    assert!((1000..9000).contains(&accepted), "{accepted}");
    for data_blocks in [0, 1 << 32, u64::MAX] {
        let parameters = Parameters {
            data_blocks,
            ..original.parameters
        };
        assert_eq!(
            Image::open(Bytes(&original.bytes), parameters).err(),
            Some(Error::Malformed)
        );
    }
}
