//! `motte aesm`: gives quotes to stock runtimes.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use motte_aesm::Limits;
use motte_quoting::Monitor;

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen. Stock runtimes look only at the default
    #[arg(long, value_name = "PATH", default_value = motte_aesm::SOCKET)]
    socket: PathBuf,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        Err(serve(listen(&self.socket)?))
    }
}

pub fn listen(socket: &Path) -> Result<UnixListener> {
    motte_aesm::listen(socket).with_context(|| format!("cannot listen on {}", socket.display()))
}

/// Returns only if the socket fails.
pub fn serve(listener: UnixListener) -> anyhow::Error {
    // The device is opened for each request, so the module can be unloaded and launched again.
    let Err(error) = motte_aesm::serve(listener, Limits::default(), Monitor::open);
    anyhow::Error::new(error).context("cannot go on serving quotes")
}
