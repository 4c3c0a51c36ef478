//! Folders as sources, and the image as erofs-utils and veritysetup see it.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use libos_image_builder::{Source, Status};

use crate::common::{Built, FIXED_TIME, Workspace, assert_same, list_folder};

fn verify(workspace: &Workspace, built: &Built) -> Result<String, String> {
    workspace.write("image", &built.bytes);
    let (blocks, salt) = (
        built.parameters.data_blocks,
        hex::encode(built.parameters.salt),
    );
    workspace.try_run(&format!(
        "veritysetup verify --no-superblock --data-blocks {blocks} --hash-offset {} --salt {salt} image image {}",
        blocks * 4096,
        hex::encode(built.parameters.root_hash)
    ))
}

#[test]
fn the_reader_and_fsck_give_back_the_folder() {
    let workspace = Workspace::with_varied_root();
    let (built, expected) = (
        workspace.build("root"),
        list_folder(&workspace.path("root")),
    );
    assert_same(built.list(), expected.clone(), |file| {
        (file.owner, file.mtime) = ((0, 0), 0)
    });
    assert!((built.list().values()).all(|file| (file.owner, file.mtime) == ((0, 0), FIXED_TIME)));

    workspace.write("image", &built.bytes);
    workspace.run("fsck.erofs --extract=extracted --preserve-perms image");
    // Version 1.5 makes a copy for each hard link, and its chown clears the setuid bits.
    assert_same(
        list_folder(&workspace.path("extracted")),
        expected,
        |file| {
            (file.owner, file.mtime, file.links, file.mode) = ((0, 0), 0, 0, file.mode & !0o6000);
        },
    );
}

#[test]
fn veritysetup_accepts_trees_of_each_height() {
    let workspace = Workspace::new();
    for blocks in [1, 2, 127, 128, 129, 128 * 128 + 1] {
        workspace.write("root/file", "");
        let file = fs::File::options()
            .write(true)
            .open(workspace.path("root/file"))
            .unwrap();
        for block in (0..blocks - 1).step_by(100) {
            file.write_all_at(&u64::to_le_bytes(!block), block * 4096)
                .unwrap();
        }
        file.set_len((blocks - 1) * 4096).unwrap();
        let mut built = workspace.build("root");
        assert_eq!(built.parameters.data_blocks, blocks);
        verify(&workspace, &built).unwrap();
        if blocks < 1000 {
            assert_same(built.list(), list_folder(&workspace.path("root")), |file| {
                (file.owner, file.mtime) = ((0, 0), 0)
            });
            built.bytes[0] ^= 1;
            verify(&workspace, &built).unwrap_err();
        }
    }
}

#[test]
fn a_copy_in_another_order_and_at_another_time_gives_the_same_bytes() {
    let workspace = Workspace::with_varied_root();
    workspace.run(
        "mkdir copy; (cd root; find . -print0 | sort -rz | tar -c --null --no-recursion -T -) | tar -xpm -C copy
         chmod 700 copy",
    );
    assert!(workspace.build("root") == workspace.build("copy"));
    workspace.write("copy/sizes/0", "changed");
    assert!(workspace.build("root").parameters != workspace.build("copy").parameters);
}

#[test]
fn one_users_folder_belongs_to_root_and_mixed_owners_stay() {
    let workspace = Workspace::new();
    workspace.run("mkdir root; touch root/a root/b");
    let is_root = workspace.path("root").metadata().unwrap().uid() == 0;
    if is_root {
        workspace.run("chown -R 1000:100 root");
    }
    assert_eq!(workspace.build("root").list()["/a"].owner, (0, 0));
    if is_root {
        workspace.run("chown 70000:70001 root/b");
        let listing = workspace.build("root").list();
        assert_eq!(
            [listing["/a"].owner, listing["/b"].owner],
            [(1000, 100), (70000, 70001)]
        );
    }
}

#[test]
fn a_python_cache_is_valid_in_the_image_exactly_if_it_was_in_the_folder() {
    let workspace = Workspace::new();
    workspace.run(&format!(
        "mkdir root root/other; cd root; unset SOURCE_DATE_EPOCH
         for name in valid stale fixed other/target; do echo 'x = 1' >$name.py; done
         ln -s other/target.py linked.py; touch -d @1700000000 *.py; touch -d @{FIXED_TIME} fixed.py
         python3 -m compileall -q -l .; touch -d @1700000001 stale.py fixed.py uncompiled.py"
    ));
    let listing = workspace.build("root").list();
    let times = ["valid", "other/target", "stale", "uncompiled", "fixed"]
        .map(|name| listing[&format!("/{name}.py")].mtime);
    assert_eq!(
        times,
        [
            1_700_000_000,
            1_700_000_000,
            FIXED_TIME,
            FIXED_TIME,
            1_700_000_001
        ]
    );
}

#[test]
fn links_are_followed_inside_the_image_only() {
    let workspace = Workspace::new();
    workspace.write("secret", "the host's");
    workspace.write("root/etc/passwd", "the image's");
    workspace.run("cd root; ln -s /etc/passwd absolute; ln -s ../../../etc up; ln -s ../secret out; ln -s loop loop; chmod 640 etc/passwd");
    let source = workspace.open("root").unwrap();
    for path in ["/absolute", "up/passwd", "/up/../up/./passwd"].map(str::as_bytes) {
        assert_eq!(source.read(path, 11).unwrap().unwrap(), b"the image's");
        let (mode, uid, gid, size) = (0o100_640, 0, 0, 11);
        assert_eq!(
            source.status(path),
            Some(Status {
                mode,
                uid,
                gid,
                size
            })
        );
    }
    for path in ["/out", "/loop", "/absolute/below", "/missing/../absolute"].map(str::as_bytes) {
        assert_eq!(
            (source.status(path), source.read(path, 99).unwrap()),
            (None, None)
        );
    }
    assert_eq!(source.read(b"/etc", 99).unwrap(), None);
    assert!(source.read(b"/etc/passwd", 10).is_err());
}

#[test]
fn added_files_get_their_folders_and_replace_only_one_name() {
    let workspace = Workspace::new();
    workspace.run("mkdir root; cd root; printf old >a; ln a b; ln -s b c");
    let mut source = workspace.open("root").unwrap();
    for path in ["/.motte/agent", "/a", "/c"] {
        source
            .add_file(path.as_bytes(), 0o755, "new".into())
            .unwrap();
    }
    assert!(source.add_file(b"/b/below", 0o755, Vec::new()).is_err());
    let built = Built::write(&source).unwrap();
    assert_eq!(
        built.summary(),
        "/.motte /.motte/agent=new /a=new /b=old /c=new"
    );
    assert_eq!(
        (built.list()["/.motte/agent"].mode, built.list()["/b"].links),
        (0o100_755, 1)
    );
}

#[test]
fn the_output_the_key_and_sockets_stay_out() {
    let workspace = Workspace::new();
    workspace.run("mkdir root; cd root; printf x >file; printf old >output; printf secret >key; ln key same-key");
    let _socket = std::os::unix::net::UnixListener::bind(workspace.path("root/socket")).unwrap();
    let [root, output, key, missing] =
        ["root", "root/output", "root/key", "none"].map(|name| workspace.path(name));
    let source = Source::open(&root, &root, &[&output, &key, &missing], &mut |_| {}).unwrap();
    assert_eq!(Built::write(&source).unwrap().summary(), "/file=x");

    let mut file = fs::File::options().write(true).open(&output).unwrap();
    let error = workspace
        .open("root")
        .unwrap()
        .write(&mut file, 0, &mut |_| {})
        .unwrap_err();
    assert!(format!("{error:#}").contains("\"output\": it changed during the build"));
}

#[test]
fn a_file_that_changes_stops_the_build() {
    for change in [
        "printf 2 >>d/file",
        ": >d/file",
        "printf 2 >d/file",
        "rm d/file",
        "mv d/file d/old; mkfifo d/file",
        "mv d old; ln -s ../outside d",
    ] {
        let workspace = Workspace::new();
        workspace.run("mkdir -p root/d outside; printf 1 | tee outside/file >root/d/file; touch -d @1 outside/file root/d/file");
        let source = workspace.open("root").unwrap();
        workspace.run(&format!("cd root; {change}"));
        let error = format!("{:#}", Built::write(&source).err().expect(change));
        assert!(error.contains("cannot read \"d/file\""), "{error}");
    }
}

#[test]
fn a_file_that_changes_while_it_is_read_stops_the_build() {
    let workspace = Workspace::new();
    workspace.run("mkdir root; truncate -s 1M root/file; touch -d @1 root/file");
    let file = fs::File::options()
        .write(true)
        .open(workspace.path("root/file"))
        .unwrap();
    let mut change = |_| file.write_all_at(b"changed", 0).unwrap();
    let result =
        (workspace.open("root").unwrap()).write(&mut tempfile::tempfile().unwrap(), 0, &mut change);
    assert!(format!("{:#}", result.unwrap_err()).contains("changed during the build"));
}

#[test]
fn the_image_replaces_all_after_its_offset() {
    let workspace = Workspace::new();
    workspace.run("mkdir root; truncate -s 1M root/zeros");
    workspace.write("output", vec![0xff; 2 << 20]);
    let mut output = fs::File::options()
        .write(true)
        .open(workspace.path("output"))
        .unwrap();
    (workspace.open("root").unwrap())
        .write(&mut output, 100, &mut |_| {})
        .unwrap();
    let expected = [vec![0xff; 100], workspace.build("root").bytes].concat();
    assert!(fs::read(workspace.path("output")).unwrap() == expected);
}
