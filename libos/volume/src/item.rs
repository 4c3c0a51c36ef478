//! Keys with their values, as both the tree's nodes and the log hold them.

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::{FromBytes, IntoBytes};

use crate::blocks::Pointer;
use crate::{BLOCK_SIZE, Error, Result};

/// The key's length in two bytes, and in two more the value's length under its `Form`.
const HEADER: usize = 4;
const FORM_SHIFT: u32 = 14;

/// What a key stands for. It follows the inode's number, so each inode's items lie together.
#[derive(Clone, Copy)]
pub enum Subject {
    Status = 0,
    /// With the name.
    Entry = 1,
    /// With the block's index in the file.
    Content = 2,
    LinkTarget = 3,
    /// With its name.
    Attribute = 4,
    /// These three belong to no inode, and have the number 0.
    LastInode = 5,
    /// With the chunk's index.
    AllocationMap = 6,
    /// With the number of an inode that has no name, or has blocks left from a truncation.
    Orphan = 7,
}

/// The length of a key before its suffix.
pub const PREFIX: usize = 9;

impl Subject {
    pub fn key(self, inode: u64, suffix: &[u8]) -> Vec<u8> {
        [&inode.to_be_bytes()[..], &[self as u8], suffix].concat()
    }

    pub fn numbered(self, inode: u64, number: u64) -> Vec<u8> {
        self.key(inode, &number.to_be_bytes())
    }

    /// All such keys of one inode.
    pub fn keys(self, inode: u64) -> Range<Vec<u8>> {
        let mut end = self.key(inode, &[]);
        end[PREFIX - 1] += 1;
        self.key(inode, &[])..end
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain = 0,
    /// The value starts with a pointer, and owns that block.
    Pointer = 1,
    /// Only in a transaction.
    Removal = 2,
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub form: Form,
}

impl<'a> Item<'a> {
    pub fn new(key: &'a [u8], value: &'a [u8], form: Form) -> Self {
        Self { key, value, form }
    }

    /// The item at the start of `bytes`.
    #[inline]
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([key_length, rest], bytes) = <[u16; 2]>::read_from_prefix(bytes).ok()?;
        let (key, bytes) = bytes.split_at_checked(key_length.into())?;
        let value = bytes.get(..usize::from(rest % (1 << FORM_SHIFT)))?;
        let form =
            *[Form::Plain, Form::Pointer, Form::Removal].get(usize::from(rest >> FORM_SHIFT))?;
        Some(Self { key, value, form })
    }

    pub fn size(&self) -> usize {
        HEADER + self.key.len() + self.value.len()
    }

    fn encode(&self, into: &mut [u8]) {
        let lengths = [
            self.key.len() as u16,
            self.value.len() as u16 | (self.form as u16) << FORM_SHIFT,
        ];
        let (header, rest) = into.split_at_mut(HEADER);
        let (key, value) = rest.split_at_mut(self.key.len());
        header.copy_from_slice(lengths.as_bytes());
        key.copy_from_slice(self.key);
        value.copy_from_slice(self.value);
    }

    /// The start of the value.
    pub fn read<T: FromBytes>(&self) -> Result<T> {
        let (value, _) = T::read_from_prefix(self.value).or(Err(Error::Damaged))?;
        Ok(value)
    }

    pub fn pointer(&self) -> Option<Pointer> {
        (self.form == Form::Pointer).then(|| self.read().ok())?
    }

    /// What a numbered key ends in.
    pub fn number(&self) -> u64 {
        u64::from_be_bytes(self.key.last_chunk().copied().unwrap_or_default())
    }
}

/// The items that lie one after the other in `bytes`.
pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = Item<'_>> {
    core::iter::from_fn(move || Item::parse(bytes).inspect(|item| bytes = &bytes[item.size()..]))
}

/// Changes that happen all or not at all. They must fit into one block of the log.
#[derive(Default)]
pub struct Transaction(Vec<u8>);

impl Transaction {
    pub fn push(&mut self, key: &[u8], value: &[u8], form: Form) {
        let (item, start) = (Item::new(key, value, form), self.0.len());
        self.0.resize(start + item.size(), 0);
        item.encode(&mut self.0[start..]);
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.push(key, value, Form::Plain);
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.push(key, &[], Form::Removal);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Items in the order of their keys. They may outgrow a block until their node is split.
pub struct SortedItems {
    bytes: Vec<u8>,
    starts: Vec<u16>,
}

impl SortedItems {
    pub fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(BLOCK_SIZE),
            starts: Vec::new(),
        }
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let (mut starts, mut end) = (Vec::new(), 0);
        for item in items(&bytes) {
            starts.push(end as u16);
            end += item.size();
        }
        crate::ensure(end == bytes.len(), Error::Damaged).map(|()| Self { bytes, starts })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// How many bytes the items before `index` take.
    pub fn start(&self, index: usize) -> usize {
        let start = self.starts.get(index);
        start.map_or(self.bytes.len(), |&start| start.into())
    }

    pub fn get(&self, index: usize) -> Item<'_> {
        Item::parse(&self.bytes[self.start(index)..]).expect("there is such an item")
    }

    /// Like `binary_search`.
    pub fn search(&self, key: &[u8]) -> core::result::Result<usize, usize> {
        self.starts.binary_search_by(|&start| {
            let item = &self.bytes[start.into()..];
            let length = usize::from(u16::from_le_bytes([item[0], item[1]]));
            item[HEADER..][..length].cmp(key)
        })
    }

    /// Puts `new` in place of the items at `indexes`.
    pub fn replace(&mut self, indexes: Range<usize>, new: Option<Item>) {
        let (start, end, length) = (
            self.start(indexes.start),
            self.start(indexes.end),
            self.bytes.len(),
        );
        let new_end = start + new.map_or(0, |item| item.size());
        if new_end != end {
            self.bytes.reserve_exact(new_end.saturating_sub(end));
            self.bytes.resize(length + new_end.saturating_sub(end), 0);
            self.bytes.copy_within(end..length, new_end);
            self.bytes.truncate(length + new_end - end);
            for later in &mut self.starts[indexes.end..] {
                *later = (usize::from(*later) + new_end - end) as u16;
            }
        }
        if let Some(item) = new {
            item.encode(&mut self.bytes[start..new_end]);
        }
        if indexes.len() != usize::from(new.is_some()) {
            self.starts.splice(indexes, new.map(|_| start as u16));
        }
    }

    /// Adds the items of `other` from `index` on, whose keys are all greater.
    pub fn extend(&mut self, other: &Self, index: usize) {
        let (from, to) = (other.start(index), self.bytes.len());
        let moved = |&start: &u16| (usize::from(start) - from + to) as u16;
        self.starts.extend(other.starts[index..].iter().map(moved));
        self.bytes.extend_from_slice(&other.bytes[from..]);
    }

    pub fn split_off(&mut self, index: usize) -> Self {
        let mut rest = Self::new();
        rest.extend(self, index);
        self.bytes.truncate(self.start(index));
        self.bytes.shrink_to(BLOCK_SIZE);
        self.starts.truncate(index);
        rest
    }
}
