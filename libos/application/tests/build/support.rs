use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use clap::Parser;
use libos_abi::layout::LINK_ADDRESS;
use libos_application::build::Options;
use libos_application::inspect::{check, describe};
use libos_runner::application::Head;

#[derive(Parser)]
struct Build {
    #[command(flatten)]
    options: Options,
}

static KEY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let made = Command::new("openssl")
        .args(["genrsa", "-3", "3072"])
        .output();
    made.unwrap().stdout
});

/// An ELF file with one segment, which never runs.
fn kernel() -> Vec<u8> {
    let words: [u64; 15] = [
        0x0001_0102_464c_457f,
        0,
        0x0000_0001_003e_0002,
        LINK_ADDRESS,
        64,
        0,
        0x0038_0040_0000_0000,
        1,
        0x0000_0005_0000_0001,
        0,
        LINK_ADDRESS,
        0,
        120,
        120,
        4096,
    ];
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// It has `key.pem`, and a `root` with `/bin/server`.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("key.pem", &*KEY);
        folder.write("kernel", kernel());
        folder.write("agent", "agent");
        folder.write("root/etc/passwd", "db:x:70:71::/var/db:/bin/sh\n");
        folder.write("root/bin/server", "#!/bin/sh\n");
        let executable = PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(folder.path("root/bin/server"), executable).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `@` stands for this folder.
    pub fn run(&self, arguments: &str) -> Result<Head, String> {
        let here = format!("{}/", self.0.path().display());
        let words = arguments
            .split_whitespace()
            .map(|word| word.replace('@', &here));
        let build = Build::try_parse_from(std::iter::once("build".into()).chain(words));
        (build.map_err(|error| error.to_string())?.options)
            .build(&self.path("kernel"), &self.path("agent"))
            .map_err(|error| format!("{error:#}"))
    }

    pub fn describe(&self, path: &Path) -> String {
        describe(
            &check(path).unwrap(),
            &self.path("kernel"),
            &self.path("agent"),
        )
        .unwrap()
    }

    /// Makes `app`.
    pub fn build(&self, arguments: &str) -> Result<Head, String> {
        self.run(&format!(
            "--from @root --output @app --key @key.pem {arguments}"
        ))
    }

    pub fn build_with_manifest(
        &self,
        text: impl AsRef<[u8]>,
        arguments: &str,
    ) -> Result<Head, String> {
        self.write("app.toml", text);
        self.build(&format!("--manifest @app.toml {arguments}"))
    }
}

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/samples")
        .join(name)
}

#[track_caller]
pub fn assert_refused(result: Result<Head, String>, cause: &str) {
    match result {
        Ok(_) => panic!("it was not refused for: {cause}"),
        Err(error) => assert!(error.contains(cause), "no '{cause}' in: {error}"),
    }
}
