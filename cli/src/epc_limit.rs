//! `motte epc-limit`: how much enclave memory a cgroup may have.

use std::path::PathBuf;

use anyhow::Result;
use motte_abi::ioctl::SetEpcLimit;
use motte_common::control::Control;
use motte_common::size::Size;

#[derive(clap::Args)]
pub struct Options {
    /// The cgroup's folder, such as /sys/fs/cgroup/system.slice/vault.service
    cgroup: PathBuf,
    /// A size such as 256M; `none`; or `required`, for no enclaves below it but those under a limit
    #[arg(value_parser = bytes)]
    limit: u64,
}

impl Options {
    pub fn run(self) -> Result<()> {
        Control::open()?.set_epc_limit(&self.cgroup, self.limit)
    }
}

fn bytes(text: &str) -> Result<u64, String> {
    match text {
        "none" => Ok(SetEpcLimit::NONE),
        "required" => Ok(SetEpcLimit::REQUIRED),
        _ => text.parse().map(|Size(bytes)| bytes.min(SetEpcLimit::MAX)),
    }
}
