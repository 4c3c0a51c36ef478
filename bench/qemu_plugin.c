/*
 * A QEMU plugin for one CPU. It counts the instructions that cost far more than one, in every ring
 * and in the monitor, and writes a line of KIND=COUNT for each experiment.
 *
 * Arguments: counts=FILE, and optionally profile=FILE for lines of EXPERIMENT ADDRESS COUNT, where
 * the experiments are numbered from 1. The profile leaves out Linux, which would slow the boot.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "markers.h"

/*
 * QEMU's plugin interface, whose header Debian 12 does not package. No version of it suits every
 * QEMU, so this is built for each INTERFACE: 1 for QEMU 7.2, 3 for QEMU 10, and 7 from QEMU 11.1 on.
 */
int qemu_plugin_version = INTERFACE;
struct block;
struct instruction;
#if INTERFACE >= 7
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(struct block *, void *), void *argument);
#else
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, struct block *));
#endif
size_t qemu_plugin_tb_n_insns(const struct block *);
struct instruction *qemu_plugin_tb_get_insn(const struct block *, size_t index);
#if INTERFACE >= 3
size_t qemu_plugin_insn_data(const struct instruction *, void *bytes, size_t room);
#else
const void *qemu_plugin_insn_data(const struct instruction *);
size_t qemu_plugin_insn_size(const struct instruction *);
#endif
uint64_t qemu_plugin_insn_vaddr(const struct instruction *);
void qemu_plugin_register_vcpu_insn_exec_cb(struct instruction *, void (*)(unsigned cpu, void *),
                                            int flags, void *argument);

enum kind {
    XSAVE, XRSTOR, XSETBV, WRMSR, VMLOAD, VMSAVE, CR3_WRITE, INVLPG, LOCKED, SYSCALL, KINDS,
    ORDINARY = KINDS, START, END
};
static const char *const names[KINDS] = {"xsave",  "xrstor",     "xsetbv", "wrmsr",  "vmload",
                                         "vmsave", "cr3_writes", "invlpg", "locked", "syscalls"};

/* The kernel of `motte run` lies in the 16 MiB below. */
#define LINUX_TEXT 0xffffffff81000000

enum { SITES = 1 << 20 };
static struct site {
    uint64_t address, count;
} sites[SITES];
static uint64_t counts[KINDS];
static FILE *counts_file, *profile_file;
static unsigned experiment;
static int is_measuring;

/* `code` follows the 0F byte, and is padded with zeros. */
static enum kind classify_two_bytes(const uint8_t *code)
{
    const int has_memory = code[1] < 0xc0, extension = code[1] >> 3 & 7;
    uint32_t displacement;
    switch (code[0]) {
    case 0x01:
        return code[1] == 0xd1                ? XSETBV
               : code[1] == 0xda              ? VMLOAD
               : code[1] == 0xdb              ? VMSAVE
               : has_memory && extension == 7 ? INVLPG
                                              : ORDINARY;
    case 0x05:
        return SYSCALL;
    case 0x1f:
        memcpy(&displacement, code + 2, sizeof displacement);
        return displacement == MARKER_START ? START : displacement == MARKER_END ? END : ORDINARY;
    case 0x22:
        return extension == 3 ? CR3_WRITE : ORDINARY;
    case 0x30:
        return WRMSR;
    case 0xae:
        return !has_memory                        ? ORDINARY
               : extension == 4 || extension == 6 ? XSAVE
               : extension == 5                   ? XRSTOR
                                                  : ORDINARY;
    default:
        return ORDINARY;
    }
}

static enum kind classify(const struct instruction *instruction)
{
    uint8_t bytes[32] = {0};
    const uint8_t *code = bytes;
#if INTERFACE >= 3
    qemu_plugin_insn_data(instruction, bytes, 15);
#else
    memcpy(bytes, qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction) % 16);
#endif
    while (*code >> 4 == 4 || *code == 0x64 || *code == 0x65 || *code == 0x66)
        code++;
    /* XCHG with memory needs no LOCK. */
    if (code[0] == 0xf0 || ((code[0] | 1) == 0x87 && code[1] < 0xc0))
        return LOCKED;
    return code[0] == 0x0f ? classify_two_bytes(code + 1) : ORDINARY;
}

static void count(unsigned cpu, void *counter)
{
    (void)cpu;
    *(uint64_t *)counter += is_measuring;
}

static void start(unsigned cpu, void *unused)
{
    (void)cpu, (void)unused;
    experiment++;
    is_measuring = 1;
}

static void end(unsigned cpu, void *unused)
{
    (void)cpu, (void)unused;
    is_measuring = 0;
    for (int kind = 0; kind < KINDS; kind++)
        fprintf(counts_file, "%s=%" PRIu64 "%c", names[kind], counts[kind], kind + 1 < KINDS ? ' ' : '\n');
    memset(counts, 0, sizeof counts);
    for (struct site *site = sites; profile_file && site < sites + SITES; site++) {
        if (site->count)
            fprintf(profile_file, "%u %" PRIx64 " %" PRIu64 "\n", experiment, site->address, site->count);
        site->count = 0;
    }
    fflush(NULL);
}

/* Addresses that find no room are counted together, as address 0. */
static struct site *site_of(uint64_t address)
{
    for (unsigned step = 0; step < 1024; step++) {
        struct site *site = &sites[((address * 0x9e3779b97f4a7c15 >> 40) + step) % (SITES - 1) + 1];
        if (!site->address)
            site->address = address;
        if (site->address == address)
            return site;
    }
    return sites;
}

#if INTERFACE >= 7
static void instrument(struct block *block, void *unused)
#else
static void instrument(uint64_t unused, struct block *block)
#endif
{
    (void)unused;
    for (size_t index = 0; index < qemu_plugin_tb_n_insns(block); index++) {
        struct instruction *instruction = qemu_plugin_tb_get_insn(block, index);
        const enum kind kind = classify(instruction);
        if (kind == START || kind == END)
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, kind == START ? start : end, 0, NULL);
        else if (kind != ORDINARY)
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, count, 0, &counts[kind]);
        const uint64_t address = qemu_plugin_insn_vaddr(instruction);
        if (profile_file && address > UINT32_MAX && address < LINUX_TEXT)
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, count, 0, &site_of(address)->count);
    }
}

int qemu_plugin_install(uint64_t id, const void *information, int argc, char **argv)
{
    (void)information;
    for (int index = 0; index < argc; index++) {
        FILE **file = !strncmp(argv[index], "counts=", 7)    ? &counts_file
                      : !strncmp(argv[index], "profile=", 8) ? &profile_file
                                                             : NULL;
        if (!file || !(*file = fopen(strchr(argv[index], '=') + 1, "w"))) {
            fprintf(stderr, "the benchmarks' plugin cannot use '%s'\n", argv[index]);
            return 1;
        }
    }
#if INTERFACE >= 7
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument, NULL);
#else
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument);
#endif
    return !counts_file;
}
