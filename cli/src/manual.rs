//! Manual pages and completions, made from the commands' own definitions for the packages.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Command;

#[derive(clap::Args)]
pub struct Options {
    /// What will be /usr/share
    share: PathBuf,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        let folder = |name| {
            let path = self.share.join(name);
            fs::create_dir_all(&path).map(|()| path)
        };
        clap_mangen::generate_to(Command::command(), folder("man/man1")?)?;
        for (shell, place, name) in [
            (Shell::Bash, "bash-completion/completions", "motte"),
            (Shell::Zsh, "zsh/vendor-completions", "_motte"),
            (Shell::Fish, "fish/vendor_completions.d", "motte.fish"),
        ] {
            let mut file = File::create(folder(place)?.join(name))?;
            clap_complete::generate(shell, &mut Command::command(), "motte", &mut file);
        }
        Ok(ExitCode::SUCCESS)
    }
}
