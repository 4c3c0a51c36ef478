//! The superblock, inodes and their content.

use zerocopy::FromBytes;

use crate::format::{
    CompactInode, EXTENDED, ExtendedInode, FLAT_INLINE, INODE_SLOT, MAGIC, S_IFBLK, S_IFCHR,
    S_IFDIR, S_IFLNK, S_IFMT, SUPERBLOCK_OFFSET, Superblock,
};
use crate::verity::{Parameters, Verified};
use crate::{BLOCK, BLOCK_SIZE, Block, BlockSource, Error, Result, well_formed};

pub struct Image<S> {
    blocks: Verified<S>,
    data_blocks: u64,
    superblock: Superblock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    /// It is below 2^39, and the same for all hard links to a file.
    pub nid: u64,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub size: u64,
    pub mtime: i64,
    pub mtime_nanoseconds: u32,
    /// Of a device file, as `st_rdev`.
    pub device: u32,
    first_block: u64,
    /// The offset in the image of the content's last block, if that follows the inode.
    inline_tail: Option<u64>,
}

impl Inode {
    pub fn is_directory(&self) -> bool {
        self.mode & S_IFMT == S_IFDIR
    }

    pub fn blocks(&self) -> u64 {
        self.size.div_ceil(BLOCK)
    }

    /// The offset in the image and the length of a block of the content.
    fn locate(&self, index: u64) -> Result<(u64, usize)> {
        well_formed(index < self.blocks())?;
        let tail = self.inline_tail.filter(|_| index + 1 == self.blocks());
        let offset = tail.unwrap_or((self.first_block + index) * BLOCK);
        Ok((offset, (self.size - index * BLOCK).min(BLOCK) as usize))
    }
}

fn parse<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    let (value, _) = T::read_from_prefix(bytes).map_err(|_| Error::Malformed)?;
    Ok(value)
}

impl<S: BlockSource> Image<S> {
    pub fn open(source: S, parameters: Parameters) -> Result<Self> {
        let mut blocks = Verified::new(source, parameters)?;
        let superblock: Superblock = parse(&blocks.cached(0)?[SUPERBLOCK_OFFSET..])?;
        well_formed(
            superblock.magic == MAGIC
                && u32::from(superblock.block_size_bits) == BLOCK.ilog2()
                && superblock.incompatible_features == 0,
        )?;
        Ok(Self {
            blocks,
            data_blocks: parameters.data_blocks,
            superblock,
        })
    }

    pub fn root(&mut self) -> Result<Inode> {
        let root = self.inode(self.superblock.root_nid.get().into())?;
        well_formed(root.is_directory())?;
        Ok(root)
    }

    /// They must lie in one block.
    fn bytes(&mut self, offset: u64, length: usize) -> Result<&[u8]> {
        let block = self.blocks.cached(offset / BLOCK)?;
        (block[(offset % BLOCK) as usize..].get(..length)).ok_or(Error::Malformed)
    }

    pub fn inode(&mut self, nid: u64) -> Result<Inode> {
        const SLOT: usize = INODE_SLOT as usize;
        well_formed(nid < self.data_blocks * (BLOCK / INODE_SLOT))?;
        let offset = u64::from(self.superblock.metadata_block.get()) * BLOCK + nid * INODE_SLOT;
        let mut bytes = [0; 2 * SLOT];
        bytes[..SLOT].copy_from_slice(self.bytes(offset, SLOT)?);
        let compact: CompactInode = parse(&bytes)?;
        let (raw, length) = if compact.format.get() & EXTENDED != 0 {
            // Its halves may be in two blocks.
            bytes[SLOT..].copy_from_slice(self.bytes(offset + INODE_SLOT, SLOT)?);
            (parse(&bytes)?, 2 * INODE_SLOT)
        } else {
            (self.extend(&compact), INODE_SLOT)
        };
        let xattr_length = match u64::from(raw.xattr_count.get()) {
            0 => 0,
            count => 12 + 4 * (count - 1),
        };
        let (format, kind, size) = (raw.format.get(), raw.mode.get() & S_IFMT, raw.size.get());
        well_formed(
            format & !(EXTENDED | FLAT_INLINE) == 0
                && size <= self.data_blocks * BLOCK
                && (kind != S_IFLNK || (1..BLOCK).contains(&size))
                && raw.mtime_nanoseconds.get() < 1_000_000_000,
        )?;
        let is_device = matches!(kind, S_IFCHR | S_IFBLK);
        Ok(Inode {
            nid,
            mode: raw.mode.get(),
            uid: raw.uid.get(),
            gid: raw.gid.get(),
            links: raw.links.get(),
            size,
            mtime: raw.mtime.get(),
            mtime_nanoseconds: raw.mtime_nanoseconds.get(),
            device: if is_device {
                raw.block_or_device.get()
            } else {
                0
            },
            first_block: raw.block_or_device.get().into(),
            inline_tail: (format & FLAT_INLINE != 0).then_some(offset + length + xattr_length),
        })
    }

    fn extend(&self, compact: &CompactInode) -> ExtendedInode {
        ExtendedInode {
            format: compact.format,
            xattr_count: compact.xattr_count,
            mode: compact.mode,
            size: compact.size.into(),
            block_or_device: compact.block_or_device,
            uid: compact.uid.into(),
            gid: compact.gid.into(),
            mtime: self.superblock.build_time,
            mtime_nanoseconds: self.superblock.build_time_nanoseconds,
            links: compact.links.into(),
            ..ExtendedInode::default()
        }
    }

    /// A block of the content, up to the content's end, through the cache.
    pub(crate) fn content(&mut self, inode: &Inode, index: u64) -> Result<&[u8]> {
        let (offset, length) = inode.locate(index)?;
        self.bytes(offset, length)
    }

    pub fn link_target(&mut self, symlink: &Inode) -> Result<&[u8]> {
        self.content(symlink, 0)
    }

    /// Reads one of a file's [blocks](Inode::blocks), with zeros past its end. After an error `into` may hold anything.
    pub fn read(&mut self, file: &Inode, index: u64, into: &mut Block) -> Result {
        let (offset, length) = file.locate(index)?;
        if file.inline_tail == Some(offset) {
            into[..length].copy_from_slice(self.bytes(offset, length)?);
        } else {
            self.blocks.read(offset / BLOCK, into)?;
        }
        into[length..BLOCK_SIZE].fill(0);
        Ok(())
    }
}
