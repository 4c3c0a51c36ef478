//! Writes an archive whose bytes follow from its files' names and contents alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::FileType;

#[derive(Default)]
pub struct Archive {
    folders: BTreeSet<String>,
    files: BTreeMap<String, Vec<u8>>,
}

impl Archive {
    pub fn add_folder(&mut self, name: &str) {
        let ends = name
            .match_indices('/')
            .map(|(at, _)| at)
            .chain([name.len()]);
        self.folders.extend(ends.map(|end| name[..end].into()));
    }

    pub fn add(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        if let Some((folder, _)) = name.rsplit_once('/') {
            self.add_folder(folder);
        }
        self.files.insert(name.into(), content.into());
    }

    pub fn copy(&mut self, name: &str, source: &Path) -> Result<()> {
        let content =
            fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        self.add(name, content);
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let files = self.files.iter();
        files.map(|(name, content)| (&**name, &**content))
    }

    /// All belongs to root, is executable, and dates from 1970.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let folders = self
            .folders
            .iter()
            .map(|name| (FileType::Directory, (&**name, &[][..])));
        let files = self.files().map(|file| (FileType::RegularFile, file));
        let mut output = Vec::new();
        for (kind, (name, content)) in folders.chain(files) {
            let mut entry = cpio::NewcBuilder::new(name)
                .mode(kind.as_raw_mode() | 0o755)
                .write(&mut output, content.len().try_into()?);
            entry.write_all(content)?;
            entry.finish()?;
        }
        Ok(cpio::newc::trailer(output)?)
    }
}
