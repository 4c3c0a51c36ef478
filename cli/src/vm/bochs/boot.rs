//! The boot disk: a boot sector, then an image of memory with the kernel and all that it needs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use zerocopy::IntoBytes;

use super::{FIRMWARE_MEMORY, mailbox};
use crate::size::MIB;

const SECTOR: u64 = 512;
const PAGE: u64 = 4096;
/// Where the image lies on the disk, and in memory: just below Linux's 16 MiB.
const IMAGE_OFFSET: u64 = mailbox::END;
const LOAD_ADDRESS: u64 = 16 * MIB - 2 * PAGE;
/// Where the boot sector finds the image's end and the kernel's entry.
const PARAMETERS: u64 = 0x1b0;

// Xen's arch-x86/hvm/start_info.h and elfnote.h.
const START_INFO_MAGIC_AND_VERSION: u64 = 0x1_336e_c578;
const XEN_ELFNOTE_PHYS32_ENTRY: u32 = 18;
const MEMORY_RAM: u64 = 1;
const MEMORY_ACPI: u64 = 3;

std::arch::global_asm!(
    include_str!("boot_sector.s"),
    load_address = const LOAD_ADDRESS,
    first_sector = const IMAGE_OFFSET / SECTOR,
    parameters = const PARAMETERS,
    options(att_syntax)
);

// SAFETY: boot_sector.s defines these read-only bytes.
unsafe extern "C" {
    safe static motte_boot_sector: [u8; SECTOR as usize];
}

/// Writes the disk of a machine with `ram` bytes for Linux and the monitor. Returns its size.
pub fn write(
    disk: &File,
    kernel: &Path,
    initramfs: &Path,
    command_line: &str,
    ram: u64,
) -> Result<u64> {
    let place = |address: u64, bytes: &[u8]| {
        disk.write_all_at(bytes, IMAGE_OFFSET + address - LOAD_ADDRESS)
    };

    let elf = fs::read(kernel).with_context(|| format!("cannot read {}", kernel.display()))?;
    let (mut entry, mut kernel_end) = (None, 0);
    for segment in FileHeader64::<LE>::parse(&*elf)?.program_headers(LE, &*elf)? {
        if segment.p_type(LE) == PT_LOAD {
            place(
                segment.p_paddr(LE),
                segment
                    .data(LE, &*elf)
                    .ok()
                    .context("the kernel is cut short")?,
            )?;
            kernel_end = kernel_end.max(segment.p_paddr(LE) + segment.p_memsz(LE));
        }
        for note in segment.notes(LE, &*elf)?.into_iter().flatten().flatten() {
            if note.name() == b"Xen" && note.n_type(LE) == XEN_ELFNOTE_PHYS32_ENTRY {
                entry = note.desc().first_chunk().copied().map(u32::from_le_bytes);
            }
        }
    }
    let entry = entry.context("the kernel has no PVH entry")?;

    let initramfs = fs::read(initramfs)?;
    let initramfs_address = kernel_end.next_multiple_of(2 * MIB);
    place(initramfs_address, &initramfs)?;
    let end = initramfs_address + initramfs.len() as u64;

    let [modules, memory_map, text] = [0x100, 0x200, PAGE].map(|offset| LOAD_ADDRESS + offset);
    let ranges = [
        [0, 0x9f000, MEMORY_RAM],
        [MIB, ram - MIB, MEMORY_RAM],
        [ram, FIRMWARE_MEMORY, MEMORY_ACPI],
    ];
    let (one_module, search_for_acpi) = (1 << 32, 0);
    let start_info = [
        START_INFO_MAGIC_AND_VERSION,
        one_module,
        modules,
        text,
        search_for_acpi,
        memory_map,
        ranges.len() as u64,
    ];
    place(LOAD_ADDRESS, start_info.as_bytes())?;
    place(
        modules,
        [initramfs_address, initramfs.len() as u64].as_bytes(),
    )?;
    place(memory_map, ranges.as_bytes())?;
    place(text, command_line.as_bytes())?;

    disk.write_all_at(&motte_boot_sector, 0)?;
    disk.write_all_at([u32::try_from(end)?, entry].as_bytes(), PARAMETERS)?;
    // The boot sector reads whole chunks, so past the image's end.
    Ok(IMAGE_OFFSET + end - LOAD_ADDRESS + MIB)
}
