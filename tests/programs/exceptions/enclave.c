#include <sgx_trts_exception.h>
#include <stdlib.h>
#include <string.h>

#include "exceptions_t.h"
#include "require.h"

/* Every faulting instruction here is two bytes long. */
#define RAISE(instruction, ...) __asm__ volatile(instruction : : __VA_ARGS__ : "memory")

static sgx_exception_info_t last;
static char order[8];

static int skip(sgx_exception_info_t *info)
{
    last = *info;
    if (info->exception_vector != SGX_EXCEPTION_VECTOR_BP)
        info->cpu_context.rip += 2;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static int was(sgx_exception_vector_t vector, sgx_exception_type_t type)
{
    const int matches = last.exception_valid && last.exception_vector == vector && last.exception_type == type;
    last.exception_valid = 0;
    return matches;
}

int handle_each_kind(void)
{
    static const char constant[2] = {1, 2};
    void *handler = sgx_register_exception_handler(1, skip);
    REQUIRE(handler && !sgx_register_exception_handler(1, NULL));
    RAISE("ud2");
    REQUIRE(was(SGX_EXCEPTION_VECTOR_UD, SGX_EXCEPTION_HARDWARE));
    RAISE("div %%ecx", "c"(0));
    REQUIRE(was(SGX_EXCEPTION_VECTOR_DE, SGX_EXCEPTION_HARDWARE));
    RAISE("int3");
    REQUIRE(was(SGX_EXCEPTION_VECTOR_BP, SGX_EXCEPTION_SOFTWARE));
    RAISE("mov %%al, (%%rcx)", "c"(&constant[1]));
    REQUIRE(was(SGX_EXCEPTION_VECTOR_PF, SGX_EXCEPTION_HARDWARE));
    REQUIRE(last.exinfo.faulting_address == (uintptr_t)&constant[1] && last.exinfo.error_code & 2);
    /* Only Linux can tell that the application has no such page, so this one is a signal. */
    RAISE("mov %%al, (%%rcx)", "c"(8UL));
    REQUIRE(was(SGX_EXCEPTION_VECTOR_PF, SGX_EXCEPTION_HARDWARE) && last.exinfo.faulting_address == 8);
    RAISE("mov %%al, (%%rcx)", "c"(1UL << 63));
    REQUIRE(was(SGX_EXCEPTION_VECTOR_GP, SGX_EXCEPTION_HARDWARE));
    REQUIRE(sgx_unregister_exception_handler(handler) && !sgx_unregister_exception_handler(handler));
    return 0;
}

int handle_forbidden_instructions(void)
{
    void *handler = sgx_register_exception_handler(1, skip);
    /* getpid, and a leaf that every CPU has. */
    long number = 39, leaf = 0;
    __asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
    REQUIRE(was(SGX_EXCEPTION_VECTOR_UD, SGX_EXCEPTION_HARDWARE) && number == 39);
    __asm__ volatile("cpuid" : "+a"(leaf) : : "rbx", "rcx", "rdx", "memory");
    /* Nothing can trap CPUID in host ring 3. */
    REQUIRE(was(SGX_EXCEPTION_VECTOR_UD, SGX_EXCEPTION_HARDWARE) == (leaf == 0));
    return !sgx_unregister_exception_handler(handler);
}

#define DECLINER(name)                                                                             \
    static int name(sgx_exception_info_t *info __attribute__((unused)))                            \
    {                                                                                              \
        order[strlen(order)] = #name[0];                                                           \
        return EXCEPTION_CONTINUE_SEARCH;                                                          \
    }
DECLINER(a)
DECLINER(b)
DECLINER(c)

static void *own_handle;

static int remove_self(sgx_exception_info_t *info)
{
    sgx_unregister_exception_handler(own_handle);
    return b(info);
}

int handle_in_order(void)
{
    own_handle = sgx_register_exception_handler(0, remove_self);
    void *handlers[4];
    handlers[0] = sgx_register_exception_handler(0, c);
    handlers[1] = sgx_register_exception_handler(1, a);
    handlers[2] = sgx_register_exception_handler(0, skip);
    handlers[3] = sgx_register_exception_handler(0, a);
    RAISE("ud2; ud2");
    REQUIRE(strcmp(order, "abcac") == 0);
    for (int index = 0; index < 4; index++)
        REQUIRE(sgx_unregister_exception_handler(handlers[index]));
    return 0;
}

/* Counts down in RAX through exceptions of its own, and asks the host at the bottom. */
static int recurse(sgx_exception_info_t *info)
{
    int value = (int)info->cpu_context.rax - 1;
    if (value < 0)
        ask_host(&value);
    else
        __asm__ volatile("ud2" : "+a"(value) : : "memory");
    info->cpu_context.rax = value + 1;
    return skip(info);
}

int handle_nested(void)
{
    void *handler = sgx_register_exception_handler(1, recurse);
    int value = 3;
    __asm__ volatile("ud2" : "+a"(value) : : "memory");
    sgx_unregister_exception_handler(handler);
    return value;
}

static int spoil_everything(sgx_exception_info_t *info)
{
    unsigned long flags;
    __asm__ volatile("vzeroall; fldz; fstp %%st; pushf; pop %0" : "=r"(flags));
    __builtin_ia32_ldmxcsr(0x1f80);
    /* The direction flag was set, but a handler is compiled code. */
    return flags & 0x400 ? EXCEPTION_CONTINUE_SEARCH : skip(info);
}

struct state {
    uint64_t vectors[16][4], general[13], red_zone[16], x87, mxcsr, flags;
};

/* Loads `before`, raises #UD, and stores what it then finds in `after`. */
void round_trip(const struct state *before, struct state *after);
__asm__(".macro each_register move_vector, move_general\n"
        " .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "  \\move_vector \\n\n"
        " .endr\n"
        " .set place, 512\n"
        " .irp name, rax, rbx, rcx, rdx, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "  \\move_general \\name\n"
        "  .set place, place + 8\n"
        " .endr\n"
        ".endm\n"
        ".macro load_vector n; vmovdqu 32 * \\n(%rdi), %ymm\\n; .endm\n"
        ".macro store_vector n; vmovdqu %ymm\\n, 32 * \\n(%rsi); .endm\n"
        ".macro load_general name; mov place(%rdi), %\\name; .endm\n"
        ".macro store_general name; mov %\\name, place(%rsi); .endm\n"
        ".macro copy_128 from, to\n"
        " .irp n, 0, 32, 64, 96; vmovdqu \\n + \\from, %ymm0; vmovdqu %ymm0, \\n + \\to; .endr\n"
        ".endm\n"
        ".pushsection .text\n"
        "round_trip:\n"
        " .irp name, rbx, rbp, r12, r13, r14, r15; push %\\name; .endr\n"
        " pushq 760(%rdi); popfq\n"
        " copy_128 616(%rdi), -128(%rsp)\n"
        " each_register load_vector, load_general\n"
        " fildq 744(%rdi); ldmxcsr 752(%rdi)\n"
        " ud2\n"
        " fistpq 744(%rsi); stmxcsr 752(%rsi)\n"
        " each_register store_vector, store_general\n"
        " copy_128 -128(%rsp), 616(%rsi)\n"
        " pushfq; popq 760(%rsi); cld\n"
        " .irp name, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr\n"
        " ret\n"
        ".popsection");

int keep_state(void)
{
    static struct state before, after;
    for (size_t index = 0; index < sizeof before; index++)
        ((uint8_t *)&before)[index] = index * 7 + index / 256;
    before.mxcsr = 0x7f80;
    /* Direction, overflow and carry; the interrupt flag is not the enclave's to test. */
    before.flags = 0xe03;
    void *handler = sgx_register_exception_handler(1, spoil_everything);
    round_trip(&before, &after);
    __builtin_ia32_ldmxcsr(0x1f80);
    after.flags |= 0x200;
    REQUIRE(memcmp(&before, &after, sizeof before) == 0);
    return !sgx_unregister_exception_handler(handler);
}

static volatile int bottomless = 1;

__attribute__((noipa)) static int deepen(const volatile char *above)
{
    volatile char frame[512] = {*above};
    return bottomless ? deepen(frame) + frame[1] : 0;
}

__attribute__((noipa)) static void innermost(enum mishap mishap)
{
    void (*volatile nothing)(void) = NULL;
    switch (mishap) {
    case ABORT:
        abort();
    case INVALID_OPCODE:
        RAISE("ud2");
        break;
    case BREAKPOINT:
        RAISE("int3");
        break;
    case NULL_CALL:
        nothing();
        break;
    case NULL_WRITE:
        RAISE("mov %%al, (%%rcx)", "c"(0UL));
        break;
    case OVERFLOW:
        deepen("");
    }
    RAISE("nop");
}

void suffer(enum mishap mishap, int with_handler)
{
    sgx_register_exception_handler(1, with_handler ? skip : a);
    innermost(mishap);
    RAISE("nop");
}
