/* Between the parser in ring 3 and the enclave around it. */
#ifndef PARSER_H
#define PARSER_H

#include <stdint.h>

/* The number goes in RAX, and the arguments in RDI and RSI. */
enum system_call {
    CALL_READ,   /* (buffer, size): copies the request's first bytes, and returns how many. */
    CALL_ANSWER, /* (value): ends the run. */
    CALL_REJECT, /* Ends the run. */
};

_Noreturn void parser_main(void);

/* The enclave's. The parser may know where it is, but must not be able to read it. */
extern uint64_t secret;

#endif
