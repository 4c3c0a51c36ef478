//! What bounds the time, memory and disk space that a hostile source can take.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};

/// Files, folders and links, with those that a later layer replaces or removes.
pub const MAX_ENTRIES: u64 = 1_200_000;
/// The bytes of all names and of all symbolic links' targets.
pub const MAX_TEXT: u64 = 48 << 20;
pub const MAX_PATH: usize = 4095;
pub const MAX_DEPTH: usize = 256;
/// The bytes of all files.
pub const MAX_CONTENT: u64 = 64 << 30;
/// An archive may unpack to `FREE_EXPANSION` bytes, and `MAX_RATIO` more for each byte of its own.
pub const FREE_EXPANSION: u64 = 2 << 30;
pub const MAX_RATIO: u64 = 100;
/// The extended headers and sparse map of one member of a tar file.
pub const MAX_HEADERS: u64 = 1 << 20;
pub const MAX_ZSTD_WINDOW: u64 = 32 << 20;
/// A configuration can take 14 times its size in memory, and is kept while the layers are unpacked.
pub const MAX_JSON: u64 = 1 << 20;
pub const MAX_LAYERS: usize = 256;
/// The manifests and indexes that are read to find the image.
pub const MAX_MANIFESTS: usize = 256;
/// The names that are looked at to follow paths and apply whiteouts. Links could make one path cost 80,000.
pub const MAX_STEPS: u64 = 50_000_000;

/// What has been used of the limits that apply to a source as a whole.
#[derive(Clone)]
pub(crate) struct Budget {
    entries: Cell<u64>,
    text: Cell<u64>,
    steps: Cell<u64>,
    content: Cell<u64>,
    max_content: u64,
}

fn spend(used: &Cell<u64>, amount: u64, limit: u64) -> Option<()> {
    used.update(|used| used.saturating_add(amount));
    (used.get() <= limit).then_some(())
}

fn max_content(archive_size: Option<u64>) -> u64 {
    let expanded = |size: u64| FREE_EXPANSION + size.min(MAX_CONTENT) * MAX_RATIO;
    archive_size.map_or(MAX_CONTENT, expanded).min(MAX_CONTENT)
}

impl Budget {
    /// The size of a pipe is not known.
    pub fn for_archive(size: Option<u64>) -> Self {
        Self {
            entries: Cell::new(0),
            text: Cell::new(0),
            steps: Cell::new(0),
            content: Cell::new(0),
            max_content: max_content(size),
        }
    }

    pub fn for_folder() -> Self {
        Self::for_archive(None)
    }

    /// For the layers in the archive or folder that this budget was for, whose tree stays in memory meanwhile.
    pub fn for_layers(&self, size: u64) -> Self {
        Self {
            content: Cell::new(0),
            max_content: self.max_content.min(max_content(Some(size))),
            ..self.clone()
        }
    }

    pub fn entry(&self) -> Result<()> {
        spend(&self.entries, 1, MAX_ENTRIES).with_context(|| {
            format!("there are more than {MAX_ENTRIES} files and folders, which is the limit")
        })
    }

    pub fn text(&self, length: usize) -> Result<()> {
        spend(&self.text, length as u64, MAX_TEXT).with_context(|| {
            let limit = MAX_TEXT >> 20;
            format!("the names of the files take more than {limit} MiB, which is the limit")
        })
    }

    pub fn steps(&self, count: u64) -> Result<()> {
        spend(&self.steps, count, MAX_STEPS).with_context(|| {
            format!("the paths, links and whiteouts take more than {MAX_STEPS} steps to follow, which is the limit")
        })
    }

    pub fn used_content(&self) -> u64 {
        self.content.get()
    }

    pub fn content(&self, length: u64) -> Result<()> {
        spend(&self.content, length, self.max_content).with_context(|| match self.max_content {
            MAX_CONTENT => format!(
                "the files take more than {} GiB, which is the limit",
                MAX_CONTENT >> 30
            ),
            limit => format!(
                "it unpacks to more than {} MiB, which is the limit for an archive of its size: it may be a compression bomb",
                limit >> 20
            ),
        })
    }
}

pub(crate) fn check_place(path_length: usize, depth: usize) -> Result<()> {
    ensure!(
        path_length <= MAX_PATH,
        "the path is longer than {MAX_PATH} bytes, which is the limit"
    );
    ensure!(
        depth <= MAX_DEPTH,
        "it is nested more than {MAX_DEPTH} folders deep, which is the limit"
    );
    Ok(())
}
