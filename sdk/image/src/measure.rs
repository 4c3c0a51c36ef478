//! MRENCLAVE, as ECREATE, EADD and EEXTEND compute it (SDM volume 3D, chapter "SGX Instruction
//! References").

use std::borrow::Borrow;

use sha2::{Digest, Sha256};

use crate::{PAGE, Pages, Run};

/// EEXTEND measures this many bytes.
const CHUNK: usize = 256;

impl Pages<'_> {
    /// The MRENCLAVE that adding [`Pages::runs`] gives.
    pub fn measure(&self) -> [u8; 32] {
        let layout = self.layout();
        measure(
            layout.threads.ssa_frame_pages,
            layout.enclave_size,
            self.runs(),
        )
    }
}

/// The MRENCLAVE of an enclave with this SECS.SSAFRAMESIZE and SECS.SIZE, after adding `runs` in order.
pub fn measure(
    frame_pages: u32,
    size: u64,
    runs: impl IntoIterator<Item: Borrow<Run>>,
) -> [u8; 32] {
    let mut hash = Sha256::new();
    hash.update(block(&[
        b"ECREATE\0",
        &frame_pages.to_le_bytes(),
        &size.to_le_bytes(),
    ]));

    for run in runs {
        let run: &Run = run.borrow();
        let flags = run.secinfo_flags.to_le_bytes();
        let mut chunks = run.content.as_chunks::<CHUNK>().0.iter();
        for page in (run.offset..run.offset + run.size).step_by(PAGE as usize) {
            hash.update(block(&[b"EADD\0\0\0\0", &page.to_le_bytes(), &flags]));
            if !run.measured {
                continue;
            }
            for offset in (page..page + PAGE).step_by(CHUNK) {
                hash.update(block(&[b"EEXTEND\0", &offset.to_le_bytes()]));
                hash.update(chunks.next().unwrap_or(&[0; CHUNK]));
            }
        }
    }
    hash.finalize().into()
}

/// One update of the measurement: `fields`, padded with zeros.
fn block(fields: &[&[u8]]) -> [u8; 64] {
    let mut block = [0; 64];
    let mut length = 0;
    for field in fields {
        block[length..][..field.len()].copy_from_slice(field);
        length += field.len();
    }
    block
}
