use std::os::unix::fs::FileExt;

use libos_abi::layout;
use libos_abi::message::{Completion, Submission};
use libos_abi::request::{Request, Startup};
use libos_application::inspect::check;
use libos_application::root_image;

use crate::support::{Folder, assert_refused, sample};

#[test]
fn each_setting_and_each_file_changes_the_identity() {
    let folder = Folder::new();
    let mut seen = std::collections::BTreeSet::new();
    let mut is_new = |manifest: &str| {
        let head = folder.build_with_manifest(manifest, "-- server").unwrap();
        seen.insert(head.sigstruct.enclave_hash)
    };
    for manifest in [
        "",
        "name = 'b'",
        "security_version = 1",
        "user = 1",
        "volumes = ['/a']",
        "publish = [1]",
        "memory = '64M'",
        "cpus = 2",
        "trace = true",
        "environment.A = ''",
        "host.stdin = true",
        "host.arguments = true",
        "host.signals = ['TERM']",
    ] {
        assert!(is_new(manifest), "{manifest}");
    }
    assert!(!is_new("# a comment"));
    folder.write("root/bin/server", "#!/bin/sH\n");
    assert!(is_new(""));
}

#[test]
fn a_changed_head_is_refused() {
    let folder = Folder::new();
    let mut head = folder.build("-- server").unwrap();
    let (path, original) = (folder.path("app"), folder.read("app"));
    let checked = || {
        check(&path)
            .map(|file| file.head)
            .map_err(|error| format!("{error:#}"))
    };
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    for offset in 0..head.size() {
        let byte = original[offset as usize];
        file.write_all_at(&[byte ^ 1], offset).unwrap();
        assert!(checked().is_err(), "byte {offset}");
        file.write_all_at(&[byte], offset).unwrap();
    }
    checked().unwrap();

    // A forger gets the checksum right.
    head.application.host.stdin = true;
    file.write_all_at(&head.encode(), 0).unwrap();
    assert_refused(checked(), "not for this kernel and manifest");
    head.sigstruct.enclave_hash = head.image().unwrap().measure();
    file.write_all_at(&head.encode(), 0).unwrap();
    assert_refused(checked(), "signature is wrong");

    for length in [9, 2000, original.len() - 1] {
        folder.write("app", &original[..length]);
        assert_refused(checked(), "cut short");
    }
}

#[test]
fn a_strangers_text_cannot_forge_a_row() {
    let manifest = r#"name = "a\nDebug\u001b[2J\u202e""#;
    let folder = Folder::new();
    folder.build_with_manifest(manifest, "-- server").unwrap();
    assert!(
        folder
            .describe(&folder.path("app"))
            .starts_with("Name              a\\nDebug\\u{1b}[2J\\u{202e}\n")
    );
}

#[test]
fn another_agent_is_shown() {
    let (folder, manifest) = (Folder::new(), "[tls]\nkey = '/k'\ncertificate = '/c'");
    folder.build_with_manifest(manifest, "-- server").unwrap();
    assert!(!folder.describe(&folder.path("app")).contains("NOT"));
    folder.write("agent", "agenT");
    assert!(
        folder
            .describe(&folder.path("app"))
            .contains("NOT this Motte's")
    );

    std::os::unix::fs::symlink("/data", folder.path("root/.motte")).unwrap();
    assert_refused(
        folder.build_with_manifest(manifest, "-- server"),
        "which is the agent's",
    );
}

#[test]
fn the_fixed_sample_opens() {
    let path = sample("version-1.motte");
    root_image::check(&check(&path).unwrap()).unwrap();
    assert_eq!(
        Folder::new().describe(&path),
        std::fs::read_to_string(sample("version-1.txt")).unwrap()
    );
}

/// The kernels in stored files use these.
#[test]
fn the_runners_interface_keeps_its_numbers() {
    let numbers = [
        Request::Startup.number(),
        Request::RemoveChunk.number(),
        Request::ReadBlocks.number(),
        Request::AllocateBlocks.number(),
        Submission::SetOption.number(),
        Completion::Readable.number(),
    ];
    assert_eq!(numbers, [5, 15, 20, 25, 8, 7]);
    assert_eq!(
        (layout::BUFFER_SIZE, layout::FRAMES, size_of::<Startup>()),
        (0x14_1000, 32 << 20, 72)
    );
}
