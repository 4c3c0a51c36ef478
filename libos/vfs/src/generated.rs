//! An open file whose text the kernel makes, as in `/proc`.

use alloc::vec::Vec;
use core::cell::RefCell;

use libos_memory::Buffer;
use libos_task::{Errno, Result};

use crate::{Content, File, OpenFile, Seeking};

/// The text is made anew for each read at its start.
#[derive(Default)]
pub struct GeneratedFile(RefCell<Option<Vec<u8>>>);

impl File for GeneratedFile {
    fn read(&self, open: &OpenFile, offset: u64, buffer: &mut Buffer) -> Result {
        let Content::Generated(generate) = &open.inode.content else {
            return Err(Errno::EINVAL);
        };
        let text = match self.0.take().filter(|_| offset > 0) {
            Some(text) => text,
            None => generate()?,
        };
        let result = buffer.put_bytes(text.get(offset as usize..).unwrap_or_default());
        self.0.replace(Some(text));
        result.map(drop)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Allowed
    }
}
