//! Mapping an ELF program, which may be malformed.

use alloc::vec::Vec;

use libos_core::{PAGE, PAGE_SIZE, Rights, USER_END};
use libos_memory::{AddressSpace, Area, Mapping, Placement, page_end, page_start};
use libos_task::{Errno, Result, ensure};
use zerocopy::{FromZeros, IntoBytes};

use super::{Executable, random_offset};
use crate::unsupported::unsupported;

const ET_EXEC: u16 = 2;
const ET_DYN: u16 = 3;
const EM_386: u16 = 3;
const EM_X86_64: u16 = 62;
const PT_LOAD: u32 = 1;
const PT_INTERP: u32 = 3;
const PT_GNU_STACK: u32 = 0x6474_e551;
/// Where Linux puts a position-independent program.
const DYNAMIC_BASE: u64 = 0x5555_5555_4000;

libos_abi::plain_data! {
    struct Header {
        identification: [u8; 16],
        kind: u16,
        machine: u16,
        version: u32,
        entry: u64,
        segments_offset: u64,
        sections_offset: u64,
        flags: u32,
        header_size: u16,
        segment_size: u16,
        segment_count: u16,
        sections: [u16; 3],
    }

    struct Segment {
        kind: u32,
        flags: u32,
        offset: u64,
        address: u64,
        physical_address: u64,
        file_size: u64,
        memory_size: u64,
        alignment: u64,
    }
}

pub const SEGMENT_SIZE: usize = size_of::<Segment>();

impl Segment {
    fn rights(&self) -> Rights {
        Rights::from_bits_truncate((self.flags as u8).reverse_bits() >> 5)
    }

    fn is_valid(&self) -> bool {
        self.file_size <= self.memory_size
            && self
                .address
                .checked_add(self.memory_size)
                .is_some_and(|end| end <= USER_END)
            && self.offset <= i64::MAX as u64 / 2
            && (self.file_size == 0 || self.offset % PAGE == self.address % PAGE)
    }
}

pub struct Elf {
    header: Header,
    segments: Vec<Segment>,
}

#[derive(Clone, Copy)]
pub struct Loaded {
    /// What was added to each address.
    pub bias: u64,
    pub entry: u64,
    /// The address and number of the program headers.
    pub segments: (u64, usize),
    pub end: u64,
    pub has_executable_stack: bool,
}

impl Elf {
    pub fn parse(file: &Executable) -> Result<Self> {
        let mut header = Header::new_zeroed();
        file.read(0, header.as_mut_bytes())?;
        ensure(
            header.identification.starts_with(b"\x7fELF"),
            Errno::ENOEXEC,
        )?;
        if header.machine == EM_386 {
            return Err(unsupported("a 32-bit program", Errno::ENOEXEC));
        }
        let size = usize::from(header.segment_count) * SEGMENT_SIZE;
        let is_valid = header.machine == EM_X86_64
            && matches!(header.kind, ET_EXEC | ET_DYN)
            && usize::from(header.segment_size) == SEGMENT_SIZE;
        ensure(is_valid && size <= 4 * PAGE_SIZE, Errno::ENOEXEC)?;
        let mut segments = alloc::vec![Segment::new_zeroed(); header.segment_count.into()];
        ensure(
            file.read(header.segments_offset, segments.as_mut_bytes())? == size,
            Errno::ENOEXEC,
        )?;
        let elf = Self { header, segments };
        ensure(
            elf.loadable().next().is_some() && elf.loadable().all(Segment::is_valid),
            Errno::ENOEXEC,
        )
        .map(|()| elf)
    }

    fn loadable(&self) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD && segment.memory_size > 0)
    }

    pub fn interpreter(&self, file: &Executable) -> Result<Option<Vec<u8>>> {
        let Some(segment) = self
            .segments
            .iter()
            .find(|segment| segment.kind == PT_INTERP)
        else {
            return Ok(None);
        };
        ensure(
            (2..=libos_vfs::MAX_PATH as u64).contains(&segment.file_size),
            Errno::ENOEXEC,
        )?;
        let mut path = alloc::vec![0xff; segment.file_size as usize];
        file.read(segment.offset, &mut path)?;
        path.truncate(
            path.iter()
                .position(|&byte| byte == 0)
                .ok_or(Errno::ENOEXEC)?,
        );
        Ok(Some(path))
    }

    pub fn load(
        &self,
        file: &Executable,
        memory: &AddressSpace,
        is_program: bool,
    ) -> Result<Loaded> {
        let start = page_start(
            self.loadable()
                .map(|segment| segment.address)
                .min()
                .unwrap_or(0),
        );
        let end = self
            .loadable()
            .map(|segment| segment.address + segment.memory_size)
            .max()
            .and_then(page_end)
            .unwrap_or(start);
        let alignments = self
            .loadable()
            .map(|segment| segment.alignment)
            .filter(|alignment| alignment.is_power_of_two());
        let alignment = alignments.max().unwrap_or(PAGE).clamp(PAGE, 1 << 30);
        let base = match self.header.kind {
            ET_EXEC => {
                memory
                    .place(end - start, Placement::FixedIfFree(start))?
                    .start
            }
            _ => {
                let hint = if is_program {
                    DYNAMIC_BASE + random_offset(1 << 40)
                } else {
                    0
                };
                memory
                    .place(end - start + (alignment - PAGE), Placement::Near(hint))?
                    .start
                    .next_multiple_of(alignment)
            }
        };
        let bias = base.wrapping_sub(start);
        let mapping = Mapping::new(
            file.0.object().ok_or(Errno::EACCES)?.clone(),
            false,
            Rights::all(),
            Some(file.0.clone()),
        );
        for segment in self.loadable() {
            let address = segment.address.wrapping_add(bias);
            let (file_end, mut zeros) = (address + segment.file_size, page_start(address));
            if segment.file_size > 0 {
                let area =
                    Area::anonymous(zeros..file_end.next_multiple_of(PAGE), segment.rights());
                zeros = area.end;
                memory.map(Area {
                    mapping: Some(mapping.clone()),
                    offset: page_start(segment.offset),
                    ..area
                })?;
                if segment.memory_size > segment.file_size
                    && segment.rights().contains(Rights::WRITE)
                {
                    static ZEROS: [u8; PAGE_SIZE] = [0; _];
                    let cleared =
                        memory.write_bytes(file_end, &ZEROS[..(zeros - file_end) as usize]);
                    cleared.map_err(|error| {
                        if error == Errno::EFAULT {
                            Errno::ENOEXEC
                        } else {
                            error
                        }
                    })?;
                }
            }
            let end = (address + segment.memory_size).next_multiple_of(PAGE);
            if zeros < end {
                memory.map(Area::anonymous(zeros..end, segment.rights()))?;
            }
        }
        let headers = self.header.segments_offset;
        let holder = self.loadable().find(|segment| {
            (segment.offset..segment.offset + segment.file_size).contains(&headers)
        });
        Ok(Loaded {
            bias,
            entry: self.header.entry.wrapping_add(bias),
            segments: (
                holder
                    .map_or(0, |segment| segment.address + (headers - segment.offset))
                    .wrapping_add(bias),
                self.segments.len(),
            ),
            end: end.wrapping_add(bias),
            has_executable_stack: self.segments.iter().any(|segment| {
                segment.kind == PT_GNU_STACK && segment.rights().contains(Rights::EXECUTE)
            }),
        })
    }
}
