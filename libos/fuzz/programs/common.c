#include "common.h"

#include <stdarg.h>

struct greeting greeting;
__thread uint64_t random_state;

bool read_greeting(void)
{
    char line[80] = "";
    for (size_t length = 0; !strchr(line, '\n');) {
        const ssize_t count = read(STDIN_FILENO, line + length, sizeof line - 1 - length);
        if (count <= 0)
            return false;
        length += count;
    }
    if (sscanf(line, "the host is a mock: %lu %d %31s", &greeting.seed, &greeting.is_built, greeting.control) != 3)
        return false;
    random_state = mix(greeting.seed);
    return true;
}

bool is_control(const char *oracle)
{
    return strcmp(greeting.control, oracle) == 0;
}

void found(const char *oracle, const char *format, ...)
{
    char text[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "found %s: %s\n", oracle, text);
    _exit(FOUND_STATUS);
}

/* SplitMix64. */
uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

uint64_t random_word(void)
{
    return mix(random_state += 0x9e3779b97f4a7c15);
}

uint64_t below(uint64_t limit)
{
    return limit ? random_word() % limit : 0;
}

bool one_in(uint64_t odds)
{
    return below(odds) == 0;
}

long one_of(const long *values, size_t count)
{
    return values[below(count)];
}

long some_of(const long *flags, size_t count)
{
    long set = 0;
    for (size_t index = 0; index < count; index++)
        set |= one_in(count + 1) ? flags[index] : 0;
    return set;
}

void put_secret(void *memory, size_t size)
{
    memset(memory, SECRET_BYTE, size);
    /* Or the compiler might leave out a secret that is about to be freed. */
    __asm__ volatile("" : : "r"(memory) : "memory");
}

bool has_secret(const void *memory, size_t size)
{
    const unsigned char *const bytes = memory;
    for (size_t sample = 0; sample < size; sample += SECRET_LENGTH / 2) {
        size_t end = sample;
        while (end < size && bytes[end] == SECRET_BYTE)
            if (++end - sample == SECRET_LENGTH / 2)
                return true;
    }
    return false;
}

void free_secrets(void)
{
    enum { SIZE = 32 * PAGE };
    char *const memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED)
        return;
    put_secret(memory, SIZE);
    const int file = memfd_create("secret", 0);
    (void)!write(file, memory, SIZE);
    close(file);
    munmap(memory, SIZE);
}
