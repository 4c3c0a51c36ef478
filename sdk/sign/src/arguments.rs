//! The command line. Intel's long options have one dash, which rules out the usual parsers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub const USAGE: &str = "\
Lays out, measures and signs an enclave.

Usage:
  sgx_sign sign    -enclave FILE -key PRIVATE -out FILE [-config FILE]
  sgx_sign gendata -enclave FILE -out MATERIAL [-config FILE]
  sgx_sign catsig  -enclave FILE -key PUBLIC -sig SIGNATURE -unsigned MATERIAL -out FILE
                   [-config FILE]
  sgx_sign dump    -enclave SIGNED -dumpfile FILE

gendata and catsig sign in two steps, for a key that is kept elsewhere. Between them:
  openssl dgst -sha256 -sign PRIVATE -out SIGNATURE MATERIAL

Options:
  -dumpfile FILE          also describe the signed enclave as text
  -cssfile FILE           also save its SIGSTRUCT
  -resign                 accept an enclave that is already signed
  -ignore-rel-error       accept text relocations, which make the code writable
  -ignore-init-sec-error  accept an .init section, which will not run
  -help, -version

SOURCE_DATE_EPOCH, if set, gives the signature's date.";

const OUTPUTS: [&str; 3] = ["-out", "-dumpfile", "-cssfile"];
const INPUTS: [&str; 5] = ["-enclave", "-config", "-key", "-sig", "-unsigned"];
const SWITCHES: [&str; 3] = ["-resign", "-ignore-rel-error", "-ignore-init-sec-error"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Sign,
    Gendata,
    Catsig,
    Dump,
    Help,
    Version,
}

impl Command {
    /// The options that the command needs, and those that it refuses.
    fn options(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Sign => (&["-enclave", "-key", "-out"], &["-sig", "-unsigned"]),
            Self::Gendata => (
                &["-enclave", "-out"],
                &["-key", "-sig", "-unsigned", "-dumpfile", "-cssfile"],
            ),
            Self::Catsig => (&["-enclave", "-key", "-sig", "-unsigned", "-out"], &[]),
            Self::Dump => (
                &["-enclave", "-dumpfile"],
                &["-config", "-key", "-out", "-sig", "-unsigned", "-resign"],
            ),
            Self::Help | Self::Version => (&[], &[]),
        }
    }
}

/// A command with all the options that it needs.
pub struct Arguments {
    pub command: Command,
    /// Switches have no file.
    options: BTreeMap<&'static str, Option<PathBuf>>,
}

impl Arguments {
    pub fn parse(mut words: impl Iterator<Item = OsString>) -> Result<Self> {
        let name = words.next().context("no command given")?;
        let name = name.to_string_lossy();
        let command = match &*name {
            "sign" => Command::Sign,
            "gendata" => Command::Gendata,
            "catsig" => Command::Catsig,
            "dump" => Command::Dump,
            "-help" | "--help" | "-h" => Command::Help,
            "-version" | "--version" => Command::Version,
            _ => bail!("unknown command {name:?}"),
        };
        let (needed, refused) = command.options();

        let mut options = BTreeMap::new();
        let all_options = || INPUTS.into_iter().chain(OUTPUTS).chain(SWITCHES);
        while let Some(word) = words.next() {
            let option = all_options().find(|option| word == *option);
            let option = option.with_context(|| format!("unknown option {word:?}"))?;
            ensure!(!refused.contains(&option), "{name} does not take {option}");
            let file = if SWITCHES.contains(&option) {
                None
            } else {
                let file = words.next();
                let file = file.filter(|file| all_options().all(|option| file != option));
                Some(file.with_context(|| format!("{option} needs a file name"))?)
            };
            let earlier = options.insert(option, file.map(PathBuf::from));
            ensure!(earlier.is_none(), "{option} is given twice");
        }
        if let Some(option) = needed.iter().find(|option| !options.contains_key(*option)) {
            bail!("{name} needs {option}");
        }
        let arguments = Self { command, options };
        arguments.refuse_overwriting()?;
        Ok(arguments)
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.contains_key(option)
    }

    pub fn optional(&self, option: &str) -> Option<&Path> {
        self.options.get(option)?.as_deref()
    }

    /// The file of an option that the command needs.
    pub fn file(&self, option: &str) -> &Path {
        self.optional(option).expect("parse() checks for it")
    }

    /// A slip must not cost the user a key, or one output another.
    fn refuse_overwriting(&self) -> Result<()> {
        for output in OUTPUTS {
            for other in INPUTS.into_iter().chain(OUTPUTS) {
                let files = self.optional(output).zip(self.optional(other));
                if output != other && files.is_some_and(|(a, b)| same_file(a, b)) {
                    bail!("{output} and {other} name the same file");
                }
            }
        }
        Ok(())
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => path::absolute(a).ok() == path::absolute(b).ok(),
    }
}
