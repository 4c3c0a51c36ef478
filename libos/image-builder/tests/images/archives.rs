//! Tar files as real programs write them.

use std::fs;
use std::os::unix::fs::FileExt;

use tar::EntryType;

use crate::common::{Tar, Workspace, assert_same, gzip, list_folder, tar};

#[test]
fn each_programs_tar_gives_back_the_folder() {
    let workspace = Workspace::with_varied_root();
    let expected = list_folder(&workspace.path("root"));
    let builds = [
        "tar --format=gnu -cf tar -C root .",
        "tar --format=oldgnu -czf tar -C root .",
        "tar --format=pax --pax-option=comment=global --zstd -cf tar -C root .",
        "tar --format=gnu --label=backup --listed-incremental=snapshot -cf tar -C root .",
        "LC_ALL=C.UTF-8 bsdtar --format=pax -czf - -C root . | cat >tar",
        "python3 -c 'import tarfile; t = tarfile.open(\"tar\", \"w\"); t.add(\"root\", \"/\"); t.close()'",
    ]
    .map(|command| {
        workspace.run(command);
        workspace.build("tar")
    });
    assert_same(builds[0].list(), expected, |_| {});
    for (index, built) in builds.iter().enumerate() {
        assert!(*built == builds[0], "{index}");
    }
}

#[test]
fn old_formats_and_large_numbers() {
    let workspace = Workspace::new();
    let long = "d".repeat(90);
    workspace.run(&format!(
        "mkdir -p root/BZh9 root/{long}; printf x >root/BZh9/file; printf y >root/{long}/{long}"
    ));
    workspace.run("tar --format=v7 -cf tar -C root BZh9");
    assert_eq!(workspace.build("tar").summary(), "/BZh9 /BZh9/file=x");
    workspace.run(&format!("tar --format=ustar -cf tar -C root {long}"));
    assert_eq!(
        workspace.build("tar").summary(),
        format!("/{long} /{long}/{long}=y")
    );
    for (format, mtime) in [("gnu", -5), ("pax", -5), ("gnu", 1 << 34), ("pax", 1 << 34)] {
        workspace.run(&format!(
            "tar --format={format} --owner=:4000000000 --group=:3000000 --mtime=@{mtime} -cf tar -C root BZh9"
        ));
        let file = &workspace.build("tar").list()["/BZh9/file"];
        assert_eq!(
            (file.owner, file.mtime),
            ((4_000_000_000, 3_000_000), mtime)
        );
    }
}

#[test]
fn sparse_files_in_each_format() {
    let workspace = Workspace::new();
    workspace.run("mkdir root; truncate -s 100000 root/all-hole; printf after >root/z");
    let file = fs::File::create(workspace.path("root/sparse")).unwrap();
    for index in 1..60 {
        file.write_all_at(format!("part {index}").as_bytes(), index * 16_411)
            .unwrap();
    }
    for command in [
        "tar --format=gnu --sparse",
        "tar --format=pax --sparse-version=0.0",
        "tar --format=pax --sparse-version=0.1",
        "tar --format=pax --sparse-version=1.0",
        "bsdtar --format=pax",
    ] {
        workspace.run(&format!("{command} -cf tar -C root ."));
        assert!(
            workspace.path("tar").metadata().unwrap().len() < 500_000,
            "{command}"
        );
        assert_same(
            workspace.build("tar").list(),
            list_folder(&workspace.path("root")),
            |_| {},
        );
    }
}

#[test]
fn devices_keep_their_numbers() {
    let device = |kind, name, major, minor| {
        let mut header = Tar::header(kind, name, 0);
        header.set_device_major(major).unwrap();
        header.set_device_minor(minor).unwrap();
        header
    };
    let archive = tar().raw(device(EntryType::Char, "null", 1, 3), b"");
    let listing = archive
        .raw(device(EntryType::Block, "disk", 259, 0x12345), b"")
        .build()
        .list();
    let numbers = ["/null", "/disk"].map(|path| (listing[path].mode, listing[path].device));
    assert_eq!(numbers, [(0o020_755, 0x103), (0o060_755, 0x1231_0345)]);
    tar()
        .raw(device(EntryType::Char, "bad", 4096, 0), b"")
        .assert_refused("no device 4096:0");
}

#[test]
fn pax_records_count_after_one_with_a_line_break() {
    let records = [
        ("SCHILY.xattr.user.a", "1\n\n2"),
        ("size", "2"),
        ("uid", "7"),
    ];
    let listing = tar()
        .pax(&records)
        .raw(Tar::header(EntryType::Regular, "file", 0), b"ab")
        .build()
        .list();
    assert_eq!(
        (listing["/file"].owner.0, &listing["/file"].content[..]),
        (7, &b"ab"[..])
    );
}

#[test]
fn a_later_member_replaces_an_earlier_one_and_whiteouts_are_plain_files() {
    let archive = tar()
        .file("a", "1")
        .hard_link("b", "a")
        .file("a", "2")
        .file(".wh.b", "3");
    assert_eq!(archive.build().summary(), "/.wh.b=3 /a=2 /b=1");
}

#[test]
fn compressed_streams_may_have_several_parts() {
    let workspace = Workspace::new();
    let plain = tar().file("a", "1").file("b", "2").end();
    workspace.write("tar", &plain);
    workspace.write(
        "gzip",
        [gzip(&plain[..700]), gzip(b""), gzip(&plain[700..])].concat(),
    );
    workspace.write("skippable", b"\x50\x2a\x4d\x18\x02\0\0\0ab");
    workspace.run(
        "(cat skippable; head -c 700 tar | zstd; tail -c +701 tar | zstd; cat skippable) >zstd",
    );
    for name in ["gzip", "zstd"] {
        assert_eq!(workspace.build(name).summary(), "/a=1 /b=2");
    }
}

#[test]
fn an_archive_may_come_through_a_pipe_and_leaves_no_file() {
    let workspace = Workspace::new();
    workspace.run("mkfifo pipe");
    std::thread::scope(|scope| {
        scope.spawn(|| workspace.write("pipe", gzip(&tar().file("a", "1").end())));
        let source = workspace.open("pipe").unwrap();
        assert_eq!(source.read(b"a", 1).unwrap().unwrap(), b"1");
        assert_eq!(workspace.run("ls -A"), "pipe\n");
    });
}

#[test]
fn damage_is_refused() {
    let workspace = Workspace::new();
    let members = tar().file("a", &"1".repeat(600)).file("b", "2").0;
    workspace.write("tar", Tar(members.clone()).end());
    for length in (256..=members.len()).step_by(256).skip(1) {
        workspace.write("cut", &members[..length]);
        workspace.assert_refused("cut", "cut short");
    }
    workspace.run("gzip <tar >gzip; zstd <tar >zstd; xz <tar >xz; cat tar tar >twice; echo text >text; : >empty");
    workspace
        .run("cat tar | zstd --long >long; head -c 40 gzip >cut-gzip; head -c 40 zstd >cut-zstd");
    for (name, from_end) in [("gzip", 6), ("zstd", 2), ("tar", 2000)] {
        let mut bytes = fs::read(workspace.path(name)).unwrap();
        *bytes.iter_mut().nth_back(from_end).unwrap() ^= 1;
        workspace.write(name, bytes);
    }
    for (name, cause) in [
        ("gzip", "checksum"),
        ("zstd", "checksum"),
        ("tar", "damaged"),
        ("cut-gzip", "cut short"),
        ("cut-zstd", "cut short"),
        ("xz", "use gzip or zstd"),
        ("long", "without --long"),
        ("twice", "data after its end"),
        ("text", "not a tar file"),
        ("empty", "not a tar file"),
        ("missing", "No such file"),
    ] {
        workspace.assert_refused(name, cause);
    }
}
