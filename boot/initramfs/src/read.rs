//! Reads an initramfs, and unpacks one as Linux would.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cpio::newc::{Entry, Reader};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::compression::Format;

const CPIO_MAGIC: &[u8] = b"07070";

type Visitor<'a> = &'a mut dyn FnMut(&Entry, &[u8]) -> Result<()>;

/// Visits the entries up to the first compressed archive, and returns its format.
fn visit_plain(input: &mut &[u8], visit: Visitor) -> Result<Option<Format>> {
    loop {
        *input = &input[input.iter().take_while(|&&byte| byte == 0).count()..];
        if !input.starts_with(CPIO_MAGIC) {
            return match Format::of(input) {
                None if !input.is_empty() => {
                    bail!("it is not cpio, plain or compressed with zstd, gzip or xz")
                }
                format => Ok(format),
            };
        }
        let entry = Reader::new(&mut *input)?.entry().clone();
        let content = input.split_off(..entry.file_size() as usize);
        visit(&entry, content.context("it is cut short")?)?;
    }
}

/// Trailers are entries too.
pub fn visit_all(mut input: &[u8], visit: Visitor) -> Result<()> {
    while let Some(format) = visit_plain(&mut input, visit)? {
        visit_all(&format.decompress(&mut input)?, visit)?;
    }
    Ok(())
}

/// Checks as much as takes no decompressing.
pub fn check_format(mut input: &[u8]) -> Result<()> {
    visit_plain(&mut input, &mut |_, _| Ok(())).map(drop)
}

/// A later entry replaces an earlier one. As in Linux, names and links can lead out of `root`.
pub fn unpack(input: &[u8], root: &Path) -> Result<()> {
    let mut inodes = HashMap::<_, PathBuf>::new();
    visit_all(input, &mut |entry, content| {
        if entry.is_trailer() {
            inodes.clear();
            return Ok(());
        }
        let path = root.join(entry.name().trim_start_matches('/'));
        let is_linked = entry.nlink() > 1 && FileType::from_raw_mode(entry.mode()).is_file();
        let inode = (entry.dev_major(), entry.dev_minor(), entry.ino());
        let first = is_linked.then(|| &*inodes.entry(inode).or_insert_with(|| path.clone()));
        let earlier_name = first.filter(|first| **first != path).map(PathBuf::as_path);
        create(&path, entry, content, earlier_name)
            .with_context(|| format!("cannot create {}", path.display()))
    })
}

fn create(path: &Path, entry: &Entry, content: &[u8], earlier_name: Option<&Path>) -> Result<()> {
    let kind = FileType::from_raw_mode(entry.mode());
    let present = fs::symlink_metadata(path).ok();
    match present.map(|file| FileType::from_raw_mode(file.mode())) {
        // Linux leaves a folder that is not empty, and goes on.
        Some(FileType::Directory) if !kind.is_dir() && fs::remove_dir(path).is_err() => {
            return Ok(());
        }
        Some(FileType::Directory) | None => {}
        Some(_) => fs::remove_file(path)?,
    }
    match (kind, earlier_name) {
        (FileType::Directory, _) => fs::create_dir_all(path)?,
        (FileType::Symlink, _) => return Ok(symlink(OsStr::from_bytes(content), path)?),
        (FileType::RegularFile, None) => fs::write(path, content)?,
        (FileType::RegularFile, Some(earlier)) => {
            fs::hard_link(earlier, path)?;
            // Only one of a file's names comes with its content.
            if !content.is_empty() {
                fs::write(path, content)?;
            }
        }
        _ => {
            let device = makedev(entry.rdev_major(), entry.rdev_minor());
            mknodat(CWD, path, kind, Mode::empty(), device)?;
        }
    }
    lchown(path, Some(entry.uid()), Some(entry.gid()))?;
    Ok(fs::set_permissions(
        path,
        Permissions::from_mode(entry.mode() & 0o7777),
    )?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;

    use super::*;

    /// Each entry is a name, a mode, a number of links and the content. Those with links are one file.
    fn archive(owner: &fs::Metadata, entries: &[(&str, u32, u32, &str)]) -> Vec<u8> {
        let mut output = Vec::new();
        for &(name, mode, links, content) in entries {
            let header = cpio::NewcBuilder::new(name).mode(mode).nlink(links);
            let header = header.uid(owner.uid()).gid(owner.gid());
            let mut entry = header.write(&mut output, content.len() as u32);
            entry.write_all(content.as_bytes()).unwrap();
            entry.finish().unwrap();
        }
        cpio::newc::trailer(output).unwrap()
    }

    fn compressed(tool: &str, bytes: &[u8]) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        let output = Command::new(tool).arg("-c").arg(file.path()).output();
        output.unwrap().stdout
    }

    #[test]
    fn unpacks_plain_and_compressed_archives_in_turn() {
        for tool in ["gzip", "xz", "zstd"] {
            let root = tempfile::tempdir().unwrap();
            let owner = fs::metadata(&root).unwrap();
            let early = [("usr", 0o40755, 2, ""), ("init", 0o100644, 1, "old")];
            let main = [
                (".", 0o40755, 2, ""),
                ("init", 0o100755, 1, "new"),
                ("bin", 0o120777, 1, "usr"),
                ("usr/a", 0o100600, 2, ""),
                ("usr/b", 0o100600, 2, "linked"),
                ("usr/fifo", 0o10600, 1, ""),
            ];
            let last = [("c", 0o100600, 2, "another file")];
            let bytes = [
                archive(&owner, &early),
                vec![0; 509],
                compressed(tool, &archive(&owner, &main)),
                archive(&owner, &last),
            ];
            check_format(&bytes.concat()).unwrap();
            unpack(&bytes.concat(), root.path()).unwrap();
            let read = |name| fs::read_to_string(root.path().join(name)).unwrap();
            assert_eq!(
                ["init", "bin/a", "usr/b", "c"].map(read),
                ["new", "linked", "linked", "another file"]
            );
            let mode = |name| fs::metadata(root.path().join(name)).unwrap().mode();
            assert_eq!(["init", "usr/fifo"].map(mode), [0o100755, 0o10600]);
        }
    }

    #[test]
    fn refuses_other_formats_and_archives_that_are_cut_short() {
        let root = tempfile::tempdir().unwrap();
        let whole = archive(
            &fs::metadata(&root).unwrap(),
            &[("a", 0o100644, 1, "content")],
        );
        let error = check_format(&compressed("lz4", &whole)).unwrap_err();
        assert!(error.to_string().contains("zstd, gzip or xz"));
        for bytes in [
            &whole[..50],
            &whole[..115],
            &compressed("zstd", &whole)[..30],
        ] {
            assert!(unpack(bytes, root.path()).is_err());
        }
    }
}
