/* Gives the parser pages of its own, so that ring 3 can be granted these and nothing else. */

SECTIONS {
    .parser_code : ALIGN(4096) {
        HIDDEN(parser_code = .);
        *parser.c.o(.text .text.* .rodata .rodata.*)
        . = ALIGN(4096);
        HIDDEN(parser_code_end = .);
    }
} INSERT BEFORE .text;

/* The stack comes first: when it overflows, it meets a page that ring 3 cannot touch. */
SECTIONS {
    .parser_data : ALIGN(4096) {
        HIDDEN(parser_data = .);
        . += 0x10000;
        HIDDEN(parser_stack_top = .);
        *parser.c.o(.data .data.* .bss .bss.*)
        . = ALIGN(4096);
        HIDDEN(parser_data_end = .);
    }
} INSERT AFTER .data;
