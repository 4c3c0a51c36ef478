/* A flat image at motte_abi::launch::IMAGE_BASE, with each kind of page apart. */
ENTRY(motte_entry)

SECTIONS
{
    . = 0xffff800000000000;
    image_base = .;
    .text : { KEEP(*(.header)) *(.text .text.*) }
    . = ALIGN(4096);
    text_end = ABSOLUTE(.) - ABSOLUTE(image_base);
    .rodata : { *(.rodata .rodata.*) }
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
    .got : { *(.got .got.*) }
    . = ALIGN(4096);
    read_only_end = ABSOLUTE(.) - ABSOLUTE(image_base);
    .data : { *(.data .data.*) }
    .bss : { *(.bss .bss.*) }
    . = ALIGN(4096);
    memory_end = ABSOLUTE(.) - ABSOLUTE(image_base);
    /DISCARD/ : { *(.eh_frame*) *(.note*) }
}

entry_offset = ABSOLUTE(motte_entry) - ABSOLUTE(image_base);
ASSERT(memory_end <= 0x200000, "the image is larger than IMAGE_SPAN")
