//! The kernel's `/dev/attestation`.

use std::fs;

use anyhow::{Context, Result};
use libos_manifest::Application;
use libos_volume::State;

fn read(name: &str) -> Result<Vec<u8>> {
    let path = format!("/dev/attestation/{name}");
    fs::read(&path).with_context(|| format!("cannot read {path}"))
}

pub fn manifest() -> Result<Application> {
    Application::decode(&read("manifest")?).context("the manifest is of another version")
}

pub fn quote(data: &[u8; 64]) -> Result<Vec<u8>> {
    fs::write("/dev/attestation/user_report_data", data)?;
    read("quote").context("the host gives no quote")
}

/// What is durable of each.
pub fn volumes() -> Result<Vec<State>> {
    let text = String::from_utf8(read("volumes")?)?;
    text.lines().map(parse_state).collect()
}

pub fn parse_state(line: &str) -> Result<State> {
    let state = line.parse().ok();
    state.context("a volume's state is of another version")
}
