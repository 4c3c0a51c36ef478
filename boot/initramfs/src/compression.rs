//! The formats in which distributions compress an initramfs or a module.

use std::io::Read;

use anyhow::Result;

#[derive(Clone, Copy)]
pub enum Format {
    Gzip,
    Xz,
    Zstd,
}

impl Format {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Takes one stream from the start of `input`, and leaves the rest.
    pub fn decompress(self, input: &mut &[u8]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        match self {
            Self::Gzip => flate2::bufread::GzDecoder::new(input).read_to_end(&mut output),
            Self::Xz => lzma_rust2::XzReader::new(input, false).read_to_end(&mut output),
            Self::Zstd => ruzstd::decoding::StreamingDecoder::new(input)?.read_to_end(&mut output),
        }?;
        Ok(output)
    }
}

/// A file's content, whether it is compressed or not.
pub fn plain(file: Vec<u8>) -> Result<Vec<u8>> {
    match Format::of(&file) {
        Some(format) => format.decompress(&mut &file[..]),
        None => Ok(file),
    }
}
