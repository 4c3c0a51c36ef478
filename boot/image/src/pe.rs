//! Makes an EFI program of the stub, which the linker wrote as ELF, and of sections of data.

use anyhow::{Context, Result, ensure};
use object::elf::{PF_W, PF_X, PT_LOAD, R_X86_64_RELATIVE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::write::pe::{NtHeaders, Writer};
use object::{LittleEndian, Object, RelocationFlags, pe};

const PAGE_SIZE: u32 = 4096;
/// Signing pads a file to 8 bytes, which would change the digest of one that is not.
const FILE_ALIGNMENT: u32 = 512;
/// The stub's addresses move up by this, to leave room for the headers.
const SHIFT: u32 = PAGE_SIZE;
const DATA: u32 = pe::IMAGE_SCN_CNT_INITIALIZED_DATA | pe::IMAGE_SCN_MEM_READ;
const CODE: u32 = pe::IMAGE_SCN_CNT_CODE | pe::IMAGE_SCN_MEM_READ | pe::IMAGE_SCN_MEM_EXECUTE;

struct Segment {
    name: [u8; 8],
    characteristics: u32,
    address: u32,
    content: Vec<u8>,
}

pub fn write(stub: &[u8], sections: &[([u8; 8], &[u8])]) -> Result<Vec<u8>> {
    let stub = ElfFile64::<LittleEndian>::parse(stub).context("the stub is damaged")?;
    let mut segments = segments(&stub)?;
    let relocations = relocate(&stub, &mut segments)?;

    let mut file = Vec::new();
    let mut writer = Writer::new(true, PAGE_SIZE, FILE_ALIGNMENT, &mut file);
    for &address in &relocations {
        writer.add_reloc(address, pe::IMAGE_REL_BASED_DIR64);
    }
    writer.reserve_dos_header_and_stub();
    writer.reserve_nt_headers(pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES);
    let count = segments.len() + sections.len() + usize::from(writer.has_relocs());
    writer.reserve_section_headers(count.try_into()?);
    let mut contents = Vec::new();
    for segment in &segments {
        let size = segment.content.len().try_into()?;
        let range = writer.reserve_section(segment.name, segment.characteristics, size, size);
        ensure!(
            range.virtual_address == segment.address,
            "the stub's segments do not follow each other"
        );
        contents.push((range.file_offset, &segment.content[..]));
    }
    for &(name, content) in sections {
        let size = content.len().try_into()?;
        contents.push((
            writer.reserve_section(name, DATA, size, size).file_offset,
            content,
        ));
    }
    if writer.has_relocs() {
        writer.reserve_reloc_section();
    }

    writer.write_dos_header_and_stub()?;
    writer.write_nt_headers(headers(u32::try_from(stub.entry())? + SHIFT));
    writer.write_section_headers();
    for (offset, content) in contents {
        writer.write_section(offset, content);
    }
    writer.write_reloc_section();
    Ok(file)
}

fn segments(stub: &ElfFile64<LittleEndian>) -> Result<Vec<Segment>> {
    let headers = stub.elf_program_headers().iter();
    let loaded = headers.filter(|header| header.p_type(LittleEndian) == PT_LOAD);
    let segment = |header: &object::elf::ProgramHeader64<LittleEndian>| {
        let (name, characteristics) = match header.p_flags(LittleEndian) {
            flags if flags & PF_X != 0 => (*b".text\0\0\0", CODE),
            flags if flags & PF_W != 0 => (*b".data\0\0\0", DATA | pe::IMAGE_SCN_MEM_WRITE),
            _ => (*b".rdata\0\0", DATA),
        };
        let content = header.data(LittleEndian, stub.data()).ok();
        let mut content = content.context("the stub is cut short")?.to_vec();
        content.resize(header.p_memsz(LittleEndian).try_into()?, 0);
        Ok(Segment {
            name,
            characteristics,
            address: u32::try_from(header.p_vaddr(LittleEndian))? + SHIFT,
            content,
        })
    };
    loaded.map(segment).collect()
}

/// PE keeps the addend in place. Returns the places, in order.
fn relocate(stub: &ElfFile64<LittleEndian>, segments: &mut [Segment]) -> Result<Vec<u32>> {
    let relative = RelocationFlags::Elf {
        r_type: R_X86_64_RELATIVE,
    };
    let mut places = Vec::new();
    for (address, relocation) in stub.dynamic_relocations().into_iter().flatten() {
        ensure!(
            relocation.flags() == relative,
            "the stub has a relocation that PE lacks"
        );
        let address = u32::try_from(address)? + SHIFT;
        let place = segments.iter_mut().find_map(|segment| {
            let offset = address.checked_sub(segment.address)?;
            segment
                .content
                .get_mut(offset as usize..)?
                .first_chunk_mut()
        });
        *place.context("a relocation lies outside the stub")? =
            (relocation.addend() + i64::from(SHIFT)).to_le_bytes();
        places.push(address);
    }
    places.sort_unstable();
    Ok(places)
}

fn headers(entry: u32) -> NtHeaders {
    NtHeaders {
        machine: pe::IMAGE_FILE_MACHINE_AMD64,
        time_date_stamp: 0,
        characteristics: pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE,
        major_linker_version: 0,
        minor_linker_version: 0,
        address_of_entry_point: entry,
        image_base: 0,
        major_operating_system_version: 0,
        minor_operating_system_version: 0,
        major_image_version: 0,
        minor_image_version: 0,
        major_subsystem_version: 0,
        minor_subsystem_version: 0,
        subsystem: pe::IMAGE_SUBSYSTEM_EFI_APPLICATION,
        dll_characteristics: pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT,
        size_of_stack_reserve: 0,
        size_of_stack_commit: 0,
        size_of_heap_reserve: 0,
        size_of_heap_commit: 0,
    }
}
