//! Finds `g_global_data`, which holds the layout and the signature.

use std::ops::Range;

use motte_abi::layout::{FIRST_VERSION, GLOBAL_DATA_SYMBOL, GlobalData, MAGIC, Region, VERSION};
use zerocopy::FromBytes;

use crate::{Elf, Error};

/// An enclave's [`GlobalData`] and where it lies.
pub struct PlacedGlobalData {
    /// From the enclave's base.
    pub address: u64,
    pub file_range: Range<usize>,
    pub content: GlobalData,
}

impl PlacedGlobalData {
    pub fn is_signed(&self) -> bool {
        self.content.layout.enclave_size != 0
    }
}

impl Elf<'_> {
    /// Fails unless the file was linked with a Motte runtime whose layout version we know.
    pub fn global_data(&self) -> Result<PlacedGlobalData, Error> {
        let symbol = self.symbol(GLOBAL_DATA_SYMBOL)?.ok_or_else(|| {
            Error::Elf(format!(
                "not an enclave: {GLOBAL_DATA_SYMBOL} is missing; link libsgx_trts.a with \
                 -Wl,--whole-archive, and export the symbol"
            ))
        })?;
        let foreign =
            || Error::Elf("linked with another SDK's runtime; rebuild it with Motte's SDK".into());
        let range = |size: usize| {
            let region = Region {
                offset: symbol.offset,
                size: size as u64,
            };
            let range = self.file_range(region);
            range
                .filter(|_| region.size <= symbol.size)
                .ok_or_else(foreign)
        };

        // Only the magic and the version are the same in every version.
        let start = &self.file[range(MAGIC.len() + size_of_val(&VERSION))?];
        let version = start.strip_prefix(&MAGIC).ok_or_else(foreign)?;
        let version = u32::read_from_bytes(version).map_err(|_| foreign())?;
        if !(FIRST_VERSION..=VERSION).contains(&version) {
            return Err(Error::Version(version));
        }
        let file_range = range(size_of::<GlobalData>())?;
        let content = GlobalData::read_from_bytes(&self.file[file_range.clone()]);
        Ok(PlacedGlobalData {
            address: symbol.offset,
            file_range,
            content: content.map_err(|_| foreign())?,
        })
    }
}
