//! Making sources, and listing what an image or a folder holds.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use libos_image_builder::Source;
use libos_root_image::verity::Parameters;
use libos_root_image::{BLOCK_SIZE, Block, BlockSource, Image, Inode};
use tar::{EntryType, Header};
use tempfile::TempDir;

pub const FIXED_TIME: i64 = 946_684_800;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct File {
    pub mode: u32,
    pub owner: (u32, u32),
    pub links: u32,
    pub mtime: i64,
    pub device: u32,
    /// Or a symbolic link's target.
    pub content: Vec<u8>,
}

/// By path from the root, with bytes that are not printable escaped.
pub type Listing = BTreeMap<String, File>;

fn join(folder: &str, name: &[u8]) -> String {
    format!("{folder}/{}", name.escape_ascii())
}

pub struct Bytes<'a>(pub &'a [u8]);

impl BlockSource for Bytes<'_> {
    fn read(&mut self, number: u64, into: &mut Block) -> bool {
        let block = self.0.as_chunks().0.get(number as usize);
        block.map(|block| *into = *block).is_some()
    }
}

#[derive(Clone, PartialEq)]
pub struct Built {
    pub bytes: Vec<u8>,
    pub parameters: Parameters,
}

pub fn content<S: BlockSource>(
    image: &mut Image<S>,
    file: &Inode,
) -> libos_root_image::Result<Vec<u8>> {
    let mut content = vec![0; file.blocks() as usize * BLOCK_SIZE];
    for (index, block) in (0..).zip(content.as_chunks_mut().0) {
        image.read(file, index, block)?;
    }
    assert!(content.drain(file.size as usize..).all(|byte| byte == 0));
    Ok(content)
}

impl Built {
    pub fn write(source: &Source) -> Result<Self> {
        let (mut output, mut bytes) = (tempfile::tempfile()?, Vec::new());
        let written = source.write(&mut output, 0, &mut |_| {})?;
        output.rewind()?;
        assert_eq!(output.read_to_end(&mut bytes)? as u64, written.size);
        let parameters = Parameters {
            root_hash: written.root_hash,
            salt: written.salt,
            data_blocks: written.data_blocks,
        };
        Ok(Self { bytes, parameters })
    }

    /// It goes no deeper than `levels`, since a malformed image may have a loop of directories.
    pub fn try_list(&self, levels: usize) -> libos_root_image::Result<Listing> {
        let mut image = Image::open(Bytes(&self.bytes), self.parameters)?;
        let mut pending = vec![(String::new(), image.root()?, levels)];
        let mut listing = Listing::new();
        while let Some((path, directory, levels)) = pending.pop() {
            let mut names = Vec::new();
            for index in 0..directory.blocks() {
                for entry in image.entries(&directory, index)? {
                    names.push(entry?.name.to_vec());
                }
            }
            for name in names {
                let nid = image.lookup(&directory, &name)?;
                let inode = image.inode(nid.ok_or(libos_root_image::Error::Malformed)?)?;
                let mut file = File {
                    mode: inode.mode.into(),
                    owner: (inode.uid, inode.gid),
                    links: inode.links,
                    mtime: inode.mtime,
                    device: inode.device,
                    content: Vec::new(),
                };
                if !inode.is_directory() {
                    file.content = content(&mut image, &inode)?;
                } else if levels > 0 {
                    pending.push((join(&path, &name), inode, levels - 1));
                }
                listing.insert(join(&path, &name), file);
            }
        }
        Ok(listing)
    }

    pub fn list(&self) -> Listing {
        self.try_list(usize::MAX).unwrap()
    }

    /// Its paths in order, each file's with `=` and its content.
    pub fn summary(&self) -> String {
        let describe = |(path, file): (String, File)| match file.content.is_empty() {
            true => path,
            false => format!("{path}={}", file.content.escape_ascii()),
        };
        Vec::from_iter(self.list().into_iter().map(describe)).join(" ")
    }
}

pub fn list_folder(root: &Path) -> Listing {
    let (mut listing, mut pending) = (Listing::new(), vec![(String::new(), root.to_owned())]);
    while let Some((path, folder)) = pending.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (status, path) = (
                entry.metadata().unwrap(),
                join(&path, entry.file_name().as_bytes()),
            );
            let mut file = File {
                mode: status.mode(),
                owner: (status.uid(), status.gid()),
                links: status.nlink() as u32,
                mtime: status.mtime(),
                device: status.rdev() as u32,
                content: Vec::new(),
            };
            if status.is_file() {
                file.content = fs::read(entry.path()).unwrap();
            } else if status.is_symlink() {
                file.content = fs::read_link(entry.path())
                    .unwrap()
                    .into_os_string()
                    .into_vec();
            } else if status.is_dir() {
                // Not each file system counts a directory's links.
                let inside = fs::read_dir(entry.path()).unwrap().map(Result::unwrap);
                file.links = 2 + inside
                    .filter(|entry| entry.file_type().unwrap().is_dir())
                    .count() as u32;
                pending.push((path.clone(), entry.path()));
            }
            listing.insert(path, file);
        }
    }
    listing
}

/// Compares them after `adjust` has changed each file of both.
#[track_caller]
pub fn assert_same(mut actual: Listing, mut expected: Listing, adjust: impl Fn(&mut File)) {
    (actual.values_mut().chain(expected.values_mut())).for_each(adjust);
    assert_eq!(
        Vec::from_iter(actual.keys()),
        Vec::from_iter(expected.keys())
    );
    for ((path, mut actual), mut expected) in actual.into_iter().zip(expected.into_values()) {
        let contents = [&mut actual, &mut expected].map(|file| std::mem::take(&mut file.content));
        assert_eq!(actual, expected, "{path}");
        assert!(contents[0] == contents[1], "the content of {path} differs");
    }
}

/// A temporary folder to work in.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<[u8]>) -> PathBuf {
        self.0.path().join(OsStr::from_bytes(name.as_ref()))
    }

    pub fn write(&self, name: impl AsRef<[u8]>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn try_run(&self, script: &str) -> Result<String, String> {
        let script = format!("umask 022; PATH=$PATH:/usr/sbin; {script}");
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", &script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(format!(
                "{script}: {}",
                String::from_utf8_lossy(&output.stderr)
            )),
        }
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).unwrap()
    }

    pub fn open(&self, name: &str) -> Result<Source> {
        Source::open(&self.path(name), self.0.path(), &[], &mut |_| {})
    }

    #[track_caller]
    pub fn build(&self, name: &str) -> Built {
        Built::write(&self.open(name).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, name: &str, cause: &str) {
        let error = format!("{:#}", self.open(name).err().expect(cause));
        assert!(error.contains(cause), "{error}");
        assert!(!error.contains(char::is_control), "{error:?}");
    }

    /// Makes `root`, with sizes and names at each edge of the formats.
    pub fn with_varied_root() -> Self {
        let (workspace, mut random) = (Self::new(), fastrand::Rng::with_seed(1));
        for size in [
            0, 1, 511, 512, 1984, 1985, 4032, 4095, 4096, 4097, 8192, 131_072, 600_000,
        ] {
            let content = Vec::from_iter((0..size).map(|_| random.u8(..)));
            workspace.write(format!("root/sizes/{size}"), content);
        }
        for index in 0..400 {
            workspace.write(
                format!("root/many/{}{index}", "n".repeat(index % 50)),
                index.to_string(),
            );
        }
        // mkfs.erofs 1.5 fails on a name of 255 bytes.
        let long = "l".repeat(254);
        for name in [
            &b" before the dots"[..],
            b"-",
            b"caf\xe9 \xff",
            b"line\nbreak",
            "é".as_bytes(),
            long.as_bytes(),
        ] {
            workspace.write([b"root/names/", name].concat(), name);
        }
        workspace.write(format!("root/{long}/{long}/deep"), "deep");
        workspace.run(&format!(
            "cd root; mkdir empty sticky; chmod 1777 sticky; chmod 4755 sizes/1; chmod 2750 sizes/511
             ln sizes/4097 hard; ln {long}/{long}/deep hard-long; ln -s sizes/1 relative; ln -s /etc/passwd absolute
             ln -s {} long-link; mkfifo fifo; touch -d @1234567890 sizes/512",
            "t/".repeat(1500)
        ));
        workspace
    }
}

/// Writes a tar file with no check of what goes into it.
#[derive(Default)]
pub struct Tar(pub Vec<u8>);

impl Tar {
    pub fn header(kind: EntryType, path: &str, size: u64) -> Header {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(size);
        header
    }

    pub fn raw(mut self, mut header: Header, content: &[u8]) -> Self {
        header.set_cksum();
        self.0.extend(header.as_bytes().iter().chain(content));
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    /// For the next member.
    pub fn pax(self, records: &[(&str, &str)]) -> Self {
        let record = |(key, value): &(&str, &str)| {
            format!("{:08} {key}={value}\n", 11 + key.len() + value.len())
        };
        let text = String::from_iter(records.iter().map(record));
        self.raw(
            Self::header(EntryType::XHeader, "pax", text.len() as u64),
            text.as_bytes(),
        )
    }

    fn member(self, kind: EntryType, path: &str, target: &str, content: &str) -> Self {
        let header = Self::header(kind, "", content.len() as u64);
        self.pax(&[("path", path), ("linkpath", target)])
            .raw(header, content.as_bytes())
    }

    pub fn file(self, path: &str, content: &str) -> Self {
        self.member(EntryType::Regular, path, "", content)
    }

    pub fn folder(self, path: &str) -> Self {
        self.member(EntryType::Directory, path, "", "")
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.member(EntryType::Symlink, path, target, "")
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.member(EntryType::Link, path, target, "")
    }

    pub fn end(self) -> Vec<u8> {
        [self.0, vec![0; 1024]].concat()
    }

    fn save(self) -> Workspace {
        let workspace = Workspace::new();
        workspace.write("tar", self.end());
        workspace
    }

    #[track_caller]
    pub fn build(self) -> Built {
        self.save().build("tar")
    }

    #[track_caller]
    pub fn assert_refused(self, cause: &str) {
        self.save().assert_refused("tar", cause);
    }
}

pub fn tar() -> Tar {
    Tar::default()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
