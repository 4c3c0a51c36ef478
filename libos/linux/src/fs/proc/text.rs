//! The text of a file, which may grow past a call's bound.

use alloc::vec::Vec;
use core::fmt::{self, Write};

use libos_memory::frames;
use libos_task::{Errno, Result};

#[derive(Default)]
pub struct Text(Vec<u8>);

impl Text {
    pub fn generate(write: impl FnOnce(&mut Self) -> Result) -> Result<Vec<u8>> {
        let mut text = Self::default();
        write(&mut text).map(|()| text.0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result {
        if self.0.len() + bytes.len() > self.0.capacity() {
            frames::reserve(2 * (self.0.len() + bytes.len()))?;
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// For `write!`.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments) -> Result {
        Write::write_fmt(self, arguments).or(Err(Errno::ENOMEM))
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes()).or(Err(fmt::Error))
    }
}
