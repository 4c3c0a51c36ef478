use libos_manifest::{Host, Port};

use crate::support::{Folder, assert_refused};

#[test]
fn by_default_the_host_supplies_nothing() {
    let head = Folder::new().build("-- server --port 1").unwrap();
    let application = head.application;
    let only_output = Host {
        stdout: true,
        stderr: true,
        exit_status: true,
        ..Host::default()
    };
    assert_eq!(application.host, only_output);
    assert!(application.ports.is_empty() && application.volumes.is_empty());
    assert_eq!(
        (
            head.sigstruct.attributes.flags & 2,
            head.sigstruct.attribute_mask.flags & 2
        ),
        (0, 2)
    );
    assert_eq!(
        (&*application.name, &*application.program),
        ("/bin/server", "/bin/server")
    );
    assert_eq!(application.arguments, ["server", "--port", "1"]);
}

#[test]
fn options_and_a_manifest_give_the_same_bytes() {
    let folder = Folder::new();
    let options = "--name db --security-version 3 --volume /b --volume /a/ --publish 53/udp --publish 80 \
                   --memory 64M --cpus 2 --scheduler round-robin --user db --directory /srv --env A=b=c -- server";
    let application = folder.build(options).unwrap().application;
    assert_eq!(
        application.ports[0],
        Port {
            number: 53,
            is_udp: true
        }
    );
    assert_eq!(application.variables[..2], ["A=b=c", "HOME=/var/db"]);
    assert_eq!((application.uid, application.gid), (70, 71));
    let expected = folder.read("app");
    let manifest = "name = 'db'\nsecurity_version = 3\nvolumes = ['/a', '//b']\npublish = [80, '53/udp']\n\
                    memory = '64M'\ncpus = 2\nscheduler = 'round-robin'\nuser = 70\ndirectory = '/srv'\n\
                    command = ['server']\n[environment]\nA = 'b=c'\n";
    let windows = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [manifest.into(), windows.into_bytes(), utf16] {
        folder.build_with_manifest(text, "").unwrap();
        assert!(folder.read("app") == expected);
    }
    let head = folder
        .build_with_manifest(manifest, "--cpus 4 --publish 81")
        .unwrap();
    assert_eq!((head.manifest.vcpus, head.application.ports.len()), (4, 3));
}

#[test]
fn a_mistake_is_named_and_leaves_no_file() {
    let folder = Folder::new();
    for (manifest, cause) in [
        ("version = 2\nfuture = 1", "has version 2"),
        ("volume = ['/a']", "unknown field `volume`"),
        ("[host]\nstdot = false", "unknown field `stdot`"),
        (
            "publish = ['8080:80']",
            "`motte run` chooses the host's port",
        ),
        ("publish = [65536]", "is not a port"),
        ("memory = 64", "it must be from 8M"),
        ("least_security_version = 1", "above the application's own"),
        ("cpus = 0", "from 1 to 64"),
        ("security_version = 65536", "u16"),
        ("scheduler = 'best'", "no scheduler 'best'"),
        ("name = ''", "name is empty"),
        ("user = 'web'", "has no user \"web\""),
        ("volumes = ['data']", "must start with /"),
        ("volumes = ['/']", "cannot be /"),
        ("volumes = ['/a/../proc']", "must not have .."),
        ("volumes = ['/dev/shm']", "cannot lie in /dev"),
        ("volumes = ['/a', '/a/b']", "overlaps the volume"),
        (
            "volumes = ['/a']\n[host]\nfiles = ['/a/b']",
            "overlaps the volume",
        ),
        (
            "volumes = ['/a']\n[tls]\nkey = '/a/k'\ncertificate = '/c'",
            "overlaps the volume",
        ),
        ("[host]\nsignals = ['SEGV']", "cannot send the signal"),
        ("[host]\nvariables = ['A=b']", "name of a variable"),
        ("[environment]\nA = \"\\u0000\"", "zero byte"),
    ] {
        assert_refused(folder.build_with_manifest(manifest, "-- server"), cause);
    }
    assert_refused(folder.build(""), "names no program");
    assert_refused(folder.build("-- client"), "has no \"client\" in its PATH");
    assert_refused(folder.build("-- /etc/passwd"), "not an executable file");
    assert_refused(folder.run("--from @root --output @app -- server"), "--key");
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 5);
}

#[test]
fn the_output_replaces_only_an_earlier_one() {
    let folder = Folder::new();
    let key = folder.read("key.pem");
    assert_refused(
        folder.run("--from @root --output @key.pem --key @key.pem -- server"),
        "is not a built application",
    );
    assert_eq!(folder.read("key.pem"), key);
}

#[test]
fn the_key_and_the_output_stay_out_of_the_image() {
    let folder = Folder::new();
    let key = folder.read("key.pem");
    folder.write("root/key.pem", &key);
    let has_key = |name| {
        folder
            .read(name)
            .windows(key.len())
            .any(|bytes| bytes == key)
    };
    folder.build("-- server").unwrap();
    assert!(
        has_key("app"),
        "another file with that content is an ordinary one"
    );

    let build = || {
        folder
            .run("--from @root --output @root/app --key @root/key.pem -- server")
            .unwrap()
    };
    assert_eq!(
        build().sigstruct.enclave_hash,
        build().sigstruct.enclave_hash
    );
    assert!(!has_key("root/app"));
}

#[test]
fn places_overlap_through_the_images_links() {
    let folder = Folder::new();
    for (link, target) in [("root/var", "/run"), ("root/etc/resolv.conf", "/proc/x")] {
        std::os::unix::fs::symlink(target, folder.path(link)).unwrap();
    }
    let build = |manifest| folder.build_with_manifest(manifest, "-- server");
    assert_refused(
        build("volumes = ['/run/x']\nhost.files = ['/var/x/f']"),
        "overlaps the volume",
    );
    assert_refused(
        build("volumes = ['/etc/resolv.conf']"),
        "cannot lie in /proc",
    );
    build("volumes = ['/var/x']\nhost.files = ['/etc/resolv.conf']").unwrap();
}

#[test]
fn a_huge_search_is_refused() {
    let manifest = format!("environment.PATH = '{}'", ":".repeat(500_000));
    assert_refused(
        Folder::new().build_with_manifest(manifest, "-- server"),
        "too long",
    );
}
