//! Undoes gzip and zstd. Either may come in several parts, as in layers that are made for lazy pulling.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Result, bail};
use flate2::bufread::GzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::io::BUFFER_SIZE;
use crate::limits::MAX_ZSTD_WINDOW;

pub fn decompress<'a>(mut input: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(512).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(BUFFER_SIZE, Cursor::new(start.clone()).chain(input));
    Ok(match start[..] {
        // The name of the first member may look like anything.
        _ if crate::tar_reader::is_header(&start) => Box::new(input),
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(GzDecoder::new(input)))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = FrameDecoder::new();
            decoder.set_max_window_size(MAX_ZSTD_WINDOW);
            Box::new(Zstd { input, decoder })
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', ..] => {
            bail!("it is compressed with xz or bzip2: decompress it, or use gzip or zstd")
        }
        _ => Box::new(input),
    })
}

/// When it writes to a pipe, bsdtar pads the compressed stream with zeros.
fn has_another_part(input: &mut impl BufRead) -> io::Result<bool> {
    Ok(input.fill_buf()?.first().is_some_and(|&byte| byte != 0))
}

struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() || !has_another_part(decoder.get_mut())? {
                return Ok(count);
            }
            self.0 = (self.0.take()).map(|decoder| GzDecoder::new(decoder.into_inner()));
        }
        Ok(0)
    }
}

struct Zstd<R> {
    input: R,
    decoder: FrameDecoder,
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("its zstd data is damaged or cut short: {cause}"))
}

impl<R: BufRead> Zstd<R> {
    fn start_frame(&mut self) -> io::Result<()> {
        match self.decoder.reset(&mut self.input) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => io::copy(
                &mut self.input.by_ref().take(length.into()),
                &mut io::sink(),
            )
            .map(drop),
            Err(FrameDecoderError::WindowSizeTooBig { .. }) => Err(io::Error::other(format!(
                "its zstd window is over {} MiB, which is the limit: compress it without --long or --ultra",
                MAX_ZSTD_WINDOW >> 20
            ))),
            result => result.map_err(damaged),
        }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                (self.decoder.decode_blocks(&mut self.input, one_block)).map_err(damaged)?;
                continue;
            }
            let stored = self.decoder.get_checksum_from_data();
            if stored.is_some() && stored != self.decoder.get_calculated_checksum() {
                return Err(damaged("the checksum is wrong"));
            }
            if !has_another_part(&mut self.input)? {
                return Ok(0);
            }
            self.start_frame()?;
        }
        self.decoder.read(buffer)
    }
}
