//! Bounded reads, and outputs that appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let attempt = || {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        let claimed = file.metadata()?.len();
        if claimed <= limit {
            file.take(limit + 1).read_to_end(&mut bytes)?;
        }
        let size = claimed.max(bytes.len() as u64);
        ensure!(size <= limit, "larger than the limit of {limit} bytes");
        Ok(bytes)
    };
    attempt().with_context(|| path.display().to_string())
}

/// Writes every output under a temporary name before it renames the first.
pub fn write_all(outputs: &[(&Path, &[u8])]) -> Result<()> {
    let failure = |path: &Path| format!("cannot write {}", path.display());
    // A rename would replace a symbolic link, or a device such as /dev/stdout.
    let (in_place, renamed): (Vec<_>, Vec<_>) = outputs
        .iter()
        .copied()
        .partition(|(path, _)| fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()));

    let mut staged = Vec::new();
    for (path, bytes) in renamed {
        staged.push((path, stage(path, bytes).with_context(|| failure(path))?));
    }
    for (path, bytes) in in_place {
        fs::write(path, bytes).with_context(|| failure(path))?;
    }
    for (path, file) in staged {
        let renamed = file.persist(path).map_err(|error| error.error);
        renamed.with_context(|| failure(path))?;
    }
    Ok(())
}

fn stage(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let folder = path.parent().context("not a file name")?;
    let mut file = tempfile::Builder::new()
        .prefix(".sgx_sign")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file)
}
