//! The paths that a manifest names, inside the enclave.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libos_image_builder::Source;

const MAX_NAME: usize = 255;
pub const MAX_PATH: usize = 4095;
pub const AGENT_FOLDER: &str = "/.motte";
/// The kernel's own file systems, and the agent's folder.
const RESERVED: [&str; 4] = ["/dev", "/proc", "/sys", AGENT_FOLDER];

pub const VOLUME: &str = "the volume";

/// The one spelling of an absolute path. `what` is the setting that has it.
pub fn normal(what: &str, path: &str) -> Result<String> {
    ensure!(path.starts_with('/'), "{what} {path:?} must start with /");
    let names: Vec<_> = path
        .split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .collect();
    ensure!(
        !names.contains(&".."),
        "{what} {path:?} must not have .. in it"
    );
    ensure!(
        !path.contains(char::is_control),
        "{what} {path:?} has a control character"
    );
    ensure!(
        path.len() <= MAX_PATH && names.iter().all(|name| name.len() <= MAX_NAME),
        "{what} {path:?} is too long"
    );
    Ok(format!("/{}", names.join("/")))
}

/// The places at which something is put over the image. None may lie in another: a key must not be
/// written to a volume, nor a file of the host's into one.
#[derive(Default)]
pub struct Places(Vec<(&'static str, String)>);

impl Places {
    /// Returns the path's normal spelling.
    pub fn claim(&mut self, what: &'static str, path: &str) -> Result<String> {
        const MOST: usize = 256;
        let path = normal(what, path)?;
        let overlaps = |other: &str| {
            Path::new(other).starts_with(&path) || Path::new(&path).starts_with(other)
        };
        ensure!(path != "/", "{what} cannot be /");
        if let Some(reserved) = RESERVED.iter().find(|reserved| overlaps(reserved)) {
            bail!("{what} {path:?} cannot lie in {reserved}");
        }
        if let Some((other, other_path)) = self.0.iter().find(|(_, other)| overlaps(other)) {
            bail!("{what} {path:?} overlaps {other} {other_path:?}");
        }
        ensure!(
            self.0.len() < MOST,
            "a manifest can name at most {MOST} volumes and files"
        );
        self.0.push((what, path.clone()));
        Ok(path)
    }

    /// Checks them again as the image's links lead: in Debian, `/var/run` is `/run`.
    pub fn check_in(&self, source: &Source) -> Result<()> {
        let mut real = Self::default();
        for (what, path) in &self.0 {
            // A file takes the place of a link, and a volume follows it.
            let (followed, rest) = path.split_at(
                path.rfind('/')
                    .filter(|_| *what != VOLUME)
                    .unwrap_or(path.len()),
            );
            let found = source.real_path(followed.as_bytes());
            found
                .and_then(|found| {
                    real.claim(what, &format!("{}{rest}", String::from_utf8_lossy(&found)))
                })
                .with_context(|| format!("{what} {path:?} does not fit the image"))?;
        }
        Ok(())
    }
}
