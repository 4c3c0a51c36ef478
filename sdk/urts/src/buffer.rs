//! The marshalling buffer's allocator. Its records are outside the buffer, where a hostile
//! enclave cannot change them.

use std::collections::BTreeMap;
use std::ops::Range;

const ALIGNMENT: usize = 16;

/// First fit. Both maps go from a block's start to its end.
pub struct Allocator {
    free: BTreeMap<usize, usize>,
    used: BTreeMap<usize, usize>,
}

impl Allocator {
    pub fn new(memory: Range<usize>) -> Self {
        Self {
            free: BTreeMap::from([(memory.start, memory.end)]),
            used: BTreeMap::new(),
        }
    }

    pub fn allocate(&mut self, size: usize) -> Option<usize> {
        let size = size.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= size)?;
        self.free.remove(&start);
        if start + size < end {
            self.free.insert(start + size, end);
        }
        self.used.insert(start, start + size);
        Some(start)
    }

    /// Ignores an address that is not an allocated block.
    pub fn free(&mut self, start: usize) {
        let Some(end) = self.used.remove(&start) else {
            return;
        };
        let end = self.free.remove(&end).unwrap_or(end);
        match self.free.range_mut(..start).next_back() {
            Some((_, before)) if *before == start => *before = end,
            _ => drop(self.free.insert(start, end)),
        }
    }

    pub fn largest_free(&self) -> usize {
        self.free
            .iter()
            .map(|(start, end)| end - start)
            .max()
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_memory_comes_back() {
        let memory = 0x1000..0x9000;
        let mut allocator = Allocator::new(memory.clone());
        let mut live: Vec<Range<usize>> = Vec::new();
        let mut random = 1_usize;
        for _ in 0..20_000 {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let (size, choice) = ((random >> 33) % 2000, random >> 48);
            if choice % 2 == 0 && !live.is_empty() {
                allocator.free(live.swap_remove(choice / 2 % live.len()).start);
            } else if let Some(start) = allocator.allocate(size) {
                let block = start..start + size.max(1);
                assert!(start % ALIGNMENT == 0 && memory.start <= start && block.end <= memory.end);
                assert!(
                    live.iter()
                        .all(|other| other.end <= start || block.end <= other.start)
                );
                live.push(block);
            } else {
                assert!(allocator.largest_free() < size.max(1));
            }
        }
        live.iter().for_each(|block| allocator.free(block.start));
        assert_eq!(allocator.largest_free(), memory.len());
    }

    #[test]
    fn bad_requests_change_nothing() {
        let mut allocator = Allocator::new(0x1000..0x2000);
        let block = allocator.allocate(64).unwrap();
        allocator.free(block + 16);
        assert_eq!(allocator.allocate(usize::MAX), None);
        assert_eq!(allocator.largest_free(), 0x1000 - 64);
    }
}
