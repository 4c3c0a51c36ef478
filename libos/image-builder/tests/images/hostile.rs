//! Sources that try to leave their root, or to take much time or memory. `examples/scale.rs` has the large ones.

use libos_image_builder::limits::{MAX_DEPTH, MAX_HEADERS, MAX_JSON, MAX_LAYERS, MAX_MANIFESTS};
use serde_json::json;
use tar::EntryType;

use crate::common::{Built, Tar, Workspace, gzip, tar};

#[test]
fn paths_cannot_leave_the_root() {
    for path in ["../outside", "a/../../outside", "/..", "a/..", "../\x1b[2J"] {
        tar()
            .file(path, "x")
            .assert_refused("could lead out of the image");
        tar()
            .hard_link("link", path)
            .assert_refused("could lead out of the image");
    }
    tar()
        .hard_link("link", "/etc/passwd")
        .assert_refused("no such file");
    tar()
        .folder("d")
        .hard_link("d/loop", "d")
        .assert_refused("it is a folder");
    tar().file("a\0b", "x").assert_refused("zero byte");
    tar()
        .file("a", "x")
        .file("a/b", "x")
        .assert_refused("not a folder");
    tar()
        .symlink("a", "a")
        .file("a/b", "x")
        .assert_refused("loop of symbolic links");
    assert_eq!(
        tar().file("//etc/./passwd", "x").build().summary(),
        "/etc /etc/passwd=x"
    );
}

#[test]
fn a_write_through_a_link_stays_in_the_image() {
    let workspace = Workspace::new();
    workspace.write("outside/file", "the host's");
    let outside = workspace
        .path("outside")
        .into_os_string()
        .into_string()
        .unwrap();
    let archive = (tar()
        .symlink("absolute", &outside)
        .file("absolute/file", "1"))
    .symlink("relative", "../../outside")
    .file("relative/file", "2")
    .symlink("direct", &format!("{outside}/file"))
    .file("direct", "3");
    workspace.write("tar", archive.end());
    let listing = workspace.build("tar").list();
    let contents = [&format!("{outside}/file"), "/outside/file", "/direct"]
        .map(|path| &listing[path].content[..]);
    assert_eq!(contents, [b"1", b"2", b"3"]);
    assert_eq!(
        workspace.run("ls . outside; cat outside/file"),
        ".:\noutside\ntar\n\noutside:\nfile\nthe host's"
    );
}

#[test]
fn a_manifest_cannot_name_a_file_of_the_host() {
    let workspace = Workspace::new();
    workspace.write("config.json", r#"{"os": "linux", "architecture": "amd64"}"#);
    workspace.run("mkdir docker; ln -s ../config.json docker/link");
    for name in [
        "../config.json",
        "link",
        workspace.path("config.json").to_str().unwrap(),
    ] {
        workspace.write(
            "docker/manifest.json",
            json!([{"Config": name}]).to_string(),
        );
        workspace.assert_refused("docker", "lacks");
    }
    workspace
        .run("cp config.json docker; echo '[{\"Config\": \"config.json\"}]' >docker/manifest.json");
    workspace.open("docker").unwrap();
}

#[test]
fn bombs_are_refused_at_their_header() {
    let workspace = Workspace::new();
    for size in [3 << 30, u64::MAX >> 1] {
        let bomb = || tar().raw(Tar::header(EntryType::Regular, "bomb", size), b"");
        bomb().assert_refused("compression bomb");
        workspace.index(&[workspace.manifest("amd64", &[bomb().end()])]);
        workspace.assert_refused("oci", "compression bomb");
        let holes = tar().pax(&[("GNU.sparse.size", &size.to_string())]);
        holes
            .raw(Tar::header(EntryType::Regular, "holes", 0), b"")
            .assert_refused("compression bomb");
    }
    workspace.run("mkdir root; truncate -s 65G root/holes");
    workspace.assert_refused("root", "more than 64 GiB");
}

#[test]
fn headers_and_documents_have_limits() {
    for kind in [
        EntryType::XHeader,
        EntryType::GNULongName,
        EntryType::GNULongLink,
    ] {
        tar()
            .raw(Tar::header(kind, "huge", 1 << 40), b"")
            .assert_refused("headers take more than");
    }
    (0..=MAX_HEADERS / 1024)
        .fold(tar(), |tar, _| tar.pax(&[("a", "b")]))
        .assert_refused("headers take more than");
    for map in ["0,2", "5,1,0,0", "10,1", "0", "18446744073709551615,1"] {
        let sparse = tar().pax(&[("GNU.sparse.size", "10"), ("GNU.sparse.map", map)]);
        sparse
            .raw(Tar::header(EntryType::Regular, "file", 1), b"x")
            .assert_refused("map is malformed");
    }
    let workspace = Workspace::new();
    workspace.index(&[workspace.manifest("amd64", &vec![tar().end(); MAX_LAYERS + 1])]);
    workspace.assert_refused("oci", "more than 256 layers");
    workspace.index(&Vec::from_iter(
        (0..=MAX_MANIFESTS).map(|index| json!({"digest": format!("sha256:{index:064}")})),
    ));
    workspace.assert_refused("oci", "more than 256 manifests");
    workspace.write("oci/index.json", "[".repeat(100_000));
    workspace.assert_refused("oci", "malformed");
    workspace.write("oci/index.json", " ".repeat(MAX_JSON as usize + 1));
    workspace.assert_refused("oci", "longer than");
}

#[test]
fn names_and_depth_have_limits() {
    let deepest = "d/".repeat(MAX_DEPTH);
    assert_eq!(
        tar()
            .file(&format!("{deepest}file"), "x")
            .build()
            .list()
            .len(),
        MAX_DEPTH + 1
    );
    tar()
        .file(&format!("{deepest}d/file"), "x")
        .assert_refused("256 folders deep");
    tar()
        .symlink("link", &deepest)
        .file("link/d/file", "x")
        .assert_refused("256 folders deep");
    let longest = format!("/{}", "n".repeat(255));
    assert_eq!(tar().file(&longest, "").build().summary(), longest);
    tar()
        .file(&"n".repeat(256), "x")
        .assert_refused("longer than 255 bytes");
    tar()
        .file(&"./".repeat(2048), "x")
        .assert_refused("longer than 4095 bytes");
    tar()
        .symlink("link", &"n".repeat(4096))
        .assert_refused("longer than 4095 bytes");

    let workspace = Workspace::new();
    workspace.write(format!("root/{deepest}file"), "x");
    workspace.build("root");
    workspace.write(format!("root/{deepest}d/file"), "x");
    workspace.assert_refused("root", "256 folders deep");
}

/// Each header's checksum is made right again, or few changes would get past it.
#[test]
fn a_mutated_archive_gives_an_error_or_a_sound_image() {
    let workspace = Workspace::new();
    workspace.run(
        "mkdir -p root/d; cd root; printf x >d/a; ln d/a b; ln -s d c; truncate -s 9000 s; echo end >>s
         tar -b1 --sort=name --mtime=@1 --owner=:0 --group=:0 --format=gnu --sparse -cf ../tar .",
    );
    let sparse = [("GNU.sparse.major", "1"), ("GNU.sparse.realsize", "9")];
    let map = format!("{:\0<512}x", "1\n4\n1\n");
    let start = tar()
        .file("p/q", "1")
        .symlink("r", "p")
        .hard_link("r/h", "p/q")
        .pax(&sparse);
    let start = start.raw(Tar::header(EntryType::Regular, "t", 513), map.as_bytes());
    let original = [start.0, std::fs::read(workspace.path("tar")).unwrap()].concat();
    let used =
        Vec::from_iter((0..original.len()).filter(|&at| original[at.saturating_sub(1)] != 0));
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for round in 0..1500 {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..4) {
            bytes[used[random.usize(..used.len())]] =
                *random.choice(b"01257/. \n\0\x80\xffxLS").unwrap();
        }
        for record in bytes
            .chunks_mut(512)
            .filter(|record| record[257..].starts_with(b"ustar"))
        {
            let header = tar::Header::from_byte_slice(record).clone();
            record.copy_from_slice(&tar().raw(header, b"").0);
        }
        workspace.write(
            "mutated",
            if round % 50 == 0 { gzip(&bytes) } else { bytes },
        );
        let Ok(source) = workspace.open("mutated") else {
            continue;
        };
        // A changed size can make a sound but large file of holes.
        if (["s", "t"].iter()).all(|name| {
            source
                .status(name.as_bytes())
                .is_some_and(|file| file.size < 1 << 20)
        }) {
            Built::write(&source).unwrap().list();
            accepted += 1;
        }
    }
    assert!((100..1400).contains(&accepted), "{accepted}");
}
