//! The structures of EROFS, as in Linux's `fs/erofs/erofs_fs.h`.

use zerocopy::little_endian::{I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAGIC: u32 = 0xe0f5_e1e2;
pub const SUPERBLOCK_OFFSET: usize = 1024;
/// An inode's number (its "nid") is its offset in units of this size.
pub const INODE_SLOT: u64 = 32;
pub const MAX_NAME: usize = 255;

/// In an inode's `format`: it is an [`ExtendedInode`].
pub const EXTENDED: u16 = 1;
/// In an inode's `format`: the content's last block follows the inode. The others are consecutive either way.
pub const FLAT_INLINE: u16 = 2 << 1;

pub const S_IFMT: u16 = 0o170_000;
pub const S_IFREG: u16 = 0o100_000;
pub const S_IFDIR: u16 = 0o040_000;
pub const S_IFCHR: u16 = 0o020_000;
pub const S_IFBLK: u16 = 0o060_000;
pub const S_IFIFO: u16 = 0o010_000;
pub const S_IFSOCK: u16 = 0o140_000;
pub const S_IFLNK: u16 = 0o120_000;

/// The type bits of a mode, by a [`Dirent`]'s `file_type`.
pub const FILE_TYPES: [u16; 8] = [
    0, S_IFREG, S_IFDIR, S_IFCHR, S_IFBLK, S_IFIFO, S_IFSOCK, S_IFLNK,
];

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Superblock {
    pub magic: U32,
    pub checksum: U32,
    pub compatible_features: U32,
    pub block_size_bits: u8,
    pub extension_slots: u8,
    pub root_nid: U16,
    pub inodes: U64,
    /// The time of each [`CompactInode`].
    pub build_time: I64,
    pub build_time_nanoseconds: U32,
    pub blocks: U32,
    /// Where inode 0 would be.
    pub metadata_block: U32,
    pub xattr_block: U32,
    pub uuid: [u8; 16],
    pub volume_name: [u8; 16],
    pub incompatible_features: U32,
    pub reserved: [U32; 11],
}

#[derive(FromBytes)]
#[repr(C)]
pub struct CompactInode {
    pub format: U16,
    pub xattr_count: U16,
    pub mode: U16,
    pub links: U16,
    pub size: U32,
    pub reserved: U32,
    pub block_or_device: U32,
    pub serial_number: U32,
    pub uid: U16,
    pub gid: U16,
    pub reserved_2: U32,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ExtendedInode {
    pub format: U16,
    pub xattr_count: U16,
    pub mode: U16,
    pub reserved: U16,
    pub size: U64,
    pub block_or_device: U32,
    pub serial_number: U32,
    pub uid: U32,
    pub gid: U32,
    pub mtime: I64,
    pub mtime_nanoseconds: U32,
    pub links: U32,
    pub reserved_2: [u8; 16],
}

/// Each block of a directory has an array of these, and then their names. Names ascend, across blocks too.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Dirent {
    pub nid: U64,
    pub name_offset: U16,
    pub file_type: u8,
    pub reserved: u8,
}

const _: () = assert!(
    size_of::<Superblock>() == 128
        && size_of::<CompactInode>() == 32
        && size_of::<ExtendedInode>() == 64
        && size_of::<Dirent>() == 12
);
