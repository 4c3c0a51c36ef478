//! The rules of a stdio stream, on top of a file: mode, position, end-of-file and error flags.

use core::ffi::CStr;

use crate::NODE_SIZE;
use crate::error::{Error, Result};
use crate::file::{Disposition, File};
use crate::header::KeySource;

pub const DEFAULT_CACHE_NODES: u64 = 48;

struct Mode {
    disposition: Disposition,
    read: bool,
    write: bool,
    append: bool,
}

impl Mode {
    /// One of `r`, `w` and `a`, with at most one `+` and one `b`, in any order.
    fn parse(text: &[u8]) -> Result<Self> {
        let count = |letter| text.iter().filter(|&&byte| byte == letter).count();
        let [r, w, a, update, binary] = b"rwa+b".map(count);
        if r + w + a != 1 || update > 1 || binary > 1 || text.len() != 1 + update + binary {
            return Err(Error::EINVAL);
        }
        Ok(Self {
            disposition: match (r, w) {
                (1, _) => Disposition::Open,
                (_, 1) => Disposition::Replace,
                _ => Disposition::OpenOrCreate,
            },
            read: r + update > 0,
            write: w + a + update > 0,
            append: a > 0,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Good,
    /// Until a retry succeeds.
    FlushFailed,
    /// For good: the host has supplied a forged node.
    Corrupt,
}

pub struct Stream {
    file: File,
    mode: Mode,
    position: u64,
    at_end: bool,
    health: Health,
    last_error: Option<Error>,
}

impl Stream {
    pub fn open(path: &CStr, mode: &CStr, source: KeySource, cache_size: u64) -> Result<Self> {
        let cache_nodes = cache_size / NODE_SIZE as u64;
        if !cache_size.is_multiple_of(NODE_SIZE as u64)
            || !(DEFAULT_CACHE_NODES..=u32::MAX.into()).contains(&cache_nodes)
        {
            return Err(Error::EINVAL);
        }
        let mode = Mode::parse(mode.to_bytes())?;
        let file = File::open(path, mode.disposition, mode.write, source, cache_nodes)?;
        Ok(Self {
            position: if mode.append && !mode.read {
                file.size()
            } else {
                0
            },
            file,
            mode,
            at_end: false,
            health: Health::Good,
            last_error: None,
        })
    }

    /// Notes an error for `sgx_ferror`.
    pub fn fail(&mut self, error: Error) {
        self.last_error = Some(error);
        if error == Error::MAC_MISMATCH {
            self.health = Health::Corrupt;
        }
    }

    fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = match self.health {
            Health::Good => action(self),
            _ => Err(Error::BAD_STATUS),
        };
        result.inspect_err(|&error| self.fail(error))
    }

    /// Returns how many bytes it read, also when an error stopped it.
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        _ = self.attempt(|stream| {
            if !stream.mode.read {
                return Err(Error::EACCES);
            }
            while done < buffer.len() && !stream.at_end {
                let count = stream
                    .file
                    .read_some(stream.position, &mut buffer[done..])?;
                stream.at_end = count == 0;
                stream.position += count as u64;
                done += count;
            }
            Ok(())
        });
        done
    }

    /// Returns how many bytes it wrote, also when an error stopped it.
    pub fn write(&mut self, data: &[u8]) -> usize {
        let mut done = 0;
        _ = self.attempt(|stream| {
            if !stream.mode.write {
                return Err(Error::EACCES);
            }
            if stream.mode.append {
                stream.position = stream.file.size();
            }
            while done < data.len() {
                let count = stream.file.write_some(stream.position, &data[done..])?;
                stream.position += count as u64;
                done += count;
            }
            Ok(())
        });
        done
    }

    pub fn tell(&mut self) -> Result<u64> {
        self.attempt(|stream| Ok(stream.position))
    }

    /// `origin` is `SEEK_SET`, `SEEK_CUR` or `SEEK_END`.
    pub fn seek(&mut self, offset: i64, origin: i32) -> Result {
        self.attempt(|stream| {
            let size = stream.file.size();
            let base = match origin {
                0 => 0,
                1 => stream.position,
                2 => size,
                _ => return Err(Error::EINVAL),
            };
            let position = base.checked_add_signed(offset).filter(|&at| at <= size);
            stream.position = position.ok_or(Error::EINVAL)?;
            stream.at_end = false;
            Ok(())
        })
    }

    pub fn flush(&mut self) -> Result {
        self.attempt(|stream| {
            let result = stream.file.flush();
            result.inspect_err(|_| stream.health = Health::FlushFailed)
        })
    }

    /// A flush that also retries one that failed.
    pub fn settle(&mut self) -> Result {
        if self.health == Health::FlushFailed {
            self.health = Health::Good;
        }
        self.flush()
    }

    pub fn clear_cache(&mut self) -> Result {
        self.settle()?;
        self.file.clear_cache();
        Ok(())
    }

    pub fn clear_error(&mut self) {
        if self.health == Health::FlushFailed {
            _ = self.settle();
        }
        if self.health == Health::Good {
            self.last_error = None;
            self.at_end = false;
        }
    }

    pub fn error(&self) -> Option<Error> {
        self.last_error
    }

    pub fn at_end(&self) -> bool {
        self.at_end
    }
}
