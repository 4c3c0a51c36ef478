//! Reads a built application's root image, with the kernel's own checks.

use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use libos_manifest::{AGENT_PATH, RootImage};
use libos_root_image::verity::{Parameters, Verified};
use libos_root_image::{BLOCK, Block, BlockSource, Image};
use libos_runner::application::ApplicationFile;
use sha2::{Digest, Sha256};

struct Blocks<'a>(&'a std::fs::File, u64);

impl BlockSource for Blocks<'_> {
    fn read(&mut self, number: u64, into: &mut Block) -> bool {
        self.0.read_exact_at(into, self.1 + number * BLOCK).is_ok()
    }
}

fn blocks(file: &ApplicationFile) -> (Blocks<'_>, Parameters) {
    let RootImage {
        root_hash,
        salt,
        data_blocks,
    } = file.head.application.root;
    (
        Blocks(&file.file, file.head.size()),
        Parameters {
            root_hash,
            salt,
            data_blocks,
        },
    )
}

/// Checks every block.
pub fn check(file: &ApplicationFile) -> Result<()> {
    let ((source, parameters), mut block) = (blocks(file), [0; _]);
    let mut numbers = 0..parameters.data_blocks;
    let mut verified = Verified::new(source, parameters)?;
    Ok(numbers.try_for_each(|number| verified.read(number, &mut block))?)
}

/// Its SHA-256. No link is followed.
pub fn hash_agent(file: &ApplicationFile) -> Result<[u8; 32]> {
    const MISSING: &str = "its image lacks the agent";
    let (source, parameters) = blocks(file);
    let mut image = Image::open(source, parameters)?;
    let mut inode = image.root()?;
    for name in AGENT_PATH.split('/').skip(1) {
        ensure!(inode.is_directory(), MISSING);
        let nid = image.lookup(&inode, name.as_bytes())?.context(MISSING)?;
        inode = image.inode(nid)?;
    }
    ensure!(inode.mode & 0o170000 == 0o100000, MISSING);
    let (mut hash, mut block) = (Sha256::new(), [0; _]);
    for index in 0..inode.blocks() {
        image.read(&inode, index, &mut block)?;
        hash.update(&block[..(inode.size - index * BLOCK).min(BLOCK) as usize]);
    }
    Ok(hash.finalize().into())
}
