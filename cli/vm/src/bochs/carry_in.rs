//! Chooses and copies what the command needs on Bochs: `work` is its folder, and `host` holds
//! programs and libraries at the paths that they have on the host.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use motte_common::installation::Installation;
use motte_common::size::{GIB, Size};

use crate::initramfs::BUSYBOX;
use crate::job::Job;
use crate::machine::Machine;
use crate::session::Session;
use crate::{child, libraries};

const MOST_CARRIED: u64 = 2 * GIB;
/// What any file takes of the disk, at least.
const FILE_OVERHEAD: u64 = 4096;
/// Linux's own limit on a chain of symbolic links.
const MOST_LINKS: u32 = 40;

const ALWAYS: [&str; 6] = [
    BUSYBOX,
    "/bin/sh",
    "/bin/bash",
    "/usr/bin/env",
    "/etc/ld.so.cache",
    "/sbin",
];
const MOUNT_POINTS: [&str; 6] = ["dev", "proc", "sys", "run", "tmp", "var/tmp"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Fills `target`, and returns the size of what it holds.
pub fn gather(
    target: &Path,
    job: &Job,
    machine: &Machine,
    installation: &Installation,
    session: &Session,
) -> Result<u64> {
    let mut plan = Plan::new(&job.folder, target.parent().unwrap_or(target))?;
    plan.add_tree(&job.folder)?;
    for path in &machine.options.carry {
        ensure!(path.exists(), "--carry: there is no {}", path.display());
        plan.add(path, true)?;
    }
    for path in [
        installation.program(),
        &installation.monitor(),
        &installation.libos(),
        &installation.module(&machine.kernel),
    ] {
        plan.add(path, true)?;
    }
    for library in fs::read_dir(installation.libraries())
        .into_iter()
        .flatten()
        .flatten()
    {
        if library.file_name().to_string_lossy().contains(".so") {
            plan.add(&library.path(), false)?;
        }
    }
    for path in ALWAYS {
        plan.add(path.as_ref(), false)?;
    }
    plan.add_mentioned(job)?;
    plan.add_dependencies(job)?;
    plan.copy(target, session)?;
    furnish(&target.join("host"))?;
    Ok(plan.size)
}

struct Plan {
    folder: PathBuf,
    /// Our own temporary folder, which may lie inside a carried one.
    scratch: PathBuf,
    /// Paths whose parents are no symbolic links. A folder sorts before what it holds.
    entries: BTreeSet<PathBuf>,
    size: u64,
}

impl Plan {
    fn new(folder: &Path, scratch: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.into(),
            scratch: scratch.canonicalize()?,
            entries: folder.ancestors().map(Into::into).collect(),
            size: 0,
        })
    }

    /// Adds `path` if it exists, with every folder and link on the way to it.
    fn add(&mut self, path: &Path, with_content: bool) -> Result<()> {
        match self.resolve(self.folder.clone(), path, MOST_LINKS)? {
            Some(resolved) if with_content => self.add_tree(&resolved),
            _ => Ok(()),
        }
    }

    fn resolve(
        &mut self,
        mut at: PathBuf,
        path: &Path,
        links_left: u32,
    ) -> Result<Option<PathBuf>> {
        if links_left == 0 || !at.join(path).exists() {
            return Ok(None);
        }
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(at.pop()),
                _ => at.push(component),
            }
            if !self.add_entry(&at)? {
                return Ok(None);
            }
            if let Ok(destination) = at.read_link() {
                at.pop();
                match self.resolve(at, &destination, links_left - 1)? {
                    Some(resolved) => at = resolved,
                    None => return Ok(None),
                }
            }
        }
        Ok(Some(at))
    }

    fn add_tree(&mut self, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_folder = entry.file_type()?.is_dir();
            // Build caches are large, and no program runs from them.
            if is_folder && path.join("CACHEDIR.TAG").exists() {
                continue;
            }
            if self.add_entry(&path)? && is_folder {
                self.add_tree(&path)?;
            }
        }
        Ok(())
    }

    /// Returns whether `path` is something that can be carried.
    fn add_entry(&mut self, path: &Path) -> Result<bool> {
        let excluded = path == self.scratch
            || KERNEL_FOLDERS
                .iter()
                .any(|folder| path == Path::new(folder));
        let Some(metadata) = path.symlink_metadata().ok().filter(|_| !excluded) else {
            return Ok(false);
        };
        let ordinary = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        if ordinary && self.entries.insert(path.into()) {
            self.size += metadata.len() + FILE_OVERHEAD;
            ensure!(
                self.size <= MOST_CARRIED,
                "Bochs shares no folders, and there is more than {} to copy in at {}; start from a smaller folder",
                Size(MOST_CARRIED),
                path.display()
            );
        }
        Ok(ordinary)
    }

    /// Adds the files that the command's words name, also inside a script for `sh -c`.
    fn add_mentioned(&mut self, job: &Job) -> Result<()> {
        for argument in &job.command {
            let words = argument
                .as_bytes()
                .split(|byte| b" \t\n;&|<>()`'\"=".contains(byte));
            for word in words.chain([argument.as_bytes()]) {
                self.add_named(OsStr::from_bytes(word), job)?;
            }
        }
        Ok(())
    }

    fn add_named(&mut self, name: &OsStr, job: &Job) -> Result<()> {
        let mut places = env::split_paths(job.get("PATH")).map(|folder| folder.join(name));
        let file = if name.as_bytes().contains(&b'/') {
            Some(name.into())
        } else {
            places.find(|path| path.is_file())
        };
        file.map_or(Ok(()), |file| self.add(&file, false))
    }

    /// Adds the interpreters of the scripts so far, then the libraries of all programs.
    fn add_dependencies(&mut self, job: &Job) -> Result<()> {
        for (_, start) in self.runnable_files() {
            let line = start
                .split(|&byte| byte == b'\n')
                .next()
                .unwrap_or_default();
            for word in line
                .strip_prefix(b"#!")
                .unwrap_or_default()
                .split(u8::is_ascii_whitespace)
            {
                self.add_named(OsStr::from_bytes(word), job)?;
            }
        }
        let files = self.runnable_files().into_iter();
        let programs: Vec<_> = files
            .filter_map(|(path, start)| start.starts_with(b"\x7fELF").then_some(path))
            .collect();
        for library in libraries::needed_by(&programs, job.get("LD_LIBRARY_PATH"))? {
            self.add(&library, false)?;
        }
        Ok(())
    }

    /// Executable files and shared libraries, with their first bytes.
    fn runnable_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let with_start = |path: &PathBuf| {
            let metadata = path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
            if metadata.permissions().mode() & 0o111 == 0 && path.extension()? != "so" {
                return None;
            }
            let mut start = Vec::new();
            File::open(path)
                .ok()?
                .take(256)
                .read_to_end(&mut start)
                .ok()?;
            Some((path.clone(), start))
        };
        self.entries.iter().filter_map(with_start).collect()
    }

    fn copy(&self, target: &Path, session: &Session) -> Result<()> {
        fs::create_dir_all(target.join("host").join(self.folder.strip_prefix("/")?))?;
        for path in &self.entries {
            session.check_for_signal()?;
            let copy = match path.strip_prefix(&self.folder) {
                Ok(inside) => target.join("work").join(inside),
                Err(_) => target.join("host").join(path.strip_prefix("/")?),
            };
            match super::copy_entry(path, &copy) {
                // As on QEMU, the guest cannot read what its user cannot.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::NotFound
                    ) => {}
                result => result.with_context(|| format!("cannot copy {}", path.display()))?,
            }
        }
        Ok(())
    }
}

/// Makes a root of what was carried: BusyBox stands in for the tools that are not there.
fn furnish(root: &Path) -> Result<()> {
    for folder in MOUNT_POINTS.iter().chain(&["etc", "usr/bin"]) {
        fs::create_dir_all(root.join(folder))?;
    }
    for folder in ["tmp", "var/tmp"] {
        fs::set_permissions(root.join(folder), Permissions::from_mode(0o1777))?;
    }
    unless_present(&root.join("var/run"), |path| symlink("/run", path))?;
    let tools = child::output(Command::new(BUSYBOX).arg("--list"), "busybox-static")?.stdout;
    for tool in String::from_utf8_lossy(&tools).lines() {
        unless_present(&root.join("usr/bin").join(tool), |path| {
            symlink(BUSYBOX, path)
        })?;
    }
    for (name, content) in [
        (
            "passwd",
            "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
        ),
        ("group", "root:x:0:\nnogroup:x:65534:\n"),
        ("hosts", "127.0.0.1 localhost\n"),
    ] {
        unless_present(&root.join("etc").join(name), |path| {
            fs::write(path, content)
        })?;
    }
    Ok(())
}

fn unless_present(
    path: &Path,
    create: impl FnOnce(&Path) -> std::io::Result<()>,
) -> std::io::Result<()> {
    path.symlink_metadata().map(drop).or_else(|_| create(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Host {
        _temporary: tempfile::TempDir,
        root: PathBuf,
        plan: Plan,
    }

    fn host(folders: &[&str], files: &[&str]) -> Host {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        for folder in folders.iter().chain(&["work/scratch"]) {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        for file in files {
            fs::write(root.join(file), "").unwrap();
        }
        let plan = Plan::new(&root.join("work"), &root.join("work/scratch")).unwrap();
        Host {
            _temporary: temporary,
            root,
            plan,
        }
    }

    fn planned(host: &Host) -> Vec<&str> {
        let inside = host
            .plan
            .entries
            .iter()
            .filter_map(|path| path.strip_prefix(&host.root).ok());
        inside.map(|path| path.to_str().unwrap()).collect()
    }

    #[test]
    fn a_file_brings_the_links_that_lead_to_it() {
        let mut host = host(&["usr/lib"], &["usr/lib/a.so.1", "usr/lib/other"]);
        symlink("usr/lib", host.root.join("lib")).unwrap();
        symlink("../lib/a.so.1", host.root.join("usr/lib/a.so")).unwrap();
        symlink("loop", host.root.join("loop")).unwrap();
        for path in ["../lib/a.so", "../loop", "../missing"] {
            host.plan.add(path.as_ref(), false).unwrap();
        }
        assert_eq!(
            planned(&host),
            [
                "",
                "lib",
                "usr",
                "usr/lib",
                "usr/lib/a.so",
                "usr/lib/a.so.1",
                "work"
            ]
        );
    }

    #[test]
    fn caches_and_our_own_files_stay_behind() {
        let mut host = host(&["work/cache"], &["work/cache/CACHEDIR.TAG", "work/data"]);
        host.plan.add_tree(&host.root.join("work")).unwrap();
        assert_eq!(planned(&host), ["", "work", "work/data"]);
    }

    #[test]
    fn too_much_is_refused_before_anything_is_copied() {
        let mut host = host(&[], &[]);
        File::create(host.root.join("work/big"))
            .unwrap()
            .set_len(MOST_CARRIED)
            .unwrap();
        let error = host.plan.add_tree(&host.root.join("work")).unwrap_err();
        assert!(error.to_string().contains("more than 2G"), "{error}");
    }
}
