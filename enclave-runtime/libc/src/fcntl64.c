/* For enclaves that are preprocessed against glibc's headers and define fcntl themselves. Since
 * glibc 2.28, those headers rename the calls in each file that asks for 64-bit offsets. */
#include <stdarg.h>

int fcntl(int file, int command, ...);

int fcntl64(int file, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return fcntl(file, command, argument);
}
