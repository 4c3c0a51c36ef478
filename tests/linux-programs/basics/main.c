/* What every program relies on. It prints a line for each part, and the same on Linux as in an enclave. */
#include "parts.h"

int main(int count, char **arguments)
{
#define PART(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {
        PART(copy_on_write), PART(mappings), PART(shootdown), PART(threads), PART(preemption), PART(execution),
        PART(faults), PART(handlers), PART(descriptors), PART(system_v), PART(job_control),
    };
    if (count == 2)
        return atoi(arguments[1]);
    setvbuf(stdout, NULL, _IONBF, 0);
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) {
        const pid_t child = fork();
        if (child == 0) {
            parts[index].run();
            _exit(0);
        }
        CHECK(status_of(child) == 0);
        puts(parts[index].name);
    }
    return 0;
}
