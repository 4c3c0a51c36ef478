//! A fixed number of entries, of which each key gets one for as long as there are enough.

use core::mem::MaybeUninit;

const HINTS: usize = 2048;

/// Memory that one CPU has to itself.
pub type Room = [MaybeUninit<u8>];

struct Entry<T> {
    key: u64,
    value: T,
}

/// A new key takes over an entry as its last key left it, so a value must tell what it is for.
pub struct Directory<'a, T> {
    /// For the hash of a key, the index of the entry that such a key last had.
    hints: &'a mut [u8; HINTS],
    entries: &'a mut [Entry<T>],
    /// The last to be given to another key.
    victim: usize,
}

impl<'a, T> Directory<'a, T> {
    /// The bytes of aligned room that `count` entries need.
    pub const fn size(count: usize) -> usize {
        HINTS + count * size_of::<Entry<T>>()
    }

    /// Has as many entries as fit, from 1 to 256. They are never dropped.
    pub fn new(room: &'a mut Room, mut make: impl FnMut(usize) -> T) -> Self {
        let (hints, rest) = room.split_at_mut(HINTS);
        hints.fill(MaybeUninit::new(0));
        // SAFETY: any bytes are a valid `MaybeUninit`, and the other way round.
        let (_, slots, _) = unsafe { rest.align_to_mut::<MaybeUninit<Entry<T>>>() };
        let count = slots.len().clamp(1, 256);
        for (index, slot) in slots[..count].iter_mut().enumerate() {
            let value = make(index);
            slot.write(Entry { key: 0, value });
        }
        // SAFETY: both were written just now.
        let (hints, entries) =
            unsafe { (hints.assume_init_mut(), slots[..count].assume_init_mut()) };
        Self {
            hints: hints.try_into().expect("it was split off at that length"),
            entries,
            victim: 0,
        }
    }

    pub fn values(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        self.entries.iter_mut().map(|entry| &mut entry.value)
    }

    #[inline(always)]
    pub fn get(&mut self, key: u64) -> &mut T {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (key.wrapping_mul(GOLDEN_RATIO) >> (64 - HINTS.ilog2())) as usize;
        let hint = usize::from(self.hints[hash]);
        // SAFETY: a hint is 0 or comes from `search`, and there is at least one entry.
        unsafe { core::hint::assert_unchecked(hint < self.entries.len()) };
        if self.entries[hint].key == key {
            return &mut self.entries[hint].value;
        }
        self.search(key, hash)
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, key: u64, hash: usize) -> &mut T {
        let known = self.entries.iter().position(|entry| entry.key == key);
        let index = known.unwrap_or_else(|| {
            self.victim = (self.victim + 1) % self.entries.len();
            self.victim
        });
        (self.hints[hash], self.entries[index].key) = (index as u8, key);
        &mut self.entries[index].value
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn leak<T>(count: usize, make: impl FnMut(usize) -> T) -> Directory<'static, T> {
        let size = Directory::<T>::size(count) + align_of::<Entry<T>>() - 1;
        Directory::new(vec![MaybeUninit::uninit(); size].leak(), make)
    }

    #[test]
    fn keys_keep_their_entries_until_there_are_too_many() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut directory = leak(200, |_| 0);
        // So many that some share a hint.
        let keys: Vec<u64> = (0..200).map(|_| random.u64(1..)).collect();
        keys.iter().for_each(|&key| *directory.get(key) = key);
        for &key in keys.iter().rev().chain(&keys) {
            assert_eq!(*directory.get(key), key);
        }
        assert_eq!(*directory.get(7), keys[0], "the oldest goes first");
    }
}
