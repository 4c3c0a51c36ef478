//! Runs the real `sgx_edger8r` in a scratch folder.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

pub struct Project(TempDir);

impl Project {
    pub fn new(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let project = Self(TempDir::new().unwrap());
        for (name, contents) in files {
            let path = project.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        project
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.0)
            .output()
            .unwrap()
    }

    /// Generates, and returns the warnings.
    pub fn generate(&self, arguments: &[&str]) -> String {
        let output = self.run(env!("CARGO_BIN_EXE_sgx_edger8r"), arguments);
        let messages = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{messages}");
        messages
    }

    /// Expects a failure that leaves no trace, and returns its message.
    pub fn refuse(&self, arguments: &[&str]) -> String {
        let before = self.files();
        let output = self.run(env!("CARGO_BIN_EXE_sgx_edger8r"), arguments);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_eq!(self.files(), before);
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let listing = self
            .run("find", &[".", "-type", "f", "-printf", "%P\n"])
            .stdout;
        let mut files: Vec<_> =
            (String::from_utf8_lossy(&listing).lines().map(String::from)).collect();
        files.sort();
        files
    }

    /// Compiles as C and as C++, with every warning that Intel's samples turn on, and more.
    pub fn compile(&self, files: &[&str]) {
        let flags = "-fsyntax-only -Werror -Wall -Wextra -Wpedantic -Winit-self -Wpointer-arith \
            -Wformat-security -Wfloat-equal -Wundef -Wshadow -Wcast-align -Wcast-qual -Wconversion \
            -Wredundant-decls";
        let c = "-xc -Wjump-misses-init -Wstrict-prototypes -Wunsuffixed-float-constants";
        let sdk = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../include");
        for language in [
            &format!("{c} -std=c89 -Wno-long-long"),
            &format!("{c} -std=gnu17"),
            "-xc++ -std=c++17",
        ] {
            let words = flags.split(' ').chain(language.split(' ')).chain([sdk]);
            let output = self.run(
                "gcc",
                &words.chain(files.iter().copied()).collect::<Vec<_>>(),
            );
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
}

/// An EDL file with one public ECALL, and `body` from its second line on.
pub fn edl(body: &str) -> String {
    format!("enclave {{ trusted {{ public void start(void); }};\n{body}\n}};\n")
}
