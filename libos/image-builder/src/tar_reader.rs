//! The members of a tar file: V7, ustar, GNU and pax, with each kind of sparse file.
//!
//! The `tar` crate decodes the fixed headers. Its own iterator would read an extended header of any size into
//! memory, loses pax records after one with a line break in it, and does not know pax's sparse files.

use std::io::{self, BufRead};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::io::{SparseWriter, is_zero};
use crate::limits::{Budget, MAX_HEADERS};

const RECORD: u64 = 512;
const CUT_SHORT: &str = "the tar file is cut short";
const BAD_MAP: &str = "a sparse file's map is malformed";

#[derive(Default)]
pub struct Member {
    pub path: Vec<u8>,
    pub link_target: Vec<u8>,
    pub type_flag: u8,
    /// Without the type's bits.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    /// Major and minor.
    pub device: (u32, u32),
    /// With its holes.
    pub size: u64,
    /// The offset and the length of each part that is stored.
    extents: Vec<[u64; 2]>,
}

/// What the headers before a member's own say of it.
#[derive(Default)]
struct Extensions {
    path: Option<Vec<u8>>,
    link_target: Option<Vec<u8>>,
    size: Option<u64>,
    uid: Option<u64>,
    gid: Option<u64>,
    mtime: Option<i64>,
    sparse_path: Option<Vec<u8>>,
    sparse_size: Option<u64>,
    /// Offsets and lengths in turn.
    sparse_map: Vec<u64>,
    map_precedes_content: bool,
}

fn decimal<T: FromStr>(text: &[u8]) -> Result<T> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.context("an extended header has a malformed number")
}

fn before(separator: u8, bytes: &[u8]) -> &[u8] {
    (bytes.split(|&byte| byte == separator).next()).unwrap_or_default()
}

/// Takes `LENGTH KEY=VALUE\n` off the front.
fn pax_record<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let length = before(b' ', rest);
    let record = rest.split_off(..decimal::<usize>(length).ok()?)?;
    let record = record.get(length.len() + 1..)?.strip_suffix(b"\n")?;
    let key = before(b'=', record);
    Some((key, record.get(key.len() + 1..)?))
}

impl Extensions {
    fn add_pax(&mut self, mut records: &[u8]) -> Result<()> {
        while records.first().is_some_and(|&byte| byte != 0) {
            let (key, value) = pax_record(&mut records).context("a pax header is malformed")?;
            match key {
                _ if value.is_empty() => {}
                b"path" => self.path = Some(value.to_vec()),
                b"linkpath" => self.link_target = Some(value.to_vec()),
                b"size" => self.size = Some(decimal(value)?),
                b"uid" => self.uid = Some(decimal(value)?),
                b"gid" => self.gid = Some(decimal(value)?),
                b"mtime" => self.mtime = Some(decimal(before(b'.', value))?),
                b"GNU.sparse.name" => self.sparse_path = Some(value.to_vec()),
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => {
                    self.sparse_size = Some(decimal(value)?);
                }
                b"GNU.sparse.major" => self.map_precedes_content = value != b"0",
                b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                    for number in value.split(|&byte| byte == b',') {
                        self.sparse_map.push(decimal(number)?);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_gnu_extents(&mut self, extents: &[GnuSparseHeader]) -> Result<()> {
        for extent in extents.iter().filter(|extent| !extent.is_empty()) {
            let numbers = extent.offset().ok().zip(extent.length().ok());
            (self.sparse_map).extend(<[u64; 2]>::from(numbers.context(BAD_MAP)?));
        }
        Ok(())
    }
}

/// Whether a record's checksum is right. Old programs summed signed bytes.
pub fn is_header(record: &[u8]) -> bool {
    let sum = |value: fn(u8) -> i64| {
        let bytes = record[..148].iter().chain(&[b' '; 8]).chain(&record[156..]);
        bytes.map(|&byte| value(byte)).sum::<i64>()
    };
    record.len() == RECORD as usize
        && Header::from_byte_slice(record).cksum().is_ok_and(|stored| {
            [sum(i64::from), sum(|byte| (byte as i8).into())].contains(&stored.into())
        })
}

/// Some programs leave a field blank for 0. The crate's errors would quote a name without escaping it.
fn number<T: Default>(field: &[u8], parsed: io::Result<T>) -> Result<T> {
    let is_blank = field.iter().all(|byte| matches!(byte, 0 | b' '));
    (parsed.ok().or(is_blank.then(T::default))).context("a header has a malformed number")
}

fn id(number: u64) -> Result<u32> {
    (u32::try_from(number).ok().filter(|&id| id != u32::MAX))
        .with_context(|| format!("Linux has no user or group {number}"))
}

pub struct TarReader<R> {
    input: R,
    position: u64,
    /// Where the current member's content ends.
    content_end: u64,
    /// Where the current member's first header starts.
    headers_start: u64,
    has_digest: bool,
}

impl<R: BufRead> TarReader<R> {
    /// Without a digest, only the end marker shows that no member is missing.
    pub fn new(input: R, has_digest: bool) -> Self {
        Self {
            input,
            position: 0,
            content_end: 0,
            headers_start: 0,
            has_digest,
        }
    }

    /// Passes on up to `length` bytes, and returns whether there were so many.
    fn pass(&mut self, length: u64, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let end = self.position.saturating_add(length);
        while self.position < end {
            let bytes = self.input.fill_buf().map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other(CUT_SHORT),
                _ => error,
            })?;
            let count = (end - self.position).min(bytes.len() as u64) as usize;
            if count == 0 {
                return Ok(false);
            }
            take(&bytes[..count])?;
            self.input.consume(count);
            self.position += count as u64;
        }
        Ok(true)
    }

    fn skip_to(&mut self, position: u64) -> Result<bool> {
        self.pass(position - self.position, |_| Ok(()))
    }

    /// Reads up to `length` bytes, and the rest of their last record.
    fn header_bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        ensure!(
            length <= MAX_HEADERS.saturating_sub(self.position - self.headers_start),
            "a member's headers take more than {} MiB, which is the limit",
            MAX_HEADERS >> 20
        );
        let mut bytes = Vec::with_capacity(length as usize);
        self.pass(length, |part| {
            bytes.extend(part);
            Ok(())
        })?;
        self.skip_to(self.position.next_multiple_of(RECORD))?;
        Ok(bytes)
    }

    fn whole_header_bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        let bytes = self.header_bytes(length)?;
        ensure!(bytes.len() as u64 == length, CUT_SHORT);
        Ok(bytes)
    }

    /// Returns `None` at the end of the archive.
    fn header(&mut self) -> Result<Option<Header>> {
        let start = self.position;
        let record = self.header_bytes(RECORD)?;
        if is_header(&record) {
            return Ok(Some(Header::from_byte_slice(&record).clone()));
        }
        let is_whole = record.len() as u64 == RECORD;
        if is_zero(&record) && start == self.headers_start && (is_whole || self.has_digest) {
            return Ok(None);
        }
        ensure!(start > 0, "it is not a tar file");
        ensure!(is_whole, CUT_SHORT);
        bail!("the tar file is damaged: there is no header at byte {start}")
    }

    pub fn next(&mut self, budget: &Budget) -> Result<Option<Member>> {
        ensure!(self.skip_to(self.content_end)?, CUT_SHORT);
        self.skip_to(self.position.next_multiple_of(RECORD))?;
        self.headers_start = self.position;
        let mut extensions = Extensions::default();
        while let Some(header) = self.header()? {
            let size = number(&header.as_old().size, header.entry_size())?;
            let name = |bytes: Vec<u8>| Some(before(0, &bytes).to_vec());
            match header.entry_type().as_byte() {
                b'x' | b'X' => extensions.add_pax(&self.whole_header_bytes(size)?)?,
                b'L' => extensions.path = name(self.whole_header_bytes(size)?),
                b'K' => extensions.link_target = name(self.whole_header_bytes(size)?),
                _ => return self.member(&header, size, extensions, budget).map(Some),
            }
        }
        // A checksum or a digest is checked only at the very end.
        let has_digest = self.has_digest;
        self.pass(u64::MAX, |rest| {
            ensure!(
                has_digest || is_zero(rest),
                "the tar file is damaged, or is several joined together: there is data after its end"
            );
            budget.content(rest.len() as u64)
        })?;
        Ok(None)
    }

    fn member(
        &mut self,
        header: &Header,
        size: u64,
        mut extensions: Extensions,
        budget: &Budget,
    ) -> Result<Member> {
        let (old, kind) = (header.as_old(), header.entry_type());
        if kind == EntryType::GNUSparse {
            self.read_gnu_map(header, &mut extensions)?;
        }
        // As in Go's reader, which container runtimes use, these have no content whatever their size says.
        let stored = match kind.as_byte() {
            b'1'..=b'6' => 0,
            _ => extensions.size.unwrap_or(size),
        };
        let size = extensions.sparse_size.unwrap_or(stored);
        budget.content((self.position - self.headers_start).saturating_add(size.max(stored)))?;
        self.content_end = self.position + stored;
        if extensions.map_precedes_content {
            extensions.sparse_map = self.read_pax_map()?;
        }
        let extents = match (extensions.sparse_size, extensions.sparse_map.as_chunks()) {
            (None, ([], [])) => vec![[0, size]],
            (Some(_), (extents, [])) => extents.to_vec(),
            _ => bail!(BAD_MAP),
        };
        self.check_extents(&extents, size)?;
        let device = match kind {
            EntryType::Char | EntryType::Block => {
                let fields = &header.as_bytes()[329..345];
                let major = number(&fields[..8], header.device_major())?;
                let minor = number(&fields[8..], header.device_minor())?;
                major.zip(minor).unwrap_or_default()
            }
            _ => (0, 0),
        };
        Ok(Member {
            path: (extensions.sparse_path.or(extensions.path))
                .unwrap_or_else(|| header.path_bytes().into()),
            link_target: (extensions.link_target)
                .unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into()),
            type_flag: kind.as_byte(),
            mode: (number(&old.mode, header.mode())? & 0o7777) as u16,
            uid: id((extensions.uid).map_or_else(|| number(&old.uid, header.uid()), Ok)?)?,
            gid: id((extensions.gid).map_or_else(|| number(&old.gid, header.gid()), Ok)?)?,
            mtime: match extensions.mtime {
                Some(mtime) => mtime,
                None => number(&old.mtime, header.mtime())? as i64,
            },
            device,
            size,
            extents,
        })
    }

    /// They must ascend, lie within the file, and add up to what is stored.
    fn check_extents(&self, extents: &[[u64; 2]], size: u64) -> Result<()> {
        let (mut end, mut position) = (0, self.position);
        for &[offset, length] in extents {
            ensure!(
                (end..=size).contains(&offset) && length <= size - offset,
                BAD_MAP
            );
            (end, position) = (offset + length, position + length);
        }
        ensure!(position == self.content_end, BAD_MAP);
        Ok(())
    }

    fn read_gnu_map(&mut self, header: &Header, extensions: &mut Extensions) -> Result<()> {
        let gnu = header.as_gnu().context(BAD_MAP)?;
        extensions.sparse_size = Some(number(&gnu.realsize, gnu.real_size())?);
        extensions.add_gnu_extents(&gnu.sparse)?;
        let mut has_more = gnu.is_extended();
        while has_more {
            let mut more = GnuExtSparseHeader::new();
            (more.as_mut_bytes()).copy_from_slice(&self.whole_header_bytes(RECORD)?);
            extensions.add_gnu_extents(&more.sparse)?;
            has_more = more.is_extended();
        }
        Ok(())
    }

    /// It has a line with the number of extents, and then two for each.
    fn read_pax_map(&mut self) -> Result<Vec<u64>> {
        let (mut numbers, mut line) = (Vec::<u64>::new(), Vec::new());
        loop {
            for byte in self.whole_header_bytes(RECORD)? {
                if byte != b'\n' {
                    line.push(byte);
                    continue;
                }
                numbers.push(decimal(&std::mem::take(&mut line)).context(BAD_MAP)?);
                if numbers.len() as u64 > numbers[0].saturating_mul(2) {
                    return Ok(numbers.split_off(1));
                }
            }
        }
    }

    /// Appends the content of the member that was returned last.
    pub fn copy(&mut self, member: &Member, output: &mut SparseWriter) -> Result<()> {
        let start = output.position();
        for &[offset, length] in &member.extents {
            output.skip_to(start + offset);
            let append = |bytes: &[u8]| output.append(bytes).context("cannot write a scratch file");
            ensure!(self.pass(length, append)?, CUT_SHORT);
        }
        output.skip_to(start + member.size);
        Ok(())
    }
}
