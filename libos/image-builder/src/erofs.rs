//! Lays a tree out as EROFS.
//!
//! After the superblock come all inodes, breadth first and by name, and then their blocks in the same order. So
//! the bytes depend only on the tree, and not on the order in which it was made. Short content follows its
//! inode, where the hash of one block covers both.

use std::fs::File;

use anyhow::Result;
use libos_root_image::format::{
    Dirent, EXTENDED, ExtendedInode, FILE_TYPES, FLAT_INLINE, INODE_SLOT, MAGIC, SUPERBLOCK_OFFSET,
    Superblock,
};
use libos_root_image::{BLOCK, BLOCK_SIZE};
use zerocopy::IntoBytes;

use crate::files::Files;
use crate::output::Output;
use crate::tree::{Content, FIXED_TIME, NodeId, Tree};
use crate::{Progress, Written};

const VOLUME_NAME: [u8; 16] = *b"motte-root-1\0\0\0\0";
const INODE_SIZE: u64 = size_of::<ExtendedInode>() as u64;
/// More would spread a directory's inodes over too many blocks.
const MAX_INLINE: u64 = BLOCK / 2 - INODE_SIZE;

/// The limits keep each of these within 32 bits.
#[derive(Clone, Copy)]
struct Placement {
    nid: u32,
    links: u32,
    /// Counted from the end of the inodes.
    first_block: u32,
    parent: NodeId,
    directory_size: u32,
}

struct Layout<'a> {
    tree: &'a Tree,
    /// The nodes that have a name.
    order: Vec<NodeId>,
    /// By node.
    placements: Vec<Placement>,
    inode_blocks: u64,
    content_blocks: u64,
}

type Entry<'a> = (&'a [u8], NodeId);

fn is_inline(size: u64) -> bool {
    (1..=MAX_INLINE).contains(&size)
}

/// Splits a directory's entries into those of each block, with the bytes that they take.
fn directory_blocks<'a>(mut rest: &'a [Entry]) -> impl Iterator<Item = (&'a [Entry<'a>], usize)> {
    std::iter::from_fn(move || {
        let sizes = rest.iter().scan(0, |size, (name, _)| {
            *size += size_of::<Dirent>() + name.len();
            (*size <= BLOCK_SIZE).then_some(*size)
        });
        let (last, size) = sizes.enumerate().last()?;
        Some((rest.split_off(..=last)?, size))
    })
}

impl<'a> Layout<'a> {
    fn new(tree: &'a Tree) -> Self {
        let unplaced = Placement {
            nid: 0,
            links: 0,
            first_block: 0,
            parent: NodeId::ROOT,
            directory_size: 0,
        };
        let mut layout = Self {
            tree,
            order: vec![NodeId::ROOT],
            placements: vec![unplaced; tree.node_count()],
            inode_blocks: 0,
            content_blocks: 0,
        };
        let (mut offset, mut next) = ((SUPERBLOCK_OFFSET + size_of::<Superblock>()) as u64, 0);
        while let Some(&id) = layout.order.get(next) {
            next += 1;
            if tree.node(id).is_directory() {
                layout.add_entries(id);
            }
            let size = layout.size(id);
            let (length, blocks) = match is_inline(size) {
                true => (INODE_SIZE + size, 0),
                false => (INODE_SIZE, size.div_ceil(BLOCK)),
            };
            if offset % BLOCK + length > BLOCK {
                offset = offset.next_multiple_of(BLOCK);
            }
            let placement = &mut layout.placements[id.index()];
            placement.nid = (offset / INODE_SLOT) as u32;
            placement.first_block = layout.content_blocks as u32;
            offset = (offset + length).next_multiple_of(INODE_SLOT);
            layout.content_blocks += blocks;
        }
        layout.inode_blocks = offset.div_ceil(BLOCK);
        layout
    }

    fn add_entries(&mut self, directory: NodeId) {
        let entries = self.entries(directory);
        for &(name, id) in &entries {
            let placement = &mut self.placements[id.index()];
            if placement.links == 0 && !matches!(name, b"." | b"..") {
                placement.parent = directory;
                self.order.push(id);
            }
            placement.links += 1;
        }
        let (full_blocks, (_, rest)) =
            (directory_blocks(&entries).enumerate().last()).expect("it has \".\"");
        self.placements[directory.index()].directory_size =
            (full_blocks * BLOCK_SIZE + rest) as u32;
    }

    fn entries(&self, directory: NodeId) -> Vec<Entry<'a>> {
        let (tree, parent) = (self.tree, self.placements[directory.index()].parent);
        let mut entries: Vec<Entry> = (tree.links_in(directory))
            .map(|link| (tree.place(link).1, tree.linked_node(link)))
            .chain([(&b"."[..], directory), (&b".."[..], parent)])
            .collect();
        entries.sort_unstable_by_key(|&(name, _)| name);
        entries
    }

    fn size(&self, id: NodeId) -> u64 {
        self.tree.node(id).size + u64::from(self.placements[id.index()].directory_size)
    }

    fn first_block(&self, id: NodeId) -> u64 {
        self.inode_blocks + u64::from(self.placements[id.index()].first_block)
    }

    fn superblock(&self) -> Superblock {
        Superblock {
            magic: MAGIC.into(),
            block_size_bits: BLOCK.ilog2() as u8,
            root_nid: (self.placements[NodeId::ROOT.index()].nid as u16).into(),
            inodes: (self.order.len() as u64).into(),
            build_time: FIXED_TIME.into(),
            blocks: ((self.inode_blocks + self.content_blocks) as u32).into(),
            volume_name: VOLUME_NAME,
            ..Superblock::default()
        }
    }

    fn inode(&self, id: NodeId) -> ExtendedInode {
        let (node, placement, size) = (
            self.tree.node(id),
            self.placements[id.index()],
            self.size(id),
        );
        let (layout, block_or_device) = match node.content {
            Content::Device(device) => (0, device),
            _ if size == 0 => (0, 0),
            _ if is_inline(size) => (FLAT_INLINE, 0),
            _ => (0, self.first_block(id) as u32),
        };
        ExtendedInode {
            format: (EXTENDED | layout).into(),
            mode: node.mode.into(),
            size: size.into(),
            block_or_device: block_or_device.into(),
            serial_number: placement.nid.into(),
            uid: node.uid.into(),
            gid: node.gid.into(),
            mtime: node.mtime.into(),
            links: placement.links.into(),
            ..ExtendedInode::default()
        }
    }

    fn write_directory(&self, directory: NodeId, output: &mut Output) -> Result<()> {
        let (entries, start) = (self.entries(directory), output.position());
        for (index, (entries, _)) in directory_blocks(&entries).enumerate() {
            output.pad_to(start + index as u64 * BLOCK)?;
            let mut name_offset = entries.len() * size_of::<Dirent>();
            for &(name, id) in entries {
                let kind = self.tree.node(id).kind();
                let dirent = Dirent {
                    nid: u64::from(self.placements[id.index()].nid).into(),
                    name_offset: (name_offset as u16).into(),
                    file_type: FILE_TYPES
                        .iter()
                        .position(|&known| known == kind)
                        .unwrap_or(0) as u8,
                    reserved: 0,
                };
                output.write(dirent.as_bytes())?;
                name_offset += name.len();
            }
            (entries.iter()).try_for_each(|(name, _)| output.write(name))?;
        }
        Ok(())
    }

    fn write_content(&self, files: &Files, id: NodeId, output: &mut Output) -> Result<()> {
        match self.tree.node(id) {
            node if node.is_directory() => self.write_directory(id, output),
            node => Ok(output.copy(files.open(node)?)?),
        }
    }
}

pub fn write(
    files: &Files,
    file: &File,
    offset: u64,
    progress: &mut dyn FnMut(Progress),
) -> Result<Written> {
    let layout = Layout::new(&files.tree);
    let data_blocks = layout.inode_blocks + layout.content_blocks;
    let mut output = Output::new(file, offset, data_blocks, progress)?;
    output.pad_to(SUPERBLOCK_OFFSET as u64)?;
    output.write(layout.superblock().as_bytes())?;
    for &id in &layout.order {
        output.pad_to(u64::from(layout.placements[id.index()].nid) * INODE_SLOT)?;
        output.write(layout.inode(id).as_bytes())?;
        if is_inline(layout.size(id)) {
            layout.write_content(files, id, &mut output)?;
        }
    }
    for &id in (layout.order.iter()).filter(|&&id| layout.size(id) > MAX_INLINE) {
        output.pad_to(layout.first_block(id) * BLOCK)?;
        layout.write_content(files, id, &mut output)?;
    }
    Ok(output.finish()?)
}
