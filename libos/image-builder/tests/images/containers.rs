//! OCI layouts and archives, and those of `docker save`.

use std::fs;

use libos_image_builder::Config;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{Tar, Workspace, assert_same, gzip, list_folder, tar};

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Each of these writes into the layout `oci`, and returns a descriptor.
impl Workspace {
    fn blob(&self, bytes: &[u8]) -> Value {
        self.write(
            format!("oci/blobs/{}", digest(bytes).replace(':', "/")),
            bytes,
        );
        json!({"digest": digest(bytes), "size": bytes.len()})
    }

    fn document(&self, document: Value) -> Value {
        self.blob(document.to_string().as_bytes())
    }

    pub fn manifest(&self, architecture: &str, layers: &[Vec<u8>]) -> Value {
        let diff_ids = Vec::from_iter(layers.iter().map(|layer| digest(layer)));
        let config = json!({"os": "linux", "architecture": architecture, "rootfs": {"diff_ids": diff_ids},
            "config": {"Cmd": null, "User": "", "Volumes": null}});
        let layers = Vec::from_iter(layers.iter().map(|layer| self.blob(&gzip(layer))));
        self.document(json!({"config": self.document(config), "layers": layers}))
    }

    pub fn index(&self, manifests: &[Value]) {
        self.write("oci/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
        self.write(
            "oci/index.json",
            json!({"manifests": manifests}).to_string(),
        );
    }
}

fn with(mut descriptor: Value, key: &str, value: Value) -> Value {
    descriptor[key] = value;
    descriptor
}

#[track_caller]
fn flatten<const N: usize>(layers: [Tar; N]) -> String {
    let workspace = Workspace::new();
    workspace.index(&[workspace.manifest("amd64", &layers.map(Tar::end))]);
    assert_eq!(*workspace.open("oci").unwrap().config(), Config::default());
    workspace.build("oci").summary()
}

#[test]
fn umoci_and_skopeo_write_what_is_read_back() {
    let workspace = Workspace::with_varied_root();
    workspace.run(
        "rm root/long-link; umoci init --layout oci; umoci new --image oci:app
         umoci insert --rootless --image oci:app root /
         umoci unpack --rootless --image oci:app bundle
         (cd bundle/rootfs; rm -r many hard relative; mkdir many relative; echo new >many/new; echo new >sizes/4096)
         umoci repack --image oci:app bundle
         umoci insert --rootless --opaque --image oci:app root/sticky /names
         umoci config --image oci:app --architecture amd64 --os linux --config.entrypoint /init --config.cmd a --config.cmd 'b c' \
             --config.env A=1 --config.workingdir /srv --config.user 7:8 --config.exposedports 80/tcp \
             --config.volume /data --config.stopsignal SIGINT
         umoci unpack --rootless --image oci:app expected
         copy() { skopeo --insecure-policy --tmpdir . copy --quiet \"$@\"; }
         copy oci:oci:app oci-archive:oci.tar; copy oci:oci:app docker-archive:docker.tar:app:latest
         copy --dest-compress-format zstd oci:oci:app oci:zstd:app
         gzip -1 <docker.tar >docker.tar.gz; mkdir docker; tar -xf docker.tar -C docker",
    );
    let built = workspace.build("oci");
    assert_same(
        built.list(),
        list_folder(&workspace.path("expected/rootfs")),
        |file| file.owner = (0, 0),
    );
    let config = Config {
        entrypoint: vec!["/init".into()],
        command: vec!["a".into(), "b c".into()],
        environment: vec!["A=1".into()],
        directory: Some("/srv".into()),
        user: Some("7:8".into()),
        exposed_ports: vec!["80/tcp".into()],
        volumes: vec!["/data".into()],
        stop_signal: Some("SIGINT".into()),
    };
    for name in ["oci.tar", "zstd", "docker.tar", "docker.tar.gz", "docker"] {
        assert_eq!(*workspace.open(name).unwrap().config(), config, "{name}");
        assert!(workspace.build(name) == built, "{name}");
    }
    workspace.run(
        "layer=$(ls -S docker/*.tar | head -1); chmod u+w $layer; head -c 512 /dev/zero >>$layer",
    );
    workspace.assert_refused("docker", "its digest is");
}

#[test]
fn whiteouts_hide_only_earlier_layers_wherever_they_stand() {
    let base = || {
        tar()
            .file("d/old", "1")
            .file("d/sub/old", "2")
            .file("keep", "3")
    };
    let new = |layer: Tar| layer.file("d/sub/new", "4");
    let expected = "/d /d/sub /d/sub/new=4 /keep=3";
    for whiteout in ["d/.wh..wh..opq", ".wh.d"] {
        assert_eq!(flatten([base(), new(tar().file(whiteout, ""))]), expected);
        assert_eq!(flatten([base(), new(tar()).file(whiteout, "")]), expected);
    }
    assert_eq!(
        flatten([base(), tar().file(".wh.d", ""), new(tar())]),
        expected
    );
    assert_eq!(
        flatten([base(), new(tar()).file("./.wh..wh..opq", "")]),
        "/d /d/sub /d/sub/new=4"
    );
    let odd = tar()
        .file(".wh.d", "")
        .file(".wh.missing", "")
        .file(".wh...", "")
        .file(".wh.", "");
    assert_eq!(
        flatten([base(), odd.file(".wh..wh.plnk/1.2", "x")]),
        "/keep=3"
    );
}

#[test]
fn later_layers_replace_merge_and_link() {
    let base = tar()
        .file("d/a", "1")
        .file("f", "2")
        .file("usr/lib/c", "3")
        .symlink("lib", "usr/lib")
        .symlink("s", "usr");
    let next = tar()
        .file("d", "4")
        .folder("f")
        .folder("usr")
        .file("lib/e", "5")
        .hard_link("h", "lib/c")
        .folder("s");
    assert_eq!(
        flatten([base, next, tar().file("lib/.wh.c", "").folder("d")]),
        "/d /f /h=3 /lib=usr/lib /s /usr /usr/lib /usr/lib/e=5"
    );
    assert_eq!(flatten([]), "");
}

#[test]
fn a_layer_may_lack_its_padding_or_have_more_after_its_end() {
    let workspace = Workspace::new();
    let mut unpadded = tar().file("a", "1").0;
    unpadded.truncate(unpadded.len() - 511);
    let littered = [tar().file("b", "2").end(), b"litter".to_vec()].concat();
    workspace.index(&[workspace.manifest("amd64", &[unpadded, Vec::new(), littered])]);
    assert_eq!(workspace.build("oci").summary(), "/a=1 /b=2");
}

#[test]
fn the_image_for_this_platform_is_chosen() {
    let workspace = Workspace::new();
    let image = |architecture, content| {
        workspace.manifest(architecture, &[tar().file("file", content).end()])
    };
    let listed = |descriptor, architecture, variant| {
        with(
            descriptor,
            "platform",
            json!({"os": "linux", "architecture": architecture, "variant": variant}),
        )
    };
    let absent = listed(json!({"digest": digest(b"not pulled")}), "riscv64", "");
    let signature = json!({"config": {"digest": digest(b"{}"), "mediaType": "application/vnd.oci.empty.v1+json"}});
    let manifests = [
        absent.clone(),
        image("arm64", "arm"),
        listed(image("amd64", "newer"), "amd64", "v3"),
        listed(image("amd64", "this"), "amd64", ""),
        workspace.document(signature),
    ];
    let nested = workspace.document(json!({"manifests": manifests}));
    workspace.index(&[nested.clone(), nested]);
    assert_eq!(workspace.build("oci").summary(), "/file=this");

    workspace.index(&[absent, image("arm64", "arm")]);
    workspace.assert_refused(
        "oci",
        r#"no image for linux/amd64, only for "linux/arm64", "linux/riscv64""#,
    );
    let tagged = |tag| {
        with(
            image("amd64", tag),
            "annotations",
            json!({"org.opencontainers.image.ref.name": tag}),
        )
    };
    workspace.index(&[tagged("one"), tagged("two")]);
    workspace.assert_refused(
        "oci",
        r#"several images for linux/amd64, such as "one" and "two""#,
    );
    workspace.index(&[]);
    workspace.assert_refused("oci", "no container image");
}

#[test]
fn each_blob_is_checked() {
    let workspace = Workspace::new();
    workspace.index(&[workspace.manifest("amd64", &[tar().file("a", "1").end()])]);
    let blobs = Vec::from_iter(fs::read_dir(workspace.path("oci/blobs/sha256")).unwrap());
    assert_eq!(blobs.len(), 3);
    for path in blobs.into_iter().map(|entry| entry.unwrap().path()) {
        let original = fs::read(&path).unwrap();
        fs::write(&path, [&original[..], b" "].concat()).unwrap();
        workspace.assert_refused("oci", "its digest is");
        fs::remove_file(&path).unwrap();
        workspace.assert_refused("oci", "lacks");
        fs::write(&path, original).unwrap();
        workspace.open("oci").unwrap();
    }
    workspace.index(&[json!({"digest": "sha256:../../../etc/passwd"})]);
    workspace.assert_refused("oci", "not a SHA-256 digest");
}

#[test]
fn a_root_may_have_a_manifest_of_its_own() {
    for manifest in [r#"{"name":1}"#, "[]", "text"] {
        assert_eq!(
            tar().file("manifest.json", manifest).build().list()["/manifest.json"].content,
            manifest.as_bytes()
        );
    }
}
