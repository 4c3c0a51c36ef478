//! The little of a PE32+ program's headers that loading one without relocations takes.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout};

const SIGNATURE_POINTER: usize = 0x3c;
const EXECUTABLE: u32 = 0x2000_0000;
const WRITABLE: u32 = 0x8000_0000;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct FileHeader {
    signature: [u8; 4],
    _machine: U16,
    section_count: U16,
    _symbols: [u8; 12],
    optional_header_size: U16,
    _characteristics: U16,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct OptionalHeader {
    _code_sizes: [u8; 16],
    entry: U32,
    _bases_and_versions: [u8; 36],
    image_size: U32,
    headers_size: U32,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Section {
    name: [u8; 8],
    memory_size: U32,
    address: U32,
    file_size: U32,
    file_offset: U32,
    _relocations: [u8; 12],
    characteristics: U32,
}

impl Section {
    /// From the start of the loaded program.
    pub fn address(&self) -> usize {
        self.address.get() as usize
    }

    pub fn memory_size(&self) -> usize {
        self.memory_size.get() as usize
    }

    pub fn is_executable(&self) -> bool {
        self.characteristics.get() & EXECUTABLE != 0
    }

    pub fn is_writable(&self) -> bool {
        self.characteristics.get() & WRITABLE != 0
    }

    /// Without the file's padding, and without the zeros that follow in memory.
    pub fn content<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let size = self.memory_size().min(self.file_size.get() as usize);
        file.get(self.file_offset.get() as usize..)?.get(..size)
    }
}

pub struct Headers<'a> {
    pub entry: usize,
    pub image_size: usize,
    pub size: usize,
    pub sections: &'a [Section],
}

impl<'a> Headers<'a> {
    /// `program` is the start of a file or of a loaded program.
    pub fn parse(program: &'a [u8]) -> Option<Self> {
        let (start, _) = U32::read_from_prefix(program.get(SIGNATURE_POINTER..)?).ok()?;
        let (file, rest) =
            FileHeader::ref_from_prefix(program.get(start.get() as usize..)?).ok()?;
        let (optional, table) = rest.split_at_checked(file.optional_header_size.get().into())?;
        let (optional, _) = OptionalHeader::ref_from_prefix(optional).ok()?;
        let count = file.section_count.get().into();
        let (sections, _) = <[Section]>::ref_from_prefix_with_elems(table, count).ok()?;
        (file.signature == *b"PE\0\0").then_some(Self {
            entry: optional.entry.get() as usize,
            image_size: optional.image_size.get() as usize,
            size: optional.headers_size.get() as usize,
            sections,
        })
    }

    pub fn section(&self, name: [u8; 8]) -> Option<&'a Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// Lays `file`, whose headers these are, out in `memory`.
    pub fn load(&self, file: &[u8], memory: &mut [u8]) -> Option<()> {
        memory.fill(0);
        let mut copy = |address: usize, bytes: &[u8]| {
            let place = memory.get_mut(address..)?.get_mut(..bytes.len())?;
            place.copy_from_slice(bytes);
            Some(())
        };
        copy(0, file.get(..self.size)?)?;
        let mut sections = self.sections.iter();
        sections.try_for_each(|section| copy(section.address(), section.content(file)?))
    }
}
