/* The address is LINK_ADDRESS in libos/abi/src/layout.rs. Each segment is measured with its own rights. */
ENTRY(_start)

PHDRS {
	text PT_LOAD FLAGS(5);
	rodata PT_LOAD FLAGS(4);
	data PT_LOAD FLAGS(6);
}

SECTIONS {
	. = 0xffffffff80000000;
	.text : { KEEP(*(.text.entry)) *(.text .text.*) } :text
	. = ALIGN(4096);
	.rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) } :rodata
	. = ALIGN(4096);
	.data : { *(.data .data.*) } :data
	.bss : { *(.bss .bss.*) } :data
	/DISCARD/ : { *(.eh_frame*) *(.comment) }
}
