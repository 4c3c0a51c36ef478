//! A file system in plain collections, and random operations on both it and a volume.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use libos_volume::{BLOCK_SIZE, Location, MAX_WRITE_BLOCKS, Metadata, ROOT, Result, Time, Volume};

pub const REGULAR: u32 = 0o100_000;
pub const DIRECTORY: u32 = 0o040_000;
pub const SYMLINK: u32 = 0o120_000;
pub const FIFO: u32 = 0o010_000;
const TYPE: u32 = 0o170_000;
pub const NOW: Time = Time {
    seconds: 1_800_000_000,
    nanoseconds: 7,
};

pub fn at(directory: u64, name: &[u8]) -> Location<'_> {
    Location { directory, name }
}

pub fn metadata(mode: u32) -> Metadata {
    Metadata {
        mode,
        ..Metadata::default()
    }
}

pub fn create(volume: &mut Volume, name: &[u8], mode: u32) -> Result<u64> {
    let inode = volume.create(&metadata(mode), None)?;
    let linked = volume.link(at(ROOT, name), inode, NOW);
    linked.and(volume.release(inode)).map(|()| inode)
}

pub fn delete(volume: &mut Volume, at: Location) {
    let inode = volume.lookup(at).unwrap().unwrap().inode;
    volume.unlink(at, NOW).unwrap();
    volume.release(inode).unwrap();
}

/// Writes `data` from the start of a block on, in a file that is at least as long.
pub fn write(volume: &mut Volume, inode: u64, first: u64, data: &[u8]) -> Result {
    let size = volume
        .status(inode)?
        .size
        .max(first * BLOCK_SIZE as u64 + data.len() as u64);
    let parts = data.chunks(MAX_WRITE_BLOCKS * BLOCK_SIZE);
    for (first, part) in (first..).step_by(MAX_WRITE_BLOCKS).zip(parts) {
        let mut blocks = part.to_vec();
        blocks.resize(part.len().next_multiple_of(BLOCK_SIZE), 0);
        let mut reserved = 0;
        let result = (first..first + (blocks.len() / BLOCK_SIZE) as u64)
            .try_for_each(|index| volume.reserve(inode, index).map(|()| reserved += 1))
            .and_then(|()| volume.write(inode, first, &mut blocks, size));
        volume.unreserve(reserved);
        result?;
    }
    Ok(())
}

pub fn read(volume: &mut Volume, inode: u64) -> Result<Vec<u8>> {
    let size = volume.status(inode)?.size as usize;
    let mut data = vec![0xee; size.next_multiple_of(BLOCK_SIZE)];
    volume.read(inode, 0, &mut data)?;
    assert!(data[size..] == [0; BLOCK_SIZE][..data.len() - size]);
    data.truncate(size);
    Ok(data)
}

pub fn random_bytes(random: &mut Rng, length: usize) -> Vec<u8> {
    let mut pattern = [0; 61];
    random.fill(&mut pattern);
    let mut bytes = pattern.repeat(length.div_ceil(pattern.len()));
    bytes.truncate(length);
    bytes
}

#[derive(Clone, Default, PartialEq)]
pub struct Node {
    pub mode: u32,
    pub links: u32,
    /// Or a link's target.
    pub data: Vec<u8>,
    pub entries: BTreeMap<Vec<u8>, u64>,
    pub attributes: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// The inodes that have a name.
#[derive(Clone, PartialEq)]
pub struct Model(pub BTreeMap<u64, Rc<Node>>);

impl Model {
    pub fn new() -> Self {
        let root = Node {
            mode: DIRECTORY | 0o755,
            links: 2,
            ..Node::default()
        };
        Self([(ROOT, root.into())].into())
    }

    pub fn of(volume: &mut Volume) -> Result<Self> {
        let (mut nodes, mut unread) = (BTreeMap::new(), vec![ROOT]);
        while let Some(inode) = unread.pop() {
            let status = volume.status(inode)?;
            let mut node = Node {
                mode: status.metadata.mode,
                links: status.links,
                ..Node::default()
            };
            node.data = match node.mode & TYPE {
                SYMLINK => volume.link_target(inode)?,
                _ => read(volume, inode)?,
            };
            volume.list(inode, &mut |name, entry| {
                node.entries.insert(name.into(), entry.inode).is_none()
            })?;
            let mut names = Vec::new();
            volume.list_attributes(inode, &mut |name| names.push(name.to_vec()))?;
            for name in names {
                let value = volume.attribute(inode, &name)?.unwrap();
                node.attributes.insert(name, value);
            }
            unread.extend(node.entries.values());
            nodes.insert(inode, node.into());
        }
        Ok(Self(nodes))
    }

    fn node(&mut self, inode: u64) -> &mut Node {
        Rc::make_mut(self.0.get_mut(&inode).unwrap())
    }

    fn is_directory(&self, inode: u64) -> bool {
        self.0[&inode].mode & TYPE == DIRECTORY
    }

    fn contains(&self, directory: u64, inode: u64) -> bool {
        let mut children = self.0[&directory].entries.values();
        directory == inode || children.any(|&child| self.contains(child, inode))
    }

    /// Counts the links anew, and drops the inodes that have none.
    fn recount(&mut self) {
        let mut links = BTreeMap::from([(ROOT, 2)]);
        for (&parent, node) in &self.0 {
            for &child in node.entries.values() {
                let extra = u32::from(self.is_directory(child));
                *links.entry(child).or_default() += 1 + extra;
                *links.entry(parent).or_default() += extra;
            }
        }
        self.0.retain(|inode, _| links.contains_key(inode));
        for (inode, links) in links {
            if self.0[&inode].links != links {
                self.node(inode).links = links;
            }
        }
    }

    fn pick(&self, random: &mut Rng, kind: u32) -> Option<u64> {
        let found = self.0.iter().filter(|(_, node)| node.mode & TYPE == kind);
        random.choice(found.map(|(inode, _)| *inode).collect::<Vec<_>>())
    }

    /// A directory, a name, and what has that name.
    fn pick_name(&self, random: &mut Rng, is_taken: bool) -> (u64, Vec<u8>, Option<u64>) {
        let directory = self.pick(random, DIRECTORY).unwrap();
        let entries = &self.0[&directory].entries;
        let name = random.choice(entries.keys()).filter(|_| is_taken).cloned();
        let name = name.unwrap_or_else(|| vec![random.u8(b'a'..=b'z'); random.usize(1..=255)]);
        let inode = entries.get(&name).copied();
        (directory, name, inode)
    }

    fn change_names(&mut self, volume: &mut Volume, random: &mut Rng) -> Result {
        let is_taken = random.u8(..5) < 2;
        let (directory, name, existing) = self.pick_name(random, is_taken);
        let here = at(directory, &name);
        match (existing, self.pick(random, REGULAR), random.u8(..8)) {
            (None, Some(file), 0) => {
                volume.link(here, file, NOW)?;
                self.node(directory).entries.insert(name, file);
            }
            (None, _, choice) => {
                let mode = [DIRECTORY, DIRECTORY, SYMLINK, FIFO].get(usize::from(choice));
                let mode = mode.unwrap_or(&REGULAR) | random.u32(..0o10_000);
                let length = random.usize(1..BLOCK_SIZE);
                let target = (mode & TYPE == SYMLINK).then(|| random_bytes(random, length));
                let inode = volume.create(&metadata(mode), target.as_deref())?;
                volume.link(here, inode, NOW)?;
                let node = Node {
                    mode,
                    data: target.unwrap_or_default(),
                    ..Node::default()
                };
                self.0.insert(inode, node.into());
                self.node(directory).entries.insert(name, inode);
            }
            (Some(inode), _, 0..4) if self.0[&inode].entries.is_empty() => {
                volume.unlink(here, NOW)?;
                self.node(directory).entries.remove(&name);
                // The others stay open until the volume's end.
                if random.bool() {
                    let _ = volume.release(inode);
                }
            }
            (Some(inode), ..) => {
                let is_taken = random.bool();
                let (to, to_name, other) = self.pick_name(random, is_taken);
                let exchanges =
                    other.is_some_and(|other| !self.0[&other].entries.is_empty() || random.bool());
                if self.contains(inode, to)
                    || other.is_some_and(|other| other == inode || self.contains(other, directory))
                {
                    return Ok(());
                }
                volume.rename(here, at(to, &to_name), exchanges, NOW)?;
                self.node(directory).entries.remove(&name);
                self.node(to).entries.insert(to_name, inode);
                self.node(directory)
                    .entries
                    .extend(other.filter(|_| exchanges).map(|other| (name, other)));
            }
        }
        self.recount();
        Ok(())
    }

    fn change_file(&mut self, volume: &mut Volume, random: &mut Rng, file: u64) -> Result {
        let first = random.usize(..12);
        let (start, size) = (first * BLOCK_SIZE, self.0[&file].data.len());
        match random.u8(..10) {
            0 => {
                let size = random.usize(..=2 * size + 100).min(100 * BLOCK_SIZE);
                volume.resize(file, size as u64)?;
                self.node(file).data.resize(size, 0);
            }
            // Whole blocks, or part of one: each is atomic.
            1 => {
                let (from, to) = match random.bool() {
                    true => (start, start + random.usize(..5) * BLOCK_SIZE),
                    false => (
                        start + random.usize(..2000),
                        start + random.usize(2000..4096),
                    ),
                };
                volume.punch_hole(file, from as u64..to as u64)?;
                self.node(file).data[from.min(size)..to.min(size)].fill(0);
            }
            2 => volume.allocate(file, first as u64..random.u64(12..100))?,
            3 => {
                let (name, length) = (vec![b'x'; random.usize(1..4)], random.usize(..=BLOCK_SIZE));
                let value = (random.u8(..4) > 0).then(|| random_bytes(random, length));
                volume.set_attribute(file, &name, value.as_deref())?;
                match value {
                    Some(value) => self.node(file).attributes.insert(name, value),
                    None => self.node(file).attributes.remove(&name),
                };
            }
            4 => {
                let mode = REGULAR | random.u32(..0o10_000);
                volume.set_metadata(file, &metadata(mode))?;
                self.node(file).mode = mode;
            }
            _ => {
                let length = random.usize(1..4 * BLOCK_SIZE);
                let bytes = random_bytes(random, length);
                write(volume, file, first as u64, &bytes)?;
                let data = &mut self.node(file).data;
                data.resize(size.max(start + length), 0);
                let end = data.len().min(start + length.next_multiple_of(BLOCK_SIZE));
                data[start..end].fill(0);
                data[start..][..length].copy_from_slice(&bytes);
            }
        }
        Ok(())
    }

    /// Makes at most one change that can be seen, and after an error none.
    pub fn step(&mut self, volume: &mut Volume, random: &mut Rng) -> Result {
        match self.pick(random, REGULAR).filter(|_| random.bool()) {
            Some(file) => self.change_file(volume, random, file),
            None => self.change_names(volume, random),
        }
    }

    pub fn run(&mut self, volume: &mut Volume, random: &mut Rng, steps: usize) {
        (0..steps).for_each(|_| self.step(volume, random).unwrap());
    }
}

/// Deletes everything, and checks that no block is lost.
pub fn assert_nothing_leaks(volume: &mut Volume, log_blocks: u64) {
    fn empty(volume: &mut Volume, model: &Model, directory: u64) {
        for (name, &child) in &model.0[&directory].entries {
            empty(volume, model, child);
            delete(volume, at(directory, name));
        }
    }
    let model = Model::of(volume).unwrap();
    empty(volume, &model, ROOT);
    volume.close().unwrap();
    let nodes = volume.usage().used - 2 - log_blocks;
    assert!(nodes <= 3, "an empty volume has {nodes} blocks");
}
