/* Loads the enclave that sgxs-sample wrote through Linux's own ioctls, intact and with one
 * byte changed. Usage: einit SAMPLE */

#include <asm/sgx.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, EENTER = 2, EEXIT = 4, MODE64BIT = 4, XFRM_LEGACY = 3 };
enum { CODE, TCS, SSA, UNMEASURED, PAGES };
enum { SIZE = PAGES * PAGE, SIGSTRUCT_SIZE = 1808 };

static struct sample {
	_Alignas(PAGE) uint8_t pages[PAGES][PAGE];
	uint8_t sigstruct[SIGSTRUCT_SIZE];
} sample;

static const struct {
	uint64_t secinfo_flags;
	int protection;
} kinds[PAGES] = {
	[CODE] = { 0x205, PROT_READ | PROT_EXEC },
	[TCS] = { 0x100, PROT_READ | PROT_WRITE },
	[SSA] = { 0x203, PROT_READ | PROT_WRITE },
	[UNMEASURED] = { 0x203, PROT_READ | PROT_WRITE },
};

static void create(int device, uint8_t *base)
{
	struct {
		uint64_t size, base;
		uint32_t ssa_frame_size, misc_select;
		uint8_t reserved[24];
		uint64_t flags, xfrm;
		uint8_t rest[PAGE - 64];
	} secs = { SIZE, (uintptr_t)base, 1, 0, { 0 }, MODE64BIT, XFRM_LEGACY, { 0 } };

	if (ioctl(device, SGX_IOC_ENCLAVE_CREATE, &(struct sgx_enclave_create){ (uintptr_t)&secs }))
		err(1, "SGX_IOC_ENCLAVE_CREATE");
	for (int page = 0; page < PAGES; page++) {
		uint64_t secinfo[8] = { kinds[page].secinfo_flags };
		struct sgx_enclave_add_pages add = {
			.src = (uintptr_t)sample.pages[page],
			.offset = page * PAGE,
			.length = PAGE,
			.secinfo = (uintptr_t)secinfo,
			.flags = page == UNMEASURED ? 0 : SGX_PAGE_MEASURE,
		};

		if (ioctl(device, SGX_IOC_ENCLAVE_ADD_PAGES, &add) || add.count != PAGE)
			err(1, "SGX_IOC_ENCLAVE_ADD_PAGES");
	}
}

/* The enclave adds one to RDI. */
static void run(int device, uint8_t *base)
{
	uint64_t leaf = EENTER, value = 41;
	void *tcs = base + TCS * PAGE;

	for (int page = 0; page < PAGES; page++)
		if (mmap(base + page * PAGE, PAGE, kinds[page].protection, MAP_SHARED | MAP_FIXED,
			 device, 0) == MAP_FAILED)
			err(1, "mmap");
	/* The same ENCLU is the AEP, where it resumes. */
	__asm__ volatile("lea 1f(%%rip), %%rcx\n1: enclu"
			 : "+a"(leaf), "+b"(tcs), "+D"(value)
			 :
			 : "rcx", "memory", "cc");
	if (leaf != EEXIT || value != 42)
		errx(1, "the enclave left with leaf %lu and value %lu", leaf, value);
}

static bool initialises(uint8_t *base)
{
	struct sgx_enclave_init init = { (uintptr_t)sample.sigstruct };
	int device = open("/dev/sgx_enclave", O_RDWR);

	if (device < 0)
		err(1, "/dev/sgx_enclave");
	create(device, base);
	bool accepted = ioctl(device, SGX_IOC_ENCLAVE_INIT, &init) == 0;
	if (accepted)
		run(device, base);
	else if (errno != EPERM)
		err(1, "SGX_IOC_ENCLAVE_INIT");
	close(device);
	return accepted;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		uint8_t *byte;
		bool accepted;
	} changes[] = {
		{ "nothing", NULL, true },
		{ "the code's last byte", &sample.pages[CODE][PAGE - 1], false },
		{ "the TCS's entry point", &sample.pages[TCS][32], false },
		{ "the SSA's first byte", &sample.pages[SSA][0], false },
		{ "the modulus", &sample.sigstruct[128 + 100], false },
		{ "the signature", &sample.sigstruct[516 + 100], false },
		{ "ISVSVN", &sample.sigstruct[1026], false },
		{ "an unmeasured page", &sample.pages[UNMEASURED][0], true },
	};
	enum { COUNT = sizeof changes / sizeof *changes };
	FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
	int failures = 0;

	if (!file || fread(&sample, SIZE + SIGSTRUCT_SIZE, 1, file) != 1)
		errx(2, "usage: einit SAMPLE");
	uint8_t *area = mmap(NULL, (COUNT + 1) * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (area == MAP_FAILED)
		err(1, "mmap");
	area += -(uintptr_t)area % SIZE;

	for (int i = 0; i < COUNT; i++) {
		struct sample original = sample;

		if (changes[i].byte)
			*changes[i].byte ^= 1;
		bool accepted = initialises(area + i * SIZE);
		printf("changed %s: %s\n", changes[i].name, accepted ? "runs" : "refused");
		failures += accepted != changes[i].accepted;
		sample = original;
	}
	return failures != 0;
}
