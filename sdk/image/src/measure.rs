//! MRENCLAVE, as ECREATE, EADD and EEXTEND compute it (SDM volume 3D, chapter "SGX Instruction
//! References").

use sha2::{Digest, Sha256};

use crate::{PAGE, Pages};

/// EEXTEND measures this many bytes.
const CHUNK: usize = 256;

impl Pages<'_> {
    /// The MRENCLAVE that adding [`Pages::runs`] gives.
    pub fn measure(&self) -> [u8; 32] {
        let mut hash = Sha256::new();
        let frame_pages = self.layout().threads.ssa_frame_pages.to_le_bytes();
        let size = self.layout().enclave_size.to_le_bytes();
        hash.update(block(&[b"ECREATE\0", &frame_pages, &size]));

        for run in self.runs() {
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
