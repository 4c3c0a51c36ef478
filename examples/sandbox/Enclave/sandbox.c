/* Runs the parser in ring 3, and after each request undoes whatever it wrote. */
#include <string.h>

#include "Enclave_t.h"
#include "motte_privileged.h"
#include "parser.h"
#include "sgx_trts.h"

/* From parser.ld. */
extern char parser_code[], parser_code_end[], parser_data[], parser_stack_top[], parser_data_end[];

#define CODE_SIZE ((size_t)(parser_code_end - parser_code))
#define DATA_SIZE ((size_t)(parser_data_end - parser_data))
#define DATA_PAGES (DATA_SIZE / MOTTE_PAGE_SIZE)

#define TRY(call)                     \
    do {                              \
        sgx_status_t status = (call); \
        if (status != SGX_SUCCESS)    \
            return status;            \
    } while (0)

struct exchange {
    const char *request;
    struct reply *reply;
};

uint64_t secret;

/* The parser's data before it first ran. */
static char *pristine;

static sgx_status_t set_up(void)
{
    TRY(sgx_read_rand((unsigned char *)&secret, sizeof secret));
    TRY(motte_protect(parser_code, CODE_SIZE, MOTTE_USER | MOTTE_EXECUTE));
    TRY(motte_protect(parser_data, DATA_SIZE, MOTTE_USER | MOTTE_WRITE));
    TRY(motte_dirty_pages(parser_data, DATA_SIZE, NULL, 1));
    pristine = malloc(DATA_SIZE);
    if (!pristine)
        return SGX_ERROR_OUT_OF_MEMORY;
    memcpy(pristine, parser_data, DATA_SIZE);
    return SGX_SUCCESS;
}

/* A request must leave no trace for the next, and one that fails here could. */
static uint32_t reset(void)
{
    uint64_t dirty[(DATA_PAGES + 63) / 64];
    uint32_t restored = 0;

    if (motte_dirty_pages(parser_data, DATA_SIZE, dirty, 0) != SGX_SUCCESS)
        abort();
    for (size_t page = 0; page < DATA_PAGES; page++) {
        size_t offset = page * MOTTE_PAGE_SIZE;

        if (dirty[page / 64] >> page % 64 & 1) {
            memcpy(parser_data + offset, pristine + offset, MOTTE_PAGE_SIZE);
            restored++;
        }
    }
    /* Only now, since restoring a page dirties it. */
    if (motte_dirty_pages(parser_data, DATA_SIZE, NULL, 1) != SGX_SUCCESS)
        abort();
    return restored;
}

/* Returns 0 to let the parser go on. */
static int serve_system_call(motte_user_t *user, void *argument)
{
    const struct exchange *exchange = argument;
    sgx_cpu_context_t *registers = &user->registers;
    struct reply *reply = exchange->reply;

    /* Ring 0 can write anywhere, so it must not do so on the parser's word. */
    if (registers->rax == CALL_READ && motte_user_may(registers->rdi, registers->rsi, MOTTE_WRITE)) {
        registers->rax = strnlen(exchange->request, registers->rsi);
        memcpy((void *)registers->rdi, exchange->request, registers->rax);
        return 0;
    }
    if (registers->rax == CALL_ANSWER) {
        reply->ending = ENDING_ANSWER;
        reply->value = (int64_t)registers->rdi;
    } else {
        reply->ending = registers->rax == CALL_REJECT ? ENDING_BAD_SYNTAX : ENDING_BAD_SYSTEM_CALL;
    }
    return 1;
}

sgx_status_t evaluate(const char *request, struct reply *reply)
{
    struct exchange exchange = {request, reply};
    /* The stack is aligned as after a call. */
    motte_user_t user = {
        .registers = {.rip = (uintptr_t)parser_main, .rsp = (uintptr_t)parser_stack_top - 8},
    };

    if (!request || !reply)
        return SGX_ERROR_INVALID_PARAMETER;
    if (!pristine)
        TRY(set_up());

    sgx_status_t outcome = motte_user_run(&user, serve_system_call, &exchange);
    if (user.vector != MOTTE_USER_STOPPED) {
        reply->ending = ENDING_FAULT;
        reply->value = user.vector;
    }
    reply->pages_reset = reset();
    reply->pages = (uint32_t)DATA_PAGES;
    return outcome;
}
