//! The pool of frames, which grows and shrinks by chunks of 2 MiB.
//!
//! A chunk's first page holds the reference counts of the others, and its free list. So a free frame is
//! never written, and may stay in a TLB until the next allocation. Frames come from the lowest chunk
//! that has any, which lets the higher ones empty.

use core::cell::Cell;

use libos_abi::layout::{CHUNK, FRAMES, MAX_MEMORY};

use crate::{OutOfMemory, PAGE, back_end, kernel_local};

const CHUNK_PAGES: usize = (CHUNK / PAGE) as usize;
const CHUNK_FRAMES: u32 = CHUNK_PAGES as u32 - 1;
const MAX_CHUNKS: usize = (MAX_MEMORY / CHUNK) as usize;

#[repr(C)]
struct ChunkHeader {
    /// For a frame in use, its references. For a free one, the index of the next, or 0.
    counts: [Cell<u32>; CHUNK_PAGES],
    first_free: Cell<u32>,
    free: Cell<u32>,
}

struct ChunkSet([Cell<u64>; MAX_CHUNKS.div_ceil(64)]);

impl ChunkSet {
    const fn new() -> Self {
        Self([const { Cell::new(0) }; _])
    }

    fn contains(&self, chunk: usize) -> bool {
        self.0[chunk / 64].get() >> (chunk % 64) & 1 != 0
    }

    fn toggle(&self, chunk: usize) {
        self.0[chunk / 64].update(|word| word ^ 1 << (chunk % 64));
    }

    /// The first chunk that is in the set, or that is not, where none below `from` or from `end` on can be.
    fn first(&self, from: usize, end: usize, is_member: bool) -> Option<usize> {
        (from / 64..end.div_ceil(64))
            .find_map(|index| {
                let word = self.0[index].get();
                let word = if is_member { word } else { !word };
                (word != 0).then(|| index * 64 + word.trailing_zeros() as usize)
            })
            .filter(|&chunk| chunk < end)
    }
}

struct Pool {
    present: ChunkSet,
    with_free_frames: ChunkSet,
    /// The offset of the lowest chunk with a free frame, or 0.
    current: Cell<u64>,
    chunks: Cell<usize>,
    free_frames: Cell<usize>,
    /// The fewest free frames that there were since the last `shrink`.
    low_water_mark: Cell<usize>,
    was_refused: Cell<bool>,
}

kernel_local! {
    static POOL: Pool = Pool {
        present: ChunkSet::new(),
        with_free_frames: ChunkSet::new(),
        current: Cell::new(0),
        chunks: Cell::new(0),
        free_frames: Cell::new(0),
        low_water_mark: Cell::new(0),
        was_refused: Cell::new(false),
    };
}

fn chunk_offset(chunk: usize) -> u64 {
    FRAMES + chunk as u64 * CHUNK
}

fn chunk_of(offset: u64) -> usize {
    ((offset - FRAMES) / CHUNK) as usize
}

fn max_chunks() -> usize {
    (back_end::manifest().memory / CHUNK) as usize
}

/// # Safety
/// `offset` lies in a chunk that is present, and stays so while the result is used.
#[inline(always)]
unsafe fn header<'a>(offset: u64) -> &'a ChunkHeader {
    // SAFETY: the caller's promise. Nothing else uses a chunk's first page.
    unsafe { &*back_end::pointer(offset - offset % CHUNK).cast() }
}

/// # Safety
/// The caller holds a reference to the frame at `offset`.
#[inline(always)]
pub(crate) unsafe fn references<'a>(offset: u64) -> &'a Cell<u32> {
    // SAFETY: a chunk with a frame in use is present.
    &unsafe { header(offset) }.counts[(offset % CHUNK / PAGE) as usize]
}

impl Pool {
    #[cold]
    fn grow(&self) -> Result<u64, OutOfMemory> {
        self.was_refused.set(false);
        let chunk = self
            .present
            .first(0, max_chunks(), false)
            .ok_or(OutOfMemory)?;
        let offset = chunk_offset(chunk);
        back_end::add_chunk(offset).inspect_err(|_| self.was_refused.set(true))?;
        // SAFETY: it was just added.
        let header = unsafe { header(offset) };
        for (index, next) in header.counts.iter().enumerate() {
            next.set(((index + 1) % CHUNK_PAGES) as u32);
        }
        header.first_free.set(1);
        header.free.set(CHUNK_FRAMES);
        self.present.toggle(chunk);
        self.with_free_frames.toggle(chunk);
        self.chunks.update(|count| count + 1);
        self.free_frames
            .update(|count| count + CHUNK_FRAMES as usize);
        self.current.set(offset);
        Ok(offset)
    }

    /// For a chunk that has lost its last free frame.
    #[cold]
    fn withdraw(&self, chunk: usize) {
        self.with_free_frames.toggle(chunk);
        let from = chunk_of(self.current.get());
        let next = self.with_free_frames.first(from, max_chunks(), true);
        self.current.set(next.map_or(0, chunk_offset));
    }

    /// For a chunk that has a free frame again.
    #[cold]
    fn offer(&self, chunk: usize) {
        self.with_free_frames.toggle(chunk);
        if self.current.get() == 0 || chunk_offset(chunk) < self.current.get() {
            self.current.set(chunk_offset(chunk));
        }
    }
}

/// The offset of a frame with one reference, and with the content that its last user left.
#[inline]
pub(crate) fn allocate() -> Result<u64, OutOfMemory> {
    let pool = &*POOL;
    let chunk = match pool.current.get() {
        0 => pool.grow()?,
        chunk => chunk,
    };
    // SAFETY: the current chunk is present.
    let header = unsafe { header(chunk) };
    let index = header.first_free.get() as usize % CHUNK_PAGES;
    header.first_free.set(header.counts[index].replace(1));
    header.free.update(|count| count - 1);
    pool.free_frames.update(|count| count - 1);
    pool.low_water_mark
        .update(|mark| mark.min(pool.free_frames.get()));
    if header.free.get() == 0 {
        pool.withdraw(chunk_of(chunk));
    }
    Ok(chunk + index as u64 * PAGE)
}

/// # Safety
/// The caller holds a reference to the frame, and gives it up.
#[inline]
pub(crate) unsafe fn release(offset: u64) {
    // SAFETY: the caller's promise.
    let (header, count) = unsafe { (header(offset), references(offset)) };
    if count.get() > 1 {
        return count.set(count.get() - 1);
    }
    count.set(header.first_free.replace((offset % CHUNK / PAGE) as u32));
    POOL.free_frames.update(|count| count + 1);
    if header.free.replace(header.free.get() + 1) == 0 {
        POOL.offer(chunk_of(offset));
    }
}

/// The frames that the manifest allows, and how many of them are not in use.
pub fn total_and_free() -> (usize, usize) {
    let absent = max_chunks() - POOL.chunks.get();
    let frames = |chunks| chunks * CHUNK_FRAMES as usize;
    (
        frames(max_chunks()),
        frames(absent) + POOL.free_frames.get(),
    )
}

/// Gives back empty chunks, as far as their frames have been spare since the last call. Returns whether
/// a later call might give back more.
pub fn shrink() -> bool {
    let pool = &*POOL;
    // One chunk's worth stays, so that a small process does not make the pool grow again.
    let spare = |frames: usize| (frames / CHUNK_FRAMES as usize).saturating_sub(1);
    let is_empty = |&chunk: &usize| {
        // SAFETY: a chunk with free frames is present.
        pool.with_free_frames.contains(chunk)
            && unsafe { header(chunk_offset(chunk)) }.free.get() == CHUNK_FRAMES
    };
    let mut empty = (0..max_chunks()).rev().filter(is_empty);
    for chunk in empty.by_ref().take(spare(pool.low_water_mark.get())) {
        pool.withdraw(chunk);
        pool.present.toggle(chunk);
        pool.chunks.update(|count| count - 1);
        pool.free_frames
            .update(|count| count - CHUNK_FRAMES as usize);
        // SAFETY: no frame of it is in use.
        unsafe { back_end::remove_chunk(chunk_offset(chunk)) };
    }
    pool.low_water_mark.set(pool.free_frames.get());
    spare(pool.free_frames.get()) > 0 && empty.next().is_some()
}

/// Whether `shrink` may have work to do.
pub fn has_spare_frames() -> bool {
    POOL.free_frames.get() >= 2 * CHUNK_FRAMES as usize
}

/// Whether the host has refused memory that the manifest allows, since the last call.
pub fn take_refusal() -> bool {
    POOL.was_refused.take()
}
