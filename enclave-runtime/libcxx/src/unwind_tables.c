/* Tells the unwinder where the enclave's frame tables are. */
#include <motte_runtime.h>

enum { PT_GNU_EH_FRAME = 0x6474e550 };

struct program_header {
    uint32_t type, flags;
    uint64_t offset, address, unused[4];
};

/* The linker's name for the ELF header, which is the image's first bytes. */
extern const struct {
    uint8_t unused[32];
    uint64_t program_headers;
    uint8_t also_unused[16];
    uint16_t program_header_count;
} __ehdr_start __attribute__((visibility("hidden")));

/* The start of glibc's struct dl_find_object. */
struct found_object {
    uint64_t flags;
    const void *start, *end, *link_map, *frame_table;
};

int __cxx__dl_find_object(const void *address, struct found_object *found)
{
    motte_range_t enclave = motte_enclave_range();
    if ((uintptr_t)address - (uintptr_t)enclave.base >= enclave.size)
        return -1;
    uintptr_t image = (uintptr_t)&__ehdr_start;
    const struct program_header *headers = (const void *)(image + __ehdr_start.program_headers);
    for (int i = 0; i < __ehdr_start.program_header_count; i++) {
        if (headers[i].type == PT_GNU_EH_FRAME) {
            *found = (struct found_object){
                .start = enclave.base,
                .end = (char *)enclave.base + enclave.size,
                .frame_table = (const void *)(image + headers[i].address),
            };
            return 0;
        }
    }
    return -1;
}

/* The unwinder takes its locks only if this symbol exists, and refers to them
 * weakly. The initialiser pulls them in. */
void __cxx_pthread_once(void);
void (*const __cxx___pthread_key_create)(void) = __cxx_pthread_once;
