//! The root image and a volume's file. They outlast a boot.

use std::collections::BTreeMap;

use libos_abi::request::{BLOCK, Request};

use crate::liar::{Liar, Subject};

/// Of the volume's file system, in blocks.
const CAPACITY: u64 = 1 << 15;

pub struct Disks {
    image: Vec<u8>,
    /// All that each block of the volume has ever held, oldest first.
    volume: BTreeMap<u64, Vec<Vec<u8>>>,
    length: u64,
    unflushed: Vec<u64>,
}

impl Disks {
    pub fn new(image: Vec<u8>) -> Self {
        Self {
            image,
            volume: BTreeMap::new(),
            length: 0,
            unflushed: Vec::new(),
        }
    }

    fn length(&self, disk: u64) -> u64 {
        match disk {
            0 => (self.image.len() / BLOCK) as u64,
            _ => self.length,
        }
    }

    fn block(&self, disk: u64, number: u64) -> Vec<u8> {
        let block = match disk {
            0 => self.image.chunks(BLOCK).nth(number as usize),
            _ => self
                .volume
                .get(&number)
                .and_then(|all| Some(&all.last()?[..])),
        };
        block.unwrap_or(&[0; BLOCK]).into()
    }

    fn forge(&self, liar: &mut Liar, disk: u64, number: u64) -> Vec<u8> {
        let (mut block, other) = (
            self.block(disk, number),
            liar.random.u64(..=self.length(disk)),
        );
        let former = self.volume.get(&number).filter(|_| disk != 0);
        match (liar.random.u32(..8), former) {
            (0..3, Some(all)) => return liar.random.choice(all).cloned().unwrap_or(block),
            (3, _) => return self.block(disk, other),
            (4, _) => return self.block(disk, number ^ 1),
            (5, _) => block[liar.length(BLOCK)..].fill(0),
            _ => {
                // Headers lie at the start.
                let end = liar.length(BLOCK);
                liar.spoil(&mut block[..end]);
            }
        }
        block
    }

    pub fn read(&self, liar: &mut Liar, [disk, first, count]: [u64; 3]) -> Vec<u8> {
        let subject = [Subject::Image, Subject::Volumes][usize::from(disk != 0)];
        let forged = liar.lies(subject).then(|| liar.random.u64(..count.max(1)));
        let blocks = (0..count).map(|index| match forged == Some(index) {
            true => self.forge(liar, disk, first.wrapping_add(index)),
            false => self.block(disk, first.wrapping_add(index)),
        });
        blocks.collect::<Vec<_>>().concat()
    }

    /// Any request about a disk but a read. The error is Linux's number.
    pub fn serve(
        &mut self,
        liar: &mut Liar,
        request: Request,
        [disk, first, count]: [u64; 3],
        data: &[u8],
    ) -> Result<u64, i32> {
        let lies = disk != 0 && liar.lies(Subject::Volumes);
        let count = match request {
            Request::CountBlocks => self.length(disk),
            Request::CountFreeBlocks => CAPACITY - self.length,
            _ if disk == 0 => return Err(libc::EROFS),
            _ if lies && liar.one_in(4) => return Err(liar.one_of([libc::EIO, libc::ENOSPC])),
            Request::FlushBlocks => {
                self.unflushed.retain(|_| lies);
                return Ok(0);
            }
            _ if first.saturating_add(count) > CAPACITY => return Err(libc::ENOSPC),
            _ => {
                self.length = self.length.max(first + count);
                let forged = lies.then(|| first + liar.random.u64(..count.max(1)));
                for (number, block) in (first..).zip(data.chunks(BLOCK)) {
                    self.write(number, block.into());
                    if forged == Some(number) {
                        self.write(number, self.forge(liar, disk, number));
                    }
                }
                return Ok(0);
            }
        };
        Ok(if lies { liar.number(count) } else { count })
    }

    fn write(&mut self, number: u64, block: Vec<u8>) {
        let all = self.volume.entry(number);
        all.or_insert_with(|| vec![vec![0; BLOCK]]).push(block);
        self.unflushed.push(number);
    }

    /// Between two boots: each write that was not flushed may be lost.
    pub fn lose_power(&mut self, liar: &mut Liar) {
        for number in self.unflushed.drain(..).filter(|_| liar.one_in(2)) {
            self.volume.entry(number).or_default().pop();
        }
    }
}
