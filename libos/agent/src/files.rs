//! Writes keys and secrets to files that stay in the enclave's memory.
//!
//! The image's links are measured, and are followed. A volume holds whatever an earlier run has left there,
//! so no path may pass through one. Nothing else runs yet, so no path changes between a check and its use.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libos_manifest::Application;

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;
/// Linux's limit.
const MAX_LINKS: usize = 40;

pub struct Files {
    /// Without links.
    volumes: Vec<PathBuf>,
    uid: u32,
    gid: u32,
}

impl Files {
    pub fn new(application: &Application) -> Result<Self> {
        let volumes = (application.volumes.iter()).map(|volume| fs::canonicalize(&volume.path));
        Ok(Self {
            volumes: volumes.collect::<Result<_, _>>()?,
            uid: application.uid,
            gid: application.gid,
        })
    }

    /// Replaces any file or link that the image has there. The file belongs to the application's user.
    pub fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        let attempt = |path: &Path| -> Result<()> {
            let (folder, name) = (path.parent().zip(path.file_name())).context("it is no file")?;
            let path = self.enter("/".into(), folder, &mut 0)?.join(name);
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome?,
            }
            let mut file = (File::options().write(true).create_new(true).mode(mode)).open(path)?;
            fchown(&file, Some(self.uid), Some(self.gid))?;
            Ok(file.write_all(content)?)
        };
        attempt(path.as_ref()).with_context(|| format!("cannot write {path}"))
    }

    /// Follows `path` from the folder `current`, and makes the folders that are missing.
    fn enter(&self, mut current: PathBuf, path: &Path, links: &mut usize) -> Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::Normal(name) => current = self.step(current, name.as_ref(), links)?,
                Component::ParentDir => _ = current.pop(),
                Component::RootDir => current = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(current)
    }

    fn step(&self, current: PathBuf, name: &Path, links: &mut usize) -> Result<PathBuf> {
        let next = current.join(name);
        ensure!(
            !self.volumes.contains(&next),
            "it leads into the volume {}; choose a path in memory, such as under /run",
            next.display()
        );
        if let Ok(target) = fs::read_link(&next) {
            *links += 1;
            ensure!(*links <= MAX_LINKS, "it leads through too many links");
            return self.enter(current, &target, links);
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&next)?;
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    fn fixture() -> (tempfile::TempDir, Files) {
        let folder = tempfile::tempdir().unwrap();
        let (top, owner) = (folder.path(), folder.path().metadata().unwrap());
        fs::create_dir(top.join("volume")).unwrap();
        let files = Files {
            volumes: vec![top.join("volume").canonicalize().unwrap()],
            uid: owner.uid(),
            gid: owner.gid(),
        };
        (folder, files)
    }

    fn write(files: &Files, path: PathBuf) -> Result<()> {
        files.write(path.to_str().unwrap(), b"secret", PRIVATE)
    }

    #[test]
    fn the_images_folders_are_followed_and_its_last_link_is_replaced() {
        let (folder, files) = fixture();
        let top = folder.path();
        fs::create_dir(top.join("var")).unwrap();
        symlink("../run", top.join("var/run")).unwrap();
        write(&files, top.join("var/run/tls/key")).unwrap();
        assert_eq!(fs::read(top.join("run/tls/key")).unwrap(), b"secret");

        symlink("volume/stolen", top.join("key")).unwrap();
        write(&files, top.join("key")).unwrap();
        assert_eq!(top.join("key").symlink_metadata().unwrap().mode(), 0o100600);
        assert!(!top.join("volume/stolen").exists());
    }

    #[test]
    fn no_path_passes_through_a_volume() {
        let (folder, files) = fixture();
        let top = folder.path();
        symlink(top, top.join("volume/out")).unwrap();
        symlink("volume/out", top.join("through")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        for path in [
            "volume/key",
            "volume/out/key",
            "through/key",
            "a/../volume/key",
        ] {
            let error = write(&files, top.join(path)).unwrap_err();
            assert!(format!("{error:#}").contains("into the volume"), "{path}");
        }
        assert!(write(&files, top.join("loop/key")).is_err());
        assert!(!top.join("key").exists() && !top.join("volume/key").exists());
    }
}
