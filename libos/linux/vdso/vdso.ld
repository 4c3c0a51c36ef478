/* One read-only segment, with the page of the clock just below it. */
SECTIONS {
	clock_page = . - 4096;
	. = SIZEOF_HEADERS;
	.hash : { *(.hash) } :text
	.gnu.hash : { *(.gnu.hash) }
	.dynsym : { *(.dynsym) }
	.dynstr : { *(.dynstr) }
	.gnu.version : { *(.gnu.version) }
	.gnu.version_d : { *(.gnu.version_d) }
	.dynamic : { *(.dynamic) } :text :dynamic
	.eh_frame_hdr : { *(.eh_frame_hdr) } :text :frames
	.eh_frame : { *(.eh_frame) } :text
	.text : { *(.text*) *(.rodata*) }
	/DISCARD/ : { *(.comment) *(.note*) }
}

PHDRS {
	text PT_LOAD FLAGS(5) FILEHDR PHDRS;
	dynamic PT_DYNAMIC FLAGS(4);
	frames PT_GNU_EH_FRAME;
}

VERSION {
	LINUX_2.6 {
		global: __vdso_*;
		local: *;
	};
}
