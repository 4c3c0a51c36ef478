//! Inode numbers that are unique across the host's devices, and below 2^62.

use std::collections::HashMap;

/// A number is its device's index above this many bits of the host's number, if both fit.
const INODE_BITS: u32 = 48;
/// Otherwise it counts up from here.
const FIRST_ASSIGNED: u64 = 1 << 61;

#[derive(Default)]
pub struct Inodes {
    devices: HashMap<u64, u64>,
    assigned: HashMap<(u64, u64), u64>,
}

impl Inodes {
    pub fn number(&mut self, device: u64, inode: u64) -> u64 {
        let next = self.devices.len() as u64;
        let index = *self.devices.entry(device).or_insert(next);
        if inode >> INODE_BITS == 0 && index < FIRST_ASSIGNED >> INODE_BITS {
            return index << INODE_BITS | inode;
        }
        let next = FIRST_ASSIGNED + self.assigned.len() as u64;
        *self.assigned.entry((device, inode)).or_insert(next)
    }
}

#[test]
fn numbers_are_unique_stable_and_small() {
    let mut inodes = Inodes::default();
    let files: Vec<_> = (0..9000)
        .flat_map(|device| [2, 1 << 48, u64::MAX].map(|inode| (device, inode)))
        .collect();
    let mut number_all = || {
        files
            .iter()
            .map(|&(device, inode)| inodes.number(device, inode))
            .collect::<Vec<_>>()
    };
    let numbers = number_all();
    assert_eq!(numbers, number_all());
    assert!(numbers.iter().all(|&number| number < 1 << 62));
    assert_eq!(
        std::collections::HashSet::<u64>::from_iter(numbers).len(),
        files.len()
    );
}
